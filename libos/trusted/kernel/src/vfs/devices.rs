//! The registry of character devices, the simplest of them, and the files in /dev.

use alloc::format;
use alloc::string::String;

use occlum_fs::{Kind, NewNode};

use super::bounce::{Step, in_steps};
use super::metadata::{device_number, major_and_minor};
use super::mount::Medium;
use super::{Entry, File, Io, OpenFile, OpenFlags, Whence, tree};
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::random;

const MEMORY_MAJOR: u32 = 1;
pub const PTS_MAJOR: u32 = 136;

const LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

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

/// The size of the key from which random bytes come.
pub const ENTROPY_BITS: u32 = 256;

impl File for MemoryDevice {
    fn read(&self, _io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        match self {
            Self::Null => Ok(0),
            Self::Zero | Self::Full => in_steps(|_| {
                let count = sink.put(&ZEROS)?;
                Ok(Step { count, last: count < ZEROS.len() || sink.remaining() == 0 })
            }),
            Self::Random | Self::Urandom => fill_with_random(sink),
        }
    }

    /// What is written to the random devices is dropped too: their generator is keyed by the CPU alone.
    fn write(&self, _io: &Io, source: &mut dyn Source) -> Result<usize> {
        if *self == Self::Full { Err(ENOSPC.because("/dev/full is always full")) } else { Ok(source.remaining()) }
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        match (self, request) {
            (Self::Random | Self::Urandom, linux_raw_sys::ioctl::RNDGETENTCNT) => {
                UserPtr::new(argument).write(task, &ENTROPY_BITS).and(Ok(0))
            }
            _ => Err(ENOTTY.because("the device has no such request")),
        }
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }
}

/// Fills `sink`, but with no more than 32 MiB, as Linux has long done.
pub fn fill_with_random(sink: &mut dyn Sink) -> Result<usize> {
    let mut chunk = [0; 512];
    let mut done = 0;
    while sink.remaining() > 0 && done < 32 << 20 {
        let chunk = &mut chunk[..sink.remaining().min(512)];
        random::fill(chunk);
        match sink.put(chunk) {
            Ok(count) => done += count,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(done)
}

/// The character devices of one major number.
pub struct Driver {
    pub major: u32,
    /// Its files in /dev: each one's path from there, minor number and permissions.
    pub nodes: Vec<(String, u32, u16)>,
    /// It gets the node and its minor number.
    pub open: Open,
}

type Open = fn(&Task, &Entry, u32, OpenFlags) -> Result<Box<dyn File>>;

pub const NO_SUCH_DEVICE: Error = ENXIO.because("there is no such device");

static DRIVERS: Mutex<Vec<Driver>> = Mutex::new(Vec::new());

/// Must come before /dev is mounted.
pub fn register_driver(driver: Driver) {
    DRIVERS.lock().push(driver);
}

pub fn register_memory_devices() {
    let nodes = MEMORY_DEVICES.map(|(name, device)| (name.into(), device as u32, 0o666)).into();
    let open: Open = |_, _, minor, _| {
        Ok(Box::new(MEMORY_DEVICES.iter().find(|(_, device)| *device as u32 == minor).ok_or(NO_SUCH_DEVICE)?.1))
    };
    register_driver(Driver { major: MEMORY_MAJOR, nodes, open });
}

pub(super) fn open(task: &Task, entry: &Entry, flags: OpenFlags) -> Result<Box<dyn File>> {
    let (major, minor) = major_and_minor(entry.inode.attr()?.rdev);
    let open = DRIVERS.lock().iter().find(|driver| driver.major == major).map(|driver| driver.open);
    open.ok_or(NO_SUCH_DEVICE)?(task, entry, minor, flags)
}

fn device_node(major: u32, minor: u32, perm: u16) -> NewNode<'static> {
    NewNode { rdev: device_number(major, minor), ..NewNode::new(Kind::CharDevice, perm) }
}

/// Fills the instance's /dev.
pub fn populate(dev: &Arc<Entry>) -> Result<()> {
    add_nodes(dev, |_| true)?;
    let mut fs = dev.mount().lock();
    LINKS.into_iter().try_for_each(|(name, target)| {
        dev.create_in(&mut fs, name.as_bytes(), &NewNode::symlink(target.as_bytes())).map(drop)
    })
}

/// Gives a new /dev the devices whose paths from there are wanted.
pub fn add_nodes(dev: &Arc<Entry>, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let drivers = DRIVERS.lock();
    let mut fs = dev.mount().lock();
    for driver in drivers.iter() {
        for (path, minor, perm) in driver.nodes.iter().filter(|(path, ..)| is_wanted(path)) {
            let (dir, name) = match path.split_once('/') {
                None => (dev.clone(), &path[..]),
                Some((dir, name)) => {
                    let found = dev.child_in(&mut fs, dir.as_bytes());
                    let new = NewNode::new(Kind::Directory, 0o755);
                    (found.or_else(|_| dev.create_in(&mut fs, dir.as_bytes(), &new))?, name)
                }
            };
            dir.create_in(&mut fs, name.as_bytes(), &device_node(driver.major, *minor, *perm))?;
        }
    }
    Ok(())
}

/// Adds a pseudo-terminal to /dev/pts.
pub fn add_terminal(index: u32, uid: u32, gid: u32) -> Result<()> {
    let dir = tree::terminals();
    let node = NewNode { uid, gid, ..device_node(PTS_MAJOR, index, 0o620) };
    dir.create_in(&mut dir.mount().lock(), format!("{index}").as_bytes(), &node).map(drop)
}

pub fn remove_terminal(index: u32) {
    let (dir, name) = (tree::terminals(), format!("{index}"));
    let mut fs = dir.mount().lock();
    // The only possible failure is that it is not there.
    let _ = dir.child_in(&mut fs, name.as_bytes()).and_then(|file| dir.remove_in(&mut fs, name.as_bytes(), file));
}

impl Entry {
    /// Whether it is a name that /dev/pts still has.
    pub fn is_current_terminal(&self) -> bool {
        self.mount().medium == Medium::Terminals && !self.is_removed()
    }
}

impl OpenFile {
    /// A description of `file` as if it had been opened in /dev/pts.
    pub fn at_terminal(index: u32, file: Box<dyn File>, flags: OpenFlags) -> Result<Arc<Self>> {
        Ok(Self::at(Some(tree::terminals().child(format!("{index}").as_bytes())?), file, flags))
    }
}
