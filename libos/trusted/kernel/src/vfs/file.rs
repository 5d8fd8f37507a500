//! What a descriptor refers to: an open file description, and the object behind it.
//!
//! Dropping the last `Arc<OpenFile>` closes the file, which may sleep. So it must not happen under a [`SpinLock`], in
//! an `Observer`, or under a file system's lock.

use core::any::Any;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general as linux;
use spin::Once;

use super::inotify::{self, Mask};
use super::mount::Mount;
use super::owner::Ownership;
use super::{Entry, Metadata, lease, locks};
use crate::account::{Account, Charge};
use crate::arg::{Sink, Source, flags};
use crate::prelude::*;
use crate::sched;

flags! {
    pub struct OpenFlags {
        const O_WRONLY = linux::O_WRONLY;
        const O_RDWR = linux::O_RDWR;
        const O_CREAT = linux::O_CREAT;
        const O_EXCL = linux::O_EXCL;
        const O_NOCTTY = linux::O_NOCTTY;
        const O_TRUNC = linux::O_TRUNC;
        const O_APPEND = linux::O_APPEND;
        const O_NONBLOCK = linux::O_NONBLOCK;
        const O_SYNC = linux::O_SYNC;
        const O_DSYNC = linux::O_DSYNC;
        const O_ASYNC = linux::FASYNC;
        const O_DIRECT = linux::O_DIRECT;
        const O_LARGEFILE = linux::O_LARGEFILE;
        const O_TMPFILE = linux::__O_TMPFILE;
        const O_DIRECTORY = linux::O_DIRECTORY;
        const O_NOFOLLOW = linux::O_NOFOLLOW;
        const O_NOATIME = linux::O_NOATIME;
        const O_CLOEXEC = linux::O_CLOEXEC;
        const O_PATH = linux::O_PATH;
    }
}

impl OpenFlags {
    pub const O_RDONLY: Self = Self::empty();
    /// Those that matter only to `open` itself.
    const TRANSIENT: Self =
        Self::O_CREAT.union(Self::O_EXCL).union(Self::O_NOCTTY).union(Self::O_TRUNC).union(Self::O_CLOEXEC);

    pub fn is_readable(self) -> bool {
        !self.intersects(Self::O_WRONLY | Self::O_PATH)
    }

    /// Both bits together ask for neither reading nor writing.
    pub fn is_writable(self) -> bool {
        self.contains(Self::O_WRONLY) != self.contains(Self::O_RDWR)
    }
}

flags! {
    /// The bits that `poll` and `epoll` share.
    pub struct Events {
        const IN = linux::POLLIN;
        const PRI = linux::POLLPRI;
        const OUT = linux::POLLOUT;
        const ERR = linux::POLLERR;
        const HUP = linux::POLLHUP;
        const NVAL = linux::POLLNVAL;
        const RDNORM = linux::POLLRDNORM;
        const RDBAND = linux::POLLRDBAND;
        const WRNORM = linux::POLLWRNORM;
        const WRBAND = linux::POLLWRBAND;
        const RDHUP = linux::POLLRDHUP;
    }
}

impl Events {
    pub const READABLE: Self = Self::IN.union(Self::RDNORM);
    pub const WRITABLE: Self = Self::OUT.union(Self::WRNORM);
}

/// The circumstances of one read or write.
#[derive(Clone, Copy)]
pub struct Io<'a> {
    pub task: &'a Task,
    /// The description's status flags, and those that the call adds.
    pub flags: OpenFlags,
    /// Where `pread` or `pwrite` asks to start. Only a [seekable](File::is_seekable) file is ever given one.
    pub offset: Option<u64>,
}

impl Io<'_> {
    pub fn is_nonblocking(&self) -> bool {
        self.flags.contains(OpenFlags::O_NONBLOCK)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Start,
    Current,
    End,
    Data,
    Hole,
}

impl Whence {
    /// Seeks in a file whose size is not known.
    pub fn move_without_end(self, position: &mut u64, offset: i64) -> Result<u64> {
        *position = match self {
            Self::Start => add_offset(0, offset)?,
            Self::Current => add_offset(*position, offset)?,
            _ => return Err(EINVAL.because("this kind of file has no known end")),
        };
        Ok(*position)
    }
}

pub(super) fn add_offset(base: u64, offset: i64) -> Result<u64> {
    let position = base.checked_add_signed(offset).filter(|&position| position <= i64::MAX as u64);
    position.ok_or(EINVAL.because("the offset would be negative or too large"))
}

