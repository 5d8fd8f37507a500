//! The plain data that [`FileSystem`](crate::FileSystem) takes and gives.

/// An inode number. A file system never gives the same one to two files, even after the first is gone.
pub type Ino = u64;

pub const ROOT: Ino = 1;
pub const BLOCK_SIZE: usize = 4096;
pub const NAME_MAX: usize = 255;
pub const SYMLINK_MAX: usize = 4095;
/// Of an extended attribute's value. Its name has at most [`NAME_MAX`] bytes.
pub const XATTR_SIZE_MAX: usize = 64 << 10;
pub const MAX_FILE_SIZE: u64 = i64::MAX as u64;

/// The type of a file. Each value is Linux's `d_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Fifo = 1,
    CharDevice = 2,
    Directory = 4,
    BlockDevice = 6,
    Regular = 8,
    Symlink = 10,
    Socket = 12,
}

impl Kind {
    /// The `S_IFMT` bits of `st_mode`.
    pub const fn mode_bits(self) -> u32 {
        (self as u32) << 12
    }

    /// The type that the `S_IFMT` bits of `mode` name.
    pub fn from_mode(mode: u32) -> Option<Self> {
        use Kind::*;
        [Regular, Directory, Symlink, Fifo, Socket, CharDevice, BlockDevice]
            .into_iter()
            .find(|kind| kind.mode_bits() == mode & 0o170000)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub secs: i64,
    pub nanos: u32,
}

/// What `stat` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attr {
    pub ino: Ino,
    pub kind: Kind,
    /// The low 12 bits of `st_mode`.
    pub perm: u16,
    pub uid: u32,
    pub gid: u32,
    pub nlink: u32,
    pub rdev: u64,
    pub size: u64,
    /// Space in use, in units of 512 bytes.
    pub sectors: u64,
    pub atime: Timestamp,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
}

impl Attr {
    /// The whole of `st_mode`.
    pub const fn mode(&self) -> u32 {
        self.kind.mode_bits() | self.perm as u32
    }

    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }
}

/// Attributes to change. `ctime` always becomes the present, and so does `mtime` when only `size` is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct SetAttr {
    pub perm: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<Timestamp>,
    pub mtime: Option<Timestamp>,
}

/// A file to create. The caller has applied the umask.
#[derive(Clone, Copy, Debug)]
pub struct NewNode<'a> {
    pub kind: Kind,
    pub perm: u16,
    pub uid: u32,
    pub gid: u32,
    /// For a device.
    pub rdev: u64,
    /// For a symbolic link.
    pub target: &'a [u8],
}

impl<'a> NewNode<'a> {
    /// A file that root owns.
    pub const fn new(kind: Kind, perm: u16) -> Self {
        Self { kind, perm, uid: 0, gid: 0, rdev: 0, target: &[] }
    }

    pub const fn symlink(target: &'a [u8]) -> Self {
        Self { target, ..Self::new(Kind::Symlink, 0o777) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirEntry<'a> {
    pub name: &'a [u8],
    pub ino: Ino,
    pub kind: Kind,
    /// The cookie that resumes the listing after this entry (`d_off`). It is below 2^63.
    pub next: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenameMode {
    Replace,
    NoReplace,
    Exchange,
}

/// The modes of `fallocate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallocate {
    Allocate { keep_size: bool },
    ZeroRange { keep_size: bool },
    PunchHole,
}

/// `SEEK_DATA` and `SEEK_HOLE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    Data,
    Hole,
}

/// What `statfs` reports. Space is in blocks of [`BLOCK_SIZE`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatFs {
    pub blocks: u64,
    pub free_blocks: u64,
    pub files: u64,
    pub free_files: u64,
    pub read_only: bool,
}
