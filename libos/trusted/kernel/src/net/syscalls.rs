//! The system calls that make, name and connect sockets.

use linux_raw_sys::net as linux;

use super::netlink::NetlinkSocket;
use super::unix::UnixSocket;
use super::{Address, MessageFlags, Socket, SocketFile, Transfer, inet, socket_of};
use crate::prelude::*;
use crate::vfs::{CreateFlags, Fd, OpenFlags};

/// The size of a `sockaddr_storage`.
pub(super) const MAX_ADDRESS: usize = 128;
/// Linux's `somaxconn`.
pub const MAX_BACKLOG: u32 = 4096;
/// The bits of a socket's type that are not flags.
const TYPE_MASK: u32 = 0xF;
/// `SOCK_PACKET`.
const LAST_TYPE: u32 = 10;

pub(super) fn read_address(task: &Task, address: UserPtr<u8>, length: i32) -> Result<Address> {
    match usize::try_from(length) {
        Ok(length @ ..=MAX_ADDRESS) => address.read_vec(task, length),
        _ => Err(EINVAL.because("no address has that length")),
    }
}

/// The size of the buffer that a SIP offers for an address or an option.
pub(super) fn read_room(task: &Task, length: UserPtr<i32>) -> Result<usize> {
    usize::try_from(length.read(task)?).map_err(|_| EINVAL.because("the length is negative"))
}

/// Stores as much of `address` as `length` allows, and then its whole length.
pub(super) fn write_address(task: &Task, address: &[u8], to: UserPtr<u8>, length: UserPtr<i32>) -> Result<()> {
    to.write_slice(task, &address[..address.len().min(read_room(task, length)?)])?;
    length.write(task, &(address.len() as i32))
}

/// Checks the family and the flags, and returns the flags.
fn check_creation(family: u32, kind: u32) -> Result<CreateFlags> {
    let flags = CreateFlags::from_bits_retain(kind & !TYPE_MASK);
    flags.check(0)?;
    match family {
        _ if kind & TYPE_MASK > LAST_TYPE => Err(EINVAL.because("no family has that type of socket")),
        linux::AF_UNIX | linux::AF_INET | linux::AF_INET6 | linux::AF_NETLINK => Ok(flags),
        _ => Err(EAFNOSUPPORT.because("the families are AF_UNIX, AF_INET, AF_INET6 and AF_NETLINK")),
    }
}

pub fn sys_socket(task: &Task, family: u32, kind: u32, protocol: u32) -> Result<usize> {
    let flags = check_creation(family, kind)?;
    let socket: Box<dyn Socket> = match family {
        linux::AF_UNIX | linux::AF_NETLINK if task.process.shield.is_some() => {
            return Err(EPERM.because("a shield has only TCP and UDP sockets"));
        }
        linux::AF_UNIX => Box::new(UnixSocket::new(task, kind & TYPE_MASK, protocol)?),
        linux::AF_NETLINK => Box::new(NetlinkSocket::new(task, kind & TYPE_MASK, protocol)?),
        _ => inet::open(task, family, kind & TYPE_MASK, protocol)?,
    };
    flags.install(task, SocketFile::new(task, socket))
}

pub fn sys_socketpair(task: &Task, family: u32, kind: u32, protocol: u32, numbers: UserPtr<[i32; 2]>) -> Result<usize> {
    let flags = check_creation(family, kind)?;
    if matches!(family, linux::AF_INET | linux::AF_INET6) {
        // As on Linux, a socket that cannot be made at all says why.
        inet::open(task, family, kind & TYPE_MASK, protocol)?;
    }
    if family != linux::AF_UNIX {
        return Err(EOPNOTSUPP.because("only Unix sockets come in pairs"));
    }
    let sockets = UnixSocket::pair(task, kind & TYPE_MASK, protocol)?;
    let files = sockets.map(|socket| flags.open(SocketFile::new(task, Box::new(socket)), OpenFlags::O_RDWR));
    flags.install_pair(task, files, numbers)
}

pub fn sys_bind(task: &Task, fd: Fd, address: UserPtr<u8>, length: i32) -> Result<usize> {
    let file = task.files().get(fd)?;
    socket_of(&file)?.bind(task, &read_address(task, address, length)?).map(|()| 0)
}

pub fn sys_listen(task: &Task, fd: Fd, backlog: u32) -> Result<usize> {
    let file = task.files().get(fd)?;
    socket_of(&file)?.listen(task, backlog.min(MAX_BACKLOG) as usize).map(|()| 0)
}

pub fn sys_connect(task: &Task, fd: Fd, address: UserPtr<u8>, length: i32) -> Result<usize> {
    let file = task.files().get(fd)?;
    let address = read_address(task, address, length)?;
    let socket = socket_of(&file)?;
    let blocking = Transfer::sending(socket, &file.io(task), MessageFlags::empty()).blocking;
    let result = socket.connect(task, &address, blocking);
    file.after_io(task, result.is_err_and(|error| error.errno == EINPROGRESS));
    result.map(|()| 0)
}

pub fn sys_accept4(task: &Task, fd: Fd, peer: UserPtr<u8>, length: UserPtr<i32>, flags: CreateFlags) -> Result<usize> {
    let file = task.files().get(fd)?;
    flags.check(0)?;
    // No connection is taken unless there is a descriptor for it.
    let slot = task.files().reserve(task)?;
    let listener = socket_of(&file)?;
    let (socket, address) =
        listener.accept(task, Transfer::receiving(listener, &file.io(task), MessageFlags::empty()).blocking)?;
    if !peer.is_null() {
        write_address(task, &address, peer, length)?;
    }
    let file = flags.open(SocketFile::new(task, socket), OpenFlags::O_RDWR);
    Ok(slot.install(file, flags.contains(CreateFlags::CLOEXEC)).into())
}

pub fn sys_accept(task: &Task, fd: Fd, peer: UserPtr<u8>, length: UserPtr<i32>) -> Result<usize> {
    sys_accept4(task, fd, peer, length, CreateFlags::empty())
}

pub fn sys_getsockname(task: &Task, fd: Fd, address: UserPtr<u8>, length: UserPtr<i32>) -> Result<usize> {
    let file = task.files().get(fd)?;
    write_address(task, &socket_of(&file)?.local_address()?, address, length).map(|()| 0)
}

pub fn sys_getpeername(task: &Task, fd: Fd, address: UserPtr<u8>, length: UserPtr<i32>) -> Result<usize> {
    let file = task.files().get(fd)?;
    write_address(task, &socket_of(&file)?.peer_address()?, address, length).map(|()| 0)
}

pub fn sys_shutdown(task: &Task, fd: Fd, how: u32) -> Result<usize> {
    let file = task.files().get(fd)?;
    let socket = socket_of(&file)?;
    if how > linux::SHUT_RDWR {
        return Err(EINVAL.because("unknown direction"));
    }
    socket.shut_down(how != linux::SHUT_WR, how != linux::SHUT_RD).map(|()| 0)
}
