//! The host calls on the files that hold the image and the volume. Their blocks move through the I/O rings.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, mem};

use occlum_abi::PAGE;
use occlum_abi::call::Call;

fn invalid() -> io::Error {
    io::Error::from_raw_os_error(libc::EINVAL)
}

/// The offset and the length in bytes of `count` blocks.
fn in_bytes(first: u64, count: u64) -> io::Result<(u64, u64)> {
    first.checked_mul(PAGE).zip(count.checked_mul(PAGE)).ok_or_else(invalid)
}

pub fn serve(call: Call, file: &File, [a, b]: [u64; 2], _buffer: &mut [u8]) -> io::Result<u64> {
    match call {
        Call::OpenBlocks => Ok(file.as_raw_fd() as u64),
        Call::CountBlocks => Ok(file.metadata()?.len() / PAGE),
        Call::ReserveBlocks => {
            let (offset, length) = in_bytes(a, b)?;
            // SAFETY: touches no memory.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as i64, length as i64) } {
                0 => Ok(0),
                errno => Err(io::Error::from_raw_os_error(errno)),
            }
        }
        Call::AvailableBlocks => {
            // SAFETY: zeros are a valid `statvfs`, and the call writes only that.
            let (status, sizes) = unsafe {
                let mut sizes: libc::statvfs = mem::zeroed();
                (libc::fstatvfs(file.as_raw_fd(), &raw mut sizes), sizes)
            };
            if status == 0 { Ok(sizes.f_bavail * sizes.f_frsize / PAGE) } else { Err(io::Error::last_os_error()) }
        }
        _ => Err(invalid()),
    }
}
