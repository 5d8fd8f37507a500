//! The one error type: an errno for the program, and a reason for the trace.

use core::fmt;

use occlum_platform::OutOfMemory;
use occlum_platform::host::HostError;

pub type Result<T> = core::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub errno: Errno,
    pub reason: &'static str,
}

impl Errno {
    pub const fn because(self, reason: &'static str) -> Error {
        Error { errno: self, reason }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match syscalls::Errno::new(self.0.into()).name() {
            Some(name) => f.write_str(name),
            None => write!(f, "errno {}", self.0),
        }
    }
}

impl Error {
    /// For the calls that Linux does not restart after a handler, even with `SA_RESTART`.
    pub fn never_restart(self) -> Self {
        if self.errno == errno::ERESTARTSYS { errno::EINTR.because(self.reason) } else { self }
    }
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        errno::ENOMEM.because("the instance is out of memory")
    }
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        Errno(error.0).because("so says the host")
    }
}

impl From<occlum_fs::Error> for Error {
    fn from(error: occlum_fs::Error) -> Self {
        Errno(error.code() as u16).because(error.reason)
    }
}

#[allow(dead_code)]
pub mod errno {
    use super::Errno;

    macro_rules! from_linux {
        ($($name:ident)*) => { $(pub const $name: Errno = Errno(linux_raw_sys::errno::$name as u16);)* };
    }

    from_linux!(E2BIG EACCES EAGAIN EBADF ECHILD EEXIST EFAULT EINTR EINVAL EIO ELOOP ENAMETOOLONG ENODEV ENOENT);
    from_linux!(ENOEXEC ENOMEM ENOSYS ENOTDIR EOVERFLOW EPERM ESRCH ETIMEDOUT);
    from_linux!(EBUSY ECONNREFUSED EDEADLK EDQUOT EFBIG EISDIR EMFILE ENOLCK ENOSPC ENOTEMPTY ENOTTY ENXIO EOPNOTSUPP);
    from_linux!(ERANGE EROFS ESPIPE ETXTBSY EXDEV);
    from_linux!(EADDRINUSE EAFNOSUPPORT ECONNRESET EDOM EISCONN EMSGSIZE ENOBUFS ENOPROTOOPT ENOTCONN ENOTSOCK EPIPE);
    from_linux!(EPROTONOSUPPORT EPROTOTYPE ESOCKTNOSUPPORT EALREADY ECONNABORTED EDESTADDRREQ EINPROGRESS);
    from_linux!(EADDRNOTAVAIL ENETUNREACH ENFILE ETOOMANYREFS EIDRM ENODATA ENOMSG EOWNERDEAD EPROTO);

    /// A signal interrupted the call. The SIP never sees this: the call is made again, or it becomes `EINTR`.
    pub const ERESTARTSYS: Errno = Errno(512);
    /// The call has done nothing, and is made again once the signals that are due have been dealt with.
    pub const ERESTARTNOINTR: Errno = Errno(513);
}
