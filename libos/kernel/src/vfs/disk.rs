//! The root file system: the image and the volume, as host files of blocks, and the keys that open them.

use alloc::format;
use alloc::string::String;

use occlum_abi::call::{Call, Disk, MAX_RUNS};
use occlum_abi::{Config, ImageKey, Launch};
use occlum_cryptfs::{
    self as cryptfs, BLOCK_SIZE, BlockDevice, DEFAULT_CACHE_BYTES, FileSystem, Image, Key, Keys, MAX_TRANSFER,
    OverlayFs, Random, Run, Volume, VolumeOptions,
};
use occlum_platform::host::{self, HostError};
use occlum_platform::pages;

use super::metadata;
use crate::identity::CpuSealer;
use crate::prelude::*;
use crate::random;

/// No file has more blocks, so that their bytes can be counted.
const MAX_BLOCKS: u64 = cryptfs::MAX_FILE_SIZE / BLOCK_SIZE as u64;

const _: () = assert!(MAX_TRANSFER <= MAX_RUNS);

pub(super) fn open_root(config: &Config, launch: &Launch) -> core::result::Result<Box<dyn FileSystem>, String> {
    let key = image_key(config, launch)?;
    let cache_bytes = DEFAULT_CACHE_BYTES.min((pages::limit() / 16) as usize);
    let image = Image::open(Box::new(HostDisk(Disk::Image)), &key, &config.image_root, cache_bytes)
        .map_err(|error| format!("the image cannot be opened: {error}"))?;

    let mut sealer = CpuSealer::new(config, &key);
    let mut keys = Keys::for_enclave(&mut sealer, config.image_key_opens_volume().then_some(&key));
    let options = VolumeOptions { random: Box::new(Generator), cache_bytes, pinned: launch.pinned_volume_root };
    let volume = Volume::open(Box::new(HostDisk(Disk::Volume)), &mut keys, options)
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

struct HostDisk(Disk);

impl HostDisk {
    fn call(&self, call: Call, [first, second]: [u64; 2], max: u64) -> cryptfs::Result<u64> {
        host::call(call, [self.0 as u64, first, second, 0], max).map_err(|HostError(errno)| match Errno(errno) {
            ENOSPC | EDQUOT | EFBIG => cryptfs::Errno::ENOSPC.because("the host's disk is full"),
            _ => cryptfs::Errno::EIO.because("the host cannot read or write its file"),
        })
    }

    fn transfer(&self, call: Call, runs: &[Run]) -> cryptfs::Result<()> {
        for (index, run) in runs.iter().enumerate() {
            let words = [run.first, run.count.into()];
            host::put(index * size_of_val(&words), bytemuck::cast_slice(&words));
        }
        self.call(call, [runs.len() as u64, 0], 0).map(drop)
    }
}

impl BlockDevice for HostDisk {
    fn read(&mut self, runs: &[Run], buffer: &mut [u8]) -> cryptfs::Result<()> {
        self.transfer(Call::ReadBlocks, runs).map(|()| host::get(BLOCK_SIZE, buffer))
    }

    fn write(&mut self, runs: &[Run], buffer: &[u8]) -> cryptfs::Result<()> {
        host::put(BLOCK_SIZE, buffer);
        self.transfer(Call::WriteBlocks, runs)
    }

    fn sync(&mut self) -> cryptfs::Result<()> {
        self.call(Call::SyncBlocks, [0, 0], 0).map(drop)
    }

    fn reserve(&mut self, run: Run) -> cryptfs::Result<()> {
        self.call(Call::ReserveBlocks, [run.first, run.count.into()], 0).map(drop)
    }

    fn blocks(&mut self) -> cryptfs::Result<u64> {
        self.call(Call::CountBlocks, [0, 0], MAX_BLOCKS)
    }

    fn available(&mut self) -> cryptfs::Result<u64> {
        self.call(Call::AvailableBlocks, [0, 0], MAX_BLOCKS)
    }
}

struct Generator;

impl Random for Generator {
    fn fill(&mut self, bytes: &mut [u8]) {
        random::fill(bytes);
    }
}
