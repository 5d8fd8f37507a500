//! The host calls on the files that hold the image and the volume.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::{io, mem};

use occlum_abi::PAGE;
use occlum_abi::call::{Call, MAX_RUNS};

fn invalid() -> io::Error {
    io::Error::from_raw_os_error(libc::EINVAL)
}

/// The offset and the length in bytes of `count` blocks.
fn in_bytes(first: u64, count: u64) -> io::Result<(u64, u64)> {
    first.checked_mul(PAGE).zip(count.checked_mul(PAGE)).ok_or_else(invalid)
}

/// Calls `transfer` with each listed run's part of `buffer`, and its offset in the file.
fn each_run(buffer: &mut [u8], runs: u64, transfer: impl Fn(&mut [u8], u64) -> io::Result<()>) -> io::Result<u64> {
    let (list, mut data) = buffer.split_at_mut(PAGE as usize);
    let words = list.as_chunks().0.as_chunks::<2>().0[..MAX_RUNS].get(..runs as usize).ok_or_else(invalid)?;
    for [first, count] in words.iter().map(|run| run.map(u64::from_ne_bytes)) {
        let (offset, length) = in_bytes(first, count)?;
        transfer(data.split_off_mut(..length as usize).ok_or_else(invalid)?, offset)?;
    }
    Ok(0)
}

/// Starts writing out each stretch that a write completes, so that the disk works while the enclave encrypts the next,
/// and the commit finds little left to wait for.
fn write(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    const STRETCH: u64 = 4 << 20;
    file.write_all_at(bytes, offset)?;
    if (offset + bytes.len() as u64) / STRETCH > offset / STRETCH {
        let start = (offset / STRETCH * STRETCH) as i64;
        // SAFETY: touches no memory. It is only a hint: the next sync reports any failure.
        unsafe { libc::sync_file_range(file.as_raw_fd(), start, STRETCH as i64, libc::SYNC_FILE_RANGE_WRITE) };
    }
    Ok(())
}

pub fn serve(call: Call, file: &File, [a, b]: [u64; 2], buffer: &mut [u8]) -> io::Result<u64> {
    match call {
        Call::ReadBlocks => each_run(buffer, a, |bytes, offset| file.read_exact_at(bytes, offset)),
        Call::WriteBlocks => each_run(buffer, a, |bytes, offset| write(file, bytes, offset)),
        Call::SyncBlocks => file.sync_data().map(|()| 0),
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
