//! The encrypted file system outside the enclave. `docs/fs-tools.md` describes the commands that use it.

#![forbid(unsafe_code)]

pub mod atomic;
mod build;
mod draft;
mod export;
mod host;
mod import;
mod mount;
mod open;
mod paths;
pub mod protected;

pub use build::{DEFAULT_IMAGE_ONLY, ImageOptions, build_image, write_image};
pub use draft::ImageDraft;
pub use export::{Exported, export};
pub use host::{SystemRandom, file_device, system_time};
pub use import::import;
pub use mount::{Mount, Mounted};
pub use open::*;
pub use paths::{resolve, walk};

/// How files are copied between the host and a file system.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    /// If given, each regular file on the host is one of Intel's protected files.
    pub protection: Option<&'a protected::Protection>,
    /// Is told of each amount copied, in bytes.
    pub progress: &'a dyn Fn(u64),
}

impl Transfer<'_> {
    pub const PLAIN: Self = Self { protection: None, progress: &|_| {} };
}
