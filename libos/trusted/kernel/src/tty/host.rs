//! A terminal of the host's. The host's own line discipline serves it, so its settings change only when a program
//! asks for that.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::ioctl;
use spin::Once;

use super::Device;
use super::descriptor::HostDescriptor;
use super::termios::{Termios, WindowSize};
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::signal::Signal;
use crate::vfs::{Events, Io};

/// The job that stands for a command in the user's shell.
pub trait HostJob: Send + Sync {
    /// Waits until it may use the host's controlling terminal. Until then it is stopped by `signal`.
    fn await_terminal(&self, task: &Task, signal: Signal) -> Result<()>;
}

pub struct HostTerminal {
    /// The two are the same, unless no descriptor of the terminal is open for both.
    pub input: Arc<HostDescriptor>,
    pub output: Arc<HostDescriptor>,
    /// The command whose controlling terminal it is on the host.
    pub controlled: Option<Arc<dyn HostJob>>,
    /// Its command and its descriptions. It leaves /dev/pts with the last of them.
    pub users: AtomicUsize,
    pub index: Once<u32>,
}

impl Device for HostTerminal {
    fn open(&self) -> Result<()> {
        let counted = self.users.fetch_update(SeqCst, SeqCst, |users| (users > 0).then_some(users + 1));
        counted.map(drop).map_err(|_| EIO.because("the terminal is gone"))
    }

    fn close(&self) {
        if self.users.fetch_sub(1, SeqCst) == 1 {
            super::unregister(*self.index.get().expect("its command has registered it"));
        }
    }

    fn await_turn(&self, task: &Task, signal: Signal) -> Result<()> {
        self.controlled.as_ref().map_or(Ok(()), |command| command.await_terminal(task, signal))
    }

    fn try_read(&self, sink: &mut dyn Sink) -> Result<usize> {
        self.input.try_read(sink).inspect(|_| self.input.keep_watching())
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        self.output.write_all(io, source)
    }

    fn poll(&self) -> Events {
        match Arc::ptr_eq(&self.input, &self.output) {
            true => self.input.poll(),
            false => self.input.poll() | self.output.poll(),
        }
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        [self.input.queues().select(interest)[0], self.output.queues().select(interest)[1]]
    }

    fn settings(&self) -> Result<Termios> {
        self.input.control(ioctl::TCGETS, 0, Termios::zeroed())
    }

    fn change_settings(&self, request: u32, settings: Termios) -> Result<()> {
        self.input.control(request, 0, settings).map(drop)
    }

    fn window_size(&self) -> Result<WindowSize> {
        self.input.control(ioctl::TIOCGWINSZ, 0, WindowSize::default())
    }

    /// `SIGWINCH` comes back from the host.
    fn resize(&self, size: WindowSize) -> Result<()> {
        self.input.control(ioctl::TIOCSWINSZ, 0, size).map(drop)
    }

    fn command(&self, request: u32, value: u32) -> Result<()> {
        self.input.control(request, value.into(), ())
    }

    fn count(&self, request: u32) -> Result<usize> {
        match request {
            ioctl::FIONREAD => self.input.readable_bytes(),
            _ => Ok(self.output.control(request, 0, 0i32)?.max(0) as usize),
        }
    }
}
