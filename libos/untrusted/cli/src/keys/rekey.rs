//! Moves a volume to another key: `occlum rekey`, `occlum unseal`, and the move away from an earlier release's default
//! key, which that release put in every package.
//!
//! The new key is on the disk before the volume changes, the volume changes in one commit, and no key is ever deleted.
//! So one of the two keys opens the volume after any crash, and the same command finishes the move.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use occlum_abi::{Derivation, Seal};
use occlum_cryptfs::Errno::EKEYREJECTED;
use occlum_cryptfs::{DEFAULT_CACHE_BYTES, KeyRequest, Keys, Sealer, SealingKey, Volume, VolumeOptions};
use occlum_fs_tools::{SystemRandom, file_device, lock_volume, rekey_volume, volume_locks, volume_opens_with};
use occlum_host::SimulatedCpu;

use super::{INSTANCE_KEY, ImageKey, Key, SIMULATED_CPU_KEY, SecretKey};
use crate::files::PathContext;
use crate::instance::{Access, Instance};
use crate::text::quoted;

pub fn rekey(instance: &Instance, from: Option<&Path>, to: Option<&Path>) -> Result<()> {
    let _lock = instance.lock_build(Access::Write)?;
    let new = ImageKey::choose(instance, to)?;
    if is_sealed_to_earlier_simulator(instance)? {
        new.keep(instance)?;
        take_from_earlier_simulator(instance, &new.key)?;
    } else {
        let old = ImageKey::for_storage(instance, from, None, Access::Read)?;
        new.keep(instance)?;
        rekey_volume(&instance.volume_file(), &old.key, &new.key)?;
    }
    let command = if instance.image_directory().exists() { "build" } else { "run" };
    eprintln!("The volume is now under the new key; use `occlum {command}{}`", new.option());
    Ok(())
}

pub fn unseal(instance: &Instance, file: Option<&Path>) -> Result<()> {
    let _lock = instance.lock_build(Access::Write)?;
    let key = ImageKey::for_storage(instance, file, None, Access::Write)?;
    if is_sealed_to_earlier_simulator(instance)? {
        take_from_earlier_simulator(instance, &key.key)?;
    } else if instance.has_data() {
        occlum_fs_tools::unseal_volume(&instance.volume_file(), &key.key).map_err(|error| key.explain(error))?;
    }
    eprintln!("The volume is unsealed: the next enclave that runs with its key will seal it");
    Ok(())
}

/// The earlier release's default key, if the instance still has it and the volume has yet to move. It opens the volume,
/// unless only that release's simulator does.
pub fn default_key_in_use(instance: &Instance) -> Result<Option<SecretKey>> {
    if !instance.default_key_file().exists() || !instance.has_data() {
        return Ok(None);
    }
    let key = INSTANCE_KEY.read(&instance.default_key_file())?;
    let is_in_use = is_sealed_to_earlier_simulator(instance)? || volume_opens_with(&instance.volume_file(), &key)?;
    Ok(is_in_use.then_some(key))
}

/// Moves the volume to `new`, and the default key out of use. Anyone can make a volume under that key, so one that
/// turns up later moves only if the user says so.
pub fn retire_default_key(instance: &Instance, new: &ImageKey) -> Result<()> {
    let file = instance.default_key_file();
    if !file.exists() {
        return Ok(());
    }
    match default_key_in_use(instance)? {
        Some(_) if is_sealed_to_earlier_simulator(instance)? => take_from_earlier_simulator(instance, &new.key)?,
        Some(old) => rekey_volume(&instance.volume_file(), &old, &new.key)?,
        None => {}
    }
    let retired = retired_key_files(instance).find(|path| !path.exists()).expect("the names never end");
    fs::rename(&file, &retired).cannot("rename", &file)?;
    eprintln!(
        "The default key is no longer used, since earlier packages hold it. Other volumes that are under it move with \
         `occlum rekey --from {}`.",
        quoted(retired.strip_prefix(instance.root())?)
    );
    Ok(())
}

fn retired_key_files(instance: &Instance) -> impl Iterator<Item = PathBuf> {
    let suffixes = (1..).map(|number| if number == 1 { String::new() } else { format!("-{number}") });
    suffixes.map(|suffix| instance.default_key_file().with_file_name(format!("retired-image{suffix}.key")))
}

/// Whether `key` is or was the instance's default key.
pub(super) fn is_public(instance: &Instance, key: &Key) -> bool {
    let mut files = retired_key_files(instance).take_while(|file| file.exists()).chain([instance.default_key_file()]);
    files.any(|file| INSTANCE_KEY.read(&file).is_ok_and(|public| *public == *key))
}

/// Whether the volume is under nothing but such a seal. No enclave accepts that now, since the host could forge it.
pub fn is_sealed_to_earlier_simulator(instance: &Instance) -> Result<bool> {
    let locks = volume_locks(&instance.volume_file())?.filter(|locks| !locks.image_key);
    let seal = locks.and_then(|locks| occlum_abi::decode::<Seal>(&locks.sealing?));
    Ok(seal.is_some_and(|seal| seal.simulated && seal.derivation == Derivation::First))
}

fn take_from_earlier_simulator(instance: &Instance, new: &Key) -> Result<()> {
    let mut sealer = EarlierSimulator(SIMULATED_CPU_KEY.read(&instance.simulated_cpu_key_file())?);
    let device = file_device(lock_volume(&instance.volume_file())?);
    let options = VolumeOptions { random: Box::new(SystemRandom), cache_bytes: DEFAULT_CACHE_BYTES, pinned: None };
    Volume::open(device, &mut Keys::for_enclave(&mut sealer, None), options)
        .and_then(|mut volume| volume.rewrap(&mut Keys::image_key(new)))
        .context("cannot open run/volume with run/simulated-cpu.key")
}

/// Opens with a simulated CPU's secret, and never seals.
struct EarlierSimulator(SecretKey);

impl Sealer for EarlierSimulator {
    fn current_request(&mut self) -> KeyRequest {
        [0; _]
    }

    fn admit(&mut self, _: &KeyRequest) -> occlum_cryptfs::Result<()> {
        Ok(())
    }

    fn key(&mut self, request: &KeyRequest) -> occlum_cryptfs::Result<SealingKey> {
        let key = occlum_abi::decode(request).and_then(|seal| SimulatedCpu::sealing_key(*self.0, &seal).ok());
        key.map(SealingKey::new).ok_or(EKEYREJECTED.because("its seal is malformed"))
    }

    fn keeps_image_key(&self) -> bool {
        false
    }
}
