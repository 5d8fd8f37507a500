//! A submission, copied out of the rings and checked. It names only what the enclave has been given.

use std::sync::Arc;

use occlum_abi::descriptor::CURRENT_OFFSET;
use occlum_abi::ring::{Opcode, RECEIVE_SIZE, Submission, envelope};

use super::message::Message;
use crate::confine::grants::{Grant, Grants, Kind};
use crate::confine::rule::{BrokenRule, require};
use crate::shared::{Shared, Span};

const POLL_EVENTS: u32 = 0x3FF | libc::POLLRDHUP as u32;

pub struct Operation {
    pub token: u64,
    pub grant: Arc<Grant>,
    pub opcode: Opcode,
    pub flags: u32,
    /// In a file.
    pub offset: u64,
    pub length: u32,
    /// Empty unless it is read or written. A receive gets its buffer when it is tried.
    pub data: Span,
    /// Where the peer of an accept or a receive goes.
    pub envelope: Span,
    /// The copy of a `SendMsg`'s envelope.
    pub message: Option<Box<Message>>,
}

/// The flags that an opcode may have on a kind of descriptor, if it is allowed there at all.
fn allowed_flags(opcode: Opcode, kind: Kind) -> Option<u32> {
    use Kind::*;
    use Opcode::*;
    Some(match (opcode, kind) {
        (Read, ReadOnlyDisk) | (Read | Write, Disk) => Submission::BACKGROUND,
        (Commit, Disk) => Submission::SYNC_BETWEEN,
        (Sync | WriteBack, Disk) | (Accept | Close, Socket) => 0,
        (Read, File) | (Read | Write, Pipe | Device) => Submission::ONCE,
        (Send | Recv, Socket | StreamSocket) | (SendMsg | RecvMsg, Socket) => Submission::ONCE,
        (Shutdown, Socket) => libc::SHUT_WR as u32,
        (Poll, Socket | Pipe | StreamSocket | File | Device | Polled) => POLL_EVENTS,
        _ => return None,
    })
}

impl Operation {
    pub fn check(token: u64, submission: Submission, grants: &Grants, shared: &Shared) -> Result<Self, BrokenRule> {
        let Submission { opcode, fd, offset, address, length, flags } = submission;
        let grant = grants.get(fd.into())?;
        let allowed =
            allowed_flags(opcode, grant.kind).ok_or(BrokenRule("an operation does not suit its descriptor"))?;
        require(flags & !allowed == 0, "an operation has flags that it may not have")?;
        require(!opcode.takes_buffer() || length <= RECEIVE_SIZE, "a receive is larger than a buffer")?;
        let data = match opcode {
            Opcode::Read | Opcode::Write | Opcode::Commit | Opcode::Send | Opcode::SendMsg => {
                shared.span(address, length.into())?
            }
            _ => Span::default(),
        };
        let envelope = match opcode {
            Opcode::Accept | Opcode::SendMsg | Opcode::RecvMsg => shared.span(offset, envelope::SIZE as u64)?,
            _ => Span::default(),
        };
        require(envelope.is_aligned(), "an envelope is unaligned")?;
        let message = (opcode == Opcode::SendMsg).then(|| Message::copy_from(envelope).map(Box::new)).transpose()?;
        Ok(Self { token, grant, opcode, flags, offset, length, data, envelope, message })
    }

    /// Whether a datagram may go where its envelope says. One without an address goes to the socket's peer.
    pub fn has_granted_peer(&self, grants: &Grants) -> bool {
        let (Some(gate), Some(message)) = (&grants.gate, &self.message) else { return true };
        message.address().is_none_or(|address| gate.lets_reach(self.grant.fd(), &address))
    }

    /// Whether it is a transfer that can take as long as a disk does.
    pub fn is_slow(&self) -> bool {
        matches!(self.opcode, Opcode::Read | Opcode::Write | Opcode::WriteBack) && self.grant.kind != Kind::Pipe
    }

    /// Such a write is a short copy to the host's cache. io_uring would wake a thread for it, which takes longer.
    pub fn is_small_disk_write(&self) -> bool {
        self.opcode == Opcode::Write && self.grant.kind == Kind::Disk && self.flags & Submission::BACKGROUND == 0
    }

    pub fn position(&self) -> Option<u64> {
        Some(self.offset).filter(|&offset| offset != CURRENT_OFFSET)
    }

    /// The events after which an attempt that gave `EAGAIN` is made again, unless that is its result.
    pub fn awaits(&self) -> Option<u32> {
        match self.opcode {
            Opcode::Poll => Some(self.flags),
            _ if self.flags & Submission::ONCE != 0 => None,
            Opcode::Accept | Opcode::Recv | Opcode::RecvMsg | Opcode::Read => Some(libc::POLLIN as u32),
            Opcode::Send | Opcode::SendMsg | Opcode::Write => Some(libc::POLLOUT as u32),
            _ => None,
        }
    }

    /// These mostly follow one that has just emptied the socket, so an attempt would be wasted.
    pub fn waits_first(&self) -> bool {
        matches!(self.opcode, Opcode::Accept | Opcode::Recv | Opcode::RecvMsg) && self.awaits().is_some()
    }
}
