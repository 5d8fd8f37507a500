//! Serves the enclave's [requests](Request) on its TCP and UDP sockets. None of them waits.
//!
//! Addresses and options are the enclave's raw bytes, and it checks the answers, so copies go to `libc` as they are.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::{LazyLock, Once};
use std::{fs, io};

use occlum_abi::option;
use occlum_abi::socket::Request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::confine::grants::Kind;
use crate::confine::rule::require;
use crate::io::{errno, system_call};
use crate::machine::Machine;
use crate::shared::Span;

/// It must be read before the sandbox closes.
pub static SEND_BUFFER_LIMIT: LazyLock<Option<i32>> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/net/core/wmem_max").ok()?.trim().parse().ok());

pub fn serve(machine: &Machine, [request, first, second, option]: [u64; 4], buffer: Span) -> io::Result<u64> {
    let gate = machine.grants.gate.as_ref();
    let request = Request::try_from(request).map_err(|_| errno(libc::EINVAL))?;
    let grant = match request {
        Request::Open if gate.is_some_and(|gate| !gate.lets_open()) => return Err(errno(libc::EACCES)),
        Request::Open => return Ok(machine.grants.give(open(first as i32, second as i32)?, Kind::Socket)),
        Request::CountDescriptors => return Ok(spare_descriptors()),
        _ => machine.grants.get(first)?,
    };
    require(grant.kind == Kind::Socket, "it made a socket's request on another descriptor")?;
    let descriptor = grant.raw();
    let (level, name) = ((option >> 32) as i32, option as i32);
    if matches!(request, Request::SetOption | Request::GetOption) {
        require(option::is_listed(level as u32, name as u32), "it named a socket option that it may not use")?;
    }
    let mut copy = match request {
        Request::Bind | Request::Connect | Request::SetOption | Request::GetOption => buffer.read(second)?,
        _ => vec![0; size_of::<libc::sockaddr_storage>()],
    };
    let is_granted = gate.is_none_or(|gate| match request {
        Request::Bind => gate.lets_bind(&copy),
        Request::Listen => gate.lets_listen(grant.fd()),
        Request::Connect => gate.lets_reach(grant.fd(), &copy),
        _ => true,
    });
    if !is_granted {
        return Err(errno(libc::EACCES));
    }
    let (bytes, mut length) = (copy.as_mut_ptr(), copy.len() as u32);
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
        Request::LocalAddress | Request::GetOption => {
            buffer.write(&copy[..copy.len().min(length as usize)]).and(Ok(length.into()))?
        }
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
    let limit: i32 = SEND_BUFFER_LIMIT.ok_or(errno(libc::EIO))?;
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
