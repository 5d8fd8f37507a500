//! The volume over the image.
//!
//! The volume holds differences, under the same inode numbers: an inode there replaces the image's with all its data,
//! and an entry there replaces or hides the image's of that name. So a file keeps its number when it is copied up, and
//! a directory that moves still shows the image's entries.

mod copy_up;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::ops::Range;

use crate::Errno::EROFS;
use crate::disk::{Disk, Entry, INDEXES};
use crate::image::{is_from_image, is_image_only};
use crate::posix::Posix;
use crate::store::{EntryVisitor, Inode, Link, Need, Store};
use crate::{
    Attr, CacheView, Clock, Digest, DirectSink, Image, Ino, Kind, Obstacle, ROOT, Remainder, Result, Seek, StatFs,
    Volume, Wait,
};

pub type OverlayFs = Posix<Overlay>;

impl OverlayFs {
    pub fn new(image: Image, volume: Volume, clock: Box<dyn Clock>) -> Self {
        let (removed, recounted, buffer) = Default::default();
        Self::over(Overlay { image: image.0, volume: volume.0, removed, recounted, buffer }, clock)
    }

    /// The digest of the volume's last commit.
    pub fn volume_digest(&self) -> Digest {
        self.store.volume.digest()
    }

    /// For a volume that is [salvaged](Volume::skip_damage): how often damage was passed over since the last call.
    pub fn take_skipped(&mut self) -> u64 {
        self.store.volume.take_skipped()
    }

    /// The volume's inodes that should have a name, whether or not a path still leads to them.
    pub fn volume_inodes(&mut self) -> Result<Vec<Ino>> {
        self.store.volume.named_inodes()
    }

    pub fn into_layers(self) -> (Image, Volume) {
        (Image(self.store.image), Volume(self.store.volume))
    }
}

pub struct Overlay {
    image: Disk,
    volume: Disk,
    /// Inodes of the image that were removed since it was opened, and that a caller may still ask for by number.
    removed: BTreeSet<Ino>,
    /// The link counts of directories whose stored count was made over another image.
    recounted: BTreeMap<Ino, u32>,
    /// Carries data that is copied up.
    buffer: Vec<u8>,
}

impl Overlay {
    fn in_volume(&mut self, ino: Ino) -> Result<bool> {
        Ok(!is_from_image(ino) || (!is_image_only(ino) && self.volume.inode(ino)?.is_some()))
    }

    /// The layer that holds an inode's data.
    fn layer(&mut self, ino: Ino) -> Result<&mut Disk> {
        Ok(if self.in_volume(ino)? { &mut self.volume } else { &mut self.image })
    }

    fn image_entry(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Link>> {
        if is_from_image(dir) && !self.removed.contains(&dir) { self.image.entry(dir, name) } else { Ok(None) }
    }

    /// A directory's link count depends on the image's subdirectories. Its note says for which image it was counted.
    fn directory_links(&mut self, dir: &Inode) -> Result<u32> {
        let ino = dir.attr.ino;
        if dir.attr.nlink == 0 || self.volume.note(ino)? == Some(&self.image.digest()) {
            return Ok(dir.attr.nlink);
        }
        if let Some(links) = self.recounted.get(&ino) {
            return Ok(*links);
        }
        let mut links = 2_u32;
        self.entries(ino, 0, &mut |_, _, link| {
            links = links.saturating_add((link.kind == Kind::Directory).into());
            true
        })?;
        self.recounted.insert(ino, links);
        Ok(links)
    }
}

impl Store for Overlay {
    fn avoid_waits(&mut self, avoid: bool) {
        self.image.avoid_waits(avoid);
        self.volume.avoid_waits(avoid);
    }

    fn take_obstacle(&mut self) -> Option<Obstacle> {
        self.volume.take_obstacle().or(self.image.take_obstacle())
    }

    fn preload(&mut self, inode: &Inode, bytes: Range<u64>) -> Result<()> {
        self.volume.preload(inode, bytes)
    }

    fn inode(&mut self, ino: Ino) -> Result<Option<Inode>> {
        let stored = if is_image_only(ino) { None } else { self.volume.inode(ino)? };
        match stored {
            Some(mut dir) if is_from_image(ino) && dir.attr.is_dir() => {
                dir.attr.nlink = self.directory_links(&dir)?;
                Ok(Some(dir))
            }
            None if is_from_image(ino) && !self.removed.contains(&ino) => self.image.inode(ino),
            _ => Ok(stored),
        }
    }

    fn put_inode(&mut self, inode: &Inode) -> Result<()> {
        if self.recounted.remove(&inode.attr.ino).is_some() {
            self.volume.set_note(inode.attr.ino, &self.image.digest())?;
        }
        self.volume.put_inode(inode)
    }

    fn add_inode(&mut self, inode: &mut Inode) -> Result<()> {
        self.volume.add_inode(inode)
    }

    fn remove_inode(&mut self, ino: Ino) -> Result<()> {
        self.removed.extend(is_from_image(ino).then_some(ino));
        self.image.clear_view(ino);
        self.volume.remove_inode(ino)
    }

