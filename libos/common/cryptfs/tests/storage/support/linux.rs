//! Linux's tmpfs behind the same interface, as the oracle.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};

use occlum_cryptfs::*;
use rustix::fs::{self, AtFlags, FallocateFlags, FileType, Mode, OFlags, RenameFlags};

pub struct Linux {
    /// An `O_PATH` descriptor for every inode seen, which also keeps Linux from reusing its number.
    inodes: HashMap<Ino, OwnedFd>,
    root: u64,
    _directory: tempfile::TempDir,
}

fn checked<T>(result: rustix::io::Result<T>) -> Result<T> {
    use Errno::*;
    result.map_err(|error| {
        let known = [EPERM, ENOENT, ENXIO, EBUSY, EEXIST, ENOTDIR, EISDIR, EINVAL, EFBIG, ENAMETOOLONG, ENOTEMPTY];
        let errno = known.into_iter().find(|errno| *errno as i32 == error.raw_os_error());
        errno.unwrap_or_else(|| panic!("Linux gave {error}")).because("Linux")
    })
}

impl Linux {
    pub fn new() -> Self {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let fd = fs::open(directory.path(), OFlags::PATH, Mode::empty()).unwrap();
        let root = fs::fstat(&fd).unwrap().st_ino;
        let mut linux = Self { inodes: HashMap::from([(ROOT, fd)]), root, _directory: directory };
        linux.chmod(ROOT, 0o755).unwrap();
        linux
    }

    fn path(&self, ino: Ino) -> String {
        format!("/proc/self/fd/{}", self.inodes[&ino].as_raw_fd())
    }

    fn reopen(&self, ino: Ino, flags: OFlags) -> Result<OwnedFd> {
        checked(fs::open(self.path(ino), flags, Mode::empty()))
    }

    fn keep(&mut self, fd: OwnedFd) -> Result<Attr> {
        let number = checked(fs::fstat(&fd))?.st_ino;
        let ino = if number == self.root { ROOT } else { number };
        self.inodes.entry(ino).or_insert(fd);
        self.attr(ino)
    }

    fn chmod(&mut self, ino: Ino, perm: u16) -> Result<Attr> {
        self.set_attr(ino, &SetAttr { perm: Some(perm), ..SetAttr::default() })
    }
}

impl FileSystem for Linux {
    fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Attr> {
        let name = if dir == ROOT && name == b".." { b"." } else { name };
        self.keep(checked(fs::openat(&self.inodes[&dir], name, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty()))?)
    }

    fn attr(&mut self, ino: Ino) -> Result<Attr> {
        let stat = checked(fs::fstat(&self.inodes[&ino]))?;
        let (kind, perm) = (Kind::from_mode(stat.st_mode).unwrap(), stat.st_mode as u16 & 0o7777);
        Ok(comparable(Attr { ino, kind, perm, nlink: stat.st_nlink as u32, size: stat.st_size as u64, ..BLANK }))
    }

