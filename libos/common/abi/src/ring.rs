//! The rings through which the enclave asks for I/O. Their entries are those of Linux's io_uring, so that the host's
//! kernel can read them directly. Where it has no io_uring, the host's own code reads the same entries at each exit.

use linux_raw_sys::io_uring::{
    IORING_CQE_BUFFER_SHIFT, IORING_CQE_F_BUFFER, IORING_SQ_CQ_OVERFLOW, IORING_SQ_TASKRUN, io_uring_buf, io_uring_cqe,
    io_uring_op, io_uring_sqe, io_uring_sqe_flags_bit,
};
use linux_raw_sys::net::MSG_DONTWAIT;
use num_enum::TryFromPrimitive;
use serde::{Deserialize, Serialize};

use crate::descriptor::CURRENT_OFFSET;

/// The entries of each ring: submissions, completions, and the buffers on offer for received data.
pub const SUBMISSIONS: u32 = 512;
pub const COMPLETIONS: u32 = 2048;
pub const OFFERS: u32 = 512;

pub const SUBMISSION_SIZE: u64 = size_of::<io_uring_sqe>() as u64;
pub const COMPLETION_SIZE: u64 = size_of::<io_uring_cqe>() as u64;
pub const OFFER_SIZE: u64 = size_of::<io_uring_buf>() as u64;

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

/// The bits of the rings' flags which say that the host holds completions back until the next exit.
pub const HELD_BACK: u32 = OVERFLOW | IORING_SQ_TASKRUN;
pub const OVERFLOW: u32 = IORING_SQ_CQ_OVERFLOW;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromPrimitive)]
#[repr(u8)]
pub enum Opcode {
    Sync = io_uring_op::IORING_OP_FSYNC as u8,
    Poll = io_uring_op::IORING_OP_POLL_ADD as u8,
    WriteBack = io_uring_op::IORING_OP_SYNC_FILE_RANGE as u8,
    SendMsg = io_uring_op::IORING_OP_SENDMSG as u8,
    RecvMsg = io_uring_op::IORING_OP_RECVMSG as u8,
    Accept = io_uring_op::IORING_OP_ACCEPT as u8,
    Cancel = io_uring_op::IORING_OP_ASYNC_CANCEL as u8,
    Close = io_uring_op::IORING_OP_CLOSE as u8,
    Read = io_uring_op::IORING_OP_READ as u8,
    Write = io_uring_op::IORING_OP_WRITE as u8,
    Send = io_uring_op::IORING_OP_SEND as u8,
    Recv = io_uring_op::IORING_OP_RECV as u8,
    Shutdown = io_uring_op::IORING_OP_SHUTDOWN as u8,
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
    /// A worker of the host's does it, not the thread that submits it.
    pub const BACKGROUND: u8 = 1 << io_uring_sqe_flags_bit::IOSQE_ASYNC_BIT as u8;
    /// The host takes one of the buffers on offer once there is data.
    pub const TAKES_OFFER: u8 = 1 << io_uring_sqe_flags_bit::IOSQE_BUFFER_SELECT_BIT as u8;

    pub const fn new(opcode: Opcode, fd: u32) -> Self {
        Self { opcode, flags: 0, priority: 0, fd, offset: 0, address: 0, length: 0, op_flags: 0 }
    }

    /// Whether `EAGAIN` is an answer that the operation asks for. A stream's `Read` or `Write` may find it not ready.
    pub fn may_give_up(&self) -> bool {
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
        let flags = self.buffer.map_or(0, |number| u32::from(number) << IORING_CQE_BUFFER_SHIFT | IORING_CQE_F_BUFFER);
        [self.token, u64::from(self.result as u32) | u64::from(flags) << 32]
    }

    pub fn decode([token, rest]: [u64; 2]) -> Self {
        let flags = (rest >> 32) as u32;
        let buffer = (flags & IORING_CQE_F_BUFFER != 0).then_some((flags >> IORING_CQE_BUFFER_SHIFT) as u16);
        Self { token, result: rest as i32, buffer }
    }
}
