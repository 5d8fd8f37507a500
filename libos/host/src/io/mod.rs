//! What connects the enclave to the user's shell: standard input and output, the terminal, and signals.
//!
//! No call here waits for input or for room. The enclave does all such waiting in the rings.

mod descriptor;
mod escape;
mod signals;
mod terminal;

use std::io;

use descriptor::Descriptor;
use occlum_abi::call::Call;
use occlum_abi::descriptor::{CONTROLLING_TERMINAL, Transport};
use occlum_abi::ring::{Opcode, Submission};
use signals::Signals;
pub use signals::pass_signals_on;

pub struct HostIo {
    descriptors: [Option<Descriptor>; CONTROLLING_TERMINAL as usize + 1],
    signals: Signals,
}

impl HostIo {
    /// Takes over the signals that are passed on. The caller must not have started any other thread yet.
    pub fn new() -> Self {
        let descriptors =
            [Descriptor::standard(0), Descriptor::standard(1), Descriptor::standard(2), Descriptor::tty()];
        Self { descriptors, signals: Signals::catch() }
    }

    /// Waits for signals for ever, and posts the events that tell the enclave.
    pub fn watch(&self, post_event: impl Fn(u64)) -> ! {
        loop {
            match self.signals.wait() {
                0 => {}
                events => post_event(events),
            }
        }
    }

    /// Gives the terminal and the signals back, on the thread that called `new`.
    pub fn finish(&self) {
        terminal::restore();
        signals::release();
    }

    /// Serves one of the calls from `Describe` to `Suspend`.
    pub fn serve(&self, call: Call, [number, first, second]: [u64; 3], buffer: &mut [u8]) -> io::Result<u64> {
        if call == Call::Suspend {
            return signals::suspend(number as i32).map(|()| 0);
        }
        let descriptor = self.descriptors.get(number as usize).and_then(Option::as_ref).ok_or(errno(libc::EBADF))?;
        if descriptor.is_terminal() && matches!(call, Call::Read | Call::Poll) {
            self.signals.escape.note_input();
        }
        match call {
            Call::Describe => {
                let encoded = occlum_abi::encode(&descriptor.describe()?);
                buffer[..encoded.len()].copy_from_slice(&encoded);
                Ok(encoded.len() as u64)
            }
            Call::Read => descriptor.read(prefix(buffer, first)?, second),
            Call::Write => {
                self.signals.escape.note_output();
                descriptor.write(prefix(buffer, first)?, second)
            }
            Call::Seek => descriptor.seek(first as i64, second as i32),
            Call::Poll => descriptor.poll(first as i16).map(|found| (found as u16).into()),
            Call::Control => terminal::control(descriptor.raw(), first, second, buffer),
            Call::Close => descriptor.close().map(|()| 0),
            _ => Err(errno(libc::ENOSYS)),
        }
    }

    /// Output through the rings shows that a program has reacted to Ctrl-C, as any other does.
    pub fn note_submissions(&self, mut submissions: impl Iterator<Item = Submission>) {
        let is_standard = |fd| {
            let mut transports = self.descriptors.iter().flatten().map(Descriptor::transport);
            transports.any(|transport| matches!(transport, Transport::Pipe(own) | Transport::Socket(own) if own == fd))
        };
        let is_output =
            |Submission { opcode, fd, .. }| matches!(opcode, Opcode::Write | Opcode::Send) && is_standard(fd);
        if self.signals.escape.awaits_output() && submissions.any(is_output) {
            self.signals.escape.note_output();
        }
    }
}

fn prefix(buffer: &mut [u8], length: u64) -> io::Result<&mut [u8]> {
    buffer.get_mut(..length as usize).ok_or(errno(libc::EINVAL))
}

fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

/// Makes a system call, again if the signal that interrupts a virtual CPU cuts it short.
fn system_call<T: TryInto<u64>>(mut call: impl FnMut() -> T) -> io::Result<u64> {
    loop {
        match call().try_into().map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
