//! The operations: how each is put to the host, and how its reply is copied in and bounded.

use core::ops::Range;

use occlum_abi::ring::envelope::{self, ADDRESS, ADDRESS_LENGTH, CONTROL, MAX_ADDRESS, MAX_CONTROL};
use occlum_abi::ring::{Opcode, RECEIVE_SIZE, Submission};
use occlum_abi::shared;
use occlum_platform::area::Area;

use super::Buffer;
use crate::base::*;

/// The host's own number for one of its descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fd(pub u32);

/// Each waits until it can be done, unless its `flags` have [`Submission::ONCE`], which is `MSG_DONTWAIT`. A transfer may be short.
pub enum Op {
    /// Gives the new descriptor, which has `O_NONBLOCK`, and the peer's address.
    Accept {
        fd: Fd,
    },
    Send {
        fd: Fd,
        data: Buffer,
        range: Range<usize>,
        flags: u32,
    },
    SendMsg {
        fd: Fd,
        data: Buffer,
        range: Range<usize>,
        address: Vec<u8>,
        control: Vec<u8>,
        flags: u32,
    },
    /// Brings at most 64 KiB, and holds no buffer while it waits.
    Recv {
        fd: Fd,
        max: usize,
        flags: u32,
    },
    RecvMsg {
        fd: Fd,
        flags: u32,
    },
    /// Gives the events that hold, once any of these, an error or a hang-up does.
    Poll {
        fd: Fd,
        events: u32,
    },
    Shutdown {
        fd: Fd,
        how: u32,
    },
    Close {
        fd: Fd,
    },
    /// An `offset` of `u64::MAX` is the descriptor's own.
    Read {
        fd: Fd,
        data: Buffer,
        range: Range<usize>,
        offset: u64,
        flags: u32,
    },
    Write {
        fd: Fd,
        data: Buffer,
        range: Range<usize>,
        offset: u64,
        flags: u32,
    },
    /// `fdatasync`.
    Sync {
        fd: Fd,
    },
    /// See [`Opcode::Commit`].
    Commit {
        fd: Fd,
        data: Buffer,
        offset: u64,
        flags: u32,
    },
    /// `sync_file_range`: starts writing these bytes to the disk.
    WriteBack {
        fd: Fd,
        offset: u64,
        length: u32,
    },
}

/// The bytes in it are the host's, and need checking.
pub struct Completion {
    /// A count that is no more than was asked for, a descriptor, or events.
    pub result: Result<usize>,
    /// What was received.
    pub data: Vec<u8>,
    pub address: Vec<u8>,
    pub control: Vec<u8>,
}

impl Completion {
    fn new(result: Result<usize>) -> Self {
        Self { result, data: Vec::new(), address: Vec::new(), control: Vec::new() }
    }
}

/// What an operation keeps while it is in flight.
#[derive(Default)]
pub(super) struct Held {
    data: Option<Buffer>,
    envelope: Option<Buffer>,
    pub is_send: bool,
}

impl Held {
    /// Takes `data`, and returns the address and length of its part.
    fn hold(&mut self, data: Buffer, range: Range<usize>) -> (u64, u32) {
        assert!(range.start <= range.end && range.end <= data.len());
        (self.data.insert(data).address(range.start), range.len() as u32)
    }

    /// Returns the address of a new envelope.
    fn make_envelope(&mut self, address: &[u8], control: &[u8]) -> Result<u64> {
        if address.len() > MAX_ADDRESS || control.len() > MAX_CONTROL {
            return Err(EINVAL.because("the address or the control messages are too long"));
        }
        let envelope = self.envelope.insert(Buffer::new(envelope::SIZE)?);
        envelope.put(ADDRESS_LENGTH, bytemuck::cast_slice(&[address.len(), control.len()]));
        envelope.put(ADDRESS, address);
        envelope.put(CONTROL, control);
        Ok(envelope.address(0))
    }

    /// Returns the submission for `op`, and the limit of its result.
    pub fn prepare(&mut self, op: Op) -> Result<(Submission, u32)> {
        let new = |opcode, Fd(fd)| Submission::new(opcode, fd);
        let opcode = if matches!(op, Op::Read { .. }) { Opcode::Read } else { Opcode::Write };
        self.is_send = matches!(op, Op::Send { .. } | Op::SendMsg { .. });
        Ok(match op {
            Op::Accept { fd } => {
                (Submission { offset: self.make_envelope(&[], &[])?, ..new(Opcode::Accept, fd) }, i32::MAX as u32)
            }
            Op::Send { fd, data, range, flags } => {
                let (address, length) = self.hold(data, range);
                (Submission { address, length, flags, ..new(Opcode::Send, fd) }, length)
            }
            Op::SendMsg { fd, data, range, address, control, flags } => {
                let offset = self.make_envelope(&address, &control)?;
                let (address, length) = self.hold(data, range);
                (Submission { offset, address, length, flags, ..new(Opcode::SendMsg, fd) }, length)
            }
            Op::Recv { fd, max, flags } => {
                let length = max.min(RECEIVE_SIZE as usize) as u32;
                (Submission { length, flags, ..new(Opcode::Recv, fd) }, length)
            }
            Op::RecvMsg { fd, flags } => {
                let (offset, length) = (self.make_envelope(&[], &[])?, RECEIVE_SIZE);
                (Submission { offset, length, flags, ..new(Opcode::RecvMsg, fd) }, length)
            }
            Op::Poll { fd, events } => (Submission { flags: events, ..new(Opcode::Poll, fd) }, u16::MAX.into()),
            Op::Shutdown { fd, how } => (Submission { flags: how, ..new(Opcode::Shutdown, fd) }, 0),
            Op::Close { fd } => (new(Opcode::Close, fd), 0),
            Op::Read { fd, data, range, offset, flags } | Op::Write { fd, data, range, offset, flags } => {
                let (address, length) = self.hold(data, range);
                (Submission { flags, address, length, offset, ..new(opcode, fd) }, length)
            }
            Op::Sync { fd } => (new(Opcode::Sync, fd), 0),
            Op::Commit { fd, data, offset, flags } => {
                let all = 0..data.len();
                let (address, length) = self.hold(data, all);
                (Submission { address, length, offset, flags, ..new(Opcode::Commit, fd) }, 1)
            }
            Op::WriteBack { fd, offset, length } => (Submission { offset, length, ..new(Opcode::WriteBack, fd) }, 0),
        })
    }

    /// Copies in what came with `result`, which is within the limit. `received` is the buffer that the host took.
    pub fn complete(self, result: Result<usize>, received: Option<u16>) -> Completion {
        let mut completion = Completion::new(result);
        let Ok(count) = result else { return completion };
        if let Some(envelope) = self.envelope.filter(|_| !self.is_send) {
            let mut lengths = [0usize; 2];
            envelope.get(ADDRESS_LENGTH, bytemuck::cast_slice_mut(&mut lengths));
            let [address_length, control_length] = lengths;
            if address_length > MAX_ADDRESS || control_length > MAX_CONTROL {
                completion.result = Err(EIO.because("the host's reply is longer than the room for it"));
                return completion;
            }
            (completion.address, completion.control) = (vec![0; address_length], vec![0; control_length]);
            envelope.get(ADDRESS, &mut completion.address);
            envelope.get(CONTROL, &mut completion.control);
        }
        if let Some(number) = received {
            completion.data = vec![0; count];
            Area::shared(shared::receive_buffer(number), RECEIVE_SIZE.into()).get(0, &mut completion.data);
        }
        completion
    }
}
