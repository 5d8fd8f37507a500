//! What all terminals share, and the file through which a program uses one.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{ICANON, TOSTOP, VMIN, VTIME};
use linux_raw_sys::ioctl;

use super::jobs::{Jobs, NOT_CONTROLLING};
use super::termios::{Termios, WindowSize};
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::signal::Signal;
use crate::time::SECOND;
use crate::vfs::{self, Blocking, Events, File, Io, OpenFlags, progress_or, report_count};

const LOOK_AGAIN_AFTER: u64 = SECOND / 50;

const HUNG_UP: Error = EIO.because("the terminal has been hung up");

/// A line discipline, from the side of the programs that run on the terminal.
pub trait Device: Send + Sync {
    /// Counts a new description, unless the device refuses it.
    fn open(&self) -> Result<()> {
        Ok(())
    }

    fn close(&self) {}

    /// Waits until no job outside the enclave is in the foreground. `signal` is the one that stops a job for that.
    fn await_turn(&self, _task: &Task, _signal: Signal) -> Result<()> {
        Ok(())
    }

    /// Takes the input that is ready, which in canonical mode is at most one line. Gives `EAGAIN` if there is none.
    fn try_read(&self, sink: &mut dyn Sink) -> Result<usize>;

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize>;

    fn poll(&self) -> Events;

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2];

    fn settings(&self) -> Result<Termios>;

    /// `request` is `TCSETS`, `TCSETSW` or `TCSETSF`.
    fn change_settings(&self, request: u32, settings: Termios) -> Result<()>;

    fn window_size(&self) -> Result<WindowSize>;

    fn resize(&self, size: WindowSize) -> Result<()>;

    /// `TCFLSH`, `TCXONC` or `TCSBRK`.
    fn command(&self, request: u32, value: u32) -> Result<()>;

    /// `FIONREAD` or `TIOCOUTQ`.
    fn count(&self, request: u32) -> Result<usize>;
}

pub struct Terminal {
    /// Its name in /dev/pts.
    pub index: u32,
    /// The real id of the user who made it.
    pub maker: u32,
    pub device: Arc<dyn Device>,
    /// Taken before a session's `terminal`.
    pub jobs: SpinLock<Jobs>,
    pub is_hung_up: AtomicBool,
    /// Opening it again needs `CAP_SYS_ADMIN`.
    is_exclusive: AtomicBool,
}

impl Terminal {
    pub fn new(index: u32, maker: u32, device: Arc<dyn Device>) -> Arc<Self> {
        let (jobs, is_hung_up, is_exclusive) = Default::default();
        Arc::new(Self { index, maker, device, jobs, is_hung_up, is_exclusive })
    }

    pub fn device_number(&self) -> u64 {
        vfs::device_number(super::PTS_MAJOR, self.index)
    }

