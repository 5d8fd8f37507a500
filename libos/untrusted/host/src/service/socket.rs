//! The server's socket, the directory that keeps it private, and what Unix sockets can do beyond carrying bytes.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use occlum_abi::service::STREAMS;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use crate::clock::timespec;
use crate::io::uninterrupted;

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
pub fn peer(stream: &UnixStream) -> io::Result<UnixCredentials> {
    Ok(getsockopt(stream, sockopt::PeerCredentials)?)
}

/// Which of `fds` can be read, once one can or the time is up.
pub fn await_input<const N: usize>(fds: [BorrowedFd; N], timeout: Option<Duration>) -> io::Result<[bool; N]> {
    let mut entries = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    // The extra millisecond makes sure that the caller's deadline has passed.
    let timeout = timeout.map(|timeout| timespec(timeout + Duration::from_millis(1)));
    uninterrupted(|| poll(&mut entries, timeout.as_ref()))?;
    Ok(entries.map(|entry| !entry.revents().is_empty()))
}

/// The size of a control message with room for a command's descriptors.
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(STREAMS as usize));

/// They travel with one byte, which has a bit for each that is there.
pub fn send_streams(stream: &UnixStream, streams: [Option<BorrowedFd>; STREAMS as usize]) -> io::Result<()> {
    let present = streams.iter().rev().fold(0, |bits, fd| bits << 1 | u8::from(fd.is_some()));
    let fds: Vec<_> = streams.into_iter().flatten().collect();
    let mut room = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = SendAncillaryBuffer::new(&mut room);
    let fits = control.push(SendAncillaryMessage::ScmRights(&fds));
    assert!(fits, "there is room for every stream");
    uninterrupted(|| sendmsg(stream, &[IoSlice::new(&[present])], &mut control, SendFlags::empty())).map(drop)
}

pub fn receive_streams(stream: &UnixStream) -> io::Result<[Option<OwnedFd>; STREAMS as usize]> {
    let (mut byte, mut room) = ([0], [MaybeUninit::uninit(); CONTROL_SIZE]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::CMSG_CLOEXEC;
    if uninterrupted(|| recvmsg(stream, &mut [IoSliceMut::new(&mut byte)], &mut control, flags))?.bytes == 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let [present] = byte;
    let received: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
        _ => Vec::new(),
    };
    if received.len() != present.count_ones() as usize {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    let mut received = received.into_iter();
    Ok(std::array::from_fn(|index| (present >> index & 1 != 0).then(|| received.next()).flatten()))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn streams_arrive_in_their_places() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let null = File::open("/dev/null").unwrap();
        for bits in 0..1 << STREAMS {
            let sent = std::array::from_fn(|index| (bits >> index & 1 != 0).then(|| null.as_fd()));
            assert_eq!(await_input([theirs.as_fd()], Some(Duration::ZERO)).unwrap(), [false]);
            send_streams(&ours, sent).unwrap();
            assert_eq!(await_input([theirs.as_fd()], None).unwrap(), [true]);
            assert_eq!(receive_streams(&theirs).unwrap().map(|fd| fd.is_some()), sent.map(|fd| fd.is_some()));
        }
        assert_eq!(peer(&theirs).unwrap().uid(), own_user());
        drop(ours);
        assert_eq!(receive_streams(&theirs).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}
