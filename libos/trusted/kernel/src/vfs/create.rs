//! Giving descriptors to files that have no path.

use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK};

use super::{File, OpenFile, OpenFlags};
use crate::arg::flags;
use crate::prelude::*;

flags! {
    /// What the calls that create a descriptor have in common.
    pub struct CreateFlags {
        const NONBLOCK = O_NONBLOCK;
        const CLOEXEC = O_CLOEXEC;
    }
}

impl CreateFlags {
    /// Refuses any flag but these two and `others`.
    pub fn check(self, others: u32) -> Result<()> {
        match self.bits() & !Self::all().bits() & !others {
            0 => Ok(()),
            _ => Err(EINVAL.because("unknown flags")),
        }
    }

    pub fn open(self, file: impl File, access: OpenFlags) -> Arc<OpenFile> {
        OpenFile::new(file, access | OpenFlags::from_bits_retain((self & Self::NONBLOCK).bits()))
    }

    /// Gives `file` a descriptor for reading and writing.
    pub fn install(self, task: &Task, file: impl File) -> Result<usize> {
        Ok(task.files().insert(task, self.open(file, OpenFlags::O_RDWR), self.contains(Self::CLOEXEC))?.into())
    }

    /// Gives two files descriptors, and stores their numbers. If that fails, neither is ever visible.
    pub fn install_pair(self, task: &Task, files: [Arc<OpenFile>; 2], numbers: UserPtr<[i32; 2]>) -> Result<usize> {
        let slots = [task.files().reserve(task)?, task.files().reserve(task)?];
        numbers.write(task, &slots.each_ref().map(|slot| slot.fd().0))?;
        for (slot, file) in slots.into_iter().zip(files) {
            slot.install(file, self.contains(Self::CLOEXEC));
        }
        Ok(0)
    }
}