/// The behaviour of one open file. Its `Drop` is the last `close`. Callers have checked the access mode.
pub trait File: Any + Send + Sync {
    fn read(&self, _io: &Io, _sink: &mut dyn Sink) -> Result<usize> {
        Err(EINVAL.because("this kind of file cannot be read"))
    }

    fn write(&self, _io: &Io, _source: &mut dyn Source) -> Result<usize> {
        Err(EINVAL.because("this kind of file cannot be written"))
    }

    /// Whether `pread` and `pwrite` work.
    fn is_seekable(&self) -> bool {
        false
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Err(ESPIPE.because("this kind of file has no offset"))
    }

    /// What would not block now.
    fn poll(&self, _task: &Task) -> Events {
        Events::READABLE | Events::WRITABLE
    }

    /// The queues that are notified when one of `interest`, an error or a hang-up may have come about. They stay the
    /// same for as long as the file is open. A file with none is always ready, and `epoll` refuses it.
    fn wait_queues(&self, _interest: Events) -> [Option<&WaitQueue>; 2] {
        [None, None]
    }

    /// Any request but `FIONBIO`, `FIOASYNC`, `FIOCLEX` and `FIONCLEX`.
    fn ioctl(&self, _task: &Task, _request: u32, _argument: u64) -> Result<usize> {
        Err(ENOTTY.because("this kind of file has no such request"))
    }

    /// Any command that is not about descriptors, status flags, the owner, locks or leases.
    fn fcntl(&self, _task: &Task, _command: u32, _argument: u64) -> Result<usize> {
        Err(EINVAL.because("this kind of file has no such command"))
    }

    /// The bytes in buffers that go with its last `close`, for choosing a process to kill. It must not sleep.
    fn memory(&self) -> usize {
        0
    }

    /// For `fstat` on a file that was not opened by a path.
    fn metadata(&self) -> Metadata {
        self.own_metadata().map_or(Metadata::ANONYMOUS, |metadata| *metadata.lock())
    }

    /// What `fchmod`, `fchown` and `futimens` change on such a file, if it has an inode of its own.
    fn own_metadata(&self) -> Option<&SpinLock<Metadata>> {
        None
    }

    /// The queue that is notified when out-of-band data arrives, for which the owner gets `SIGURG`.
    fn urgent_queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// Whether `open` gives it a descriptor that `exec` closes, whatever the flags.
    fn closes_on_exec(&self) -> bool {
        false
    }

    /// The process `pid` has closed one of its descriptors for the file.
    fn descriptor_closed(&self, _pid: Pid) {}

    /// What `/proc/self/fd` shows for a file that was not opened by a path, such as `pipe:[7]`.
    fn name(&self) -> Vec<u8> {
        b"anon_inode:[unknown]".to_vec()
    }

    /// Opens such a file again, through `/proc/self/fd` or `/dev/stdout`. Whatever gives more access than this
    /// description has must check the caller's permission.
    fn reopen(&self, _task: &Task, _flags: OpenFlags) -> Result<Box<dyn File>> {
        Err(ENXIO.because("this kind of file cannot be opened by a path"))
    }
}

/// Something that refers to a description without keeping it open, as `epoll` does.
pub trait CloseObserver: Send + Sync {
    /// The last reference to `file` is gone, and its [`File`] is about to be dropped. This may sleep.
    fn closed(self: Arc<Self>, file: &OpenFile);
}

/// About what a description takes, with an ordinary [`File`], and the entry and the inode that it keeps.
pub(super) const DESCRIPTION_SIZE: usize = 1024;

/// An open file description, which `dup` and `fork` share.
pub struct OpenFile {
    file: Box<dyn File>,
    flags: AtomicU32,
    entry: Option<Arc<Entry>>,
    close_observers: SpinLock<Vec<Weak<dyn CloseObserver>>>,
    pub(super) ownership: Once<Box<Ownership>>,
    charge: Once<Charge>,
    /// Dropped last, when a removed file has lost this user.
    _collector: Option<Collector>,
}

