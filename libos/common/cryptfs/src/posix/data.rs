//! The contents of regular files. Bytes past a file's size are always zero, so growing it needs no write.

use core::ops::Range;

use super::Posix;
use crate::Errno::*;
use crate::store::{ALL_BYTES, BLOCK, Inode, MAX_WRITE, Need, Store, ZEROS};
use crate::{BLOCK_SIZE, Error, Fallocate, Ino, MAX_FILE_SIZE, Result, Seek};

const NO_MORE_DATA: Error = ENXIO.because("no data at or after this offset");

pub fn end_of(offset: u64, len: u64) -> Result<u64> {
    offset.checked_add(len).filter(|end| *end <= MAX_FILE_SIZE).ok_or(EFBIG.because("the file would be too large"))
}

pub fn resize(store: &mut impl Store, inode: &mut Inode, size: u64) -> Result<()> {
    if size <= inode.attr.size {
        punch(store, inode, size..ALL_BYTES.end)?;
    }
    inode.attr.size = size;
    Ok(())
}

/// Makes these bytes read as zeros, and frees the blocks that lie wholly among them.
fn punch(store: &mut impl Store, inode: &mut Inode, bytes: Range<u64>) -> Result<()> {
    let whole_blocks = zero_edges(store, inode.attr.ino, bytes)?;
    if !whole_blocks.is_empty() {
        inode.remove_blocks(store.discard(inode.attr.ino, whole_blocks)?);
    }
    Ok(())
}

/// Zeros those of the bytes that share a block with others, and returns the blocks that hold the rest.
fn zero_edges(store: &mut impl Store, ino: Ino, bytes: Range<u64>) -> Result<Range<u64>> {
    let head_end = bytes.start.next_multiple_of(BLOCK).min(bytes.end);
    let tail_start = (bytes.end / BLOCK * BLOCK).max(head_end);
    for edge in [bytes.start..head_end, tail_start..bytes.end] {
        let block = edge.start / BLOCK;
        if !edge.is_empty() && store.find_block(ino, block..block + 1, Seek::Data)?.is_some() {
            store.write(ino, edge.start, &ZEROS[..(edge.end - edge.start) as usize])?;
        }
    }
    Ok(head_end / BLOCK..tail_start / BLOCK)
}

impl<S: Store> Posix<S> {
    pub(super) fn write_file(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<usize> {
        let mut inode = self.regular_file(ino)?;
        if data.is_empty() {
            return Ok(0);
        }
        self.store.preload(&inode, offset..end_of(offset, data.len() as u64)?)?;
        self.make_writable(&mut inode)?;
        inode.touch(self.clock.now());
        let mut done = 0;
        let mut step = MAX_WRITE;
        while done < data.len() {
            let position = offset + done as u64;
            let len = (step - (position % BLOCK) as usize).min(data.len() - done);
            match self.write_step(&mut inode, position, &data[done..done + len]) {
                Ok(()) => done += len,
                // The last of the space is filled a block at a time.
                Err(error) if error.errno == ENOSPC && step > BLOCK_SIZE => step = BLOCK_SIZE,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    /// Writes as one change.
    fn write_step(&mut self, inode: &mut Inode, offset: u64, data: &[u8]) -> Result<()> {
        let ino = inode.attr.ino;
        self.store.change(Need::Data { ino, offset, len: data.len() }, |store| {
            inode.add_blocks(store.write(ino, offset, data)?);
            inode.attr.size = inode.attr.size.max(offset + data.len() as u64);
            store.put_inode(inode)
        })
    }

    pub(super) fn fallocate_file(&mut self, ino: Ino, offset: u64, len: u64, mode: Fallocate) -> Result<()> {
        if len == 0 {
            return Err(EINVAL.because("the length is zero"));
        }
        let mut inode = self.regular_file(ino)?;
        let end = end_of(offset, len)?;
        self.store.preload(&inode, offset..end)?;
        self.make_writable(&mut inode)?;
        let (zero, fill, keep_size) = match mode {
            Fallocate::Allocate { keep_size } => (false, true, keep_size),
            Fallocate::ZeroRange { keep_size } => (true, true, keep_size),
            Fallocate::PunchHole => (true, false, true),
        };
        if fill {
            self.fill_holes(&mut inode, offset / BLOCK..end.div_ceil(BLOCK))?;
        }
        if fill && zero {
            let whole_blocks = self.store.change(Need::Nothing, |store| zero_edges(store, ino, offset..end))?;
            self.zero_blocks(&mut inode, whole_blocks)?;
        }
        inode.touch(self.clock.now());
        if !keep_size {
            inode.attr.size = inode.attr.size.max(end);
        }
        self.store.change(Need::Nothing, |store| {
            if !fill {
                punch(store, &mut inode, offset..end)?;
            }
            store.put_inode(&inode)
        })
    }

    fn fill_holes(&mut self, inode: &mut Inode, mut blocks: Range<u64>) -> Result<()> {
        // A request that cannot fit is refused before it fills the disk. Asking for the free space takes an exit.
        let missing = (blocks.end - blocks.start).saturating_sub(inode.attr.sectors / (BLOCK / 512));
        if missing > 0 && missing > self.store.statfs()?.free_blocks {
            return Err(ENOSPC.because("there is not that much free space"));
        }
        let ino = inode.attr.ino;
        while let Some(hole) = self.store.find_block(ino, blocks.clone(), Seek::Hole)? {
            blocks.start = self.store.find_block(ino, hole..blocks.end, Seek::Data)?.unwrap_or(blocks.end);
            self.zero_blocks(inode, hole..blocks.start)?;
        }
        Ok(())
    }

    fn zero_blocks(&mut self, inode: &mut Inode, mut blocks: Range<u64>) -> Result<()> {
        let ino = inode.attr.ino;
        while !blocks.is_empty() {
            let step = blocks.start..blocks.end.min(blocks.start + MAX_WRITE as u64 / BLOCK);
            blocks.start = step.end;
            let need = Need::Data { ino, offset: step.start * BLOCK, len: ((step.end - step.start) * BLOCK) as usize };
            self.store.change(need, |store| {
                inode.add_blocks(store.zero(ino, step)?);
                store.put_inode(inode)
            })?;
        }
        Ok(())
    }

    pub(super) fn seek_file(&mut self, ino: Ino, offset: u64, target: Seek) -> Result<u64> {
        let size = self.regular_file(ino)?.attr.size;
        if offset >= size {
            return Err(NO_MORE_DATA);
        }
        match self.store.find_block(ino, offset / BLOCK..size.div_ceil(BLOCK), target)? {
            Some(block) => Ok(offset.max(block * BLOCK)),
            None if target == Seek::Hole => Ok(size),
            None => Err(NO_MORE_DATA),
        }
    }
}
