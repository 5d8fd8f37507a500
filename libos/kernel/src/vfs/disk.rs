//! The root file system: the image and the volume, as host files of blocks, and the keys that open them.

use alloc::format;
use alloc::string::String;

use occlum_abi::call::Disk;
use occlum_abi::{Config, ImageKey, Launch};
use occlum_cryptfs::{
    self as cryptfs, DEFAULT_CACHE_BYTES, FileSystem, Image, Key, Keys, OverlayFs, Random, Volume, VolumeOptions,
};
use occlum_platform::pages;

use super::host_disk::HostDisk;
use super::metadata;
use crate::identity::CpuSealer;
use crate::prelude::*;
use crate::random;

pub(super) fn open_root(config: &Config, launch: &Launch) -> core::result::Result<Box<dyn FileSystem>, String> {
    let key = image_key(config, launch)?;
    let cache_bytes = DEFAULT_CACHE_BYTES.min((pages::limit() / 16) as usize);
    let image = HostDisk::open(Disk::Image)
        .and_then(|device| Image::open(device, &key, &config.image_root, cache_bytes))
        .map_err(|error| format!("the image cannot be opened: {error}"))?;

    let mut sealer = CpuSealer::new(config, &key);
    let mut keys = Keys::for_enclave(&mut sealer, config.image_key_opens_volume().then_some(&key));
    let options = VolumeOptions { random: Box::new(Generator), cache_bytes, pinned: launch.pinned_volume_root };
    let volume = HostDisk::open(Disk::Volume)
        .and_then(|device| Volume::open(device, &mut keys, options))
        .and_then(|mut volume| volume.rewrap(&mut keys).and(Ok(volume)))
        .map_err(|error| format!("the volume cannot be opened: {error}"))?;
    Ok(Box::new(OverlayFs::new(image, volume, Box::new(metadata::now))))
}

fn image_key(config: &Config, launch: &Launch) -> core::result::Result<Key, String> {
    match (&config.image_key, launch.owner_key) {
        (ImageKey::Default(key), _) => Ok(*key),
        (ImageKey::Owner { id }, Some(key)) if cryptfs::key_id(&key) == *id => Ok(key),
        (ImageKey::Owner { .. }, Some(_)) => Err("wrong key: the instance was built with another owner's key".into()),
        (ImageKey::Owner { .. }, None) => {
            Err("the instance was built with an owner's key: give it with --image-key".into())
        }
    }
}

struct Generator;

impl Random for Generator {
    fn fill(&mut self, bytes: &mut [u8]) {
        random::fill(bytes);
    }
}
