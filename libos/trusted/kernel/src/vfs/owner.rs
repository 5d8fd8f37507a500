//! Signal-driven I/O: the owner of a description, who gets `SIGIO` when its file becomes ready.
//!
//! With `O_ASYNC` the description listens to its file's wait queues, as `epoll` does.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general as linux;
use occlum_fs::Kind;

use super::inotify::{DirectoryWatch, Inotify};
use super::{Events, Fd, OpenFile, OpenFlags};
use crate::arg::Source;
use crate::prelude::*;
use crate::process::{self, Credentials, GroupRef, Process, Recipients, Thread};
use crate::sched::Observer;
use crate::signal::{Info, Signal};

/// Never a bare id, which a stranger could get later.
#[derive(Clone, Default)]
enum Recipient {
    #[default]
    Nobody,
    Thread(Weak<Process>, Weak<Thread>),
    Process(Weak<Process>),
    Group(GroupRef),
}

#[derive(Clone, Default)]
struct Owner {
    recipient: Recipient,
    /// The `F_OWNER_*` value.
    kind: u32,
    /// Of the process that named the owner, in whose name the signals are sent.
    sender: Arc<Credentials>,
    /// What `F_SETSIG` chose.
    signal: Option<Signal>,
    /// The descriptor through which `O_ASYNC` was set.
    fd: i32,
}

impl Owner {
    /// Zero once the recipient is gone.
    fn id(&self) -> Pid {
        let exists = |process: &Arc<Process>| process.group() != 0;
        match &self.recipient {
            Recipient::Nobody => None,
            Recipient::Thread(_, thread) => thread.upgrade().map(|thread| thread.id()),
            Recipient::Process(process) => process.upgrade().filter(exists).map(|process| process.id),
            Recipient::Group(group) => group.session().map(|_| group.id),
        }
        .unwrap_or(0)
    }

    /// Tells the owner of `events` on the descriptor `fd`. `code` is a `POLL_*` value.
    fn announce(&self, code: u32, events: u32, fd: i32) {
        let chosen = self.signal.map(|signal| Info::about_file(signal, code, events, fd));
        // Plain `SIGIO` also tells a program that its queue of signals has overflowed.
        if chosen.is_none_or(|info| self.send(info).is_err()) {
            // The owner may be gone, or beyond the sender's reach.
            let _ = self.send(Info::from_kernel(Signal::IO));
        }
    }

    fn send(&self, info: Info) -> Result<()> {
        let check = |target: &Process| match self.sender.may_signal(&target.credentials()) {
            true => Ok(()),
            false => Err(EPERM.because("the owner is another user's process")),
        };
        let (process, thread) = match &self.recipient {
            Recipient::Nobody => return Ok(()),
            Recipient::Thread(process, thread) => {
                let Some(thread) = thread.upgrade() else { return Ok(()) };
                (process, Some(thread))
            }
            Recipient::Process(process) => (process, None),
            Recipient::Group(group) => {
                return process::signal_all(Recipients::Remembered(*group), Some(info), |target, _| check(target));
            }
        };
        process
            .upgrade()
            .map_or(Ok(()), |process| check(&process).and_then(|()| process.send_to(thread.as_deref(), info)))
    }
}

/// Tells a description's owner that a lease is being broken, or that a directory has changed.
#[derive(Clone)]
pub(super) struct Messenger(Arc<SpinLock<Owner>>, Fd);

impl Messenger {
    /// It does not sleep.
    pub fn send(&self) {
        let owner = self.0.lock().clone();
        owner.announce(linux::POLL_MSG, Events::READABLE.bits() | linux::POLLMSG, self.1.0);
    }
}

/// Listens to one direction of a file.
struct Listener {
    owner: Arc<SpinLock<Owner>>,
    is_for_output: bool,
    /// A socket or a terminal reports room only to a writer that has run out of it.
    is_armed: AtomicBool,
    stays_armed: bool,
}

impl Listener {
    fn events(&self) -> Events {
        if self.is_for_output { Events::WRITABLE | Events::WRBAND } else { Events::READABLE }
    }

