//! The keys of a run. The instance's key comes from the host, from the owner, or from a volume that keeps it.

use alloc::format;
use alloc::string::String;

use occlum_abi::{Config, ImageKey, Launch};
use occlum_cryptfs::{Digest, Key, Keys, Locks, key_id};

use super::owner;
use super::sealing::CpuSealer;

pub struct Keyring<'a> {
    pub image: Key,
    pub pinned_root: Option<Digest>,
    sealer: CpuSealer<'a>,
    given: Option<Key>,
    kept: Option<Key>,
    leaves_slots: bool,
}

impl<'a> Keyring<'a> {
    /// `read_locks` gives the host's word on the volume. The error is for the user.
    pub fn obtain(
        config: &'a Config,
        launch: &Launch,
        read_locks: impl FnOnce() -> Option<Locks>,
    ) -> Result<Self, String> {
        let is_right = |key: &Key| Some(key_id(key)) == config.key_id();
        let (mut given, mut pinned_root) = (launch.owner_key, launch.pinned_volume_root);
        if given.is_some_and(|key| !is_right(&key)) {
            return Err("wrong key: the instance was built with another one".into());
        }
        // A pin counts only if it comes from the owner, so an enclave that is to have one waits for that.
        let wants_owner = given.is_some() || launch.awaits_key && pinned_root.is_some();
        let locks = (!wants_owner).then(read_locks).flatten();
        let unsealed = locks
            .filter(|_| config.hides_memory())
            .map_or(Ok(None), |locks| locks.kept_key(&mut CpuSealer::new(config, None, false)));
        let kept = unsealed.ok().flatten().filter(is_right);

        if launch.awaits_key {
            if let (None, None, Some(id)) = (given, kept, config.key_id()) {
                let grant = owner::receive_key(&id).map_err(|error| error.reason)?;
                (given, pinned_root) = (Some(grant.key), grant.volume_root.or(pinned_root));
            }
            owner::stop_listening();
        }
        let image = match config.image_key {
            ImageKey::Public { key, .. } => key,
            ImageKey::Secret { .. } => given.or(kept).ok_or_else(|| {
                let reason = unsealed.err().map_or("it keeps no key for this enclave and CPU", |error| error.reason);
                format!("the volume cannot be opened: {reason}; pass the key with --image-key FILE, or use --await-key")
            })?,
        };
        // An enclave that cannot hide the owner's key does not keep it, and could not make that slot again.
        let leaves_slots = given.is_none() && !config.hides_memory() && locks.is_some_and(|locks| locks.image_key);
        let sealer = CpuSealer::new(config, given, pinned_root.is_some());
        Ok(Self { image, pinned_root, sealer, given, kept, leaves_slots })
    }

    /// A key that was kept opens no volume. The host could have taken it from one, and now show another.
    pub fn to_open(&mut self) -> Keys<'_> {
        Keys::for_enclave(&mut self.sealer, self.given.as_ref())
    }

    /// The keys that the volume is to be under from now on, unless it stays as it is.
    pub fn to_wrap(&mut self) -> Option<Keys<'_>> {
        let key = self.given.as_ref().or(self.kept.as_ref());
        (!self.leaves_slots).then(|| Keys::for_enclave(&mut self.sealer, key))
    }
}
