//! Inodes and directory entries as items of the tree: a [`Disk`] is a [`Store`].

use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

use siphasher::sip::SipHasher13;

use super::items::{self, Entry, INDEXES, Item};
use super::log::Step;
use super::tree::ItemKey;
use super::{Disk, data};
use crate::Errno::ENOSPC;
use crate::store::{ALL_BLOCKS, EntryVisitor, Inode, Link, Need, Store};
use crate::{Attr, CacheView, DirectSink, Error, Ino, Obstacle, Remainder, Result, Seek, StatFs, Wait};

impl Disk {
    /// The hash is keyed with a secret, so nobody can choose names that collide.
    pub(super) fn hash_name(&self, name: &[u8]) -> u64 {
        SipHasher13::new_with_key(&self.root.name_key).hash(name)
    }

    fn entry_key(&self, dir: Ino, name: &[u8]) -> ItemKey {
        Item::Entry.key(dir, self.hash_name(name) % INDEXES)
    }

    pub fn stored_entry(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Entry>> {
        let key = self.entry_key(dir, name);
        let found = self.tree.get(key)?.map(Entry::decode).transpose()?;
        Ok(found.filter(|(_, stored_name)| *stored_name == name).map(|(entry, _)| entry))
    }

    /// Fails if another name has this one's place: a chance of one in 2^60 for each name in the directory.
    fn check_place(&mut self, dir: Ino, name: &[u8]) -> Result<ItemKey> {
        let key = self.entry_key(dir, name);
        match self.tree.get(key)?.map(Entry::decode).transpose()? {
            Some((_, other)) if other != name => Err(ENOSPC.because("another name in the directory has the same hash")),
            _ => Ok(key),
        }
    }

    pub fn store_entry(&mut self, dir: Ino, name: &[u8], entry: Entry) -> Result<()> {
        let key = self.check_place(dir, name)?;
        self.set_item(key, (entry.link.is_some() || entry.covers_image).then(|| entry.encode(name)).as_deref())
    }

    /// Visits the entries from a position on, whiteouts too, until `visit` returns false.
    pub fn stored_entries(
        &mut self,
        dir: Ino,
        from: u64,
        mut visit: impl FnMut(u64, &[u8], Entry) -> Result<bool>,
    ) -> Result<()> {
        self.tree.scan(Item::Entry.keys(dir, from..INDEXES), &mut |_, key, value| {
            let (entry, name) = Entry::decode(value)?;
            visit(items::index_of(key), name, entry)
        })
    }

    pub fn note(&mut self, ino: Ino) -> Result<Option<&[u8]>> {
        self.tree.get(Item::Note.key(ino, 0))
    }

    pub fn set_note(&mut self, ino: Ino, note: &[u8]) -> Result<()> {
        self.set_item(Item::Note.key(ino, 0), Some(note))
    }

    /// Chooses the number of the next new inode.
    pub fn set_next_ino(&mut self, ino: Ino) {
        self.root.next_ino = ino;
    }

    pub fn remove_orphan(&mut self, ino: Ino) -> Result<()> {
        self.remove_inode(ino)?;
        self.set_orphan(ino, false)
    }

    /// For a volume that is salvaged: passes over the damage behind `error`. Any other gives the error.
    pub fn skip(&mut self, error: Error) -> Result<()> {
        self.tree.pager.skip(error)
    }

    /// How often damage was passed over since the last call.
    pub fn take_skipped(&mut self) -> u64 {
        self.tree.pager.skipped.as_mut().map_or(0, core::mem::take)
    }

    /// The inodes that have a name.
    pub fn named_inodes(&mut self) -> Result<Vec<Ino>> {
        let mut found = Vec::new();
        self.tree.scan(items::ORPHAN_KEYS.end..ItemKey::MAX, &mut |_, key, value| {
            if let (ino, Some(Item::Inode), _) = Item::parse(key)
                && items::decode_inode(ino, value).is_ok_and(|inode| inode.attr.nlink > 0)
            {
                found.push(ino);
            }
            Ok(true)
        })?;
        Ok(found)
    }

    fn store_inode(&mut self, ino: Ino, value: &[u8]) -> Result<()> {
        let mut is_new = true;
        self.tree.put(Item::Inode.key(ino, 0), value, &mut |_, _, _| is_new = false)?;
        self.root.files = self.root.files.saturating_add(is_new.into());
        Ok(())
    }

    pub(super) fn set_item(&mut self, key: ItemKey, value: Option<&[u8]>) -> Result<()> {
        self.root.has_had_xattrs |= matches!(Item::parse(key), (1.., Some(Item::Xattr), _));
        self.log.note(value.map_or(Step::RemoveItem(key), |value| Step::PutItem(key, value)));
        match value {
            Some(value) => self.tree.put(key, value, &mut |_, _, _| {}),
            None => self.tree.remove(key..key + 1, &mut |_, _, _| {}),
        }
    }
}

impl Store for Disk {
    fn avoid_waits(&mut self, avoid: bool) {
        self.blocks().avoids_waits = avoid;
    }

