//! The system calls on descriptors and files. They decode their arguments and delegate.

mod attributes;
mod descriptors;
mod io;
mod names;
mod status;
mod storage;
mod transfer;
mod xattr;

pub use attributes::*;
pub use descriptors::*;
pub use io::*;
pub use names::*;
pub use status::*;
pub use storage::*;
pub use transfer::*;
pub use xattr::*;

pub use super::inotify::syscalls::*;
pub use super::locks::syscalls::sys_flock;
pub use super::memfd::sys_memfd_create;

use core::fmt::{self, Write};

use super::DirFd;
use super::walk::{AtFlags, Target, resolve};
use crate::arg::{Arg, Line};
use crate::prelude::*;

/// A file's type and permissions.
#[derive(Clone, Copy)]
pub struct Mode(u32);

impl Arg for Mode {
    fn from_register(value: u64) -> Self {
        Self((value as u16).into())
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        write!(line, "0{:o}", self.0)
    }
}

fn find(task: &Task, dir: DirFd, path: UserStr, flags: AtFlags) -> Result<Target> {
    resolve(task, dir, &path.read_path(task)?, flags)
}

/// An offset or a length, as a signed argument gives it.
fn unsigned(value: i64) -> Result<u64> {
    u64::try_from(value).map_err(|_| EINVAL.because("the offset or length is negative"))
}
