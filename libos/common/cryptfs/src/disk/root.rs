//! The root block, which authenticates everything else.
//!
//! Generation `g` is stored twice, in blocks `2 * (g % 2)` and the next. A plain SHA-256 ends each copy: it tells a
//! torn write from a wrong key, and is the digest that an enclave measures or an owner pins.

use alloc::{boxed::Box, vec, vec::Vec};

use super::codec::{MALFORMED, Reader, Writer};
use super::crypto::{self, KeySource, Pointer, Tag};
use super::slots::{Keys, Locks, Slots};
use super::space::{MAX_BLOCKS, is_fixed, map_indexes};
use crate::Errno::{EINVAL, EIO};
use crate::{BLOCK_SIZE, Block, BlockDevice, Digest, Ino, ROOT, Result, Run, SecretKey};

const MAGIC: [u8; 8] = *b"OCCLUMFS";
const FIRST_VERSION: u32 = 1;
/// Each of these is added to the version by a root that needs it. Older releases open one that needs neither.
const HAS_HAD_XATTRS: u32 = 1;
const HAS_MAP_CHANGES: u32 = 2;
const ROOT_BLOCKS: u64 = 4;
const GENERATION_AT: usize = 16;
const HEADER_SIZE: usize = GENERATION_AT + 8 + Slots::SIZE + 32;
const DIGEST_AT: usize = BLOCK_SIZE - size_of::<Digest>();
const TAG_AT: usize = DIGEST_AT - size_of::<Tag>();
/// Three counts, the name key, and the lengths of the two lists.
const PLAIN_FIELDS_SIZE: usize = 3 * 8 + 16 + 2 * 2;
/// The bytes that the pointers and the map's changes share.
const ROOM: usize = TAG_AT - HEADER_SIZE - PLAIN_FIELDS_SIZE;
pub const MAX_POINTERS: usize = ROOM / Pointer::SIZE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Image = 1,
    Volume = 2,
}

#[derive(Clone)]
pub struct Root {
    pub role: Role,
    pub has_had_xattrs: bool,
    pub generation: u64,
    pub slots: Slots,
    pub key: SecretKey,
    /// How many blocks of the file are reserved.
    pub size: u64,
    pub next_ino: Ino,
    pub files: u64,
    /// The key of the hash that orders directories.
    pub name_key: [u8; 16],
    pub tree: Pointer,
    /// The index blocks of the space map.
    pub map: Vec<Pointer>,
    /// Every block of this commit that the last one lacks, if the root is written before those are durable.
    pub new_blocks: Vec<Pointer>,
    /// The blocks for which the stored map has the wrong bit, since it is that of an earlier commit.
    pub map_changes: Vec<u32>,
}

impl Root {
    /// Generation 0, which holds nothing.
    pub fn empty(role: Role, keys: &mut Keys, source: &mut KeySource) -> Result<Self> {
        let key = source.secret("root key", &[]);
        Ok(Self {
            role,
            has_had_xattrs: false,
            generation: 0,
            slots: Slots::new(keys, &key, source)?,
            key,
            size: 0,
            next_ino: ROOT + 1,
            files: 0,
            name_key: crypto::half(source.secret("name key", &[])),
            tree: Pointer::NONE,
            map: Vec::new(),
            new_blocks: Vec::new(),
            map_changes: Vec::new(),
        })
    }

    /// Whether its block has room for lists of these lengths.
    pub fn has_room_for(&self, new_blocks: usize, map_changes: usize) -> bool {
        (1 + self.map.len() + new_blocks) * Pointer::SIZE + map_changes * size_of::<u32>() <= ROOM
    }

    fn version(&self) -> u32 {
        FIRST_VERSION
            + HAS_HAD_XATTRS * u32::from(self.has_had_xattrs)
            + HAS_MAP_CHANGES * u32::from(!self.map_changes.is_empty())
    }

    /// The two blocks that hold this generation.
    pub fn home(&self) -> Run {
        Self::home_of(self.generation)
    }

    fn home_of(generation: u64) -> Run {
        Run { first: 2 * (generation % 2), count: 2 }
    }

    /// Whether the home of a generation's second copy still holds an older root, so that nothing has touched it since.
    pub fn lacks_second_copy(generation: u64, stored: &[RootBlock]) -> bool {
        let second = stored.get(Self::home_of(generation).first as usize + 1);
        second.is_some_and(|block| block.generation() < generation && block.is_whole())
    }

    /// Whether the device has each of the new blocks. `visit` gets them as they are stored.
    pub fn has_new_blocks(
        &self,
        device: &mut dyn BlockDevice,
        mut visit: impl FnMut(&mut dyn BlockDevice, u64, &Block) -> Result<()>,
    ) -> Result<bool> {
        let (mut stored, mut plain) = (Box::new([0; BLOCK_SIZE]), Box::new([0; BLOCK_SIZE]));
        for pointer in &self.new_blocks {
            device.read(pointer.address, &mut stored[..])?;
            plain.clone_from(&stored);
            if pointer.open(device.cipher(), &mut plain).is_err() {
                return Ok(false);
            }
            visit(device, pointer.address, &stored)?;
        }
        Ok(true)
    }

