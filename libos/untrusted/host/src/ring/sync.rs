//! The operations that wait for a disk to make its writes durable.

use std::io;

use occlum_abi::ring::{Opcode, Submission};
use rustix::fs::fdatasync;

use super::operation::Operation;
use crate::disk::has_readers;
use crate::io::{errno, system_call};

pub fn make(operation: &Operation) -> io::Result<u64> {
    let sync = || fdatasync(operation.grant.fd());
    if operation.opcode == Opcode::Sync {
        return Ok(sync().map(|()| 0)?);
    }
    if operation.flags & Submission::SYNC_BETWEEN != 0 {
        write_copy(operation, 0)?;
        sync()?;
        write_copy(operation, 1)?;
    } else {
        sync()?;
        (0..2).try_for_each(|copy| write_copy(operation, copy))?;
        sync()?;
    }
    // The commit stands whether or not the file system has locks.
    Ok(has_readers(operation.grant.fd()).unwrap_or(false).into())
}

fn write_copy(Operation { grant, data, offset, .. }: &Operation, copy: u64) -> io::Result<()> {
    let length = data.length() as u64;
    let at = offset.wrapping_add(copy * length) as i64;
    // SAFETY: the data lies in the shared memory, to which nothing in this process refers.
    let written = system_call(|| unsafe { libc::pwrite(grant.raw(), data.pointer(), data.length(), at) })?;
    if written == length { Ok(()) } else { Err(errno(libc::ENOSPC)) }
}
