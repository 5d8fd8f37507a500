//! Reading, writing and seeking.

use linux_raw_sys::general as linux;

use super::unsigned;
use crate::arg::{Hex, InBytes, IoVec, OutBytes, Sink, flags};
use crate::prelude::*;
use crate::process::UserBuffer;
use crate::vfs::directory::{Directory, Layout};
use crate::vfs::{Fd, Io, OpenFile, OpenFlags, Whence};

flags! {
    pub struct IoFlags {
        const RWF_HIPRI = linux::RWF_HIPRI;
        const RWF_DSYNC = linux::RWF_DSYNC;
        const RWF_SYNC = linux::RWF_SYNC;
        const RWF_NOWAIT = linux::RWF_NOWAIT;
        const RWF_APPEND = linux::RWF_APPEND;
        const RWF_NOAPPEND = 0x20;
    }
}

/// No address in a process on Linux lies above this.
const ADDRESS_LIMIT: u64 = 1 << 47;

/// One of the calls that read or write.
struct Request<'a> {
    file: Arc<OpenFile>,
    io: Io<'a>,
}

impl<'a> Request<'a> {
    #[inline]
    fn new(task: &'a Task, fd: Fd, offset: Option<i64>) -> Result<Self> {
        let offset = offset.map(unsigned).transpose()?;
        let file = task.files().get(fd)?;
        if offset.is_some() && !file.file().is_seekable() {
            return Err(ESPIPE.because("this kind of file has no offset"));
        }
        Ok(Self { io: Io { offset, ..file.io(task) }, file })
    }

    fn with_flags(task: &'a Task, fd: Fd, offset: i64, flags: IoFlags) -> Result<Self> {
        let mut request = Self::new(task, fd, (offset != -1).then_some(offset))?;
        if !IoFlags::all().contains(flags) {
            return Err(EOPNOTSUPP.because("unknown flags"));
        }
        if flags.contains(IoFlags::RWF_APPEND | IoFlags::RWF_NOAPPEND) {
            return Err(EINVAL.because("contradictory flags"));
        }
        for (flag, meaning) in [
            (IoFlags::RWF_DSYNC | IoFlags::RWF_SYNC, OpenFlags::O_DSYNC),
            (IoFlags::RWF_NOWAIT, OpenFlags::O_NONBLOCK),
            (IoFlags::RWF_APPEND, OpenFlags::O_APPEND),
        ] {
            if flags.intersects(flag) {
                request.io.flags |= meaning;
            }
        }
        if flags.contains(IoFlags::RWF_NOAPPEND) {
            request.io.flags -= OpenFlags::O_APPEND;
        }
        Ok(request)
    }

    #[inline]
    fn buffer(&self, address: u64, length: usize) -> Result<UserBuffer<'a>> {
        match address.checked_add(length as u64) {
            Some(..=ADDRESS_LIMIT) => Ok(UserBuffer::new(self.io.task, address, length)),
            _ => Err(EFAULT.because("the buffer ends beyond every address")),
        }
    }

    #[inline]
    fn read(&self, address: u64, length: usize) -> Result<usize> {
        self.file.read(&self.io, &mut self.buffer(address, length)?)
    }

    #[inline]
    fn write(&self, address: u64, length: usize) -> Result<usize> {
        self.file.write(&self.io, &mut self.buffer(address, length)?)
    }

    fn read_pieces(&self, pieces: UserPtr<IoVec>, count: u32) -> Result<usize> {
        self.file.check_readable()?;
        let mut buffer = UserBuffer::from_iovecs(self.io.task, pieces, count as usize)?;
        if buffer.remaining() == 0 { Ok(0) } else { self.file.read(&self.io, &mut buffer) }
    }

    fn write_pieces(&self, pieces: UserPtr<IoVec>, count: u32) -> Result<usize> {
        self.file.check_writable()?;
        let mut buffer = UserBuffer::from_iovecs(self.io.task, pieces, count as usize)?;
        if buffer.remaining() == 0 { Ok(0) } else { self.file.write(&self.io, &mut buffer) }
    }
}

