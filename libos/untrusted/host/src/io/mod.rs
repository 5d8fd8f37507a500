//! What connects the enclave to the user's shell: standard input and output, the terminal, and signals.
//!
//! No call here waits for input or for room. The enclave does all such waiting in the rings.

mod descriptor;
mod escape;
mod signals;
mod terminal;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};

use descriptor::Descriptor;
pub use descriptor::open_twin;
pub use escape::Escape;
use occlum_abi::call::Call;
use occlum_abi::ring::{Opcode, Submission};
use occlum_abi::service::{FIRST_COMMAND, STREAMS, stream};
use signals::Signals;
pub use signals::{SignalFile, pass_signals_on};
pub use terminal::is_in_background;

use crate::machine::Machine;
use crate::shared::Span;

struct Stream {
    descriptor: Descriptor,
    /// Its command's.
    escape: Arc<Escape>,
    /// The enclave has been told its numbers, which must stay its own until it closes the stream.
    is_described: AtomicBool,
}

pub struct HostIo {
    /// By their [numbers](stream), until the enclave closes them.
    streams: Mutex<BTreeMap<u64, Arc<Stream>>>,
    signals: Signals,
    /// For the signals that this process receives.
    escape: Arc<Escape>,
    /// Whether any command may have had an interrupt to which it has not reacted.
    is_any_interrupted: AtomicBool,
    /// How many of a command's streams it gets. The last is its terminal.
    lent: usize,
}

/// This process's standard streams and its terminal.
pub fn own_streams() -> [Option<Descriptor>; STREAMS as usize] {
    [Descriptor::standard(0), Descriptor::standard(1), Descriptor::standard(2), Descriptor::tty()]
}

impl HostIo {
    /// Takes over the signals that are passed on. The caller must not have started any other thread yet. Only a first
    /// program gets this process's streams.
    pub fn new(has_program: bool, lends_terminal: bool) -> Self {
        let (streams, escape, is_any_interrupted) = Default::default();
        let lent = STREAMS as usize - usize::from(!lends_terminal);
        let io = Self { streams, signals: Signals::catch(), escape, is_any_interrupted, lent };
        if has_program {
            let own = own_streams();
            // The sandbox will not let this process open their twins.
            own.iter().flatten().for_each(|descriptor| _ = descriptor.transport());
            io.insert(FIRST_COMMAND, own, &io.escape);
        }
        io
    }

