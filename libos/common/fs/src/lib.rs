//! The interface of every file system. The kernel's VFS and the host's tools call it, and `occlum-cryptfs` and the
//! kernel's own file systems implement it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod api;
mod error;
mod sink;
mod types;
mod view;

pub use api::{FileSystem, NO_XATTRS, Obstacle, Remainder, Wait};
pub use error::{Errno, Error, Result};
pub use sink::DirectSink;
pub use types::*;
pub use view::{CacheView, Page};