    fn queues<'a>(&self, file: &'a OpenFile) -> impl Iterator<Item = &'a WaitQueue> + use<'a> {
        let is_open = if self.is_for_output { file.flags().is_writable() } else { file.flags().is_readable() };
        file.file().wait_queues(self.events()).into_iter().flatten().filter(move |_| is_open)
    }
}

impl Observer for Listener {
    fn notify(self: Arc<Self>) {
        if !self.stays_armed && !self.is_armed.swap(false, SeqCst) {
            return;
        }
        let owner = self.owner.lock().clone();
        let code = if self.is_for_output { linux::POLL_OUT } else { linux::POLL_IN };
        owner.announce(code, self.events().bits(), owner.fd);
    }
}

/// Listens for out-of-band data, with or without `O_ASYNC`.
struct UrgentListener(Weak<SpinLock<Owner>>);

impl Observer for UrgentListener {
    fn notify(self: Arc<Self>) {
        if let Some(owner) = self.0.upgrade().map(|owner| owner.lock().clone()) {
            // The owner may be gone, or beyond the sender's reach.
            let _ = owner.send(Info::from_kernel(Signal::URG));
        }
    }
}

/// What a description has once a program has used any of this.
#[derive(Default)]
pub(super) struct Ownership {
    owner: Arc<SpinLock<Owner>>,
    /// For input and for output, while `O_ASYNC` is set.
    listeners: Mutex<Option<[Arc<Listener>; 2]>>,
    /// From its first `F_NOTIFY` on.
    pub directory_watch: Mutex<Option<DirectoryWatch>>,
}

impl OpenFile {
    pub(super) fn ownership(&self) -> &Ownership {
        self.ownership.call_once(|| {
            let ownership = Box::<Ownership>::default();
            if let Some(queue) = self.file().urgent_queue() {
                queue.add(Arc::new(UrgentListener(Arc::downgrade(&ownership.owner))));
            }
            ownership
        })
    }

    fn set_owner(&self, task: &Task, kind: u32, id: Pid) -> Result<()> {
        let recipient = match kind {
            _ if task.process.shield.is_some() => return Err(EPERM.because("a shield's files send no signals")),
            linux::F_OWNER_TID | linux::F_OWNER_PID | linux::F_OWNER_PGRP if id == 0 => Recipient::Nobody,
            linux::F_OWNER_TID => {
                let (process, thread) = process::find_thread(id)?;
                Recipient::Thread(Arc::downgrade(&process), Arc::downgrade(&thread))
            }
            linux::F_OWNER_PID => Recipient::Process(Arc::downgrade(&task.process_named(id)?)),
            linux::F_OWNER_PGRP => Recipient::Group(GroupRef::find(id)?),
            _ => return Err(EINVAL.because("the owner is neither a thread, a process nor a group")),
        };
        let sender = task.process.credentials();
        let mut owner = self.ownership().owner.lock();
        (owner.recipient, owner.kind, owner.sender) = (recipient, kind, sender);
        Ok(())
    }

    /// The caller becomes the owner, unless there is one.
    pub(super) fn messenger(&self, task: &Task, fd: Fd) -> Result<Messenger> {
        let owner = self.ownership().owner.clone();
        if matches!(owner.lock().recipient, Recipient::Nobody) {
            self.set_owner(task, linux::F_OWNER_PID, task.process.id)?;
        }
        Ok(Messenger(owner, fd))
    }

    /// `F_SETOWN`, `F_SETSIG` and their relatives. A group is a negative id.
    pub(super) fn control_owner(&self, task: &Task, command: u32, argument: u64) -> Result<usize> {
        let owner = self.ownership().owner.lock().clone();
        let (value, pair) = (argument as i32, UserPtr::<[i32; 2]>::new(argument));
        match command {
            linux::F_SETOWN if value >= 0 => self.set_owner(task, linux::F_OWNER_PID, value)?,
            linux::F_SETOWN => {
                let group = value.checked_neg().ok_or(EINVAL.because("no group has that id"))?;
                self.set_owner(task, linux::F_OWNER_PGRP, group)?
            }
            linux::F_GETOWN if owner.kind == linux::F_OWNER_PGRP => return Ok(-owner.id() as usize),
            linux::F_GETOWN => return Ok(owner.id() as usize),
            linux::F_SETOWN_EX => pair.read(task).and_then(|[kind, id]| self.set_owner(task, kind as u32, id))?,
            linux::F_GETOWN_EX => pair.write(task, &[owner.kind as i32, owner.id()])?,
            linux::F_SETSIG => self.ownership().owner.lock().signal = Signal::or_none(value)?,
            _ => return Ok(owner.signal.map_or(0, Signal::number) as usize),
        }
        Ok(0)
    }

