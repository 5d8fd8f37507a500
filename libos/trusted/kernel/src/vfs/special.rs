//! The files, other than devices, that a layer above opens for the VFS: FIFOs, and those of /proc.

use occlum_fs::Ino;
use spin::Once;

use super::mount::{Medium, Mount};
use super::walk::Link;
use super::{File, Inode, OpenFlags};
use crate::prelude::*;
use crate::process::Process;

type OpenFifo = fn(&Task, &Arc<Inode>, OpenFlags) -> Result<Box<dyn File>>;

/// What depends on the caller in /proc, and so is beyond a [`FileSystem`](occlum_fs::FileSystem).
pub trait Proc: Sync {
    /// Checks that the caller may open, search or list a file.
    fn check_access(&self, task: &Task, ino: Ino) -> Result<()>;

    fn open_file(&self, ino: Ino) -> Box<dyn File>;

    /// The process whose top directory this is.
    fn process_of(&self, ino: Ino) -> Option<Arc<Process>>;

    fn follow_link(&self, task: &Task, ino: Ino) -> Result<Link>;

    fn link_text(&self, task: &Task, ino: Ino) -> Result<Vec<u8>>;
}

static OPEN_FIFO: Once<OpenFifo> = Once::new();
static PROC: Once<&dyn Proc> = Once::new();

pub fn register_fifos(open: OpenFifo) {
    OPEN_FIFO.call_once(|| open);
}

pub fn register_proc(proc: &'static dyn Proc) {
    PROC.call_once(|| proc);
}

pub(super) fn open_fifo(task: &Task, inode: &Arc<Inode>, flags: OpenFlags) -> Result<Box<dyn File>> {
    OPEN_FIFO.get().expect("it is registered at boot")(task, inode, flags)
}

pub(super) fn proc() -> &'static dyn Proc {
    *PROC.get().expect("it is registered before it is mounted")
}

impl Mount {
    /// The name of its type, and `statfs`'s number for that. /sys is served as /proc is, but mounted read-only.
    pub fn kind(&self) -> (&'static str, u32) {
        match self.medium {
            Medium::Proc if self.read_only => ("sysfs", linux_raw_sys::general::SYSFS_MAGIC),
            medium => (medium.name(), medium.magic()),
        }
    }
}

pub fn file_system_types() -> [&'static str; 6] {
    let [volume, memory, terminals, proc, host] =
        [Medium::Volume, Medium::Memory, Medium::Terminals, Medium::Proc, Medium::Host].map(Medium::name);
    [volume, memory, terminals, proc, host, "sysfs"]
}