    fn set_orphan(&mut self, ino: Ino, orphan: bool) -> Result<()> {
        self.volume.set_orphan(ino, orphan)
    }

    fn entry(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Link>> {
        if dir == ROOT || is_image_only(dir) {
            let link = self.image.entry(dir, name)?;
            if is_image_only(link.map_or(dir, |link| link.ino)) {
                return Ok(link);
            }
        }
        match self.volume.stored_entry(dir, name)? {
            Some(entry) => Ok(entry.link),
            None => self.image_entry(dir, name),
        }
    }

    fn set_entry(&mut self, dir: Ino, name: &[u8], link: Option<Link>) -> Result<()> {
        // Once covered, a name stays so even over an image without it. Otherwise a later image could bring back, under
        // its first name, an inode that has moved.
        let covers_image = is_from_image(dir)
            && (self.volume.stored_entry(dir, name)?.is_some_and(|entry| entry.covers_image)
                || self.image_entry(dir, name)?.is_some());
        self.volume.store_entry(dir, name, Entry { link, covers_image })
    }

    /// The image's names come first, whichever layer has their inodes, so a copy-up does not move an entry.
    fn entries(&mut self, dir: Ino, from: u64, visit: EntryVisitor) -> Result<()> {
        let Self { image, volume, .. } = self;
        let merged = is_from_image(dir);
        let mut go_on = true;
        if merged {
            image.stored_entries(dir, from, |position, name, entry| {
                let image_only = entry.link.is_some_and(|link| is_image_only(link.ino));
                let cover = match if image_only { Ok(None) } else { volume.stored_entry(dir, name) } {
                    Ok(cover) => cover,
                    Err(error) => return volume.skip(error).map(|()| true),
                };
                go_on = cover.unwrap_or(entry).link.is_none_or(|link| visit(position, name, link));
                Ok(go_on)
            })?;
        }
        if !go_on || is_image_only(dir) {
            return Ok(());
        }
        volume.stored_entries(dir, from.saturating_sub(INDEXES), |position, name, entry| {
            let listed = merged && image.entry(dir, name)?.is_some();
            Ok(listed || entry.link.is_none_or(|link| visit(INDEXES + position, name, link)))
        })
    }

    fn xattr(&mut self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.layer(ino)?.xattr(ino, name)
    }

    fn set_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.volume.set_xattr(ino, name, value)
    }

    fn xattr_names(&mut self, ino: Ino, visit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        self.layer(ino)?.xattr_names(ino, visit)
    }

    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8], direct: &mut DirectSink) -> Result<()> {
        self.layer(ino)?.read(ino, offset, buffer, direct)
    }

    fn start_read(
        &mut self,
        file: &Attr,
        offset: u64,
        buffer: &mut [u8],
        direct: &mut DirectSink,
        view: Option<&Arc<CacheView>>,
    ) -> Result<Option<Remainder>> {
        self.layer(file.ino)?.start_read(file, offset, buffer, direct, view)
    }

    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<u64> {
        self.volume.write(ino, offset, data)
    }

    fn zero(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        self.volume.zero(ino, blocks)
    }

    fn discard(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        self.volume.discard(ino, blocks)
    }

    fn find_block(&mut self, ino: Ino, blocks: Range<u64>, target: Seek) -> Result<Option<u64>> {
        self.layer(ino)?.find_block(ino, blocks, target)
    }

    fn check_writable(&mut self, ino: Ino) -> Result<()> {
        if is_image_only(ino) {
            return Err(EROFS.because("this path comes from the image alone"));
        }
        self.volume.check_writable(ino)
    }

    fn make_writable(&mut self, inode: &mut Inode, keep: u64) -> Result<()> {
        self.check_writable(inode.attr.ino)?;
        if self.in_volume(inode.attr.ino)? { Ok(()) } else { self.copy_up(inode, keep) }
    }

    fn begin(&mut self, need: Need) -> Result<()> {
        self.volume.begin(need).map(|()| self.image.avoid_waits(false))
    }

    fn end(&mut self, succeeded: bool) -> Result<()> {
        self.volume.end(succeeded)
    }

    fn is_in_image(&mut self, ino: Ino) -> Result<bool> {
        Ok(!self.in_volume(ino)?)
    }

    fn statfs(&mut self) -> Result<StatFs> {
        self.volume.statfs()
    }

    fn sync(&mut self) -> Result<()> {
        self.volume.sync()
    }

    fn start_sync(&mut self) -> Result<Option<Wait>> {
        self.volume.start_sync()
    }

    fn continue_sync(&mut self, waited: Result<()>) -> Result<Option<Wait>> {
        self.volume.continue_sync(waited)
    }

    fn sync_inherited(&mut self) -> Result<()> {
        self.volume.sync_inherited()
    }

    fn maintain(&mut self) -> Result<bool> {
        self.volume.maintain()
    }

    fn close(&mut self) -> Result<()> {
        self.volume.close()
    }
}
