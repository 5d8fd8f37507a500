//! Serves the enclave's [requests](Request) on its TCP and UDP sockets. None of them waits.
//!
//! Addresses and options are the enclave's raw bytes, and it checks the answers, so they go to `libc` as they are.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Once;
use std::{fs, io};

use occlum_abi::socket::Request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::grants::Kind;
use crate::io::system_call;
use crate::machine::Machine;
use crate::rule::require;

pub fn serve(machine: &Machine, [request, first, second, option]: [u64; 4], buffer: &mut [u8]) -> io::Result<u64> {
    let invalid = || io::Error::from_raw_os_error(libc::EINVAL);
    let request = Request::try_from(request).map_err(|_| invalid())?;
    let grant = match request {
        Request::Open => return Ok(machine.grants.give(open(first as i32, second as i32)?, Kind::Socket)),
        Request::CountDescriptors => return Ok(spare_descriptors()),
        _ => machine.grants.get(first)?,
    };
    require(grant.kind == Kind::Socket, "it made a socket's request on another descriptor")?;
    let descriptor = grant.raw();
    let (level, name) = ((option >> 32) as i32, option as i32);
    let mut length = match request {
        Request::LocalAddress => size_of::<libc::sockaddr_storage>() as u32,
        _ => second as u32,
    };
    let bytes = buffer.get_mut(..length as usize).ok_or_else(invalid)?.as_mut_ptr();
    let mut count = 0i32;
    // SAFETY: `bytes` points at `length` bytes, and each of the two ioctls stores one `int`.
    let status = unsafe {
        match request {
            Request::Bind => libc::bind(descriptor, bytes.cast(), length),
            Request::Listen => libc::listen(descriptor, second as i32),
            Request::Connect => libc::connect(descriptor, bytes.cast(), length),
            Request::StopListening => libc::shutdown(descriptor, libc::SHUT_RD),
            Request::LocalAddress => libc::getsockname(descriptor, bytes.cast(), &mut length),
            Request::SetOption => libc::setsockopt(descriptor, level, name, bytes.cast(), length),
            Request::GetOption => libc::getsockopt(descriptor, level, name, bytes.cast(), &mut length),
            Request::CountUnread => libc::ioctl(descriptor, libc::FIONREAD, &mut count),
            Request::CountUnsent => libc::ioctl(descriptor, libc::TIOCOUTQ, &mut count),
            Request::EnlargeSendBuffer => return enlarge_send_buffer(descriptor, second as i32),
            Request::Open | Request::CountDescriptors => unreachable!("these name no socket"),
        }
    };
    let status = u64::try_from(status).map_err(|_| io::Error::last_os_error())?;
    Ok(match request {
        Request::LocalAddress | Request::GetOption => length.into(),
        Request::CountUnread | Request::CountUnsent => count as u64,
        _ => status,
    })
}

fn open(family: i32, kind: i32) -> io::Result<OwnedFd> {
    let is_allowed =
        [libc::AF_INET, libc::AF_INET6].contains(&family) && [libc::SOCK_STREAM, libc::SOCK_DGRAM].contains(&kind);
    require(is_allowed, "it asked for a socket that is neither TCP nor UDP")?;
    // SAFETY: the call touches no memory, and the descriptor is new.
    unsafe {
        let fd = system_call(|| libc::socket(family, kind | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC, 0))?;
        Ok(OwnedFd::from_raw_fd(fd as i32))
    }
}

/// The kernel doubles the size that it is given, after cutting it to a limit that may be far below what it has itself
/// chosen for the socket.
fn enlarge_send_buffer(socket: i32, extra: i32) -> io::Result<u64> {
    use libc::{SO_SNDBUF, SOL_SOCKET};
    let limit: i32 = fs::read_to_string("/proc/sys/net/core/wmem_max")?.trim().parse().map_err(io::Error::other)?;
    let (mut size, mut length) = (0i32, size_of::<i32>() as u32);
    // SAFETY: the option is one `int`.
    system_call(|| unsafe { libc::getsockopt(socket, SOL_SOCKET, SO_SNDBUF, (&raw mut size).cast(), &mut length) })?;
    let wanted = (size / 2).saturating_add(extra);
    match size / 2 < limit {
        // SAFETY: as above.
        true => system_call(|| unsafe {
            libc::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, (&raw const wanted).cast(), length)
        }),
        false => Ok(0),
    }
}

/// The rest are for the files of `hostfs` mounts, the streams of commands, and this process's own use.
fn spare_descriptors() -> u64 {
    raise_descriptor_limit();
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(i32::MAX as u64);
    limit - limit / 8
}

/// This one process holds the sockets of every SIP, each of which has a limit of its own.
pub fn raise_descriptor_limit() {
    static RAISED: Once = Once::new();
    RAISED.call_once(|| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If it stays low, SIPs only get `ENFILE` sooner.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    });
}
