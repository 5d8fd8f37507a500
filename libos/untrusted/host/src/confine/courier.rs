//! A small process outside the sandbox, for the few things that Landlock and seccomp cannot limit finely enough.
//!
//! It takes the sandboxed process to be hostile, and checks each errand. It ends when that process does. A run that can
//! have no errand has no courier, and a run without a sandbox does its own errands.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use nix::sys::signal::SigSet;
use occlum_abi::hostfs::Changes;
use rustix::fs::{Mode, OFlags};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::attestation::Aesm;
use crate::hostfs::{change_status, path_of};
use crate::io::{errno, open_twin, system_call, uninterrupted};
use crate::service::is_in_foreground;

const MAX_MESSAGE: usize = 128;
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(1));

static COURIER: OnceLock<(Mutex<OwnedFd>, Pid)> = OnceLock::new();

#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Of the file that comes with it, which lies in a writable mount.
    ChangeStatus(Changes),
    /// Of the pipe or terminal that comes with it.
    OpenTwin,
    /// Fails if another job than this process's has its terminal.
    CheckForeground(i32),
    ConnectToAesm,
}

/// Which errands a run can have.
pub struct Needs<'a> {
    pub writable_mounts: Vec<&'a Path>,
    pub has_clients: bool,
    pub has_aesm: bool,
}

type Reply = io::Result<Option<OwnedFd>>;

impl Errand {
    fn perform(&self, fd: Option<BorrowedFd>) -> Reply {
        let fd = fd.ok_or(errno(libc::EBADF));
        match *self {
            Self::ChangeStatus(changes) => Ok(change_status(fd?, changes).and(Ok(None))?),
            Self::OpenTwin => Ok(Some(open_twin(fd?)?.into())),
            Self::CheckForeground(process) => is_in_foreground(process).then_some(None).ok_or(errno(libc::EBUSY)),
            Self::ConnectToAesm => Aesm::find().connect().map(Some),
        }
    }
}

fn write(socket: &OwnedFd, message: &impl Serialize, fd: Option<BorrowedFd>) -> io::Result<()> {
    let (bytes, mut room) = (occlum_abi::encode(message), [MaybeUninit::uninit(); CONTROL_SIZE]);
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
    uninterrupted(|| net::sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)).map(drop)
}

fn read<T: DeserializeOwned>(socket: &OwnedFd) -> io::Result<(T, Option<OwnedFd>)> {
    let (mut bytes, mut room) = ([0; MAX_MESSAGE], [MaybeUninit::uninit(); CONTROL_SIZE]);
    let (mut control, flags) = (RecvAncillaryBuffer::new(&mut room), RecvFlags::CMSG_CLOEXEC);
    let length = uninterrupted(|| net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags))?.bytes;
    let fd = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut fds)) => fds.next(),
        _ => None,
    };
    Ok((bytes.get(..length).and_then(occlum_abi::decode).ok_or(errno(libc::EIO))?, fd))
}

pub fn send(errand: &Errand, fd: Option<BorrowedFd>) -> Reply {
    let Some((socket, _)) = COURIER.get() else { return errand.perform(fd) };
    let socket = socket.lock().expect("a panic ends the process");
    write(&socket, errand, fd)?;
    match read(&socket)? {
        (0, fd) => Ok(fd),
        (code, _) => Err(errno(code)),
    }
}

/// For an errand that brings a descriptor back.
pub fn fetch(errand: &Errand, fd: Option<BorrowedFd>) -> io::Result<OwnedFd> {
    send(errand, fd)?.ok_or(errno(libc::EMFILE))
}

/// No other thread may be running. The courier calls `forget_secrets` on its copy of the memory.
pub fn start(needs: Needs, forget_secrets: impl FnOnce()) -> io::Result<()> {
    if needs.writable_mounts.is_empty() && !needs.has_clients && !needs.has_aesm {
        return Ok(());
    }
    let (ours, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    // SAFETY: there is one thread.
    if let Some(courier) = Pid::from_raw(system_call(|| unsafe { libc::fork() })? as i32) {
        return COURIER.set((Mutex::new(ours), courier)).map_err(|_| io::Error::other("there is a courier already"));
    }
    drop(ours);
    forget_secrets();
    let kept = theirs.as_raw_fd() as u32;
    // SAFETY: this process never returns to the owners of the other descriptors, or runs their destructors. It must not
    // hold the volume's lock or the user's streams, nor be stopped or killed with the user's job.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, kept - 1, 0);
        libc::syscall(libc::SYS_close_range, kept + 1, u32::MAX, 0);
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"occlum courier".as_ptr());
        libc::_exit(
            SigSet::all().thread_block().map_err(Into::into).and_then(|()| serve(&theirs, &needs)).is_err().into(),
        )
    }
}

/// Where the kernel says that a file is, or last was.
fn place_of(file: BorrowedFd) -> Option<PathBuf> {
    std::fs::read_link(path_of(file)).ok()
}

fn serve(socket: &OwnedFd, needs: &Needs) -> io::Result<()> {
    let open = |path: &&Path| rustix::fs::open(*path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty()).ok();
    let roots: Vec<_> = needs.writable_mounts.iter().filter_map(open).collect();
    let is_mounted =
        |file: PathBuf| roots.iter().filter_map(|root| place_of(root.as_fd())).any(|it| file.starts_with(it));
    loop {
        let (errand, fd) = read::<Errand>(socket)?;
        let fd = fd.as_ref().map(AsFd::as_fd);
        let is_allowed = match errand {
            Errand::ChangeStatus(_) => fd.and_then(place_of).is_some_and(is_mounted),
            Errand::OpenTwin | Errand::CheckForeground(_) => needs.has_clients,
            Errand::ConnectToAesm => needs.has_aesm,
        };
        match if is_allowed { errand.perform(fd) } else { Err(errno(libc::EPERM)) } {
            Ok(fd) => write(socket, &0i32, fd.as_ref().map(AsFd::as_fd))?,
            // Only the deadline for AESM fails without a number.
            Err(error) => write(socket, &error.raw_os_error().unwrap_or(libc::ETIMEDOUT), None)?,
        }
    }
}

/// Leaves no orphan behind, unless the courier is busy.
pub fn dismiss() {
    if let Some((socket, courier)) = COURIER.get()
        && let Ok(socket) = socket.try_lock()
        && net::shutdown(&*socket, Shutdown::Both).is_ok()
    {
        let _ = uninterrupted(|| waitpid(Some(*courier), WaitOptions::empty()));
    }
}
