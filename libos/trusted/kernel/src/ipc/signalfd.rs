//! `signalfd`: taking pending signals by reading a descriptor. They are those of whoever reads or polls it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general as linux;

use crate::arg::Sink;
use crate::prelude::*;
use crate::process::Process;
use crate::sched::Observer;
use crate::signal::{Info, Signal, SignalSet};
use crate::vfs::{Blocking, CreateFlags, Events, Fd, File, Io, Whence, events_if, expect_whole, progress_or};

/// A `signalfd_siginfo`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    signal: i32,
    errno: i32,
    code: i32,
    pid: u32,
    uid: u32,
    fd: u32,
    timer: u32,
    band: u32,
    overruns: u32,
    trap: u32,
    status: u32,
    integer: u32,
    pointer: u64,
    user_time: u64,
    system_time: u64,
    address: u64,
    unused: [u64; 6],
}

impl From<Info> for Record {
    fn from(Info { signal, errno, code, fields: [who, value, user_time, system_time] }: Info) -> Self {
        let (low, high) = (who as u32, (who >> 32) as u32);
        let common = Self { signal: signal.number(), errno, code, ..Self::zeroed() };
        let from_process = Self { pid: low, uid: high, ..common };
        let about_file = Self { band: low, fd: value as u32, ..common };
        let is_specific = (1..linux::SI_KERNEL as i32).contains(&code);
        match code {
            linux::SI_TIMER => Self { timer: low, overruns: high, integer: value as u32, pointer: value, ..common },
            linux::SI_SIGIO => about_file,
            ..0 => Self { integer: value as u32, pointer: value, ..from_process },
            _ if is_specific && signal == Signal::CHLD => {
                Self { status: value as u32, user_time, system_time, ..from_process }
            }
            _ if is_specific && SignalSet::FAULTS.contains(signal) => Self { address: who, ..common },
            _ if is_specific => about_file,
            _ => from_process,
        }
    }
}

/// Passes on the notifications of several processes.
#[derive(Default)]
struct Relay(WaitQueue);

impl Observer for Relay {
    fn notify(self: Arc<Self>) {
        self.0.notify();
    }
}

#[derive(Default)]
struct SignalFd {
    mask: AtomicU64,
    relay: Arc<Relay>,
    /// The processes that have used it, and to which `relay` therefore listens.
    users: Mutex<Vec<Weak<Process>>>,
}

impl SignalFd {
    fn mask(&self) -> SignalSet {
        SignalSet(self.mask.load(SeqCst))
    }

    fn listen_to(&self, process: &Arc<Process>) {
        let mut users = self.users.lock();
        if !users.iter().any(|user| user.as_ptr() == Arc::as_ptr(process)) {
            users.retain(|user| user.strong_count() > 0);
            users.push(Arc::downgrade(process));
            process.signals.arrived.add(self.relay.clone());
        }
    }
}

impl Drop for SignalFd {
    fn drop(&mut self) {
        for process in self.users.get_mut().iter().filter_map(Weak::upgrade) {
            process.signals.arrived.remove(&*self.relay);
        }
    }
}

impl File for SignalFd {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        const SIZE: usize = size_of::<Record>();
        if sink.remaining() < SIZE {
            return Err(EINVAL.because("the buffer is smaller than one record"));
        }
        self.listen_to(&io.task.process);
        let take = || io.task.take_signal(self.mask()).ok_or(EAGAIN.because("no such signal is pending"));
        let mut next = Blocking::of(io).retry(io.task, &self.relay.0, take);
        let mut done = 0;
        loop {
            let stored = next.and_then(|info| expect_whole(sink.put(bytemuck::bytes_of(&Record::from(info))), SIZE));
            done += stored.map_or(0, |()| SIZE);
            if stored.is_err() || sink.remaining() < SIZE {
                return progress_or(done, stored);
            }
            next = take();
        }
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self, task: &Task) -> Events {
        self.listen_to(&task.process);
        events_if(!(task.pending_signals() & self.mask()).is_empty(), Events::IN)
    }

    fn wait_queues(&self, _interest: Events) -> [Option<&WaitQueue>; 2] {
        [Some(&self.relay.0), None]
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[signalfd]".to_vec()
    }
}

pub fn sys_signalfd4(task: &Task, fd: Fd, mask: UserPtr<SignalSet>, size: usize, flags: CreateFlags) -> Result<usize> {
    let mask = mask.sized(size)?.read(task)? & !SignalSet::UNBLOCKABLE;
    flags.check(0)?;
    if fd == Fd(-1) {
        let new = SignalFd::default();
        new.mask.store(mask.0, SeqCst);
        return flags.install(task, new);
    }
    let file = task.files().get(fd)?;
    let existing = file.downcast::<SignalFd>().ok_or(EINVAL.because("the file is not a signalfd"))?;
    existing.mask.store(mask.0, SeqCst);
    existing.relay.0.notify();
    Ok(fd.into())
}

pub fn sys_signalfd(task: &Task, fd: Fd, mask: UserPtr<SignalSet>, size: usize) -> Result<usize> {
    sys_signalfd4(task, fd, mask, size, CreateFlags::empty())
}
