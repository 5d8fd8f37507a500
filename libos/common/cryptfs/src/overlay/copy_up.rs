//! Copies an inode from the image to the volume, before its first change.
//!
//! Its name and the directories above it are copied too, so it stays in reach under any later image. The data goes
//! first, as an orphan, and the inode last: a crash in between leaves the image's file in view.

use alloc::vec::Vec;

use super::Overlay;
use crate::disk::{Entry, MALFORMED, decode_name};
use crate::store::{ALL_BLOCKS, BLOCK, Inode, MAX_WRITE, Need, Store};
use crate::{DirectSink, Ino, ROOT, Result, Seek};

impl Overlay {
    pub(super) fn copy_up(&mut self, inode: &mut Inode, keep: u64) -> Result<()> {
        let mut ancestors: Vec<Inode> = Vec::new();
        let mut dir = inode.parent;
        while inode.attr.ino != ROOT && !self.in_volume(dir)? {
            let ancestor = self.image.inode(dir)?.ok_or(MALFORMED)?;
            ancestors.push(ancestor);
            if dir == ROOT {
                break;
            }
            dir = ancestor.parent;
        }
        self.avoid_waits(false);
        ancestors.iter().rev().try_for_each(|ancestor| self.publish(ancestor))?;

        let ino = inode.attr.ino;
        // The image's cache will not hear of the changes that follow.
        self.image.clear_view(ino);
        if inode.attr.sectors == 0 {
            return self.publish(inode);
        }
        self.volume.change(Need::Name, |volume| {
            volume.discard(ino, ALL_BLOCKS)?;
            volume.set_orphan(ino, true)
        })?;
        let copied = self.copy_data(ino, keep.min(inode.attr.size).div_ceil(BLOCK)).and_then(|blocks| {
            inode.attr.sectors = 0;
            inode.add_blocks(blocks);
            self.publish(inode)
        });
        if copied.is_err() {
            self.volume.change(Need::Nothing, |volume| volume.remove_orphan(ino))?;
        }
        copied
    }

    /// Copies the blocks before `end` that are not holes, and returns their number.
    fn copy_data(&mut self, ino: Ino, end: u64) -> Result<u64> {
        let (mut next, mut copied) = (0, 0);
        while let Some(first) = self.image.find_block(ino, next..end, Seek::Data)? {
            let limit = end.min(first + MAX_WRITE as u64 / BLOCK);
            next = self.image.find_block(ino, first + 1..limit, Seek::Hole)?.unwrap_or(limit);
            let (offset, len) = (first * BLOCK, ((next - first) * BLOCK) as usize);
            self.buffer.resize(len, 0);
            self.image.read(ino, offset, &mut self.buffer, &mut DirectSink::none())?;
            let need = Need::Data { ino, offset, len };
            copied += self.volume.change(need, |volume| volume.write(ino, offset, &self.buffer))?;
        }
        Ok(copied)
    }

    /// Makes the volume's inode the one in view. Its directory is in the volume already.
    fn publish(&mut self, inode: &Inode) -> Result<()> {
        let ino = inode.attr.ino;
        self.volume.change(Need::Nothing, |volume| {
            if ino != ROOT {
                let name = decode_name(self.image.note(ino)?.ok_or(MALFORMED)?)?;
                volume.store_entry(inode.parent, name, Entry { link: Some(inode.link()), covers_image: true })?;
            }
            if inode.attr.is_dir() {
                volume.set_note(ino, &self.image.digest())?;
            }
            volume.set_orphan(ino, false)?;
            volume.put_inode(inode)
        })
    }
}