struct Collector(&'static Mount);

impl Drop for Collector {
    fn drop(&mut self) {
        self.0.collect();
    }
}

impl OpenFile {
    /// A description of something that has no path. `flags` holds its access mode and status flags.
    pub fn new(file: impl File, flags: OpenFlags) -> Arc<Self> {
        Self::at(None, Box::new(file), flags)
    }

    pub(super) fn at(entry: Option<Arc<Entry>>, file: Box<dyn File>, flags: OpenFlags) -> Arc<Self> {
        let flags = AtomicU32::new((flags - OpenFlags::TRANSIENT).bits());
        let _collector = entry.as_ref().map(|entry| Collector(entry.mount()));
        Arc::new(Self {
            file,
            flags,
            entry,
            close_observers: SpinLock::new(Vec::new()),
            ownership: Once::new(),
            charge: Once::new(),
            _collector,
        })
    }

    /// A description of another file, with this one's path and flags.
    pub fn with_file(&self, file: impl File) -> Arc<Self> {
        Self::at(self.entry.clone(), Box::new(file), self.flags())
    }

    /// Makes `account` pay for the description, unless another does already.
    pub(super) fn charge_to(&self, account: &Arc<Account>) {
        self.charge.call_once(|| account.record(DESCRIPTION_SIZE));
    }

    pub fn file(&self) -> &dyn File {
        &*self.file
    }

    pub fn downcast<T: File>(&self) -> Option<&T> {
        (self.file() as &dyn Any).downcast_ref()
    }

    /// Where it was opened, if by a path.
    pub fn entry(&self) -> Option<&Arc<Entry>> {
        self.entry.as_ref()
    }

    pub fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// Gives the flags in `mask` the values that they have in `flags`.
    pub fn set_flags(&self, mask: OpenFlags, flags: OpenFlags) {
        let _ = self.flags.fetch_update(Relaxed, Relaxed, |old| Some(old & !mask.bits() | (flags & mask).bits()));
    }

    /// Whether it is neither a directory, nor a counter, a timer or another source of events.
    pub fn holds_bytes(&self) -> bool {
        self.entry().map_or_else(|| !self.file.name().starts_with(b"anon_inode:"), |entry| !entry.inode.is_dir())
    }

    pub fn io<'a>(&self, task: &'a Task) -> Io<'a> {
        Io { task, flags: self.flags(), offset: None }
    }

    pub fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        self.check_readable()?;
        let result = self.file.read(io, sink);
        self.after_io(io.task, false);
        io.task.thread.transfers.count(false, result.unwrap_or(0));
        let count = result?;
        self.report(count, Mask::IN_ACCESS);
        Ok(count)
    }

    pub fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        self.check_writable()?;
        let result = self.file.write(io, source);
        self.after_sending(io.task, result, source);
        io.task.thread.transfers.count(true, result.unwrap_or(0));
        let count = result?;
        self.report(count, Mask::IN_MODIFY);
        Ok(count)
    }

    #[inline]
    fn report(&self, count: usize, event: Mask) {
        if let Some(entry) = self.entry().filter(|_| count > 0) {
            inotify::report(entry, event);
        }
    }

    pub fn check_readable(&self) -> Result<()> {
        if self.flags().is_readable() { Ok(()) } else { Err(EBADF.because("the file is not open for reading")) }
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.flags().is_writable() { Ok(()) } else { Err(EBADF.because("the file is not open for writing")) }
    }

    pub fn metadata(&self) -> Result<Metadata> {
        self.entry().map_or_else(|| Ok(self.file.metadata()), |entry| entry.metadata())
    }

    /// Tells `observer` of the last `close`, if it still exists then.
    pub fn observe_close(&self, observer: Weak<dyn CloseObserver>) {
        let mut observers = self.close_observers.lock();
        if observers.len() == observers.capacity() {
            observers.retain(|observer| observer.strong_count() > 0);
            // Otherwise each new observer could bring another pass.
            let count = observers.len();
            observers.reserve(count / 2);
        }
        observers.push(observer);
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        for observer in core::mem::take(self.close_observers.get_mut()).iter().filter_map(Weak::upgrade) {
            observer.closed(self);
            let _ = sched::give_way();
        }
        if self.ownership.is_completed() {
            self.stop_signalling();
            lease::release(self);
        }
        locks::description_closed(self);
        if let Some(entry) = self.entry().filter(|_| !self.flags().contains(OpenFlags::O_PATH)) {
            let wrote = self.flags().is_writable();
            inotify::report(entry, if wrote { Mask::IN_CLOSE_WRITE } else { Mask::IN_CLOSE_NOWRITE });
        }
    }
}
