//! Writes all that a volume holds, and nothing else, to a new one that the same keys open.

use alloc::collections::BTreeSet;
use alloc::{boxed::Box, vec, vec::Vec};

use super::crypto::{KeySource, Pointer};
use super::items::{Item, ORPHAN_KEYS, pointer_in};
use super::tree::ItemKey;
use super::{Disk, Root};
use crate::store::{BLOCK, Need, Store};
use crate::{BLOCK_SIZE, BlockDevice, DEFAULT_CACHE_BYTES, Digest, DirectSink, Ino, MAX_TRANSFER, Result};

impl Disk {
    /// `progress` is told of each amount of data copied, in bytes. Returns the length of the copy, in blocks.
    pub fn copy_to(
        &mut self,
        device: Box<dyn BlockDevice>,
        mut keys: KeySource,
        progress: &mut dyn FnMut(u64),
    ) -> Result<u64> {
        let (tree, (map, new_blocks, map_changes)) = (Pointer::NONE, Default::default());
        let root = Root { generation: 0, size: 0, files: 0, tree, map, new_blocks, map_changes, ..self.root.clone() };
        let block = root.encode(&mut keys);
        let mut copy = Self::read_only(device, keys, root, Digest::default(), DEFAULT_CACHE_BYTES / 4);
        copy = copy.into_writable(block, &[])?;
        copy.change(Need::Nothing, |_| Ok(()))?;

        // Files that only a running program keeps open would be removed by the first change to the copy.
        let mut orphans = BTreeSet::new();
        let (mut from, mut contents) = (0, vec![0; BLOCK_SIZE]);
        while let items @ [.., (last, _)] = &self.items_from(from)?[..] {
            from = last + 1;
            for (key, value) in items {
                let (ino, item, _) = Item::parse(*key);
                if ORPHAN_KEYS.contains(key) {
                    orphans.insert(*key as Ino);
                } else if orphans.contains(&ino) {
                    continue;
                } else if let Some((page, pointer)) = pointer_in(*key, value)? {
                    self.read(ino, page.1 * BLOCK, &mut contents, &mut DirectSink::none())?;
                    let contents = (!pointer.is_unwritten()).then_some(&contents[..]);
                    copy.change(Need::Name, |copy| copy.store_block(page, contents))?;
                    progress(BLOCK);
                } else {
                    copy.change(Need::Name, |copy| copy.set_item(*key, Some(value)))?;
                    copy.root.files += u64::from(item == Some(Item::Inode));
                }
            }
        }
        copy.commit()?;
        copy.cut_to(0)?;
        let size = copy.root.size;
        copy.blocks().device.truncate(size).map(|()| size)
    }

    /// The next few items.
    fn items_from(&mut self, from: ItemKey) -> Result<Vec<(ItemKey, Vec<u8>)>> {
        let mut items = Vec::new();
        self.tree.scan(from..ItemKey::MAX, &mut |_, key, value| {
            items.push((key, value.to_vec()));
            Ok(items.len() < MAX_TRANSFER)
        })?;
        Ok(items)
    }
}
