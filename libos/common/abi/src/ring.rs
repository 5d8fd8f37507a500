//! The rings through which the enclave asks for I/O. Their entries are those of Linux's io_uring, so that the host's
//! kernel can read them directly. Where it has no io_uring, the host's own code reads the same entries at each exit.

use num_enum::TryFromPrimitive;
use serde::{Deserialize, Serialize};

use crate::descriptor::CURRENT_OFFSET;

/// The entries of each ring: submissions, completions, and the buffers on offer for received data.
pub const SUBMISSIONS: u32 = 512;
pub const COMPLETIONS: u32 = 2048;
pub const OFFERS: u32 = 512;

pub const SUBMISSION_SIZE: u64 = 64;
pub const COMPLETION_SIZE: u64 = 16;
pub const OFFER_SIZE: u64 = 16;

/// The most bytes that one receive brings, which is enough for any datagram.
pub const RECEIVE_SIZE: u32 = 64 << 10;
/// The distance between receive buffers. The odd part keeps their first lines out of each other's way in the cache.
pub const RECEIVE_STRIDE: u64 = RECEIVE_SIZE as u64 + 192;

/// Where the host has mapped the rings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The host's kernel does not read the rings, so nothing is gained by letting submissions gather.
    pub exit_per_call: bool,
    /// The address of the submissions.
    pub submissions: u64,
    /// The address and size of the area that the offsets below are in.
    pub control: u64,
    pub control_size: u32,
    pub submission_head: u32,
    pub submission_tail: u32,
    pub completion_head: u32,
    pub completion_tail: u32,
    pub flags: u32,
    pub completions: u32,
}

/// The most bytes in an encoded [`Layout`].
pub const MAX_LAYOUT: usize = 64;

/// The bits of the rings' flags which say that the host holds completions back until the next exit:
/// `IORING_SQ_CQ_OVERFLOW` and `IORING_SQ_TASKRUN`.
pub const HELD_BACK: u32 = OVERFLOW | 1 << 2;
pub const OVERFLOW: u32 = 1 << 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromPrimitive)]
#[repr(u8)]
pub enum Opcode {
    Sync = 3,
    Poll = 6,
    WriteBack = 8,
    SendMsg = 9,
    RecvMsg = 10,
    Accept = 13,
    Cancel = 14,
    Close = 19,
    Read = 22,
    Write = 23,
    Send = 26,
    Recv = 27,
    Shutdown = 34,
}

/// An `io_uring_sqe`, but for its `user_data` and the fields that stay zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Submission {
    pub opcode: Opcode,
    pub flags: u8,
    /// `ioprio`, which holds further flags for a socket.
    pub priority: u16,
    pub fd: u32,
    /// Or a second address.
    pub offset: u64,
    pub address: u64,
    pub length: u32,
    /// Their meaning depends on the opcode.
    pub op_flags: u32,
}

impl Submission {
    /// `IOSQE_ASYNC`: a worker of the host's does it, not the thread that submits it.
    pub const BACKGROUND: u8 = 1 << 4;
    /// `IOSQE_BUFFER_SELECT`: the host takes one of the buffers on offer once there is data.
    pub const TAKES_OFFER: u8 = 1 << 5;

    pub const fn new(opcode: Opcode, fd: u32) -> Self {
        Self { opcode, flags: 0, priority: 0, fd, offset: 0, address: 0, length: 0, op_flags: 0 }
    }

    /// Whether `EAGAIN` is an answer that the operation asks for. A stream's `Read` or `Write` may find it not ready.
    pub fn may_give_up(&self) -> bool {
        const MSG_DONTWAIT: u32 = 0x40;
        match self.opcode {
            Opcode::Send | Opcode::SendMsg | Opcode::Recv | Opcode::RecvMsg => self.op_flags & MSG_DONTWAIT != 0,
            Opcode::Read | Opcode::Write => self.offset == CURRENT_OFFSET,
            _ => false,
        }
    }

    /// The entry's first five words. The other three are zero.
    pub fn encode(&self, token: u64) -> [u64; 5] {
        let first =
            self.opcode as u64 | u64::from(self.flags) << 8 | u64::from(self.priority) << 16 | u64::from(self.fd) << 32;
        [first, self.offset, self.address, u64::from(self.length) | u64::from(self.op_flags) << 32, token]
    }

    /// The inverse of [`Self::encode`], without the token.
    pub fn decode([first, offset, address, sizes, _]: [u64; 5]) -> Option<Self> {
        Some(Self {
            opcode: Opcode::try_from(first as u8).ok()?,
            flags: (first >> 8) as u8,
            priority: (first >> 16) as u16,
            fd: (first >> 32) as u32,
            offset,
            address,
            length: sizes as u32,
            op_flags: (sizes >> 32) as u32,
        })
    }
}

/// An `io_uring_cqe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub token: u64,
    /// A count, or a negated errno.
    pub result: i32,
    /// The number of the offered buffer that the host took.
    pub buffer: Option<u16>,
}

impl Reply {
    pub fn encode(&self) -> [u64; 2] {
        let flags = self.buffer.map_or(0, |number| u64::from(number) << 16 | 1);
        [self.token, u64::from(self.result as u32) | flags << 32]
    }

    pub fn decode([token, rest]: [u64; 2]) -> Self {
        Self { token, result: rest as i32, buffer: (rest >> 32 & 1 != 0).then_some((rest >> 48) as u16) }
    }
}