    /// The kind of file, as far as that is known without asking a file system.
    pub(super) fn kind(&self) -> Kind {
        self.entry().map_or_else(|| self.file().metadata().attr.kind, |entry| entry.kind())
    }

    /// As on Linux, those that can be waited for can, but for `epoll` and the descriptors of counters, timers and
    /// signals. The last would be told of its own signal.
    pub(super) fn can_signal(&self) -> bool {
        let can_wait = self.file().wait_queues(Events::all()).iter().any(Option::is_some);
        can_wait && (self.kind() != Kind::Regular || self.downcast::<Inotify>().is_some())
    }

    /// Sets `O_ASYNC` on a file that [can signal](Self::can_signal).
    pub(super) fn start_signalling(&self, task: &Task, fd: Fd) -> Result<()> {
        let Ownership { owner, listeners, .. } = self.ownership();
        let mut listeners = listeners.lock();
        if listeners.is_some() {
            return Ok(());
        }
        owner.lock().fd = fd.0;
        let kind = self.kind();
        if kind == Kind::CharDevice && matches!(owner.lock().recipient, Recipient::Nobody) {
            // A terminal needs no `F_SETOWN`.
            let device = self.metadata()?.attr.rdev;
            match task.process.terminal_status().filter(|status| status.0 == device) {
                Some((_, foreground)) if self.set_owner(task, linux::F_OWNER_PGRP, foreground).is_ok() => {}
                _ => self.set_owner(task, linux::F_OWNER_PID, task.process.id)?,
            }
        }
        let listen = |is_for_output: bool| {
            let stays_armed = !is_for_output || kind == Kind::Fifo;
            let listener =
                Arc::new(Listener { owner: owner.clone(), is_for_output, is_armed: false.into(), stays_armed });
            listener.queues(self).for_each(|queue| queue.add(listener.clone()));
            listener
        };
        *listeners = Some([false, true].map(listen));
        self.set_flags(OpenFlags::O_ASYNC, OpenFlags::O_ASYNC);
        drop(listeners);
        self.after_io(task, false);
        Ok(())
    }

    /// Clears `O_ASYNC`.
    pub(super) fn stop_signalling(&self) {
        let mut listeners = self.ownership.get().map(|ownership| ownership.listeners.lock());
        for listener in listeners.as_mut().and_then(|listeners| listeners.take()).iter().flatten() {
            listener.queues(self).for_each(|queue| queue.remove(&**listener));
        }
        self.set_flags(OpenFlags::O_ASYNC, OpenFlags::empty());
    }

    /// Follows each call that may change what the file is ready for. `lacked_room` says that it could not send all, or
    /// has yet to connect.
    #[inline]
    pub fn after_io(&self, task: &Task, lacked_room: bool) {
        if self.flags().contains(OpenFlags::O_ASYNC) {
            self.rearm(task, lacked_room);
        }
    }

    /// [`Self::after_io`] for a send from `source` that has ended with `result`.
    #[inline]
    pub fn after_sending(&self, task: &Task, result: Result<usize>, source: &dyn Source) {
        if self.flags().contains(OpenFlags::O_ASYNC) {
            self.rearm(task, result.map_or_else(|error| error.errno == EAGAIN, |_| source.remaining() > 0));
        }
    }

    #[cold]
    fn rearm(&self, task: &Task, lacked_room: bool) {
        let Some([_, output]) = self.ownership().listeners.lock().clone() else { return };
        output.is_armed.fetch_or(lacked_room, SeqCst);
        // The host's files are watched only after a poll.
        let has_room = self.file().poll(task).contains(Events::OUT);
        if lacked_room && has_room {
            output.notify();
        }
    }
}
