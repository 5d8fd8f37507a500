//! The operations on files that an io_uring is doing.

use std::collections::HashMap;
use std::io;

use occlum_abi::ring::{Opcode, Submission};
use rustix::io_uring::{IoringOp, IoringSqeFlags};

use super::attempt::Attempt;
use super::operation::Operation;
use super::uring::{Entry, Uring};
use crate::confine::grants::{Grants, Kind};
use crate::confine::rule::{BrokenRule, require};

pub fn new_ring() -> io::Result<Uring> {
    use IoringOp::*;
    Uring::new(128, &[Read, Write, SyncFileRange])
}

/// Each keeps its descriptor open, by token.
#[derive(Default)]
pub struct Files(HashMap<u64, Operation>);

impl Files {
    /// The caller enters the ring afterwards.
    pub fn start(&mut self, ring: &Uring, operation: Operation) -> Result<(), BrokenRule> {
        let Operation { token, opcode, offset, length, data, .. } = operation;
        let new = |opcode| Entry::new(opcode, operation.grant.raw(), token);
        let transfer = |opcode| Entry { offset, address: data.pointer() as u64, length, ..new(opcode) };
        let mut entry = match opcode {
            Opcode::Read => transfer(IoringOp::Read),
            Opcode::Write => transfer(IoringOp::Write),
            _ => Entry { offset, length, flags: libc::SYNC_FILE_RANGE_WRITE, ..new(IoringOp::SyncFileRange) },
        };
        entry.entry_flags.set(IoringSqeFlags::ASYNC, operation.flags & Submission::BACKGROUND != 0);
        require(self.0.insert(token, operation).is_none(), "two operations have one token")?;
        // SAFETY: the data lies in the shared memory, and the grant is kept.
        while !unsafe { ring.push(entry) } {
            ring.enter(0);
        }
        Ok(())
    }

    /// The kernel finishes an operation under whatever protection keys the thread has just then, and a signal handler
    /// starts with none for the shared memory. What that may have cut short is done again.
    pub fn next_completion(&mut self, ring: &Uring, grants: &Grants) -> Option<(u64, io::Result<u64>)> {
        let (token, result) = ring.pop()?;
        let operation = self.0.remove(&token).expect("it was started");
        let is_disk = matches!(operation.grant.kind, Kind::Disk | Kind::ReadOnlyDisk);
        let is_cut_short = match &result {
            Ok(count) => is_disk && *count < operation.data.length() as u64,
            Err(error) => error.raw_os_error() == Some(libc::EFAULT),
        };
        if !is_cut_short {
            return Some((token, result));
        }
        let mut again = Attempt::new(operation, None);
        again.make(grants);
        Some((token, again.result))
    }
}