    fn streams(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Stream>>> {
        self.streams.lock().expect("a panic ends the process")
    }

    fn insert(&self, command: u64, descriptors: [Option<Descriptor>; STREAMS as usize], escape: &Arc<Escape>) {
        let streams = (0..).zip(descriptors).take(self.lent).filter_map(|(index, descriptor)| {
            let new = Stream { descriptor: descriptor?, escape: escape.clone(), is_described: false.into() };
            Some((stream(command, index), Arc::new(new)))
        });
        self.streams().extend(streams);
    }

    pub fn add_streams(&self, command: u64, fds: [Option<OwnedFd>; STREAMS as usize], escape: &Arc<Escape>) {
        self.insert(command, fds.map(|fd| fd.map(Descriptor::of_client)), escape);
    }

    /// For a command that has ended, perhaps before it began. The enclave closes only the streams that it has opened.
    pub fn close_unopened(&self, command: u64) {
        let own = stream(command, 0)..=stream(command, STREAMS - 1);
        self.streams().extract_if(own, |_, stream| !stream.is_described.load(SeqCst)).for_each(drop);
    }

    /// Undoes a command's changes to its terminals, if its client `has_terminal` still.
    pub fn restore_terminals(&self, command: u64, has_terminal: impl Fn() -> bool) {
        let own = (0..STREAMS).filter_map(|index| self.streams().get(&stream(command, index)).cloned());
        let own: Vec<_> = own.collect();
        terminal::restore_some(|fd| own.iter().any(|stream| stream.descriptor.raw() == fd) && has_terminal());
        own.iter().for_each(|stream| terminal::forget(stream.descriptor.raw()));
    }

    /// The event bits for a command whose own have `arrived`. Gives nothing if the user has given up on the LibOS.
    pub fn escalate(&self, escape: &Escape, arrived: u64) -> Option<u64> {
        let events = escape.escalate(arrived);
        self.is_any_interrupted.fetch_or(escape.awaits_output(), SeqCst);
        events
    }

    /// Waits for signals for ever, and posts the events that tell the enclave.
    pub fn watch(&self, post_event: impl Fn(u64)) -> ! {
        loop {
            match self.escalate(&self.escape, self.signals.wait(self.escape.time_left())) {
                Some(0) => {}
                Some(events) => post_event(events),
                None => {
                    terminal::restore();
                    signals::suffer(libc::SIGINT);
                }
            }
        }
    }

    /// Gives the terminal and the signals back, on the thread that called `new`.
    pub fn finish(&self) {
        terminal::restore();
        signals::release();
    }

    /// Serves one of the calls from `Describe` to `Suspend`.
    pub fn serve(
        &self,
        machine: &Machine,
        call: Call,
        [number, first, second]: [u64; 3],
        buffer: Span,
    ) -> io::Result<u64> {
        if call == Call::Suspend {
            return signals::suspend(number as i32).map(|()| 0);
        }
        let stream = match call {
            Call::Close => self.streams().remove(&number),
            _ => self.streams().get(&number).cloned(),
        };
        let stream = stream.ok_or(errno(libc::EBADF))?;
        let Stream { descriptor, escape, is_described } = &*stream;
        if descriptor.is_terminal() && matches!(call, Call::Read | Call::Poll) {
            escape.note_input();
        }
        match call {
            Call::Describe => {
                let encoded = occlum_abi::encode(&descriptor.describe()?);
                if !is_described.swap(true, SeqCst) {
                    descriptor.granted().for_each(|(fd, kind)| _ = machine.grants.lend(fd, kind, stream.clone()));
                }
                buffer.write(&encoded)
            }
            Call::Read => descriptor.read(buffer.part(0, first)?, second),
            Call::Write => {
                escape.note_output();
                descriptor.write(buffer.part(0, first)?, second)
            }
            Call::Seek => descriptor.seek(first as i64, second as i32),
            Call::Poll => descriptor.poll(first as i16).map(|found| (found as u16).into()),
            Call::Control => terminal::control(descriptor.as_fd(), first, second, buffer),
            Call::Close => {
                if is_described.load(SeqCst) {
                    descriptor.granted().for_each(|(fd, _)| machine.broker.revoke(fd));
                }
                descriptor.close().map(|()| 0)
            }
            _ => Err(errno(libc::ENOSYS)),
        }
    }

    /// Transfers in the rings show that a program has reacted to Ctrl-C, as those of host calls do.
    pub fn note_submissions(&self, submissions: impl Iterator<Item = Submission>) {
        if !self.is_any_interrupted.load(SeqCst) {
            return;
        }
        self.is_any_interrupted.store(false, SeqCst);
        let waiting: Vec<_> = self.streams().values().filter(|stream| stream.escape.awaits_output()).cloned().collect();
        self.is_any_interrupted.fetch_or(!waiting.is_empty(), SeqCst);
        let waiting: Vec<_> = waiting.iter().map(|stream| (stream.descriptor.transport().fd(), stream)).collect();
        for Submission { opcode, fd, .. } in submissions {
            for (_, stream) in waiting.iter().filter(|(own, _)| *own == Some(fd)) {
                match opcode {
                    Opcode::Write | Opcode::Send => stream.escape.note_output(),
                    Opcode::Read if stream.descriptor.is_terminal() => stream.escape.note_input(),
                    _ => {}
                }
            }
        }
    }
}

pub fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

/// Makes a system call, again if the signal that interrupts a virtual CPU cuts it short.
pub fn uninterrupted<T, E: Into<io::Error>>(mut call: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    loop {
        match call().map_err(Into::into) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// The same, for a function of `libc` that gives -1 for an error.
pub fn system_call<T: TryInto<u64>>(mut call: impl FnMut() -> T) -> io::Result<u64> {
    uninterrupted(|| call().try_into().map_err(|_| io::Error::last_os_error()))
}
