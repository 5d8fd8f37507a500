//! What the enclave asks of a `hostfs` mount, with [`Call::HostFs`](crate::call::Call::HostFs).
//!
//! A request is encoded at the start of the buffer, and so is its reply. Files are known by number, and the mount's
//! directory is [`ROOT`]. Each reply to `Lookup` and `Create` makes the host hold that file until it is forgotten.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub const ROOT: u64 = 1;
/// Where in the buffer the bytes of a `Read` or a `Write` lie. No request or reply is longer than this.
pub const DATA: usize = 64 << 10;
/// The most bytes in one `Read` or `Write`.
pub const MAX_DATA: usize = 1 << 20;

/// Seconds and nanoseconds.
pub type Time = (i64, u32);

/// One name in a directory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Name<'a> {
    pub dir: u64,
    pub name: &'a [u8],
}

/// The reply is `()` unless another is named. Modes and flags are Linux's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Replies with a [`Status`].
    Lookup(#[serde(borrow)] Name<'a>),
    Forget {
        file: u64,
    },
    /// Replies with a [`Status`].
    Status {
        file: u64,
    },
    Change {
        file: u64,
        changes: Changes,
    },
    CheckWritable {
        file: u64,
    },
    /// Replies with the count, as a `u64`.
    Read {
        file: u64,
        offset: u64,
        length: u64,
    },
    /// Replies with the count, as a `u64`.
    Write {
        file: u64,
        offset: u64,
        length: u64,
    },
    Allocate {
        file: u64,
        offset: u64,
        length: u64,
        mode: u32,
    },
    /// Replies with the offset of the next hole or data, as a `u64`.
    Seek {
        file: u64,
        offset: u64,
        hole: bool,
    },
    /// Replies with a [`Status`]. Without a name, it is `O_TMPFILE`.
    Create {
        name: Option<Name<'a>>,
        mode: u32,
        uid: u32,
        gid: u32,
        target: &'a [u8],
    },
    Link {
        file: u64,
        name: Name<'a>,
    },
    Remove {
        name: Name<'a>,
        directory: bool,
    },
    Rename {
        old: Name<'a>,
        new: Name<'a>,
        flags: u32,
    },
    /// Replies with the target's bytes.
    ReadLink {
        file: u64,
    },
    /// Replies with a `Vec` of [`Entry`], which is empty at the end.
    List {
        dir: u64,
        cookie: u64,
    },
    /// Replies with [`Space`].
    Space,
    /// Replies with the number of files that the host can hold for all mounts together, as a `u64`.
    Capacity,
    /// One file, or else the whole file system.
    Sync {
        file: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub size: Option<u64>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub perm: Option<u16>,
    pub atime: Option<Time>,
    pub mtime: Option<Time>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Status {
    pub file: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub nlink: u32,
    pub size: u64,
    pub sectors: u64,
    /// Access, modification and change.
    pub times: [Time; 3],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: Vec<u8>,
    pub file: u64,
    /// Only its type.
    pub mode: u32,
    pub next_cookie: u64,
}

/// Blocks have [`PAGE`](crate::PAGE) bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Space {
    pub blocks: u64,
    pub free_blocks: u64,
    pub files: u64,
    pub free_files: u64,
}

impl<'a> Request<'a> {
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub fn changes_anything(&self) -> bool {
        use Request::*;
        !matches!(
            self,
            Lookup(_)
                | Forget { .. }
                | Status { .. }
                | Read { .. }
                | Seek { .. }
                | ReadLink { .. }
                | List { .. }
                | Space
                | Capacity
                | Sync { .. }
        )
    }
}