    fn take_obstacle(&mut self) -> Option<Obstacle> {
        self.blocks().obstacle.take()
    }

    fn preload(&mut self, inode: &Inode, bytes: Range<u64>) -> Result<()> {
        if self.blocks().avoids_waits && inode.attr.sectors > 0 {
            self.preload_data(inode.attr.ino, bytes)
        } else {
            Ok(())
        }
    }

    fn inode(&mut self, ino: Ino) -> Result<Option<Inode>> {
        self.tree.get(Item::Inode.key(ino, 0))?.map(|value| items::decode_inode(ino, value)).transpose()
    }

    fn put_inode(&mut self, inode: &Inode) -> Result<()> {
        let value = items::encode_inode(inode);
        self.log.note(Step::PutInode(inode.attr.ino, &value));
        self.store_inode(inode.attr.ino, &value).inspect(|()| self.cache.note_size(inode.attr.ino, inode.attr.size))
    }

    fn add_inode(&mut self, inode: &mut Inode) -> Result<()> {
        inode.attr.ino = self.root.next_ino;
        let value = items::encode_inode(inode);
        self.log.note(Step::AddInode(inode.attr.ino, &value));
        self.root.next_ino += 1;
        self.store_inode(inode.attr.ino, &value)
    }

    fn remove_inode(&mut self, ino: Ino) -> Result<()> {
        self.tree.remove(items::inode_keys(ino), &mut |blocks, key, value| match Item::parse(key).1 {
            Some(Item::Inode) => self.root.files = self.root.files.saturating_sub(1),
            Some(Item::Block) => data::release(blocks, value),
            _ => {}
        })?;
        self.cache.discard(ino, ALL_BLOCKS);
        self.log.note(Step::RemoveInode(ino));
        Ok(())
    }

    fn set_orphan(&mut self, ino: Ino, orphan: bool) -> Result<()> {
        self.set_item(items::orphan_key(ino), orphan.then_some(&[]))
    }

    fn entry(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Link>> {
        Ok(self.stored_entry(dir, name)?.and_then(|entry| entry.link))
    }

    fn set_entry(&mut self, dir: Ino, name: &[u8], link: Option<Link>) -> Result<()> {
        self.store_entry(dir, name, Entry { link, covers_image: false })
    }

    fn entries(&mut self, dir: Ino, from: u64, visit: EntryVisitor) -> Result<()> {
        self.stored_entries(dir, from, |position, name, entry| {
            Ok(entry.link.is_none_or(|link| visit(position, name, link)))
        })
    }

    fn xattr(&mut self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.stored_xattr(ino, name)
    }

    fn set_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.store_xattr(ino, name, value)
    }

    fn xattr_names(&mut self, ino: Ino, visit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        self.stored_xattr_names(ino, visit)
    }

    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8], direct: &mut DirectSink) -> Result<()> {
        self.read_data(ino, offset, buffer, direct, None)
    }

    fn start_read(
        &mut self,
        file: &Attr,
        offset: u64,
        buffer: &mut [u8],
        direct: &mut DirectSink,
        view: Option<&Arc<CacheView>>,
    ) -> Result<Option<Remainder>> {
        self.start_reading(file, offset, buffer, direct, view)
    }

    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<u64> {
        self.write_data(ino, offset, data)
    }

    fn zero(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        self.zero_data(ino, blocks)
    }

    fn discard(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        self.discard_data(ino, blocks)
    }

    fn find_block(&mut self, ino: Ino, blocks: Range<u64>, target: Seek) -> Result<Option<u64>> {
        self.find_data_block(ino, blocks, target)
    }

    fn check_writable(&mut self, _ino: Ino) -> Result<()> {
        self.check_state()
    }

    fn begin(&mut self, need: Need) -> Result<()> {
        self.begin_change(need)
    }

    fn end(&mut self, succeeded: bool) -> Result<()> {
        self.end_change(succeeded)
    }

    fn statfs(&mut self) -> Result<StatFs> {
        self.usage()
    }

    fn sync(&mut self) -> Result<()> {
        self.commit()
    }

    fn start_sync(&mut self) -> Result<Option<Wait>> {
        self.start_commit()
    }

    fn continue_sync(&mut self, waited: Result<()>) -> Result<Option<Wait>> {
        self.continue_commit(waited)
    }

    fn sync_inherited(&mut self) -> Result<()> {
        self.sync_opened_root()
    }

    fn maintain(&mut self) -> Result<bool> {
        self.commit_and_shrink()
    }

    fn close(&mut self) -> Result<()> {
        self.commit_and_close()
    }
}