    fn set_attr(&mut self, ino: Ino, changes: &SetAttr) -> Result<Attr> {
        if let Some(size) = changes.size {
            checked(fs::ftruncate(self.reopen(ino, OFlags::WRONLY)?, size))?;
        }
        if let Some(perm) = changes.perm {
            checked(fs::chmod(self.path(ino), Mode::from_raw_mode(perm.into())))?;
        }
        self.attr(ino)
    }

    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        checked(rustix::io::pread(self.reopen(ino, OFlags::RDONLY)?, buffer, offset))
    }

    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<usize> {
        checked(rustix::io::pwrite(self.reopen(ino, OFlags::WRONLY)?, data, offset))
    }

    fn fallocate(&mut self, ino: Ino, offset: u64, len: u64, mode: Fallocate) -> Result<()> {
        let flags = match mode {
            Fallocate::Allocate { keep_size: false } => FallocateFlags::empty(),
            Fallocate::Allocate { keep_size: true } => FallocateFlags::KEEP_SIZE,
            Fallocate::PunchHole => FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            // tmpfs lacks this mode, which is the other two in turn.
            Fallocate::ZeroRange { keep_size } => {
                self.fallocate(ino, offset, len, Fallocate::PunchHole)?;
                return self.fallocate(ino, offset, len, Fallocate::Allocate { keep_size });
            }
        };
        checked(fs::fallocate(self.reopen(ino, OFlags::WRONLY)?, flags, offset, len))
    }

    fn seek(&mut self, ino: Ino, offset: u64, target: Seek) -> Result<u64> {
        let from = if target == Seek::Data { fs::SeekFrom::Data(offset) } else { fs::SeekFrom::Hole(offset) };
        checked(fs::seek(self.reopen(ino, OFlags::RDONLY)?, from))
    }

    fn create(&mut self, dir: Ino, name: &[u8], node: &NewNode) -> Result<Attr> {
        let (parent, mode) = (&self.inodes[&dir], Mode::from_raw_mode(0o700));
        checked(match node.kind {
            Kind::Directory => fs::mkdirat(parent, name, mode),
            Kind::Symlink => fs::symlinkat(node.target, parent, name),
            kind => fs::mknodat(parent, name, FileType::from_raw_mode(kind.mode_bits()), mode, 0),
        })?;
        let attr = self.lookup(dir, name)?;
        // The mode is set apart from creation, where the umask would apply.
        if node.kind == Kind::Symlink { Ok(attr) } else { self.chmod(attr.ino, node.perm | attr.perm & 0o2000) }
    }

    fn create_unnamed(&mut self, node: &NewNode) -> Result<Attr> {
        let ino = self.keep(self.reopen(ROOT, OFlags::TMPFILE | OFlags::RDWR)?)?.ino;
        self.chmod(ino, node.perm)
    }

    fn link(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> Result<Attr> {
        checked(fs::linkat(fs::CWD, self.path(ino), &self.inodes[&dir], name, AtFlags::SYMLINK_FOLLOW))?;
        self.attr(ino)
    }

    fn unlink(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        checked(fs::unlinkat(&self.inodes[&dir], name, AtFlags::empty()))
    }

    fn rmdir(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        checked(fs::unlinkat(&self.inodes[&dir], name, AtFlags::REMOVEDIR))
    }

    fn rename(&mut self, dir: Ino, name: &[u8], new_dir: Ino, new_name: &[u8], mode: RenameMode) -> Result<()> {
        let flags = match mode {
            RenameMode::Replace => RenameFlags::empty(),
            RenameMode::NoReplace => RenameFlags::NOREPLACE,
            RenameMode::Exchange => RenameFlags::EXCHANGE,
        };
        checked(fs::renameat_with(&self.inodes[&dir], name, &self.inodes[&new_dir], new_name, flags))
    }

    fn read_link(&mut self, ino: Ino) -> Result<Vec<u8>> {
        Ok(checked(fs::readlinkat(&self.inodes[&ino], "", Vec::new()))?.into_bytes())
    }

    fn read_dir(&mut self, dir: Ino, cookie: u64, emit: &mut dyn FnMut(DirEntry) -> bool) -> Result<()> {
        let mut listing = checked(fs::Dir::new(self.reopen(dir, OFlags::DIRECTORY)?))?;
        checked(listing.seek(cookie as i64))?;
        for entry in listing {
            let entry = checked(entry)?;
            let (name, kind) =
                (entry.file_name().to_bytes(), Kind::from_mode(entry.file_type().as_raw_mode()).unwrap());
            if !emit(DirEntry { name, ino: entry.ino(), kind, next: entry.offset() as u64 }) {
                break;
            }
        }
        Ok(())
    }

    fn open(&mut self, _ino: Ino) {}

    fn release(&mut self, _ino: Ino) -> Result<()> {
        Ok(())
    }

    fn check_writable(&mut self, _ino: Ino) -> Result<()> {
        unimplemented!("not compared")
    }

    fn statfs(&mut self) -> Result<StatFs> {
        unimplemented!("not compared")
    }

    fn sync(&mut self) -> Result<()> {
        unimplemented!("not compared")
    }
}

const NEVER: Timestamp = Timestamp { secs: 0, nanos: 0 };
const BLANK: Attr = Attr {
    ino: 0,
    kind: Kind::Regular,
    perm: 0,
    uid: 0,
    gid: 0,
    nlink: 0,
    rdev: 0,
    size: 0,
    sectors: 0,
    atime: NEVER,
    mtime: NEVER,
    ctime: NEVER,
};

/// Leaves out what depends on the user, the clock or Linux's choice of file system. Linux also clears a file's
/// set-group-ID bit on a write by anyone but root, which is a rule of the kernel's and not of the file system's.
pub fn comparable(attr: Attr) -> Attr {
    let Attr { ino, kind, nlink, .. } = attr;
    let (perm, size) = if attr.is_dir() { (attr.perm, 0) } else { (attr.perm & 0o777, attr.size) };
    Attr { ino, kind, perm, nlink, size, ..BLANK }
}
