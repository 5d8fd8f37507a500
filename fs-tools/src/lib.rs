//! The encrypted file system outside the enclave. `docs/guide/fs-tools.md` describes the commands that use it.

#![forbid(unsafe_code)]

#[macro_use]
extern crate occlum_output;

pub mod atomic;
pub mod backup;
mod build;
mod draft;
mod export;
mod exporter;
mod host;
mod import;
mod mount;
mod open;
mod paths;
pub mod protected;
mod salvage;
mod sparse;

pub use build::{DEFAULT_IMAGE_ONLY, ImageOptions, SourceDateEpoch, Translation, build_image, write_image};
pub use draft::ImageDraft;
pub use export::{Exported, export};
pub use host::{SystemRandom, file_device, system_time};
pub use import::import;
pub use mount::{Marker, Mount, Mounted, wait_for_unmount};
pub use open::*;
pub use paths::{resolve, walk};
pub use salvage::Salvage;
pub use sparse::read_blocks;

/// `prefix` and 16 hexadecimal digits.
fn random_name(prefix: &str) -> String {
    let mut random = [0; 8];
    occlum_cryptfs::Random::fill(&mut SystemRandom, &mut random);
    format!("{prefix}{:016x}", u64::from_le_bytes(random))
}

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
