//! The host's side of the I/O rings.

mod attempt;
mod broker;
mod crowd;
mod files;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod memory;
mod message;
mod operation;
mod replies;
mod sync;
#[cfg(test)]
mod tests;
mod uring;
mod waiting;

use std::sync::Arc;
use std::{env, fmt, io};

pub(crate) use broker::Broker;
use broker::Kernel;
pub use memory::RingMemory;

use crate::confine::grants::Grants;
use crate::shared::Shared;

/// The environment variable that chooses the path.
const VARIABLE: &str = "OCCLUM_IO";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoPath {
    pub has_io_uring: bool,
    /// A thread of the host's watches the rings.
    pub has_thread: bool,
}

impl fmt::Display for IoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.has_io_uring { "io_uring" } else { "system calls" })?;
        f.write_str(if self.has_thread { ", on a thread of its own" } else { "" })
    }
}

/// Makes the rings, on the path that the environment asks for or else the best that this host has.
pub(crate) fn open(shared: Shared, grants: Arc<Grants>) -> io::Result<(Broker, IoPath)> {
    let wanted = env::var_os(VARIABLE).unwrap_or_default();
    let kernel = match wanted.to_str() {
        Some("" | "thread") => Kernel::new().ok(),
        Some("exits") => None,
        Some("io_uring") => Some(Kernel::new().map_err(|error| {
            io::Error::other(format!("this host has no usable io_uring: {error}; unset {VARIABLE}"))
        })?),
        _ => {
            let advice = "set it to io_uring, exits or thread, or unset it";
            return Err(io::Error::other(format!("{VARIABLE} is {wanted:?}; {advice}")));
        }
    };
    let broker = Broker::new(shared, grants, kernel)?;
    let path = IoPath { has_io_uring: broker.has_io_uring(), has_thread: wanted == "thread" };
    Ok((broker, path))
}

/// Makes the rings that a run would, to see whether this host's io_uring will do.
pub fn try_io_uring() -> io::Result<()> {
    Kernel::new().map(drop)
}
