//! The keys of a run. The instance's key comes from the host, from the owner, or from a volume that keeps it.

use alloc::format;
use alloc::string::String;

use occlum_abi::{Config, ImageKey, Launch};
use occlum_cryptfs::{Digest, Key, Keys, Locks, SecretKey, key_id};

use super::sealing::CpuSealer;
use super::{Secrets, owner};

pub struct Keyring<'a> {
    pub image: SecretKey,
    pub pinned_root: Option<Digest>,
    pub secrets: Secrets,
    sealer: CpuSealer<'a>,
    given: Option<SecretKey>,
    kept: Option<SecretKey>,
    leaves_slots: bool,
}

impl<'a> Keyring<'a> {
    /// `read_locks` gives the host's word on the volume. The error is for the user.
    pub fn obtain(
        config: &'static Config,
        launch: &Launch,
        read_locks: impl FnOnce() -> Option<Locks>,
    ) -> Result<Self, String> {
        let is_right = |key: &Key| Some(key_id(key)) == config.key_id();
        let (mut given, mut pinned_root) = (launch.owner_key.clone(), launch.pinned_volume_root);
        if given.as_ref().is_some_and(|key| !is_right(key)) {
            return Err("wrong key: the instance was built with another one".into());
        }
        let (wants_secrets, mut secrets) = (!config.secrets.is_empty(), Secrets::default());
        if wants_secrets && !(launch.awaits_key && config.key_id().is_some()) {
            return Err(
                "Occlum.json names secrets, which the owner sends at each start; use --await-key HOST:PORT, and \
                        send them with `occlum provision`"
                    .into(),
            );
        }
        // A pin counts only if it comes from the owner, so an enclave that is to have one waits for that.
        let wants_owner = given.is_some() || wants_secrets || launch.awaits_key && pinned_root.is_some();
        let locks = (!wants_owner).then(read_locks).flatten();
        let unsealed = locks
            .filter(|_| config.hides_memory())
            .map_or(Ok(None), |locks| locks.kept_key(&mut CpuSealer::new(config, None, false)));
        let refusal = unsealed.as_ref().err().map(|error| error.reason);
        let kept = unsealed.ok().flatten().filter(|key| is_right(key));

        if launch.awaits_key {
            if let Some(id) = config.key_id().filter(|_| wants_secrets || given.is_none() && kept.is_none()) {
                let grant;
                (grant, secrets) = owner::receive_key(&id, &config.secrets).map_err(|error| error.reason)?;
                (given, pinned_root) = (Some(grant.key), grant.volume_root.or(pinned_root));
            }
            owner::stop_listening();
        }
        let image = match config.image_key {
            ImageKey::Public { key, .. } => key.into(),
            ImageKey::Secret { .. } => given.as_ref().or(kept.as_ref()).cloned().ok_or_else(|| {
                let reason = refusal.unwrap_or("it keeps no key for this enclave and CPU");
                format!("the volume cannot be opened: {reason}; pass the key with --image-key FILE, or use --await-key")
            })?,
        };
        // An enclave that cannot hide the owner's key does not keep it, and could not make that slot again.
        let leaves_slots = given.is_none() && !config.hides_memory() && locks.is_some_and(|locks| locks.image_key);
        let sealer = CpuSealer::new(config, given.clone(), pinned_root.is_some());
        Ok(Self { image, pinned_root, secrets, sealer, given, kept, leaves_slots })
    }

    /// A key that was kept opens no volume. The host could have taken it from one, and now show another.
    pub fn keys_to_open(&mut self) -> Keys<'_> {
        Keys::for_enclave(&mut self.sealer, self.given.as_deref())
    }

    /// The keys that the volume is to be under from now on, unless it stays as it is.
    pub fn keys_to_wrap(&mut self) -> Option<Keys<'_>> {
        let key = self.given.as_deref().or(self.kept.as_deref());
        (!self.leaves_slots).then(|| Keys::for_enclave(&mut self.sealer, key))
    }
}
