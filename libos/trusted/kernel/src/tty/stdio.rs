//! A command's standard input, output and error, which are the host's.

use linux_raw_sys::general::{SEEK_CUR, SEEK_DATA, SEEK_END, SEEK_HOLE, SEEK_SET};
use linux_raw_sys::ioctl::FIONREAD;
use occlum_abi::descriptor::Description;
use occlum_fs::{Attr, Kind, Timestamp};

use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::sched;
use crate::tty::descriptor::HostDescriptor;
use crate::vfs::{self, Events, File, Io, Metadata, OpenFlags, Whence, progress_or, report_count, signal_broken_pipe};

pub(super) fn flags_of(description: &Description) -> OpenFlags {
    use OpenFlags as Flags;
    Flags::from_bits_retain(description.flags) & (Flags::O_WRONLY | Flags::O_RDWR | Flags::O_APPEND | Flags::O_NONBLOCK)
}

/// Any host descriptor but a terminal.
#[derive(Clone)]
pub(super) struct HostFile {
    pub descriptor: Arc<HostDescriptor>,
    /// As it was at the start.
    pub description: Description,
}

impl HostFile {
    /// Gives nothing if the host has no such descriptor.
    pub fn open(number: u64) -> Option<Self> {
        let (descriptor, description) = HostDescriptor::open(number).ok()?;
        Some(Self { descriptor: Arc::new(descriptor), description })
    }

    /// Adds the bytes read to `done`. Those that cannot be stored are left to be read again.
    fn read_seekable(&self, offset: Option<u64>, sink: &mut dyn Sink, done: &mut usize) -> Result<()> {
        while sink.remaining() > 0 {
            sched::give_way()?;
            let bytes =
                self.descriptor.fetch(sink.remaining(), offset.map(|start| start.saturating_add(*done as u64)))?;
            let stored = sink.put(&bytes);
            let count = stored.unwrap_or(0);
            *done += count;
            if count < bytes.len() && offset.is_none() {
                self.descriptor.seek(count as i64 - bytes.len() as i64, SEEK_CUR)?;
            }
            if bytes.is_empty() || count < bytes.len() {
                return stored.map(drop);
            }
        }
        Ok(())
    }
}

impl File for HostFile {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        if self.is_seekable() || sink.remaining() == 0 {
            let mut done = 0;
            let result = self.read_seekable(io.offset, sink, &mut done);
            return progress_or(done, result);
        }
        self.descriptor.read(io, sink)
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        // The host's description is shared with the user's shell, so its own flags are never changed.
        if self.is_seekable() && (io.flags - flags_of(&self.description)).contains(OpenFlags::O_APPEND) {
            self.descriptor.seek(0, SEEK_END)?;
        }
        let mut done = 0;
        let result = self.descriptor.write(io, source, &mut done);
        progress_or(done, result.inspect_err(|error| signal_broken_pipe(io.task, error)))
    }

    fn is_seekable(&self) -> bool {
        self.description.is_seekable
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        let whence = match whence {
            Whence::Start => SEEK_SET,
            Whence::Current => SEEK_CUR,
            Whence::End => SEEK_END,
            Whence::Data => SEEK_DATA,
            Whence::Hole => SEEK_HOLE,
        };
        self.descriptor.seek(offset, whence)
    }

    fn poll(&self, _task: &Task) -> Events {
        if self.is_seekable() { Events::READABLE | Events::WRITABLE } else { self.descriptor.poll() }
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        if self.is_seekable() { [None, None] } else { self.descriptor.queues().select(interest) }
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        match request {
            FIONREAD => report_count(task, argument, self.descriptor.readable_bytes()?),
            _ => Err(ENOTTY.because("the host's file is not a terminal")),
        }
    }

    fn metadata(&self) -> Metadata {
        let now = self.descriptor.describe().unwrap_or(self.description);
        let kind = Kind::from_mode(self.description.mode).filter(|&kind| kind != Kind::Symlink).unwrap_or(Kind::Fifo);
        let time = Timestamp { secs: now.modified, nanos: 0 };
        let attr = Attr {
            ino: self.description.identity,
            kind,
            perm: now.mode as u16 & 0o777,
            uid: 0,
            gid: 0,
            nlink: 1,
            rdev: now.device_number,
            size: now.size,
            sectors: now.size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
        };
        Metadata { device: vfs::metadata::HOST_DEVICE, attr }
    }

    fn name(&self) -> Vec<u8> {
        let kind = if Kind::from_mode(self.description.mode) == Some(Kind::Fifo) { "pipe" } else { "host" };
        alloc::format!("{kind}:[{}]", self.description.identity).into_bytes()
    }

    /// The enclave cannot open the host's files, so both descriptions share one offset.
    fn reopen(&self, _task: &Task, flags: OpenFlags) -> Result<Box<dyn File>> {
        let own = flags_of(&self.description);
        match flags.is_readable() && !own.is_readable() || flags.is_writable() && !own.is_writable() {
            true => Err(EACCES.because("the host's descriptor is not open for that")),
            false => Ok(Box::new(self.clone())),
        }
    }
}
