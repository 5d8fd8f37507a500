//! Character devices, and the files in /dev.

use alloc::format;

use occlum_fs::{Kind, NewNode};

use super::bounce::{Step, in_steps};
use super::metadata::{device_number, major_and_minor};
use super::mount::Medium;
use super::{Entry, File, Io, OpenFile, OpenFlags, Whence, tree};
use crate::mm::{Sink, Source};
use crate::prelude::*;
use crate::{identity, random, tty};

const MEMORY_MAJOR: u32 = 1;
const TERMINAL_MAJOR: u32 = 5;
const PSEUDO_TERMINAL_MAJOR: u32 = 136;
/// From the range that Linux leaves to local use.
const ATTESTATION_MAJOR: u32 = 240;

static ZEROS: [u8; 16384] = [0; _];

/// Each value is the device's minor number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryDevice {
    Null = 3,
    Zero = 5,
    Full = 7,
    Random = 8,
    Urandom = 9,
}

const MEMORY_DEVICES: [(&str, MemoryDevice); 5] = [
    ("null", MemoryDevice::Null),
    ("zero", MemoryDevice::Zero),
    ("full", MemoryDevice::Full),
    ("random", MemoryDevice::Random),
    ("urandom", MemoryDevice::Urandom),
];

impl File for MemoryDevice {
    fn read(&self, _io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        match self {
            Self::Null => Ok(0),
            Self::Zero | Self::Full => in_steps(|_| {
                let count = sink.put(&ZEROS)?;
                Ok(Step { count, last: count < ZEROS.len() || sink.remaining() == 0 })
            }),
            Self::Random | Self::Urandom => random::fill_sink(sink),
        }
    }

    /// What is written to the random devices is dropped too: their generator is keyed by the CPU alone.
    fn write(&self, _io: &Io, source: &mut dyn Source) -> Result<usize> {
        if *self == Self::Full { Err(ENOSPC.because("/dev/full is always full")) } else { Ok(source.remaining()) }
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }
}

pub(super) fn open(task: &Task, entry: &Entry, flags: OpenFlags) -> Result<Box<dyn File>> {
    const NO_SUCH_DEVICE: Error = ENXIO.because("there is no such device");

    match major_and_minor(entry.inode.attr()?.rdev) {
        (MEMORY_MAJOR, minor) => {
            let found = MEMORY_DEVICES.iter().find(|(_, device)| *device as u32 == minor);
            Ok(Box::new(found.ok_or(NO_SUCH_DEVICE)?.1))
        }
        (TERMINAL_MAJOR, minor) => tty::open_device(task, minor, flags),
        (PSEUDO_TERMINAL_MAJOR, index) => {
            // A node's owner and mode are those of one terminal, and not of each later one with its number.
            tty::open_numbered(task, index, flags, || entry.mount().medium == Medium::Terminals && !entry.is_removed())
        }
        (ATTESTATION_MAJOR, minor) => identity::DEVICES.get(minor as usize).ok_or(NO_SUCH_DEVICE)?.1.open(task, flags),
        _ => Err(NO_SUCH_DEVICE),
    }
}

fn device_node(major: u32, minor: u32, perm: u16) -> NewNode<'static> {
    NewNode { rdev: device_number(major, minor), ..NewNode::new(Kind::CharDevice, perm) }
}

/// Fills a new /dev.
pub(super) fn populate(dev: &Arc<Entry>) -> Result<()> {
    let memory = MEMORY_DEVICES.map(|(name, device)| (name, device_node(MEMORY_MAJOR, device as u32, 0o666)));
    let others = [
        ("tty", device_node(TERMINAL_MAJOR, 0, 0o666)),
        ("ptmx", device_node(TERMINAL_MAJOR, 2, 0o666)),
        ("fd", NewNode::symlink(b"/proc/self/fd")),
        ("stdin", NewNode::symlink(b"/proc/self/fd/0")),
        ("stdout", NewNode::symlink(b"/proc/self/fd/1")),
        ("stderr", NewNode::symlink(b"/proc/self/fd/2")),
    ];
    let mut fs = dev.mount().lock();
    memory
        .iter()
        .chain(&others)
        .try_for_each(|(name, node)| dev.create_in(&mut fs, name.as_bytes(), node).map(drop))?;
    let attestation = dev.create_in(&mut fs, b"attestation", &NewNode::new(Kind::Directory, 0o755))?;
    (0..).zip(identity::DEVICES).try_for_each(|(minor, (name, device))| {
        let node = device_node(ATTESTATION_MAJOR, minor, device.permissions());
        attestation.create_in(&mut fs, name.as_bytes(), &node).map(drop)
    })
}

/// Adds a pseudo-terminal to /dev/pts.
pub fn add_terminal(index: u32, uid: u32, gid: u32) -> Result<()> {
    let dir = tree::terminals();
    let node = NewNode { uid, gid, ..device_node(PSEUDO_TERMINAL_MAJOR, index, 0o620) };
    dir.create_in(&mut dir.mount().lock(), format!("{index}").as_bytes(), &node).map(drop)
}

pub fn remove_terminal(index: u32) {
    let (dir, name) = (tree::terminals(), format!("{index}"));
    let mut fs = dir.mount().lock();
    // The only possible failure is that it is not there.
    let _ = dir.child_in(&mut fs, name.as_bytes()).and_then(|file| dir.remove_in(&mut fs, name.as_bytes(), file));
}

impl OpenFile {
    /// A description of `file` as if it had been opened in /dev/pts.
    pub fn at_terminal(index: u32, file: Box<dyn File>, flags: OpenFlags) -> Result<Arc<Self>> {
        Ok(Self::at(Some(tree::terminals().child(format!("{index}").as_bytes())?), file, flags))
    }
}
