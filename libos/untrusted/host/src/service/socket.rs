//! The server's socket, the directory that keeps it private, and what Unix sockets can do beyond carrying bytes.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{mem, ptr};

use occlum_abi::service::STREAMS;

use crate::io::system_call;

/// The directory of the socket. Whoever holds its lock is the server, and any socket that it finds there is stale.
pub struct Directory(File);

/// Whether an error from opening the directory, or from connecting, says that no server runs.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

pub fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path).map(Self)
    }

    /// Opens it for a server, and makes sure that no other user can enter it.
    pub fn create(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let directory = Self::open(path)?;
        if directory.0.metadata()?.uid() != own_user() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        directory.0.set_permissions(Permissions::from_mode(0o700))?;
        Ok(directory)
    }

    /// A socket's address holds only 108 bytes, and this one is short wherever the directory is.
    fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.0.as_raw_fd()).into()
    }

    /// Becomes the server for as long as `self` lives, unless there is one.
    pub fn listen(&self) -> io::Result<Option<UnixListener>> {
        match self.0.try_lock() {
            Ok(()) => self.remove_socket(),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let listener = UnixListener::bind(self.socket())?;
        fs::set_permissions(self.socket(), Permissions::from_mode(0o600))?;
        Ok(Some(listener))
    }

    /// Only for the server.
    pub fn remove_socket(&self) {
        // One that stays is stale, and if it cannot be removed then, `bind` says so.
        let _ = fs::remove_file(self.socket());
    }

    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket())
    }
}

/// The process at the other end, by the kernel's word.
pub fn peer(stream: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the call writes at most `length` bytes to `peer`.
    system_call(|| unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length)
    })?;
    Ok(peer)
}

/// Which of `fds` can be read, once one can or the time is up.
pub fn await_input<const N: usize>(fds: [RawFd; N], timeout: Option<Duration>) -> io::Result<[bool; N]> {
    let mut entries = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let milliseconds = timeout.map_or(-1, |timeout| timeout.as_millis() as i32 + 1);
    // SAFETY: the list has `N` entries.
    system_call(|| unsafe { libc::poll(entries.as_mut_ptr(), N as libc::nfds_t, milliseconds) })?;
    Ok(entries.map(|entry| entry.revents != 0))
}

/// A control message with room for a command's descriptors.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fds: [RawFd; STREAMS as usize],
}

impl Rights {
    fn empty() -> Self {
        // SAFETY: it holds only numbers.
        unsafe { mem::zeroed() }
    }

    const fn length(count: usize) -> usize {
        mem::offset_of!(Self, fds) + count * size_of::<RawFd>()
    }

    /// Makes `call` on a message of one `byte` and the first `length` bytes of `self`.
    fn transfer(&mut self, length: usize, byte: &mut u8, call: impl Fn(&mut libc::msghdr) -> isize) -> io::Result<()> {
        let mut vector = libc::iovec { iov_base: ptr::from_mut(byte).cast(), iov_len: 1 };
        // SAFETY: zeros are an empty message.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut vector, 1);
        (message.msg_control, message.msg_controllen) = (ptr::from_mut(self).cast(), length as _);
        match system_call(|| call(&mut message))? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

/// They travel with one byte, which has a bit for each that is there.
pub fn send_streams(stream: &UnixStream, streams: [Option<RawFd>; STREAMS as usize]) -> io::Result<()> {
    let mut present = streams.iter().rev().fold(0, |bits, fd| bits << 1 | u8::from(fd.is_some()));
    let mut rights = Rights::empty();
    rights.fds.iter_mut().zip(streams.into_iter().flatten()).for_each(|(place, fd)| *place = fd);
    let length = Rights::length(present.count_ones() as usize);
    (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    rights.header.cmsg_len = length as _;
    // SAFETY: the message points only at what outlives the call.
    rights.transfer(length, &mut present, |message| unsafe { libc::sendmsg(stream.as_raw_fd(), message, 0) })
}

pub fn receive_streams(stream: &UnixStream) -> io::Result<[Option<OwnedFd>; STREAMS as usize]> {
    let (mut rights, mut present) = (Rights::empty(), 0);
    // SAFETY: the message points only at what outlives the call.
    rights.transfer(size_of::<Rights>(), &mut present, |message| unsafe {
        libc::recvmsg(stream.as_raw_fd(), message, libc::MSG_CMSG_CLOEXEC)
    })?;
    let is_rights = (rights.header.cmsg_level, rights.header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    let has = |&(index, _): &(usize, _)| is_rights && Rights::length(index + 1) <= rights.header.cmsg_len as _;
    // SAFETY: the kernel has just made these descriptors for this process.
    let received = rights.fds.into_iter().enumerate().filter(has).map(|(_, fd)| unsafe { OwnedFd::from_raw_fd(fd) });
    let received: Vec<_> = received.collect();
    if received.len() != present.count_ones() as usize {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    let mut received = received.into_iter();
    Ok(std::array::from_fn(|index| (present >> index & 1 != 0).then(|| received.next()).flatten()))
}
