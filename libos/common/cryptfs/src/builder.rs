//! Writes an image. The same key and the same calls give the same bytes.

use alloc::{boxed::Box, vec::Vec};

use crate::Errno::{EEXIST, EINVAL};
use crate::disk::{Disk, KeySource, Role};
use crate::image::{BUILD_TIME, image_ino, is_image_only};
use crate::posix::{NOT_FOUND, Posix};
use crate::store::{Inode, Need, Store};
use crate::{BlockDevice, Digest, FileSystem, Ino, Key, Keys, NewNode, ROOT, Result, SetAttr, Timestamp};

/// The size of the cache decides when nodes are written, and so where: it is part of what makes builds repeat.
const CACHE_BYTES: usize = 256 << 20;

pub struct ImageBuilder {
    fs: Posix<Disk>,
    image_only: Vec<Vec<u8>>,
}

impl ImageBuilder {
    /// Starts an image on an empty device. No volume can change or hide the names of the root in `image_only`.
    pub fn new(device: Box<dyn BlockDevice>, key: &Key, image_only: &[&[u8]]) -> Result<Self> {
        let source = KeySource::Convergent((*key).into());
        let mut disk = Disk::create(device, Role::Image, &mut Keys::image_key(key), source, CACHE_BYTES)?;
        disk.change(Need::Name, |disk| disk.put_inode(&Inode::root(0o755, BUILD_TIME)))?;
        let image_only = image_only.iter().map(|name| name.to_vec()).collect();
        Ok(Self { fs: Posix::over(disk, Box::new(|| BUILD_TIME)), image_only })
    }

    pub fn create(&mut self, dir: Ino, name: &[u8], node: &NewNode) -> Result<Ino> {
        let ino = image_ino(dir, name, node.kind, self.is_image_only(dir, name));
        if self.fs.store.inode(ino)?.is_some() {
            return Err(EEXIST.because("the name exists, or another path has the same hash"));
        }
        self.fs.store.set_next_ino(ino);
        self.fs.create(dir, name, node)?;
        if !is_image_only(ino) {
            // The overlay needs a file's name to copy it up.
            self.fs.store.change(Need::Name, |disk| disk.set_note(ino, name))?;
        }
        Ok(ino)
    }

    /// Whether `ino` may also have this name. A file that a volume can change has only one.
    pub fn can_link(&self, ino: Ino, dir: Ino, name: &[u8]) -> bool {
        is_image_only(ino) && self.is_image_only(dir, name)
    }

    pub fn link(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> Result<()> {
        if !self.can_link(ino, dir, name) {
            return Err(EINVAL.because("only files that come from the image alone can have several names"));
        }
        self.fs.link(ino, dir, name).map(drop)
    }

    pub fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<()> {
        self.fs.write_all(ino, offset, data)
    }

    /// Sets a file's size, for one that ends in a hole.
    pub fn set_size(&mut self, ino: Ino, size: u64) -> Result<()> {
        self.fs.set_attr(ino, &SetAttr { size: Some(size), ..SetAttr::default() }).map(drop)
    }

    /// Sets all three of a file's times. It must come after every other change to the file.
    pub fn set_time(&mut self, ino: Ino, time: Timestamp) -> Result<()> {
        let mut inode = self.fs.store.inode(ino)?.ok_or(NOT_FOUND)?;
        (inode.attr.atime, inode.attr.mtime, inode.attr.ctime) = (time, time, time);
        self.fs.store.change(Need::Nothing, |disk| disk.put_inode(&inode))
    }

    /// Returns the image's digest, and the number of blocks to which its file may be cut.
    pub fn finish(mut self) -> Result<(Digest, u64)> {
        self.fs.sync()?;
        Ok((self.fs.store.digest(), self.fs.store.end_of_use()))
    }

    fn is_image_only(&self, dir: Ino, name: &[u8]) -> bool {
        is_image_only(dir) || (dir == ROOT && self.image_only.iter().any(|only| only == name))
    }
}