    pub fn encode(&self, source: &mut KeySource) -> RootBlock {
        let mut block = vec![0; BLOCK_SIZE];
        let (header, body) = block[..TAG_AT].split_at_mut(HEADER_SIZE);
        let mut writer = Writer(body);
        for word in [self.size, self.next_ino, self.files] {
            writer.put(&word.to_le_bytes());
        }
        writer.put(&self.name_key);
        for pointer in [&self.tree].into_iter().chain(&self.map) {
            writer.put(&pointer.encode());
        }
        writer.put(&(self.new_blocks.len() as u16).to_le_bytes());
        self.new_blocks.iter().for_each(|pointer| writer.put(&pointer.encode()));
        writer.put(&(self.map_changes.len() as u16).to_le_bytes());
        self.map_changes.iter().for_each(|address| writer.put(&address.to_le_bytes()));
        let mut writer = Writer(header);
        writer.put(&MAGIC);
        writer.put(&self.version().to_le_bytes());
        writer.put(&(self.role as u32).to_le_bytes());
        writer.put(&self.generation.to_le_bytes());
        self.slots.encode(&mut writer);
        writer.put(&*source.secret("root salt", body));

        let tag = crypto::wrap(&*self.key, header, body);
        block[TAG_AT..DIGEST_AT].copy_from_slice(&tag);
        let digest = crypto::hash(&block[..DIGEST_AT]);
        block[DIGEST_AT..].copy_from_slice(&digest);
        RootBlock(block)
    }
}

/// The stored form of a root: one block.
#[derive(Clone, PartialEq, Eq)]
pub struct RootBlock(pub Vec<u8>);

impl RootBlock {
    /// As many of the four root blocks as the file holds.
    pub fn read_all(device: &mut dyn BlockDevice, file_blocks: u64) -> Result<Vec<Self>> {
        let count = file_blocks.min(ROOT_BLOCKS) as u32;
        let mut blocks = vec![0; count as usize * BLOCK_SIZE];
        if count > 0 {
            device.read(0, &mut blocks)?;
        }
        Ok(blocks.chunks(BLOCK_SIZE).map(|block| Self(block.to_vec())).collect())
    }

    pub fn is_whole(&self) -> bool {
        self.0.starts_with(&MAGIC) && crypto::hash(&self.0[..DIGEST_AT]) == self.digest()
    }

    pub fn digest(&self) -> Digest {
        core::array::from_fn(|index| self.0[DIGEST_AT + index])
    }

    pub fn generation(&self) -> u64 {
        u64::from_le_bytes(core::array::from_fn(|index| self.0[GENERATION_AT + index]))
    }

    pub fn locks(&self) -> Result<Locks> {
        Slots::decode(&mut Reader(&self.0[GENERATION_AT + 8..HEADER_SIZE])).map(|slots| slots.locks())
    }

    pub fn decode(&self, role: Role, keys: &mut Keys) -> Result<Root> {
        let header = &self.0[..HEADER_SIZE];
        let mut reader = Reader(&header[MAGIC.len()..]);
        let features = reader.u32()?.wrapping_sub(FIRST_VERSION);
        if features & !(HAS_HAD_XATTRS | HAS_MAP_CHANGES) != 0 {
            return Err(EINVAL.because("its format has another version: use the release that wrote it"));
        }
        if reader.u32()? != role as u32 {
            return Err(EINVAL.because("an image and a volume cannot stand in for each other"));
        }
        let generation = reader.u64()?;
        let slots = Slots::decode(&mut reader)?;
        let key = slots.unlock(keys)?;

        let mut body = self.0[HEADER_SIZE..TAG_AT].to_vec();
        crypto::unwrap(&*key, header, &mut body, &Reader(&self.0[TAG_AT..]).array()?)
            .map_err(|_| EIO.because("its root failed authentication: it was altered on the host"))?;
        let mut reader = Reader(&body);
        let (size, next_ino, files) = (reader.u64()?, reader.u64()?, reader.u64()?);
        if size > MAX_BLOCKS || generation > i64::MAX as u64 || next_ino > i64::MAX as u64 {
            return Err(MALFORMED);
        }
        let name_key = reader.array()?;
        let tree = Pointer::decode(&mut reader)?;
        let map = (0..map_indexes(size)).map(|_| Pointer::decode(&mut reader)).collect::<Result<_>>()?;
        let new_blocks: Vec<_> = (0..reader.u16()?).map(|_| Pointer::decode(&mut reader)).collect::<Result<_>>()?;
        let map_changes: Vec<_> = (0..reader.u16()?).map(|_| reader.u32()).collect::<Result<_>>()?;
        if new_blocks.iter().any(|pointer| !(ROOT_BLOCKS..size).contains(&pointer.address))
            || map_changes.iter().any(|&address| size <= address.into() || is_fixed(address.into()))
        {
            return Err(MALFORMED);
        }
        Ok(Root {
            role,
            has_had_xattrs: features & HAS_HAD_XATTRS != 0,
            generation,
            slots,
            key,
            size,
            next_ino,
            files,
            name_key,
            tree,
            map,
            new_blocks,
            map_changes,
        })
    }
}
