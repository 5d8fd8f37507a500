//! Key slots: the root key, wrapped once for each key that may open the file.
//!
//! The image key's slot needs no key request. In its place it can keep the image key itself, wrapped under the sealing
//! key, so that an enclave can start again without being given it.

use super::codec::{Reader, Writer};
use super::crypto::{self, KeySource, Tag};
use crate::Errno::EKEYREJECTED;
use crate::{Key, Result, SealingKey, SecretKey};

/// What the CPU needs to derive a sealing key again. It is opaque here, and stored in the clear.
pub type KeyRequest = [u8; 64];

/// The enclave's sealing keys.
pub trait Sealer {
    /// The request for this enclave's newest key. It changes only on an upgrade.
    fn current_request(&mut self) -> KeyRequest;

    /// Checks that this enclave may open what was sealed with `request`, whichever key it opens it with.
    fn admit(&mut self, request: &KeyRequest) -> Result<()>;

    /// The key for a request, which comes from the host and is not to be trusted.
    fn key(&mut self, request: &KeyRequest) -> Result<SealingKey>;

    /// Whether the volume is to keep the image key under the sealing key.
    fn keeps_image_key(&self) -> bool;
}

/// The keys with which to open a volume. Either one is enough.
pub struct Keys<'a> {
    sealer: Option<&'a mut dyn Sealer>,
    image_key: Option<&'a Key>,
}

impl<'a> Keys<'a> {
    /// What an enclave uses.
    pub fn for_enclave(sealer: &'a mut dyn Sealer, image_key: Option<&'a Key>) -> Self {
        Self { sealer: Some(sealer), image_key }
    }

    /// What a tool outside the enclave uses.
    pub fn image_key(key: &'a Key) -> Self {
        Self { sealer: None, image_key: Some(key) }
    }

    fn key_to_keep(&self) -> Option<&'a Key> {
        self.image_key.filter(|_| self.sealer.as_ref().is_some_and(|sealer| sealer.keeps_image_key()))
    }
}

/// Which keys a volume says that it is under. Nothing authenticates this until one of them opens it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locks {
    pub sealing: Option<KeyRequest>,
    pub image_key: bool,
    kept: KeptKey,
}

impl Locks {
    /// The image key, if the volume keeps it for this enclave.
    pub fn kept_key(&self, sealer: &mut dyn Sealer) -> Result<Option<SecretKey>> {
        let Some(request) = self.sealing else { return Ok(None) };
        sealer.admit(&request)?;
        Ok(self.kept.unwrap(&*sealer.key(&request)?))
    }
}

/// A salt, the wrapped key and its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct KeptKey(KeyRequest);

impl KeptKey {
    const NONE: Self = Self([0; _]);

    fn new(sealing_key: &[u8], key: &Key, source: &mut KeySource) -> Self {
        let salt = crypto::half(source.secret("kept key salt", key));
        let mut key = *key;
        let tag = crypto::wrap(sealing_key, &salt, &mut key);
        let mut kept = Self::NONE;
        let mut writer = Writer(&mut kept.0);
        [&salt[..], &key, &tag].into_iter().for_each(|part| writer.put(part));
        kept
    }

    fn unwrap(&self, sealing_key: &[u8]) -> Option<SecretKey> {
        let mut reader = Reader(&self.0);
        let (salt, mut key, tag): ([u8; 16], SecretKey, Tag) =
            (reader.array().ok()?, SecretKey::new(reader.array().ok()?), reader.array().ok()?);
        crypto::unwrap(sealing_key, &salt, &mut *key, &tag).ok().map(|()| key)
    }
}

const REQUEST_AT: usize = 1;
const SALT_AT: usize = REQUEST_AT + size_of::<KeyRequest>();
const HEADER_SIZE: usize = SALT_AT + 32;

#[derive(Clone, Copy)]
struct Slot {
    /// Whether the slot is in use, the key request, and a salt.
    header: [u8; HEADER_SIZE],
    wrapped: Key,
    tag: Tag,
}

impl Slot {
    const EMPTY: Self = Self { header: [0; HEADER_SIZE], wrapped: [0; 32], tag: [0; 16] };

