//! Pipes and FIFOs.

mod buffer;
mod fifo;
pub mod splice;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use buffer::Buffer;
pub use fifo::open_fifo;
use linux_raw_sys::general::{F_GETPIPE_SZ, F_SETPIPE_SZ, O_DIRECT};
use linux_raw_sys::ioctl::FIONREAD;
use occlum_fs::Kind;

use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::sched::MutexGuard;
use crate::vfs::{
    Blocking, CreateFlags, Events, File, Io, Metadata, OpenFlags, Queues, events_if, progress_or, report_count,
    signal_broken_pipe,
};

/// Linux's `pipe-max-size`, which `CAP_SYS_RESOURCE` lifts.
pub const MAX_UNPRIVILEGED_CAPACITY: usize = 1 << 20;
const MAX_CAPACITY: usize = 1 << 30;

const EMPTY: Error = EAGAIN.because("the pipe is empty");
const FULL: Error = EAGAIN.because("the pipe is full");
const BROKEN: Error = EPIPE.because("the pipe has no reader");

/// The descriptions of one direction.
#[derive(Default)]
struct Side {
    open: usize,
    /// How many there have ever been, so that one that came and went is noticed.
    opened: u64,
}

struct State {
    buffer: Buffer,
    readers: Side,
    writers: Side,
    /// A `splice` is writing the first bytes elsewhere, and other readers must wait to see how many it takes.
    lent: bool,
}

impl State {
    /// Succeeds if a read would not block.
    fn check_readable(&self) -> Result<()> {
        if self.lent || self.buffer.is_empty() && self.writers.open > 0 { Err(EMPTY) } else { Ok(()) }
    }
}

struct Pipe {
    state: Mutex<State>,
    /// True only while a read would block. It spares a reader the lock as it goes to sleep.
    is_drained: AtomicBool,
    queues: Queues,
    metadata: SpinLock<Metadata>,
}

impl Pipe {
    fn new(task: &Task) -> Result<Arc<Self>> {
        let state =
            State { buffer: Buffer::new(task)?, readers: Side::default(), writers: Side::default(), lent: false };
        let metadata = SpinLock::new(Metadata::pseudo(task, Kind::Fifo, 0o600));
        Ok(Arc::new(Self {
            state: Mutex::new(state),
            is_drained: AtomicBool::new(false),
            queues: Queues::default(),
            metadata,
        }))
    }

    /// Whoever makes the pipe readable notifies afterwards, so a reader that still sees `is_drained` is woken.
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock();
        self.is_drained.store(false, Relaxed);
        state
    }

    #[inline]
    fn try_read(&self, sink: &mut dyn Sink) -> Result<usize> {
        if self.is_drained.load(SeqCst) {
            return Err(EMPTY);
        }
        let mut state = self.lock();
        state.check_readable()?;
        let was_full = state.buffer.is_full();
        let count = state.buffer.read(sink)?;
        let has_new_room = was_full && !state.buffer.is_full();
        self.is_drained.store(state.check_readable().is_err(), Relaxed);
        drop(state);
        if has_new_room {
            self.queues.writable.notify();
        }
        Ok(count)
    }

    /// Writes what fits and adds its length to `done`. Succeeds once `source` is empty.
    fn try_write(&self, task: &Task, source: &mut dyn Source, is_packet: bool, done: &mut usize) -> Result<()> {
        let before = *done;
        let mut fill = |state: &mut State| {
            if state.readers.open == 0 {
                return Err(BROKEN);
            }
            if *done == 0 {
                *done += state.buffer.top_up(source)?;
            }
            while source.remaining() > 0 {
                if state.buffer.is_full() {
                    return Err(FULL);
                }
                *done += state.buffer.push(source, is_packet, || task.charge(buffer::PAGE_COST))?;
            }
            Ok(())
        };
        let result = fill(&mut self.lock());
        if *done > before {
            self.queues.readable.notify();
        }
        result
    }

    fn resize(&self, task: &Task, wanted: usize) -> Result<usize> {
        if wanted > MAX_CAPACITY {
            return Err(EINVAL.because("a pipe holds at most 1 GiB"));
        }
        let capacity = wanted.max(buffer::PAGE).next_power_of_two();
        let mut state = self.lock();
        if capacity > state.buffer.capacity().max(MAX_UNPRIVILEGED_CAPACITY) && !task.can(Capability::SYS_RESOURCE) {
            return Err(EPERM.because("a pipe of more than 1 MiB needs CAP_SYS_RESOURCE"));
        }
        state.buffer.set_capacity(capacity)?;
        drop(state);
        self.queues.writable.notify();
        Ok(capacity)
    }
}

