//! The interface of every file system.

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use crate::Errno::EOPNOTSUPP;
use crate::{
    Attr, CacheView, DirEntry, DirectSink, Error, Fallocate, Ino, NewNode, RenameMode, Result, Seek, SetAttr, StatFs,
};

pub const NO_XATTRS: Error = EOPNOTSUPP.because("only the volume and a tmpfs have extended attributes");

/// A wait for the disk, which needs no access to the file system.
pub type Wait = Box<dyn FnOnce() -> Result<()> + Send>;
/// The part of a read that needs no access to the file system: the waits for the disk, and the decryption. It takes the
/// same sink, and as much of the same buffer as the read's count says.
pub type Remainder = Box<dyn FnOnce(&mut [u8], &mut DirectSink) -> Result<()> + Send>;

/// Why a call gave up.
pub enum Obstacle {
    /// If this fails, only a call that may wait can tell whether anything is wrong.
    Disk(Wait),
    /// A change needs a commit first.
    Commit,
}

/// A file system, addressed by inode number, whose root is [`ROOT`](crate::ROOT).
///
/// Results and errors are Linux's. Paths, permission checks, locks, notification, and I/O on FIFOs, sockets and devices
/// are the caller's. A name is any bytes but `/` and NUL. An inode that is gone gives `ENOENT`. Reading leaves `atime`
/// alone, as under `noatime`.
pub trait FileSystem: Send {
    /// Lets calls give up with `EAGAIN` where they would wait for the disk, until one of them changes something. So a
    /// call that gives up has changed nothing, though a read or a listing may have delivered its start.
    fn avoid_waits(&mut self) {}

    /// Ends that, and tells what was in the way. Once that is dealt with, the same calls get further. A call that
    /// succeeded may have left an obstacle too, for the sake of later ones.
    fn take_obstacle(&mut self) -> Option<Obstacle> {
        None
    }

    /// Finds a name, which may be `.` or `..`. The root is its own parent.
    fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Attr>;

    fn attr(&mut self, ino: Ino) -> Result<Attr>;

    fn set_attr(&mut self, ino: Ino, changes: &SetAttr) -> Result<Attr>;

    /// The value of an extended attribute, if the file has it. What the names mean is the caller's business.
    fn xattr(&mut self, _ino: Ino, _name: &[u8]) -> Result<Option<Vec<u8>>> {
        Err(NO_XATTRS)
    }

    /// Adds or replaces an extended attribute, or without a value removes it.
    fn set_xattr(&mut self, _ino: Ino, _name: &[u8], _value: Option<&[u8]>) -> Result<()> {
        Err(NO_XATTRS)
    }

    /// Lists the names of a file's extended attributes, until `emit` returns false.
    fn xattr_names(&mut self, _ino: Ino, _emit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        Err(NO_XATTRS)
    }

    /// Reads from a regular file. The count is short only at its end.
    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    /// Reads likewise, but may leave out of the buffer the first bytes, as far as `direct` takes them. It may have
    /// taken some even if the read fails.
    fn read_direct(&mut self, ino: Ino, offset: u64, buffer: &mut [u8], _direct: &mut DirectSink) -> Result<usize> {
        self.read(ino, offset, buffer)
    }

    /// Reads likewise, but may leave a remainder, during which others can use the file system in any way. That gives
    /// the bytes that the file has now, or fails. It can fail merely because the file has changed, so the caller then
    /// asks [`read_direct`](Self::read_direct) for what the sink has not taken.
    ///
    /// Cached pages may be shown in `view`, which must serve no other file. Without a view, the caller keeps the bytes
    /// itself: they are not cached, and no others are fetched ahead.
    fn start_read(
        &mut self,
        ino: Ino,
        offset: u64,
        buffer: &mut [u8],
        direct: &mut DirectSink,
        _view: Option<&Arc<CacheView>>,
    ) -> Result<(usize, Option<Remainder>)> {
        Ok((self.read_direct(ino, offset, buffer, direct)?, None))
    }

    /// Writes to a regular file. The count is short only if an error stops the write part-way.
    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<usize>;

    /// Writes all of `data`, or gives the error that stopped it.
    fn write_all(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<()> {
        let mut done = 0;
        while done < data.len() {
            done += self.write(ino, offset + done as u64, &data[done..])?;
        }
        Ok(())
    }

    fn fallocate(&mut self, ino: Ino, offset: u64, len: u64, mode: Fallocate) -> Result<()>;

    /// The first offset from `offset` on that lies in data, or in a hole.
    fn seek(&mut self, ino: Ino, offset: u64, target: Seek) -> Result<u64>;

    /// Creates a file of any kind. A set-group-ID directory passes its group on.
    fn create(&mut self, dir: Ino, name: &[u8], node: &NewNode) -> Result<Attr>;

    /// Creates a regular file with no name, already [opened](Self::open) once (`O_TMPFILE`, `memfd_create`).
    fn create_unnamed(&mut self, node: &NewNode) -> Result<Attr>;

    /// Gives a file another name. Whether one with no name may get one is the caller's decision.
    fn link(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> Result<Attr>;

    fn unlink(&mut self, dir: Ino, name: &[u8]) -> Result<()>;

    fn rmdir(&mut self, dir: Ino, name: &[u8]) -> Result<()>;

    fn rename(&mut self, dir: Ino, name: &[u8], new_dir: Ino, new_name: &[u8], mode: RenameMode) -> Result<()>;

    fn read_link(&mut self, ino: Ino) -> Result<Vec<u8>>;

    /// Lists a directory, `.` and `..` first, from `cookie` (0 is the start) until `emit` returns false.
    /// An entry that exists throughout a listing appears exactly once, whatever else is added or removed.
    fn read_dir(&mut self, dir: Ino, cookie: u64, emit: &mut dyn FnMut(DirEntry) -> bool) -> Result<()>;

    /// Keeps an inode of any kind alive, even without a name, until the matching [`release`](Self::release).
    fn open(&mut self, ino: Ino);

    fn release(&mut self, ino: Ino) -> Result<()>;

    /// Fails with `EROFS` if the inode can never be changed. For `open` with write access, and `access(W_OK)`.
    fn check_writable(&mut self, ino: Ino) -> Result<()>;

    /// Whether the file is the image's, and nothing about it has been changed.
    fn is_in_image(&mut self, _ino: Ino) -> Result<bool> {
        Ok(false)
    }

    fn statfs(&mut self) -> Result<StatFs>;

    /// Makes every change so far durable. It costs nothing if there is none.
    fn sync(&mut self) -> Result<()>;

    /// Starts a [`sync`](Self::sync) whose waits are the caller's, if there is anything to do and the file system can
    /// do it that way. The outcome of each wait goes to [`continue_sync`](Self::continue_sync), until that fails or
    /// gives no more. Meanwhile the file system can be read, but changes and other syncs fail with `EBUSY`.
    fn start_sync(&mut self) -> Result<Option<Wait>> {
        Ok(None)
    }

    fn continue_sync(&mut self, waited: Result<()>) -> Result<Option<Wait>> {
        waited.map(|()| None)
    }

    /// Makes at least this file durable as it is now, even if an earlier run wrote it and was killed (`fsync`).
    fn sync_file(&mut self, _ino: Ino) -> Result<()> {
        self.sync()
    }

    /// Syncs, and takes a short step towards giving unused space back. Returns whether there are more steps to take.
    fn maintain(&mut self) -> Result<bool> {
        self.sync().map(|()| false)
    }

    /// Syncs, gives unused space back, and removes what only a crash would need. For the end of its use.
    fn close(&mut self) -> Result<()> {
        self.sync()
    }
}