    fn new(key: &[u8], request: &KeyRequest, root_key: &Key, source: &mut KeySource) -> Self {
        let mut slot = Self { wrapped: *root_key, ..Self::EMPTY };
        let mut header = Writer(&mut slot.header);
        header.put(&[1]);
        header.put(request);
        header.put(&*source.secret("slot salt", root_key));
        slot.tag = crypto::wrap(key, &slot.header, &mut slot.wrapped);
        slot
    }

    /// The key request, if the slot is in use.
    fn request(&self) -> Option<KeyRequest> {
        (self.header[0] != 0).then(|| core::array::from_fn(|index| self.header[REQUEST_AT + index]))
    }

    fn unlock(&self, key: &[u8]) -> Option<SecretKey> {
        let mut root_key = SecretKey::new(self.wrapped);
        crypto::unwrap(key, &self.header, &mut *root_key, &self.tag).ok().map(|()| root_key)
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        Ok(Self { header: reader.array()?, wrapped: reader.array()?, tag: reader.array()? })
    }
}

#[derive(Clone, Copy)]
pub struct Slots {
    sealing: Slot,
    image: Slot,
}

impl Slots {
    pub const SIZE: usize = 2 * (HEADER_SIZE + size_of::<Key>() + size_of::<Tag>());

    pub fn new(keys: &mut Keys, root_key: &Key, source: &mut KeySource) -> Result<Self> {
        let mut slots = Self { sealing: Slot::EMPTY, image: Slot::EMPTY };
        let (to_keep, mut kept) = (keys.key_to_keep(), KeptKey::NONE);
        if let Some(sealer) = &mut keys.sealer {
            let request = sealer.current_request();
            let sealing_key = sealer.key(&request)?;
            slots.sealing = Slot::new(&*sealing_key, &request, root_key, source);
            kept = to_keep.map_or(kept, |key| KeptKey::new(&*sealing_key, key, source));
        }
        if let Some(key) = keys.image_key {
            slots.image = Slot::new(key, &kept.0, root_key, source);
        }
        Ok(slots)
    }

    pub fn locks(&self) -> Locks {
        let image = self.image.request();
        Locks {
            sealing: self.sealing.request(),
            image_key: image.is_some(),
            kept: image.map_or(KeptKey::NONE, KeptKey),
        }
    }

    pub fn unlock(&self, keys: &mut Keys) -> Result<SecretKey> {
        if let (Some(sealer), Some(request)) = (&mut keys.sealer, self.sealing.request()) {
            sealer.admit(&request)?;
        }
        if let Some(root_key) = self.by_image_key(keys) {
            return Ok(root_key);
        }
        self.by_sealing_key(keys)?.ok_or(EKEYREJECTED.because(match (self.locks().image_key, &keys.sealer) {
            (true, _) => "wrong key: the data was encrypted under another one",
            (false, None) => "wrong key: the volume is sealed to its enclave alone, until that runs with a key",
            (false, Some(_)) => {
                "wrong key: the volume was sealed on another machine or by another instance, and is under no other key"
            }
        }))
    }

    /// Whether these are the slots that `new` would make: each of the keys opens them, and no other is in use.
    pub fn are_for(&self, keys: &mut Keys) -> bool {
        self.sealing.request() == keys.sealer.as_mut().map(|sealer| sealer.current_request())
            && self.image.request().is_some() == keys.image_key.is_some()
            && (self.locks().kept != KeptKey::NONE) == keys.key_to_keep().is_some()
            && matches!(self.by_sealing_key(keys), Ok(Some(_))) == keys.sealer.is_some()
            && self.by_image_key(keys).is_some() == keys.image_key.is_some()
    }

    fn by_image_key(&self, keys: &Keys) -> Option<SecretKey> {
        self.image.unlock(keys.image_key?)
    }

    fn by_sealing_key(&self, keys: &mut Keys) -> Result<Option<SecretKey>> {
        match (&mut keys.sealer, self.sealing.request()) {
            (Some(sealer), Some(request)) => Ok(self.sealing.unlock(&*sealer.key(&request)?)),
            _ => Ok(None),
        }
    }

    pub fn encode(&self, writer: &mut Writer) {
        for slot in [&self.sealing, &self.image] {
            writer.put(&slot.header);
            writer.put(&slot.wrapped);
            writer.put(&slot.tag);
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        Ok(Self { sealing: Slot::decode(reader)?, image: Slot::decode(reader)? })
    }
}
