//! The host's side of the I/O rings: the kernel's io_uring where there is one, and otherwise our own code, which the
//! enclave calls for each operation.

mod direct;
mod memory;
mod operation;
mod pace;
mod uring;

use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fmt, io};

use direct::Direct;
pub use memory::RingMemory;
use nix::sys::signal::SigSet;
use occlum_abi::ring::Layout;
use pace::Pace;
pub use pace::{Batch, arrived};
use uring::Uring;

use crate::shared::Shared;

/// The environment variable that chooses the path.
const VARIABLE: &str = "OCCLUM_IO";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoPath {
    Uring,
    ExitPerCall,
}

impl fmt::Display for IoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uring => "io_uring",
            Self::ExitPerCall => "exit per call",
        })
    }
}

/// What does the operations in the rings.
pub trait Engine: Send + Sync {
    fn memory(&self) -> &RingMemory;

    /// Starts what has been submitted, and posts the completions that need no waiting.
    fn submit(&self);

    /// Waits until there may be `count` completions in the ring, or until a signal that `mask` lets through.
    fn wait(&self, count: u32, timeout: Duration, mask: &SigSet);
}

pub struct Rings {
    pub pace: Pace,
    wanted: Option<IoPath>,
    engine: OnceLock<Box<dyn Engine>>,
}

impl Rings {
    pub fn new() -> io::Result<Self> {
        let wanted = match env::var_os(VARIABLE).unwrap_or_default() {
            value if value.is_empty() => None,
            value if value == "io_uring" => Some(IoPath::Uring),
            value if value == "exits" => Some(IoPath::ExitPerCall),
            value => {
                return Err(io::Error::other(format!(
                    "{VARIABLE} is {value:?}; set it to io_uring or exits, or unset it"
                )));
            }
        };
        Ok(Self { pace: Pace::default(), wanted, engine: OnceLock::new() })
    }

    /// Makes the rings.
    pub fn open(&self, shared: &Shared) -> io::Result<Layout> {
        let direct = || Direct::new(shared).map(|engine| Box::new(engine) as Box<dyn Engine>);
        let engine = match self.wanted {
            Some(IoPath::ExitPerCall) => direct()?,
            wanted => match Uring::new(shared) {
                Ok(engine) => Box::new(engine),
                Err(_) if wanted.is_none() => direct()?,
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "this host has no usable io_uring: {error}; unset {VARIABLE}"
                    )));
                }
            },
        };
        Ok(self.engine.get_or_init(|| engine).memory().layout)
    }

    /// Once the rings are open.
    pub fn engine(&self) -> Option<&dyn Engine> {
        self.engine.get().map(Box::as_ref)
    }

    pub fn path(&self) -> Option<IoPath> {
        let exit_per_call = self.engine()?.memory().layout.exit_per_call;
        Some(if exit_per_call { IoPath::ExitPerCall } else { IoPath::Uring })
    }
}

/// Makes the rings that a run would, to see whether this host's io_uring will do.
pub fn try_io_uring() -> io::Result<()> {
    Uring::new(&Shared::new()?).map(drop)
}

/// The result of a system call that gives -1 for an error.
fn checked(result: impl TryInto<u64>) -> io::Result<u64> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Release;
    use std::time::Instant;

    use occlum_abi::ring::{Opcode, Reply, Submission};

    use super::*;

    fn completes_a_poll_once_there_is_input(engine: &dyn Engine) {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        let poll =
            Submission { op_flags: libc::POLLIN as u32, ..Submission::new(Opcode::Poll, reader.as_raw_fd() as u32) };
        let memory = engine.memory();
        for (address, word) in (memory.layout.submissions..).step_by(8).zip(poll.encode(7)) {
            // SAFETY: the word lies in the first submission, which stays mapped.
            unsafe { AtomicU64::from_ptr(address as *mut u64) }.store(word, Release);
        }
        memory.word(memory.layout.submission_tail).store(1, Release);
        engine.submit();

        let (start, timeout) = (Instant::now(), Duration::from_millis(20));
        engine.wait(1, timeout, &SigSet::all());
        assert!(start.elapsed() >= timeout && memory.untaken() == 0 && memory.unreaped() == 0);

        writer.write_all(b"x").unwrap();
        engine.wait(1, Duration::from_secs(10), &SigSet::all());
        assert_eq!(memory.unreaped(), 1);
        assert_eq!(memory.completion(0), Reply { token: 7, result: libc::POLLIN.into(), buffer: None });
    }

    #[test]
    fn both_engines_wait_for_a_completion_or_a_timeout() {
        let shared = Shared::new().unwrap();
        completes_a_poll_once_there_is_input(&Direct::new(&shared).unwrap());
        match Uring::new(&shared) {
            Ok(uring) => completes_a_poll_once_there_is_input(&uring),
            Err(error) => eprintln!("this host has no usable io_uring: {error}"),
        }
    }
}
