//! The operations that wait for a disk to make its writes durable.

use std::io;

use occlum_abi::ring::{Opcode, Submission};
use rustix::fs::fdatasync;

use super::operation::Operation;
use crate::disk::has_readers;
use crate::io::{errno, system_call};

pub fn make(operation: &Operation) -> io::Result<u64> {
    let sync = || Ok(fdatasync(operation.grant.fd())?);
    if operation.opcode == Opcode::Sync {
        return sync().map(|()| 0);
    }
    commit(operation.flags, sync, |copy| write_copy(operation, copy))?;
    // The commit stands whether or not the file system has locks.
    Ok(has_readers(operation.grant.fd()).unwrap_or(false).into())
}

/// The volume's safety in a power cut rests on this order.
fn commit(flags: u32, sync: impl Fn() -> io::Result<()>, write: impl Fn(u64) -> io::Result<()>) -> io::Result<()> {
    if flags & Submission::SYNC_BETWEEN != 0 {
        write(0)?;
        sync()?;
        write(1)
    } else {
        sync()?;
        (0..2).try_for_each(write)?;
        sync()
    }
}

fn write_copy(Operation { grant, data, offset, .. }: &Operation, copy: u64) -> io::Result<()> {
    let length = data.length() as u64;
    let at = offset.wrapping_add(copy * length) as i64;
    // SAFETY: the data lies in the shared memory, to which nothing in this process refers.
    let written = system_call(|| unsafe { libc::pwrite(grant.raw(), data.pointer(), data.length(), at) })?;
    if written == length { Ok(()) } else { Err(errno(libc::ENOSPC)) }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// The orders are those that the volume's power-cut tests try: `s` is a sync, and a digit is a copy of the root.
    #[test]
    fn a_commit_keeps_its_order_and_stops_at_a_step_that_fails() {
        for (flags, order) in [(0, "s01s"), (Submission::SYNC_BETWEEN, "0s1")] {
            for failing in 1..=order.len() + 1 {
                let steps = RefCell::new(String::new());
                let step = |name: &str| {
                    steps.borrow_mut().push_str(name);
                    if steps.borrow().len() == failing { Err(errno(libc::EIO)) } else { Ok(()) }
                };
                let result = commit(flags, || step("s"), |copy| step(&copy.to_string()));
                assert_eq!(*steps.borrow(), order[..failing.min(order.len())]);
                assert_eq!(result.is_ok(), failing > order.len());
            }
        }
    }
}
