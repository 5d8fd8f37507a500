//! The steps of a change, as the log stores them.

use alloc::vec::Vec;
use core::ops::Range;

use crate::disk::codec::{MALFORMED, Reader};
use crate::disk::crypto::Pointer;
use crate::disk::items::INODE_SIZE;
use crate::disk::tree::{ItemKey, MAX_VALUE};
use crate::store::ALL_BLOCKS;
use crate::{BLOCK_SIZE, Ino, Result};

pub enum Step<'a> {
    /// Also makes the next new inode's number follow this one.
    AddInode(Ino, &'a [u8]),
    PutInode(Ino, &'a [u8]),
    RemoveInode(Ino),
    /// A directory entry, a note, an orphan or a piece of an extended attribute.
    PutItem(ItemKey, &'a [u8]),
    RemoveItem(ItemKey),
    /// Bytes within one block of a file.
    Write {
        ino: Ino,
        block: u64,
        start: usize,
        bytes: &'a [u8],
    },
    /// A whole block, which is in the volume or else still in this slot of the outgoing buffers.
    Block {
        ino: Ino,
        block: u64,
        pointer: Pointer,
        slot: u16,
    },
    Discard(Ino, Range<u64>),
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub fn encode(&self, record: &mut Vec<u8>) {
        let mut put = |kind: u8, fields: &[&[u8]]| {
            record.push(kind);
            fields.iter().for_each(|field| record.extend_from_slice(field));
        };
        let short = |number: usize| (number as u16).to_le_bytes();
        match self {
            Self::AddInode(ino, value) => put(1, &[&ino.to_le_bytes(), value]),
            Self::PutInode(ino, value) => put(2, &[&ino.to_le_bytes(), value]),
            Self::RemoveInode(ino) => put(3, &[&ino.to_le_bytes()]),
            Self::PutItem(key, value) => put(4, &[&key.to_le_bytes(), &short(value.len()), value]),
            Self::RemoveItem(key) => put(5, &[&key.to_le_bytes()]),
            Self::Write { ino, block, start, bytes } => {
                put(6, &[&ino.to_le_bytes(), &block.to_le_bytes(), &short(*start), &short(bytes.len()), bytes]);
            }
            Self::Block { ino, block, pointer, slot } => {
                put(7, &[&ino.to_le_bytes(), &block.to_le_bytes(), &pointer.encode(), &slot.to_le_bytes()]);
            }
            Self::Discard(ino, blocks) => {
                put(8, &[&ino.to_le_bytes(), &blocks.start.to_le_bytes(), &blocks.end.to_le_bytes()]);
            }
        }
    }

    /// The steps of a record, up to its padding of zeros.
    pub fn decode_all(record: &'a [u8]) -> Result<Vec<Self>> {
        let (mut reader, mut steps) = (Reader(record), Vec::new());
        while let Ok(kind @ 1..) = reader.u8() {
            steps.push(Self::decode(kind, &mut reader)?);
        }
        Ok(steps)
    }

    fn decode(kind: u8, reader: &mut Reader<'a>) -> Result<Self> {
        let up_to = |reader: &mut Reader, max: u64| Some(reader.u64()?).filter(|word| *word <= max).ok_or(MALFORMED);
        let short = |reader: &mut Reader, max: usize| Some(reader.u16()?.into()).filter(|n| *n <= max).ok_or(MALFORMED);
        let counted = |reader: &mut Reader<'a>, max: usize| short(reader, max).and_then(|count| reader.bytes(count));
        let ino = |reader: &mut Reader| up_to(reader, i64::MAX as u64);
        let block = |reader: &mut Reader| up_to(reader, ALL_BLOCKS.end - 1);
        let key = |reader: &mut Reader| Some(reader.u128()?).filter(|key| *key < ItemKey::MAX).ok_or(MALFORMED);
        Ok(match kind {
            1 => Self::AddInode(ino(reader)?, reader.bytes(INODE_SIZE)?),
            2 => Self::PutInode(ino(reader)?, reader.bytes(INODE_SIZE)?),
            3 => Self::RemoveInode(ino(reader)?),
            4 => Self::PutItem(key(reader)?, counted(reader, MAX_VALUE)?),
            5 => Self::RemoveItem(key(reader)?),
            6 => {
                let (ino, block, start) = (ino(reader)?, block(reader)?, short(reader, BLOCK_SIZE)?);
                Self::Write { ino, block, start, bytes: counted(reader, BLOCK_SIZE - start)? }
            }
            7 => {
                let (ino, block) = (ino(reader)?, block(reader)?);
                Self::Block { ino, block, pointer: Pointer::decode(reader)?, slot: reader.u16()? }
            }
            8 => {
                let (ino, start, end) = (ino(reader)?, block(reader)?, up_to(reader, ALL_BLOCKS.end)?);
                Self::Discard(ino, start..end.max(start))
            }
            _ => return Err(MALFORMED),
        })
    }
}
