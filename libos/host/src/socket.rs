//! Serves the enclave's [requests](Request) on its TCP and UDP sockets. None of them waits.

use std::io;
use std::sync::Once;

use occlum_abi::socket::Request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn serve([request, first, second, option]: [u64; 4], buffer: &mut [u8]) -> io::Result<u64> {
    let invalid = || io::Error::from_raw_os_error(libc::EINVAL);
    let request = Request::try_from(request).map_err(|_| invalid())?;
    let descriptor = first as i32;
    let (level, name) = ((option >> 32) as i32, option as i32);
    let mut length = match request {
        Request::LocalAddress | Request::PeerAddress => size_of::<libc::sockaddr_storage>() as u32,
        _ => second as u32,
    };
    let bytes = buffer.get_mut(..length as usize).ok_or_else(invalid)?.as_mut_ptr();
    let mut count = 0i32;
    let mut polled = libc::pollfd { fd: descriptor, events: second as i16, revents: 0 };
    if request == Request::Open {
        raise_descriptor_limit();
    }
    // SAFETY: `bytes` points at `length` bytes, and each of the two ioctls stores one `int`. The descriptor is one
    // that the enclave got from `Open` or from an accept, and that nothing else here owns.
    let status = unsafe {
        match request {
            Request::Open => libc::socket(first as i32, second as i32 | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC, 0),
            Request::Bind => libc::bind(descriptor, bytes.cast(), length),
            Request::Listen => libc::listen(descriptor, second as i32),
            Request::Connect => libc::connect(descriptor, bytes.cast(), length),
            Request::StopListening => libc::shutdown(descriptor, libc::SHUT_RD),
            Request::LocalAddress => libc::getsockname(descriptor, bytes.cast(), &mut length),
            Request::PeerAddress => libc::getpeername(descriptor, bytes.cast(), &mut length),
            Request::SetOption => libc::setsockopt(descriptor, level, name, bytes.cast(), length),
            Request::GetOption => libc::getsockopt(descriptor, level, name, bytes.cast(), &mut length),
            Request::CountUnread => libc::ioctl(descriptor, libc::FIONREAD, &mut count),
            Request::CountUnsent => libc::ioctl(descriptor, libc::TIOCOUTQ, &mut count),
            Request::Poll => libc::poll(&mut polled, 1, 0),
            Request::Close => libc::close(descriptor),
        }
    };
    let status = u64::try_from(status).map_err(|_| io::Error::last_os_error())?;
    Ok(match request {
        Request::LocalAddress | Request::PeerAddress | Request::GetOption => length.into(),
        Request::CountUnread | Request::CountUnsent => count as u64,
        Request::Poll => (polled.revents as u16).into(),
        _ => status,
    })
}

/// This one process holds the sockets of every SIP, each of which has a limit of its own.
pub fn raise_descriptor_limit() {
    static RAISED: Once = Once::new();
    RAISED.call_once(|| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If it stays low, SIPs only get `EMFILE` sooner.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    });
}
