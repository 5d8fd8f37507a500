//! What `stat` says of a file, and Linux's structures for it.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general as linux;
use occlum_fs::{Attr, BLOCK_SIZE, Kind, Timestamp};

use super::OpenFlags;
use super::permission::{Access, Identity};
use crate::prelude::*;
use crate::time::{self, SECOND, Timespec};

/// The device of every file that is in no file system.
const PSEUDO_DEVICE: u64 = device_number(0, 1);
/// The device of the host's streams. No file of the instance has it, so the host cannot make one look like another.
pub const HOST_DEVICE: u64 = device_number(0, 0xFF);
const ANONYMOUS_INO: u64 = 1;

pub const fn device_number(major: u32, minor: u32) -> u64 {
    (minor as u64 & 0xFF) | (major as u64 & 0xFFF) << 8 | (minor as u64 & 0xF_FF00) << 12
}

pub const fn major_and_minor(device: u64) -> (u32, u32) {
    ((device >> 8 & 0xFFF) as u32, (device & 0xFF | device >> 12 & 0xF_FF00) as u32)
}

pub fn now() -> Timestamp {
    let time = time::realtime();
    Timestamp { secs: (time / SECOND) as i64, nanos: (time % SECOND) as u32 }
}

/// An empty file of root's, with one name.
pub const fn plain_attr(ino: u64, kind: Kind, perm: u16, time: Timestamp) -> Attr {
    Attr {
        ino,
        kind,
        perm,
        uid: 0,
        gid: 0,
        nlink: 1,
        rdev: 0,
        size: 0,
        sectors: 0,
        atime: time,
        mtime: time,
        ctime: time,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    pub device: u64,
    pub attr: Attr,
}

impl Metadata {
    /// The one inode that all of `epoll`'s, `eventfd`'s and the like share. Its mode shows no type.
    pub const ANONYMOUS: Self = Self {
        device: PSEUDO_DEVICE,
        attr: plain_attr(ANONYMOUS_INO, Kind::Regular, 0o600, Timestamp { secs: 0, nanos: 0 }),
    };

    /// A new inode of the caller's, in no file system.
    pub fn pseudo(task: &Task, kind: Kind, perm: u16) -> Self {
        let who = Identity::effective(task);
        let unowned = Self::pseudo_of_root(kind, perm);
        Self { attr: Attr { uid: who.uid, gid: who.gid, ..unowned.attr }, ..unowned }
    }

    pub fn pseudo_of_root(kind: Kind, perm: u16) -> Self {
        static NEXT_INO: AtomicU64 = AtomicU64::new(ANONYMOUS_INO + 1);

        Self { device: PSEUDO_DEVICE, attr: plain_attr(NEXT_INO.fetch_add(1, Relaxed), kind, perm, now()) }
    }

    /// Checks that the file's mode lets the caller open it with `flags`.
    pub fn check_openable(&self, task: &Task, flags: OpenFlags) -> Result<()> {
        Identity::effective(task).check(&self.attr, Access::for_opening(flags))
    }

    pub fn check_owned(&self, task: &Task) -> Result<()> {
        Identity::effective(task).check_owner(&self.attr)
    }

    fn mode(&self) -> u32 {
        let is_anonymous = (self.device, self.attr.ino) == (PSEUDO_DEVICE, ANONYMOUS_INO);
        if is_anonymous { self.attr.perm.into() } else { self.attr.mode() }
    }

    /// Programs size their buffers by it, and each transfer with a file of the host's takes an exit.
    fn block_size(&self) -> u32 {
        if self.device == HOST_DEVICE && self.attr.kind == Kind::Regular { 64 << 10 } else { BLOCK_SIZE as u32 }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stat {
    device: u64,
    ino: u64,
    nlink: u64,
    mode: u32,
    uid: u32,
    gid: u32,
    padding: u32,
    rdev: u64,
    size: u64,
    block_size: u64,
    sectors: u64,
    /// Access, modification and change.
    times: [Timespec; 3],
    unused: [u64; 3],
}

impl From<Metadata> for Stat {
    fn from(metadata: Metadata) -> Self {
        let Attr { ino, uid, gid, nlink, rdev, size, sectors, atime, mtime, ctime, .. } = metadata.attr;
        Self {
            device: metadata.device,
            ino,
            nlink: nlink.into(),
            mode: metadata.mode(),
            uid,
            gid,
            rdev,
            size,
            block_size: metadata.block_size().into(),
            sectors,
            times: [atime, mtime, ctime].map(timespec),
            ..Self::zeroed()
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Statx {
    mask: u32,
    block_size: u32,
    attributes: u64,
    nlink: u32,
    uid: u32,
    gid: u32,
    mode: u32,
    ino: u64,
    size: u64,
    sectors: u64,
    known_attributes: u64,
    /// Access, birth, change and modification. Each has the layout of a `timespec` whose fraction fits 32 bits.
    times: [Timespec; 4],
    rdev: [u32; 2],
    device: [u32; 2],
    unused: [u64; 14],
}

impl From<Metadata> for Statx {
    fn from(metadata: Metadata) -> Self {
        let Attr { ino, uid, gid, nlink, rdev, size, sectors, atime, mtime, ctime, .. } = metadata.attr;
        Self {
            mask: linux::STATX_BASIC_STATS,
            block_size: metadata.block_size(),
            nlink,
            uid,
            gid,
            mode: metadata.mode(),
            ino,
            size,
            sectors,
            times: [atime, Timestamp::default(), ctime, mtime].map(timespec),
            rdev: major_and_minor(rdev).into(),
            device: major_and_minor(metadata.device).into(),
            ..Self::zeroed()
        }
    }
}

const _: () = assert!(size_of::<Stat>() == size_of::<linux::stat>() && size_of::<Statx>() == size_of::<linux::statx>());

fn timespec(time: Timestamp) -> Timespec {
    Timespec { seconds: time.secs, nanoseconds: time.nanos.into() }
}
