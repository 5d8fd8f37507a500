//! Extended attributes as items of the tree.
//!
//! An attribute is one record, cut into pieces that each fit an item. The first piece, its *head*, has the name. A
//! file's heads all lie before its other pieces, so a listing does not read long values.

use alloc::vec::Vec;

use super::Disk;
use super::codec::{MALFORMED, Reader};
use super::items::{INDEX_BITS, Item};
use super::tree::{ItemKey, MAX_VALUE};
use crate::Errno::ENOSPC;
use crate::store::Store;
use crate::{Ino, NAME_MAX, Result, XATTR_SIZE_MAX};

/// An index is this bit unless the piece is a head, then the name's hash, then the piece's number.
const NOT_A_HEAD: u64 = 1 << (INDEX_BITS - 1);
const NUMBER_BITS: u32 = 8;
/// A record starts with the lengths of the name and the value.
const LENGTHS: usize = 1 + 4;

const _: () = assert!(LENGTHS + NAME_MAX <= MAX_VALUE && XATTR_SIZE_MAX + MAX_VALUE <= MAX_VALUE << NUMBER_BITS);

struct Head<'a> {
    name: &'a [u8],
    value_length: usize,
    /// As much of the value as the head holds.
    start: &'a [u8],
}

impl<'a> Head<'a> {
    fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let (name_length, value_length) = (reader.u8()?, reader.u32()? as usize);
        let name = reader.bytes(name_length.into())?;
        let is_valid = !name.is_empty() && !name.contains(&0) && value_length <= XATTR_SIZE_MAX;
        if is_valid { Ok(Self { name, value_length, start: reader.0 }) } else { Err(MALFORMED) }
    }

    fn pieces(&self) -> usize {
        (LENGTHS + self.name.len() + self.value_length).div_ceil(MAX_VALUE)
    }
}

/// How many bytes an item says that other pieces hold, or else, as a negative number, how many of those it holds.
pub(super) fn bytes_promised(index: u64, piece: &[u8]) -> Result<i64> {
    match index & NOT_A_HEAD {
        0 => Head::decode(piece).map(|head| head.value_length as i64 - head.start.len() as i64),
        _ => Ok(-(piece.len() as i64)),
    }
}

impl Disk {
    /// The key of each piece of an attribute, by its number.
    fn piece_keys(&self, ino: Ino, name: &[u8]) -> impl Fn(usize) -> ItemKey + use<> {
        let head = (self.hash_name(name) << NUMBER_BITS) % NOT_A_HEAD;
        move |number| Item::Xattr.key(ino, if number == 0 { head } else { NOT_A_HEAD + head + number as u64 })
    }

    pub(super) fn stored_xattr(&mut self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let key = self.piece_keys(ino, name);
        let head = self.tree.get(key(0))?.map(Head::decode).transpose()?;
        let Some(head) = head.filter(|head| head.name == name) else { return Ok(None) };
        let (mut value, length, pieces) = (head.start.to_vec(), head.value_length, head.pieces());
        if pieces > 1 {
            // The rest may need more leaves than a small cache keeps until the next try.
            self.tree.preload(key(1)..key(pieces))?;
            self.avoid_waits(false);
        }
        for number in 1..pieces {
            value.extend_from_slice(self.tree.get(key(number))?.ok_or(MALFORMED)?);
        }
        if value.len() == length { Ok(Some(value)) } else { Err(MALFORMED) }
    }

    pub(super) fn store_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        let key = self.piece_keys(ino, name);
        let old_pieces = match self.tree.get(key(0))?.map(Head::decode).transpose()? {
            Some(head) if head.name != name => return Err(ENOSPC.because("another attribute's name has the same hash")),
            head => head.map_or(0, |head| head.pieces()),
        };
        let record = value.map_or_else(Vec::new, |value| {
            [&[name.len() as u8][..], &(value.len() as u32).to_le_bytes(), name, value].concat()
        });
        let mut pieces = record.chunks(MAX_VALUE);
        (0..old_pieces.max(pieces.len())).try_for_each(|number| self.set_item(key(number), pieces.next()))?;
        if self.tree.pager.dirty > self.tree.pager.limit / 2 {
            // Reads need the room in a small cache. Nodes that cannot be written now stay dirty for the commit.
            let _ = self.tree.write_back();
        }
        Ok(())
    }

    pub(super) fn stored_xattr_names(&mut self, ino: Ino, visit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        self.tree.scan(Item::Xattr.keys(ino, 0..NOT_A_HEAD), &mut |_, _, head| Ok(visit(Head::decode(head)?.name)))
    }
}
