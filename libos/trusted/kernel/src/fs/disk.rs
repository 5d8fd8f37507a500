//! The root file system: the image and the volume, as host files of blocks, and the keys that open them.

use alloc::format;
use alloc::string::String;

use occlum_abi::call::Disk;
use occlum_abi::{Config, Launch};
use occlum_cryptfs::{DEFAULT_CACHE_BYTES, Image, OverlayFs, Random, Volume, VolumeOptions};
use occlum_fs::FileSystem;
use occlum_platform::pages;

use super::host_disk::HostDisk;
use crate::identity::{Keyring, Secrets};
use crate::prelude::*;
use crate::random;
use crate::vfs::metadata;

/// Also gives the secrets that came with the key.
pub(super) fn open_root(
    config: &'static Config,
    launch: &Launch,
) -> core::result::Result<(Box<dyn FileSystem>, Secrets), String> {
    let cannot_open_volume = |error| format!("the volume cannot be opened: {error}");
    let mut device = HostDisk::open(Disk::Volume).map_err(cannot_open_volume)?;
    let mut keyring = Keyring::obtain(config, launch, || Volume::locks(device.as_mut()).ok()?)?;
    let cache_bytes = DEFAULT_CACHE_BYTES.min((pages::limit() / 16) as usize);
    let image = HostDisk::open(Disk::Image)
        .and_then(|device| Image::open(device, &keyring.image, &config.image_root, cache_bytes))
        .map_err(|error| format!("the image cannot be opened: {error}"))?;

    let options = VolumeOptions { random: Box::new(Generator), cache_bytes, pinned: keyring.pinned_root };
    let mut volume = Volume::open(device, &mut keyring.keys_to_open(), options).map_err(cannot_open_volume)?;
    keyring.keys_to_wrap().map_or(Ok(()), |mut keys| volume.rewrap(&mut keys)).map_err(cannot_open_volume)?;
    Ok((Box::new(OverlayFs::new(image, volume, Box::new(metadata::now))), keyring.secrets))
}

struct Generator;

impl Random for Generator {
    fn fill(&mut self, bytes: &mut [u8]) {
        random::fill(bytes);
    }
}
