//! `flock`, and `fcntl`'s commands for locks.

use core::ops::Range;

use linux_raw_sys::general as linux;

use super::record::{Lock, Owner, WHOLE_FILE};
use super::{TABLE, acquire, descriptor_closed, find_conflict, identify, release};
use crate::prelude::*;
use crate::vfs::regular::RegularFile;
use crate::vfs::{Fd, File, OpenFile, Whence};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RawLock {
    kind: u16,
    whence: u16,
    padding: u32,
    start: i64,
    length: i64,
    pid: i32,
    more_padding: u32,
}

impl RawLock {
    fn bytes(&self, file: &OpenFile) -> Result<Range<u64>> {
        let base = match u32::from(self.whence) {
            linux::SEEK_SET => 0,
            linux::SEEK_CUR => file.downcast::<RegularFile>().map_or(Ok(0), |file| file.seek(0, Whence::Current))?,
            linux::SEEK_END => file.metadata()?.attr.size,
            _ => return Err(EINVAL.because("unknown whence")),
        };
        let (start, length) = (i128::from(base) + i128::from(self.start), i128::from(self.length));
        let limit = i128::from(WHOLE_FILE.end);
        if start >= limit || start >= 0 && start + length > limit {
            return Err(EOVERFLOW.because("the range ends beyond the largest offset"));
        }
        let (start, end) = match length {
            0 => (start, limit),
            1.. => (start, start + length),
            _ => (start + length, start),
        };
        if start < 0 { Err(EINVAL.because("the range starts before the file")) } else { Ok(start as u64..end as u64) }
    }

    fn describe(&mut self, lock: &Lock) {
        self.kind = if lock.exclusive { linux::F_WRLCK } else { linux::F_RDLCK } as u16;
        self.whence = linux::SEEK_SET as u16;
        self.start = lock.bytes.start as i64;
        self.length = if lock.bytes.end == WHOLE_FILE.end { 0 } else { (lock.bytes.end - lock.bytes.start) as i64 };
        self.pid = if let Owner::Process(pid) = lock.owner { pid } else { -1 };
    }
}

/// `F_GETLK`, `F_SETLK`, `F_SETLKW` and their `F_OFD_` forms.
pub fn fcntl(task: &Task, fd: Fd, file: &Arc<OpenFile>, command: u32, argument: UserPtr<RawLock>) -> Result<()> {
    let mut raw = argument.read(task)?;
    let kind = u32::from(raw.kind);
    let bytes = raw.bytes(file)?;
    let is_test = matches!(command, linux::F_GETLK | linux::F_OFD_GETLK);
    match kind {
        linux::F_RDLCK | linux::F_WRLCK if is_test => {}
        linux::F_RDLCK => file.check_readable()?,
        linux::F_WRLCK => file.check_writable()?,
        linux::F_UNLCK if !is_test => {}
        _ => return Err(EINVAL.because("unknown type of lock")),
    }
    let owner = match command {
        linux::F_GETLK | linux::F_SETLK | linux::F_SETLKW => Owner::Process(task.process.id),
        _ if raw.pid == 0 => Owner::description(file),
        _ => return Err(EINVAL.because("`l_pid` must be zero")),
    };
    let lock = Lock { owner, bytes, exclusive: kind == linux::F_WRLCK };

    if is_test {
        match find_conflict(file, &lock) {
            Some(held) => raw.describe(&held),
            None => raw.kind = linux::F_UNLCK as u16,
        }
        return argument.write(task, &raw);
    }
    if kind == linux::F_UNLCK {
        return release(task, file, &lock);
    }
    acquire(task, file, &lock, matches!(command, linux::F_SETLKW | linux::F_OFD_SETLKW))?;
    // If another thread has closed the descriptor meanwhile, nothing else would ever release the lock.
    if matches!(owner, Owner::Process(_)) && !task.files().get(fd).is_ok_and(|now| Arc::ptr_eq(&now, file)) {
        descriptor_closed(file, task.process.id);
        return Err(EBADF.because("the descriptor was closed during the call"));
    }
    Ok(())
}

pub fn sys_flock(task: &Task, fd: Fd, operation: u32) -> Result<usize> {
    let kind = operation & !linux::LOCK_NB;
    if !matches!(kind, linux::LOCK_SH | linux::LOCK_EX | linux::LOCK_UN) {
        return Err(EINVAL.because("unknown operation"));
    }
    let file = task.files().get(fd)?;
    let lock = Lock { owner: Owner::flock(&file), bytes: WHOLE_FILE, exclusive: kind == linux::LOCK_EX };
    if kind == linux::LOCK_UN {
        return release(task, &file, &lock).and(Ok(0));
    }
    let id = identify(&file);
    if TABLE.lock().files.get(&id).is_some_and(|records| records.holds(&lock)) {
        return Ok(0);
    }
    // Linux changes a lock's type by first giving it up, so two who upgrade at once do not deadlock. Going from
    // exclusive to shared cannot fail, and needs no such gap.
    if lock.exclusive {
        release(task, &file, &lock)?;
    }
    acquire(task, &file, &lock, operation & linux::LOCK_NB == 0).and(Ok(0))
}
