//! The rings through which the enclave asks for I/O. They are plain shared memory, which the host's kernel never reads:
//! the host's own code checks each submission, and then does it.

use linux_raw_sys::io_uring::{IORING_SQ_CQ_OVERFLOW, IORING_SQ_TASKRUN};
use linux_raw_sys::net::MSG_DONTWAIT;
use num_enum::TryFromPrimitive;
use serde::{Deserialize, Serialize};

/// The entries of each ring.
pub const SUBMISSIONS: u32 = 512;
pub const COMPLETIONS: u32 = 2048;

pub const SUBMISSION_SIZE: u64 = 64;
pub const COMPLETION_SIZE: u64 = 16;

/// The host picks a buffer when data arrives, and has it back once the head of the completions has passed that reply.
pub const RECEIVE_BUFFERS: u16 = 512;
/// The most bytes that one receive brings, which is enough for any datagram.
pub const RECEIVE_SIZE: u32 = 64 << 10;
/// The distance between receive buffers. The odd part keeps their first lines out of each other's way in the cache.
pub const RECEIVE_STRIDE: u64 = RECEIVE_SIZE as u64 + 192;

/// Where the host has mapped the rings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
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
    pub kernel: Option<KernelView>,
}

/// A read-only view of the io_uring that does the host's file operations. It shows when an exit would bring some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelView {
    /// Of the page that the offsets below are in.
    pub address: u64,
    pub completion_head: u32,
    pub completion_tail: u32,
    pub flags: u32,
}

impl KernelView {
    /// The flags which say that the kernel has completions still to post.
    pub const HELD_BACK: u32 = IORING_SQ_CQ_OVERFLOW | IORING_SQ_TASKRUN;
}

/// The most bytes in an encoded [`Layout`].
pub const MAX_LAYOUT: usize = 96;

/// A bit of the rings' flags: the host has completions for which there was no room.
pub const OVERFLOW: u32 = 1;
/// Another: a thread of the host's is watching the rings, so no exit is needed. It moves the head of the submissions
/// only after it has tried them.
pub const POLLED: u32 = 2;

/// The offsets in an envelope, which holds the address and the control messages of a datagram or a new connection.
pub mod envelope {
    pub const ADDRESS_LENGTH: usize = 0;
    pub const CONTROL_LENGTH: usize = 8;
    pub const ADDRESS: usize = 16;
    pub const MAX_ADDRESS: usize = 128;
    pub const CONTROL: usize = ADDRESS + MAX_ADDRESS;
    pub const MAX_CONTROL: usize = 256;
    pub const SIZE: usize = CONTROL + MAX_CONTROL;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromPrimitive)]
#[repr(u8)]
pub enum Opcode {
    Read = 1,
    Write,
    /// `fdatasync`.
    Sync,
    /// Starts writing a range to the disk.
    WriteBack,
    Accept,
    Send,
    SendMsg,
    Recv,
    RecvMsg,
    /// Its flags are the events.
    Poll,
    /// Its flags say which side.
    Shutdown,
    Close,
    /// Its offset is the token of an operation on the same descriptor.
    Cancel,
    /// Syncs, writes two copies of its data side by side, and syncs again. It stops at a step that fails. Gives 1 if
    /// another process is then reading the file, or else 0.
    Commit,
}

impl Opcode {
    pub fn takes_buffer(self) -> bool {
        matches!(self, Self::Recv | Self::RecvMsg)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Submission {
    pub opcode: Opcode,
    pub fd: u32,
    /// In a file, or else the address of an [`envelope`].
    pub offset: u64,
    pub address: u64,
    pub length: u32,
    pub flags: u32,
}

impl Submission {
    /// A flag of transfers: give `EAGAIN` rather than wait for the other end.
    pub const ONCE: u32 = MSG_DONTWAIT;
    /// A flag of a file's transfers: a worker of the host's does the copying.
    pub const BACKGROUND: u32 = 1;
    /// A flag of a commit: its only sync comes between the two copies.
    pub const SYNC_BETWEEN: u32 = 2;

    pub const fn new(opcode: Opcode, fd: u32) -> Self {
        Self { opcode, fd, offset: 0, address: 0, length: 0, flags: 0 }
    }

    /// Whether `EAGAIN` is an answer that the operation asks for.
    pub fn may_give_up(&self) -> bool {
        self.opcode != Opcode::Poll && self.flags & Self::ONCE != 0
    }

    /// The entry's first five words. The other three are unused.
    pub fn encode(&self, token: u64) -> [u64; 5] {
        let halves = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [halves(self.opcode as u32, self.fd), self.offset, self.address, halves(self.length, self.flags), token]
    }

    /// The inverse of [`Self::encode`], without the token.
    pub fn decode([first, offset, address, sizes, _]: [u64; 5]) -> Option<Self> {
        let opcode = Opcode::try_from(u8::try_from(first as u32).ok()?).ok()?;
        Some(Self {
            opcode,
            fd: (first >> 32) as u32,
            offset,
            address,
            length: sizes as u32,
            flags: (sizes >> 32) as u32,
        })
    }
}

/// A completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub token: u64,
    /// A count, or a negated errno.
    pub result: i32,
    /// The number of the receive buffer that the host took.
    pub buffer: Option<u16>,
}

impl Reply {
    pub fn encode(&self) -> [u64; 2] {
        let buffer = self.buffer.map_or(0, |number| u64::from(number) << 16 | 1);
        [self.token, u64::from(self.result as u32) | buffer << 32]
    }

    pub fn decode([token, rest]: [u64; 2]) -> Self {
        Self { token, result: rest as i32, buffer: (rest >> 32 & 1 != 0).then_some((rest >> 48) as u16) }
    }
}
