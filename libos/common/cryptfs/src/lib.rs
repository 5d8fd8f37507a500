//! The file systems that the kernel and the host's tools share. `docs/internals/storage.md` has the format.
//!
//! Callers see one trait, [`FileSystem`]. POSIX's rules are written once, in `posix`, over a `Store` that only keeps
//! inodes, directory entries and blocks.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod builder;
mod device;
mod disk;
mod env;
mod image;
mod memory;
mod overlay;
mod posix;
mod store;
mod types;
mod volume;

pub use builder::ImageBuilder;
pub use device::*;
#[cfg(feature = "fuzzing")]
pub use disk::fuzzing;
pub use disk::{KeyRequest, Keys, LibraryCipher, Locks, Problem, Report, Sealer, fixed_runs, key_id};
pub use env::{Cipher, Clock, Random};
pub use image::{Image, ImageFs};
pub use memory::MemoryFs;
pub use occlum_fs::*;
pub use overlay::OverlayFs;
pub use types::*;
pub use volume::{Volume, VolumeOptions};
