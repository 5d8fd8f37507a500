//! Reading and writing a descriptor without blocking.
//!
//! The user's shell and the other commands of a pipeline share these descriptions, so `O_NONBLOCK` is never set on
//! them. A pipe or a terminal is opened a second time instead.

use std::fs::{File, FileType, OpenOptions};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use occlum_abi::descriptor::{CURRENT_OFFSET, Description, Transport};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::SeekFrom;
use rustix::stdio;

use super::{errno, system_call, terminal, uninterrupted};
use crate::confine::courier::{self, Errand};
use crate::confine::grants::Kind;
use crate::shared::Span;

/// One bit for each standard descriptor that was closed when the process started.
static CLOSED_AT_START: AtomicU8 = AtomicU8::new(0);

/// Runs before Rust's runtime, which opens `/dev/null` in place of any that is closed.
#[used]
// SAFETY: the function needs nothing that `main` sets up, and ignores the arguments that it is called with.
#[unsafe(link_section = ".init_array")]
static FIND_CLOSED: extern "C" fn() = {
    extern "C" fn find_closed() {
        let closed =
            [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().filter(|fd| status_flags(fd).is_err());
        CLOSED_AT_START.store(closed.map(|fd| 1 << fd.as_raw_fd()).sum(), Relaxed);
    }
    find_closed
};

fn status_flags(fd: impl AsFd) -> io::Result<i32> {
    Ok(rustix::fs::fcntl_getfl(fd)?.bits() as i32)
}

fn open_nonblocking(path: &str, access: i32) -> io::Result<File> {
    let (reads, writes) = (access != libc::O_WRONLY, access != libc::O_RDONLY);
    OpenOptions::new().read(reads).write(writes).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Opens a pipe or a terminal again, with no more rights than `fd` has. Refuses anything else.
pub fn open_twin(fd: BorrowedFd) -> io::Result<File> {
    let (status, flags) = (rustix::fs::fstat(fd)?, status_flags(fd)?);
    if flags & libc::O_PATH != 0 || !has_twin(status.st_mode, status.st_rdev, terminal::device_number(fd.as_raw_fd())) {
        return Err(errno(libc::EPERM));
    }
    open_nonblocking(&format!("/proc/self/fd/{}", fd.as_raw_fd()), flags & libc::O_ACCMODE)
}

/// Opening a device such as /dev/ptmx again would give another terminal.
fn has_twin(mode: u32, device: u64, terminal: Option<u64>) -> bool {
    mode & libc::S_IFMT == libc::S_IFIFO || terminal == Some(device)
}

enum Method {
    /// The file waits for nothing but a disk.
    Direct(FileType),
    Socket,
    /// Through a description of our own, which has `O_NONBLOCK`.
    Twin(File),
    /// Only after `poll`, and in small pieces. This blocks if another process gets in between.
    PollFirst,
}

pub struct Descriptor {
    /// Open until the process ends, unless it is a client's.
    file: ManuallyDrop<File>,
    is_clients: bool,
    /// The terminal's device number, if it is one.
    terminal: Option<u64>,
    method: OnceLock<Method>,
}

impl Descriptor {
    fn new(fd: RawFd) -> Self {
        // SAFETY: the descriptor is open, and this `File` closes it only if `of_client` has given it up.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
        Self { file, is_clients: false, terminal: terminal::device_number(fd), method: OnceLock::new() }
    }

    pub fn standard(fd: RawFd) -> Option<Self> {
        (CLOSED_AT_START.load(Relaxed) & 1 << fd == 0).then(|| Self::new(fd))
    }

    pub fn tty() -> Option<Self> {
        open_nonblocking("/dev/tty", libc::O_RDWR).ok().map(|file| Self::new(file.into_raw_fd()))
    }

    /// Dropping it closes it.
    pub fn of_client(fd: OwnedFd) -> Self {
        let mut descriptor = Self::new(fd.into_raw_fd());
        descriptor.is_clients = true;
        descriptor
    }

    pub fn raw(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    pub fn describe(&self) -> io::Result<Description> {
        let metadata = self.file.metadata()?;
        Ok(Description {
            fd: self.raw() as u32,
            transport: self.transport(),
            flags: status_flags(self)? as u32,
            mode: metadata.mode(),
            identity: self.terminal.unwrap_or(metadata.ino() ^ metadata.dev().rotate_left(40)),
            device_number: metadata.rdev(),
            size: metadata.size(),
            modified: metadata.mtime(),
            is_seekable: self.seek(0, libc::SEEK_CUR).is_ok(),
            is_terminal: self.is_terminal(),
        })
    }

    pub fn transport(&self) -> Transport {
        let fd = self.raw() as u32;
        // io_uring would wait for a device even if it has this flag.
        let is_blocking = || status_flags(self).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0);
        match self.method() {
            Method::Socket => Transport::Socket(fd),
            Method::Twin(twin) if self.is_terminal() => Transport::Terminal(twin.as_raw_fd() as u32),
            Method::Twin(twin) => Transport::Pipe(twin.as_raw_fd() as u32),
            Method::Direct(kind) if kind.is_char_device() && is_blocking() => Transport::Device(fd),
            Method::Direct(kind) if kind.is_file() || kind.is_block_device() => Transport::File(fd),
            Method::Direct(_) | Method::PollFirst => Transport::Calls,
        }
    }

    /// The numbers that the enclave may name in the rings.
    pub fn granted(&self) -> impl Iterator<Item = (RawFd, Kind)> {
        let carrier = match self.transport() {
            Transport::Calls => None,
            Transport::Pipe(fd) | Transport::Terminal(fd) => Some((fd as RawFd, Kind::Pipe)),
            Transport::Socket(fd) => Some((fd as RawFd, Kind::StreamSocket)),
            Transport::File(fd) => Some((fd as RawFd, Kind::File)),
            Transport::Device(fd) => Some((fd as RawFd, Kind::Device)),
        };
        let own = carrier.is_none_or(|(fd, _)| fd != self.raw()).then_some((self.raw(), Kind::Polled));
        own.into_iter().chain(carrier)
    }

    fn choose_method(&self) -> io::Result<Method> {
        let metadata = self.file.metadata()?;
        let kind = metadata.file_type();
        if has_twin(metadata.mode(), metadata.rdev(), self.terminal) {
            let twin = if self.is_clients {
                courier::fetch(&Errand::OpenTwin, Some(self.as_fd()))?.into()
            } else {
                open_twin(self.as_fd())?
            };
            return Ok(Method::Twin(twin));
        }
        Ok(match kind {
            _ if kind.is_socket() => Method::Socket,
            _ if self.seek(0, libc::SEEK_CUR).is_ok() => Method::Direct(kind),
            _ => Method::PollFirst,
        })
    }

    fn method(&self) -> &Method {
        self.method.get_or_init(|| self.choose_method().unwrap_or(Method::PollFirst))
    }

    /// The descriptor on which a transfer that needs `event` does not block, and the most bytes that it may move.
    fn prepare(&self, event: i16) -> io::Result<(BorrowedFd<'_>, usize)> {
        match self.method() {
            Method::Direct(_) | Method::Socket => Ok((self.as_fd(), usize::MAX)),
            Method::Twin(twin) => Ok((twin.as_fd(), usize::MAX)),
            Method::PollFirst if self.poll(event)? == 0 => Err(errno(libc::EAGAIN)),
            Method::PollFirst => Ok((self.as_fd(), libc::PIPE_BUF)),
        }
    }

    pub fn read(&self, room: Span, offset: u64) -> io::Result<u64> {
        let (fd, limit) = self.prepare(libc::POLLIN)?;
        let (fd, start, length) = (fd.as_raw_fd(), room.pointer(), room.length().min(limit));
        // SAFETY: the range lies in the shared memory, to which nothing in this process refers.
        system_call(|| unsafe {
            match self.method() {
                Method::Socket => libc::recv(fd, start, length, libc::MSG_DONTWAIT),
                _ if offset == CURRENT_OFFSET => libc::read(fd, start, length),
                _ => libc::pread64(fd, start, length, offset as i64),
            }
        })
    }

    pub fn write(&self, data: Span, offset: u64) -> io::Result<u64> {
        let (fd, limit) = self.prepare(libc::POLLOUT)?;
        let (fd, start, length) = (fd.as_raw_fd(), data.pointer(), data.length().min(limit));
        // SAFETY: the range lies in the shared memory.
        system_call(|| unsafe {
            match self.method() {
                Method::Socket => libc::send(fd, start, length, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL),
                _ if offset == CURRENT_OFFSET => libc::write(fd, start, length),
                _ => libc::pwrite64(fd, start, length, offset as i64),
            }
        })
    }

    pub fn seek(&self, offset: i64, whence: i32) -> io::Result<u64> {
        // A negative offset reaches the kernel as it is.
        let position = match whence {
            libc::SEEK_SET => SeekFrom::Start(offset as u64),
            libc::SEEK_CUR => SeekFrom::Current(offset),
            libc::SEEK_END => SeekFrom::End(offset),
            libc::SEEK_DATA => SeekFrom::Data(offset as u64),
            libc::SEEK_HOLE => SeekFrom::Hole(offset as u64),
            _ => return Err(errno(libc::EINVAL)),
        };
        uninterrupted(|| rustix::fs::seek(self, position))
    }

    pub fn poll(&self, events: i16) -> io::Result<i16> {
        let mut entries = [PollFd::new(self, PollFlags::from_bits_retain(events as _))];
        uninterrupted(|| rustix::event::poll(&mut entries, Some(&Timespec::default())))?;
        Ok(entries[0].revents().bits() as _)
    }

    /// Lets the other end of a pipe or socket see the close. Standard error stays open, for the host's own messages.
    pub fn close(&self) -> io::Result<()> {
        if self.is_clients || self.raw() >= libc::STDERR_FILENO || self.is_terminal() {
            return Ok(());
        }
        // The numbers stay taken, so that no other file can appear behind them.
        let null = open_nonblocking("/dev/null", libc::O_RDWR)?;
        let twin = match self.method.get() {
            Some(Method::Twin(twin)) => Some(twin.as_raw_fd()),
            _ => None,
        };
        for fd in twin.into_iter().chain([self.raw()]) {
            // SAFETY: both descriptors are open, and stay so.
            system_call(|| unsafe { libc::dup2(null.as_raw_fd(), fd) })?;
        }
        Ok(())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.is_clients {
            terminal::forget(self.raw());
            // SAFETY: nothing uses the file after this.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
