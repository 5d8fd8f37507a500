//! One operation of the rings, done with ordinary system calls that do not wait for a peer.
//!
//! The descriptors, addresses and flags are the enclave's raw numbers, so they go to `libc` as they are.

use std::ffi::c_void;
use std::io;

use occlum_abi::descriptor::CURRENT_OFFSET;
use occlum_abi::ring::{Opcode, Submission};

use super::checked;

pub struct Operation {
    pub token: u64,
    pub submission: Submission,
}

impl Operation {
    pub fn fd(&self) -> i32 {
        self.submission.fd as i32
    }

    /// Whether it takes as long as a disk does.
    pub fn is_slow(&self) -> bool {
        matches!(self.submission.opcode, Opcode::Read | Opcode::Write | Opcode::Sync | Opcode::WriteBack)
    }

    /// The `poll` events after which an attempt that gave `EAGAIN` is made again, unless that is its result.
    pub fn awaits(&self) -> Option<u32> {
        let Submission { opcode, op_flags, .. } = self.submission;
        let may_wait = op_flags & libc::MSG_DONTWAIT as u32 == 0;
        match opcode {
            // As with io_uring.
            Opcode::Poll => Some(op_flags | libc::POLLRDHUP as u32),
            Opcode::Accept => Some(libc::POLLIN as u32),
            Opcode::Recv | Opcode::RecvMsg if may_wait => Some((libc::POLLIN | libc::POLLPRI) as u32),
            Opcode::Send | Opcode::SendMsg if may_wait => Some(libc::POLLOUT as u32),
            _ => None,
        }
    }

    /// Tries the operation once. A receive goes into the offered buffer at `room`.
    ///
    /// # Safety
    ///
    /// The submission's addresses, and `room`, must be those of memory that is shared with the enclave.
    pub unsafe fn attempt(&self, room: u64) -> io::Result<u64> {
        let Submission { opcode, offset, address, length, op_flags, .. } = self.submission;
        let (fd, start, size) = (self.fd(), address as *mut c_void, length as usize);
        let flags = op_flags as i32 | libc::MSG_DONTWAIT;
        // SAFETY: by this function's contract.
        unsafe {
            match opcode {
                Opcode::Accept => checked(libc::accept4(fd, start.cast(), offset as *mut _, op_flags as i32)),
                Opcode::Send => checked(libc::send(fd, start, size, flags)),
                Opcode::SendMsg => checked(libc::sendmsg(fd, start.cast(), flags)),
                Opcode::Recv => checked(libc::recv(fd, room as *mut c_void, size, flags)),
                Opcode::RecvMsg => {
                    let header = start.cast::<libc::msghdr>();
                    (*(*header).msg_iov).iov_base = room as *mut c_void;
                    checked(libc::recvmsg(fd, header, flags))
                }
                Opcode::Poll => self.poll(),
                Opcode::Shutdown => checked(libc::shutdown(fd, length as i32)),
                Opcode::Close => checked(libc::close(fd)),
                Opcode::Read if offset == CURRENT_OFFSET => checked(libc::read(fd, start, size)),
                Opcode::Read => checked(libc::pread(fd, start, size, offset as i64)),
                Opcode::Write if offset == CURRENT_OFFSET => checked(libc::write(fd, start, size)),
                Opcode::Write => checked(libc::pwrite(fd, start, size, offset as i64)),
                Opcode::Sync => checked(libc::fdatasync(fd)),
                Opcode::WriteBack => checked(libc::sync_file_range(fd, offset as i64, length.into(), op_flags)),
                Opcode::Cancel => Err(io::Error::from_raw_os_error(libc::EINVAL)),
            }
        }
    }

    fn poll(&self) -> io::Result<u64> {
        let mut entry = libc::pollfd { fd: self.fd(), events: self.awaits().unwrap_or(0) as i16, revents: 0 };
        // SAFETY: the list has one entry.
        match checked(unsafe { libc::poll(&raw mut entry, 1, 0) })? {
            0 => Err(io::Error::from_raw_os_error(libc::EAGAIN)),
            _ if entry.revents & libc::POLLNVAL != 0 => Err(io::Error::from_raw_os_error(libc::EBADF)),
            _ => Ok((entry.revents as u16).into()),
        }
    }
}
