//! The operations on files that an io_uring is doing.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use linux_raw_sys::io_uring::IORING_FSYNC_DATASYNC;
use occlum_abi::ring::{Opcode, Submission};
use rustix::io_uring::{IoringOp, IoringSqeFlags};

use super::operation::Operation;
use super::uring::{Entry, Uring};
use crate::grants::Grant;
use crate::rule::{BrokenRule, require};

pub fn new_ring() -> io::Result<Uring> {
    use IoringOp::*;
    Uring::new(128, &[Read, Write, Fsync, SyncFileRange])
}

/// Each keeps its descriptor open, by token.
#[derive(Default)]
pub struct Files(HashMap<u64, Arc<Grant>>);

impl Files {
    /// The caller enters the ring afterwards.
    pub fn start(&mut self, ring: &Uring, operation: Operation) -> Result<(), BrokenRule> {
        let Operation { token, opcode, offset, length, data, .. } = operation;
        let new = |opcode| Entry::new(opcode, operation.grant.raw(), token);
        let transfer = |opcode| Entry { offset, address: data.pointer() as u64, length, ..new(opcode) };
        let mut entry = match opcode {
            Opcode::Read => transfer(IoringOp::Read),
            Opcode::Write => transfer(IoringOp::Write),
            Opcode::Sync => Entry { flags: IORING_FSYNC_DATASYNC, ..new(IoringOp::Fsync) },
            _ => Entry { offset, length, flags: libc::SYNC_FILE_RANGE_WRITE, ..new(IoringOp::SyncFileRange) },
        };
        entry.entry_flags.set(IoringSqeFlags::ASYNC, operation.flags & Submission::BACKGROUND != 0);
        require(self.0.insert(token, operation.grant).is_none(), "two operations have one token")?;
        // SAFETY: the data lies in the shared memory, and the grant is kept.
        while !unsafe { ring.push(entry) } {
            ring.enter(0);
        }
        Ok(())
    }

    pub fn next_completion(&mut self, ring: &Uring) -> Option<(u64, io::Result<u64>)> {
        ring.pop().inspect(|(token, _)| drop(self.0.remove(token)))
    }
}
