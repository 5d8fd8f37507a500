//! What the tree holds. A key is an inode number, a 4-bit type and a 60-bit index, so a file's items lie together.

use alloc::vec::Vec;
use core::ops::Range;

use super::cache::PageKey;
use super::codec::{MALFORMED, Reader, Writer};
use super::crypto::Pointer;
use super::tree::ItemKey;
use crate::store::{ALL_BLOCKS, Inode, Link};
use crate::{Attr, Ino, Kind, MAX_FILE_SIZE, NAME_MAX, Result, Timestamp};

pub const INDEX_BITS: u32 = 60;
pub const INDEXES: u64 = 1 << INDEX_BITS;
pub const INODE_SIZE: usize = 83;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    Inode,
    /// A few bytes that the overlay keeps with an inode.
    Note,
    /// Indexed by the hash of the name.
    Entry,
    /// A pointer, indexed by the block's number in its file.
    Block,
    /// A piece of an [extended attribute](super::xattrs).
    Xattr,
}

impl Item {
    pub fn key(self, ino: Ino, index: u64) -> ItemKey {
        (u128::from(ino) << 64) + ((self as u128) << INDEX_BITS) + u128::from(index.min(INDEXES))
    }

    pub fn keys(self, ino: Ino, indexes: Range<u64>) -> Range<ItemKey> {
        self.key(ino, indexes.start)..self.key(ino, indexes.end)
    }

    /// The inode, type and index of a key that is not an orphan's.
    pub fn parse(key: ItemKey) -> (Ino, Option<Self>, u64) {
        let item =
            [Self::Inode, Self::Note, Self::Entry, Self::Block, Self::Xattr].get((key as u64 >> INDEX_BITS) as usize);
        ((key >> 64) as Ino, item.copied(), index_of(key))
    }
}

pub fn index_of(key: ItemKey) -> u64 {
    key as u64 % INDEXES
}

/// Which block of a file an item stands for and its pointer, if it is such an item.
pub fn pointer_in(key: ItemKey, value: &[u8]) -> Result<Option<(PageKey, Pointer)>> {
    match Item::parse(key) {
        (ino @ 1.., Some(Item::Block), block) if ALL_BLOCKS.contains(&block) => {
            Ok(Some(((ino, block), Pointer::decode(&mut Reader(value))?)))
        }
        _ => Ok(None),
    }
}

/// All the items of an inode.
pub fn inode_keys(ino: Ino) -> Range<ItemKey> {
    Item::Inode.key(ino, 0)..Item::Xattr.key(ino, INDEXES)
}

/// No inode has the number 0. Its keys list the inodes to remove after a crash.
pub const ORPHAN_KEYS: Range<ItemKey> = 0..1 << 64;

pub fn orphan_key(ino: Ino) -> ItemKey {
    ino.into()
}

pub fn encode_inode(inode: &Inode) -> [u8; INODE_SIZE] {
    let attr = &inode.attr;
    let mut bytes = [0; INODE_SIZE];
    let mut writer = Writer(&mut bytes);
    writer.put(&[attr.kind as u8]);
    writer.put(&attr.perm.to_le_bytes());
    for word in [attr.uid, attr.gid, attr.nlink] {
        writer.put(&word.to_le_bytes());
    }
    for word in [attr.rdev, attr.size, attr.sectors, inode.parent] {
        writer.put(&word.to_le_bytes());
    }
    for time in [attr.atime, attr.mtime, attr.ctime] {
        writer.put(&time.secs.to_le_bytes());
        writer.put(&time.nanos.to_le_bytes());
    }
    bytes
}

pub fn decode_inode(ino: Ino, bytes: &[u8]) -> Result<Inode> {
    let mut reader = Reader(bytes);
    let kind = decode_kind(reader.u8()?)?;
    let perm = reader.u16()? & 0o7777;
    let (uid, gid, nlink) = (reader.u32()?, reader.u32()?, reader.u32()?);
    let (rdev, size, sectors, parent) = (reader.u64()?, reader.u64()?, reader.u64()?, reader.u64()?);
    let mut time = || Ok(Timestamp { secs: reader.u64()? as i64, nanos: reader.u32()?.min(999_999_999) });
    let (atime, mtime, ctime) = (time()?, time()?, time()?);
    if size > MAX_FILE_SIZE {
        return Err(MALFORMED);
    }
    Ok(Inode { attr: Attr { ino, kind, perm, uid, gid, nlink, rdev, size, sectors, atime, mtime, ctime }, parent })
}

fn decode_kind(byte: u8) -> Result<Kind> {
    Kind::from_mode(u32::from(byte) << 12).ok_or(MALFORMED)
}

/// What a directory holds under a name.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Without a link, the entry is a whiteout: it only hides the image's.
    pub link: Option<Link>,
    /// Whether an image has ever had this name while the entry existed.
    pub covers_image: bool,
}

impl Entry {
    pub fn encode(&self, name: &[u8]) -> Vec<u8> {
        let (kind, ino) = self.link.map_or((0, 0), |link| (link.kind as u8, link.ino));
        [&[kind, self.covers_image.into()][..], &ino.to_le_bytes(), name].concat()
    }

    /// The entry and its name.
    pub fn decode(bytes: &[u8]) -> Result<(Self, &[u8])> {
        let mut reader = Reader(bytes);
        let (kind, covers_image, ino) = (reader.u8()?, reader.u8()? != 0, reader.u64()?);
        let link = if kind == 0 { None } else { Some(Link { ino, kind: decode_kind(kind)? }) };
        Ok((Self { link, covers_image }, decode_name(reader.0)?))
    }
}

/// Tools make host paths from names, so one that could leave its directory is refused here.
pub fn decode_name(name: &[u8]) -> Result<&[u8]> {
    let is_valid = !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0);
    if is_valid && name.len() <= NAME_MAX { Ok(name) } else { Err(MALFORMED) }
}