    pub fn open(self: &Arc<Self>, task: &Task, flags: OpenFlags) -> Result<Box<dyn File>> {
        if self.is_exclusive.load(SeqCst) && !task.can(Capability::SYS_ADMIN) {
            return Err(EBUSY.because("the terminal is in exclusive mode"));
        }
        self.device.open()?;
        if flags.is_readable() && !flags.contains(OpenFlags::O_NOCTTY) {
            // It becomes the controlling terminal only where it can.
            let _ = self.acquire(task, false);
        }
        Ok(Box::new(TerminalFile(self.clone(), flags)))
    }

    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        let settings = self.device.settings()?;
        let (minimum, time) = match settings.local(ICANON) {
            true => (1, 0),
            false => (settings.character(VMIN).into(), u64::from(settings.character(VTIME)) * SECOND / 10),
        };
        let [Some(queue), _] = self.device.wait_queues(Events::IN) else { return Err(HUNG_UP) };
        let mut done = 0;
        loop {
            // `VTIME` is the wait for the first byte if there is no minimum, and otherwise for each later one.
            let is_timed = minimum == 0 || done > 0 && time > 0;
            let blocking = match io.is_nonblocking() {
                _ if is_timed && time == 0 => Blocking::Until(Deadline::after(0)),
                true => Blocking::None,
                false if is_timed => Blocking::Until(Deadline::after(time)),
                // The host reports its terminal ready only once that holds a whole minimum, however much is missing.
                false if minimum > 1 && time == 0 => Blocking::Until(Deadline::after(LOOK_AGAIN_AFTER)),
                false => Blocking::Until(Deadline::NEVER),
            };
            let attempt = || self.await_foreground(io.task, Signal::TTIN).and_then(|()| self.device.try_read(sink));
            match blocking.retry(io.task, queue, attempt) {
                Ok(count) if count > 0 && done + count < minimum && sink.remaining() > 0 => done += count,
                Ok(count) => return Ok(done + count),
                Err(error) if error.errno == EAGAIN && blocking != Blocking::None => {
                    if is_timed {
                        return Ok(done);
                    }
                }
                // Unlike a socket's, a terminal's timed read can be restarted.
                Err(error) if error.errno == EINTR => return progress_or(done, Err(ERESTARTSYS.because(error.reason))),
                Err(error) => return progress_or(done, Err(error)),
            }
        }
    }

    /// The requests that a pseudo-terminal's master may make too.
    pub fn ioctl(self: &Arc<Self>, task: &Task, request: u32, argument: u64) -> Result<usize> {
        match request {
            ioctl::TCGETS => UserPtr::new(argument).write(task, &self.device.settings()?),
            ioctl::TCSETS | ioctl::TCSETSW | ioctl::TCSETSF => {
                self.await_foreground(task, Signal::TTOU)?;
                self.device.change_settings(request, UserPtr::new(argument).read(task)?)
            }
            ioctl::TCGETA => UserPtr::new(argument).write(task, &self.device.settings()?.to_termio()),
            ioctl::TCSETA | ioctl::TCSETAW | ioctl::TCSETAF => {
                self.await_foreground(task, Signal::TTOU)?;
                let new = self.device.settings()?.with_termio(UserPtr::new(argument).read(task)?);
                self.device.change_settings(request - ioctl::TCSETA + ioctl::TCSETS, new)
            }
            ioctl::TIOCGWINSZ => UserPtr::new(argument).write(task, &self.device.window_size()?),
            ioctl::TIOCSWINSZ => self.device.resize(UserPtr::new(argument).read(task)?),
            ioctl::TIOCGPGRP => UserPtr::new(argument).write(task, &self.foreground().id),
            ioctl::TIOCSPGRP => self.set_foreground(task, UserPtr::new(argument)),
            ioctl::TIOCGSID => UserPtr::new(argument).write(task, &self.session().ok_or(NOT_CONTROLLING)?.id),
            ioctl::TIOCSCTTY => self.acquire(task, argument as u32 == 1),
            ioctl::TIOCEXCL | ioctl::TIOCNXCL => {
                self.is_exclusive.store(request == ioctl::TIOCEXCL, SeqCst);
                Ok(())
            }
            ioctl::TIOCGEXCL => UserPtr::new(argument).write(task, &u32::from(self.is_exclusive.load(SeqCst))),
            ioctl::TIOCGDEV => UserPtr::new(argument).write(task, &(self.device_number() as u32)),
            // There is only the usual line discipline, number zero.
            ioctl::TIOCGETD => UserPtr::new(argument).write(task, &0u32),
            ioctl::TIOCSTI => Err(EIO.because("a program may not type on a terminal")),
            _ => Err(ENOTTY.because("a terminal has no such request")),
        }
        .map(|()| 0)
    }
}

/// A terminal, and the flags with which it was opened.
struct TerminalFile(Arc<Terminal>, OpenFlags);

impl TerminalFile {
    fn check_connected(&self) -> Result<()> {
        if self.0.is_hung_up.load(SeqCst) { Err(HUNG_UP) } else { Ok(()) }
    }
}

impl Drop for TerminalFile {
    fn drop(&mut self) {
        self.0.device.close();
    }
}

impl File for TerminalFile {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        if sink.remaining() == 0 || self.check_connected().is_err() { Ok(0) } else { self.0.read(io, sink) }
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        self.check_connected()?;
        // Asking for the host's settings costs an exit, which a write from the foreground is spared.
        if io.task.process.group_ref() != self.0.foreground()
            && self.0.controlled_session(io.task).is_ok()
            && self.0.device.settings()?.local(TOSTOP)
        {
            self.0.await_foreground(io.task, Signal::TTOU)?;
        }
        self.0.device.write(io, source)
    }

    fn poll(&self, _task: &Task) -> Events {
        match self.check_connected() {
            Ok(()) => self.0.device.poll(),
            Err(_) => Events::READABLE | Events::WRITABLE | Events::ERR | Events::HUP,
        }
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.0.device.wait_queues(interest)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        self.check_connected().map_err(|error| if request == ioctl::TIOCSPGRP { NOT_CONTROLLING } else { error })?;
        let terminal = &self.0;
        match request {
            ioctl::FIONREAD | ioctl::TIOCOUTQ => report_count(task, argument, terminal.device.count(request)?),
            ioctl::TCFLSH | ioctl::TCXONC | ioctl::TCSBRK => {
                terminal.await_foreground(task, Signal::TTOU)?;
                terminal.device.command(request, argument as u32).map(|()| 0)
            }
            // Otherwise one who may only write to a terminal could read it as /dev/tty.
            ioctl::TIOCSCTTY if !self.1.is_readable() && !task.can(Capability::SYS_ADMIN) => terminal
                .controlled_session(task)
                .map(|_| 0)
                .map_err(|_| EPERM.because("the file is not open for reading")),
            ioctl::TIOCNOTTY => terminal.give_up(task).map(|()| 0),
            ioctl::TIOCGPGRP | ioctl::TIOCGSID if terminal.controlled_session(task).is_err() => Err(NOT_CONTROLLING),
            _ => terminal.ioctl(task, request, argument),
        }
    }
}