/// One description of a pipe.
struct End {
    pipe: Arc<Pipe>,
    reads: bool,
    writes: bool,
    /// A reader that opened a FIFO with no writer sees no hang-up while `writers.opened` stays at this.
    writers_before: Option<u64>,
}

impl End {
    fn new(pipe: Arc<Pipe>, flags: OpenFlags) -> Self {
        let (reads, writes) = (flags.is_readable(), flags.is_writable());
        let mut guard = pipe.lock();
        let state = &mut *guard;
        for (joins, side) in [(reads, &mut state.readers), (writes, &mut state.writers)] {
            side.open += usize::from(joins);
            side.opened += u64::from(joins);
        }
        let writers_before = (state.writers.open == 0).then_some(state.writers.opened);
        drop(guard);
        Self { pipe, reads, writes, writers_before }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let mut state = self.pipe.lock();
        state.readers.open -= usize::from(self.reads);
        state.writers.open -= usize::from(self.writes);
        let is_one_sided = (state.readers.open == 0) != (state.writers.open == 0);
        drop(state);
        if is_one_sided {
            self.pipe.queues.notify_both();
        }
    }
}

impl File for End {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        if sink.remaining() == 0 {
            return Ok(0);
        }
        Blocking::of(io).retry(io.task, &self.pipe.queues.readable, || self.pipe.try_read(sink))
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        if source.remaining() == 0 {
            return Ok(0);
        }
        let is_packet = io.flags.contains(OpenFlags::O_DIRECT);
        let mut done = 0;
        let attempt = || self.pipe.try_write(io.task, source, is_packet, &mut done);
        if let Err(error) = Blocking::of(io).retry(io.task, &self.pipe.queues.writable, attempt) {
            signal_broken_pipe(io.task, &error);
            return progress_or(done, Err(error));
        }
        Ok(done)
    }

    fn poll(&self, _task: &Task) -> Events {
        let state = self.pipe.lock();
        let writers_left = state.writers.open == 0 && self.writers_before != Some(state.writers.opened);
        events_if(self.reads && !state.buffer.is_empty(), Events::READABLE)
            | events_if(self.reads && writers_left, Events::HUP)
            | events_if(self.writes && !state.buffer.is_full(), Events::WRITABLE)
            | events_if(self.writes && state.readers.open == 0, Events::ERR)
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.pipe.queues.select(interest)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        if request != FIONREAD {
            return Err(ENOTTY.because("a pipe has no such request"));
        }
        let length = self.pipe.lock().buffer.len();
        report_count(task, argument, length)
    }

    fn fcntl(&self, task: &Task, command: u32, argument: u64) -> Result<usize> {
        match command {
            F_GETPIPE_SZ => Ok(self.pipe.lock().buffer.capacity()),
            F_SETPIPE_SZ => self.pipe.resize(task, argument as u32 as usize),
            _ => Err(EINVAL.because("a pipe has no such command")),
        }
    }

    fn memory(&self) -> usize {
        self.pipe.state.try_lock().map_or(0, |state| state.buffer.memory())
    }

    fn own_metadata(&self) -> Option<&SpinLock<Metadata>> {
        Some(&self.pipe.metadata)
    }

    fn name(&self) -> Vec<u8> {
        alloc::format!("pipe:[{}]", self.metadata().attr.ino).into_bytes()
    }

    fn reopen(&self, task: &Task, flags: OpenFlags) -> Result<Box<dyn File>> {
        self.metadata().check_openable(task, flags)?;
        let mut end = Self::new(self.pipe.clone(), flags);
        end.writers_before = None;
        Ok(Box::new(end))
    }
}

pub fn sys_pipe2(task: &Task, numbers: UserPtr<[i32; 2]>, flags: CreateFlags) -> Result<usize> {
    flags.check(O_DIRECT)?;
    let pipe = Pipe::new(task)?;
    let writing = OpenFlags::O_WRONLY | OpenFlags::from_bits_retain(flags.bits() & O_DIRECT);
    let writer = flags.open(End::new(pipe.clone(), writing), writing);
    let reader = flags.open(End::new(pipe, OpenFlags::O_RDONLY), OpenFlags::O_RDONLY);
    flags.install_pair(task, [reader, writer], numbers)
}

pub fn sys_pipe(task: &Task, numbers: UserPtr<[i32; 2]>) -> Result<usize> {
    sys_pipe2(task, numbers, CreateFlags::empty())
}
