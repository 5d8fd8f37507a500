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
    fn wait(&self, count: u32, timeout: Duration, mask: &libc::sigset_t);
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