pub fn sys_read(task: &Task, fd: Fd, buffer: OutBytes, length: usize) -> Result<usize> {
    Request::new(task, fd, None)?.read(buffer.0, length)
}

pub fn sys_write(task: &Task, fd: Fd, buffer: InBytes, length: usize) -> Result<usize> {
    Request::new(task, fd, None)?.write(buffer.0, length)
}

pub fn sys_pread64(task: &Task, fd: Fd, buffer: OutBytes, length: usize, offset: i64) -> Result<usize> {
    Request::new(task, fd, Some(offset))?.read(buffer.0, length)
}

pub fn sys_pwrite64(task: &Task, fd: Fd, buffer: InBytes, length: usize, offset: i64) -> Result<usize> {
    Request::new(task, fd, Some(offset))?.write(buffer.0, length)
}

pub fn sys_readv(task: &Task, fd: Fd, pieces: UserPtr<IoVec>, count: u32) -> Result<usize> {
    Request::new(task, fd, None)?.read_pieces(pieces, count)
}

pub fn sys_writev(task: &Task, fd: Fd, pieces: UserPtr<IoVec>, count: u32) -> Result<usize> {
    Request::new(task, fd, None)?.write_pieces(pieces, count)
}

pub fn sys_preadv(task: &Task, fd: Fd, pieces: UserPtr<IoVec>, count: u32, offset: i64) -> Result<usize> {
    Request::new(task, fd, Some(offset))?.read_pieces(pieces, count)
}

pub fn sys_pwritev(task: &Task, fd: Fd, pieces: UserPtr<IoVec>, count: u32, offset: i64) -> Result<usize> {
    Request::new(task, fd, Some(offset))?.write_pieces(pieces, count)
}

pub fn sys_preadv2(
    task: &Task,
    fd: Fd,
    pieces: UserPtr<IoVec>,
    count: u32,
    offset: i64,
    _offset_high: u64,
    flags: IoFlags,
) -> Result<usize> {
    Request::with_flags(task, fd, offset, flags)?.read_pieces(pieces, count)
}

pub fn sys_pwritev2(
    task: &Task,
    fd: Fd,
    pieces: UserPtr<IoVec>,
    count: u32,
    offset: i64,
    _offset_high: u64,
    flags: IoFlags,
) -> Result<usize> {
    Request::with_flags(task, fd, offset, flags)?.write_pieces(pieces, count)
}

pub fn sys_lseek(task: &Task, fd: Fd, offset: i64, whence: u32) -> Result<usize> {
    let file = task.files().get(fd)?;
    let whence = match whence {
        linux::SEEK_SET => Whence::Start,
        linux::SEEK_CUR => Whence::Current,
        linux::SEEK_END => Whence::End,
        linux::SEEK_DATA => Whence::Data,
        linux::SEEK_HOLE => Whence::Hole,
        _ => return Err(EINVAL.because("unknown whence")),
    };
    Ok(file.file().seek(offset, whence)? as usize)
}

pub fn sys_getdents(task: &Task, fd: Fd, buffer: Hex, length: u32) -> Result<usize> {
    list_directory(task, fd, Layout::TypeLast, buffer, length)
}

pub fn sys_getdents64(task: &Task, fd: Fd, buffer: Hex, length: u32) -> Result<usize> {
    list_directory(task, fd, Layout::TypeBeforeName, buffer, length)
}

fn list_directory(task: &Task, fd: Fd, layout: Layout, buffer: Hex, length: u32) -> Result<usize> {
    let file = task.files().get(fd)?;
    let directory = file.downcast::<Directory>().ok_or(ENOTDIR.because("not a directory"))?;
    directory.list(task, layout, &mut UserBuffer::new(task, buffer.0, length as usize))
}
