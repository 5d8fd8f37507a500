//! The operations: how each is put to the host, and how its reply is copied in and bounded.

use core::ops::Range;

use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK};
use linux_raw_sys::net::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_TRUNC};
use occlum_abi::ring::{Opcode, RECEIVE_SIZE, RECEIVE_STRIDE, Submission};
use occlum_abi::shared::RECEIVE_BUFFERS;
use occlum_platform::area::Area;

use super::Buffer;
use crate::base::*;

/// The host's own number for one of its descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fd(pub u32);

/// Each waits until it can be done, unless its `flags` have `MSG_DONTWAIT`. A transfer may be short.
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
    /// Brings at most 64 KiB, and holds no buffer while it waits. With `MSG_TRUNC` the count may be above `max`.
    Recv {
        fd: Fd,
        max: usize,
        flags: u32,
    },
    RecvMsg {
        fd: Fd,
        max: usize,
        max_control: usize,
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
    /// An `offset` of `u64::MAX` is the descriptor's own. In the `background`, a thread of the host's does the copying.
    Read {
        fd: Fd,
        data: Buffer,
        range: Range<usize>,
        offset: u64,
        background: bool,
    },
    Write {
        fd: Fd,
        data: Buffer,
        range: Range<usize>,
        offset: u64,
        background: bool,
    },
    /// `fdatasync`.
    Sync {
        fd: Fd,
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
    /// The `msg_flags` of a `RecvMsg`.
    pub flags: u32,
}

impl Completion {
    fn new(result: Result<usize>) -> Self {
        Self { result, data: Vec::new(), address: Vec::new(), control: Vec::new(), flags: 0 }
    }
}

/// An envelope holds a `msghdr`, then its one `iovec`, the address and the control messages.
const ADDRESS_LENGTH: usize = 8;
const CONTROL_LENGTH: usize = 40;
const MESSAGE_FLAGS: usize = 48;
const VECTOR: usize = 56;
const ADDRESS: usize = 72;
const MAX_ADDRESS: usize = 128;
const CONTROL: usize = ADDRESS + MAX_ADDRESS;

/// `IORING_RECVSEND_POLL_FIRST`. A receive mostly follows one that has just emptied the socket.
const POLL_FIRST: u16 = 1;
/// `IORING_FSYNC_DATASYNC`.
const DATA_ONLY: u32 = 1;
/// `SYNC_FILE_RANGE_WRITE`.
const START_WRITING: u32 = 2;

/// What an operation keeps while it is in flight.
#[derive(Default)]
pub(super) struct Held {
    data: Option<Buffer>,
    envelope: Option<Buffer>,
    /// The most bytes that it receives.
    max_data: usize,
    /// If the host fills the envelope in, the most bytes of control messages.
    max_control: Option<usize>,
    pub is_send: bool,
}

impl Held {
    /// Takes `data`, and returns the address and length of its part.
    fn hold(&mut self, data: Buffer, range: Range<usize>) -> (u64, u32) {
        assert!(range.start <= range.end && range.end <= data.len());
        (self.data.insert(data).address(range.start), range.len() as u32)
    }

    /// Returns the address of a new `msghdr`.
    fn make_envelope(&mut self, (data, length): (u64, u32), address: &[u8], control: &[u8]) -> Result<u64> {
        if address.len() > MAX_ADDRESS {
            return Err(EINVAL.because("the address is too long"));
        }
        let (address_length, control_length) = match self.max_control {
            Some(max_control) => (MAX_ADDRESS, max_control),
            None => (address.len(), control.len()),
        };
        let envelope = self.envelope.insert(Buffer::new(CONTROL.saturating_add(control_length))?);
        let part = |offset, length| if length == 0 { [0, 0] } else { [envelope.address(offset), length as u64] };
        let parts = [part(ADDRESS, address_length), part(VECTOR, 1), part(CONTROL, control_length)];
        envelope.put(0, bytemuck::cast_slice(&parts));
        envelope.put(MESSAGE_FLAGS, bytemuck::cast_slice(&[0, data, length.into()]));
        envelope.put(ADDRESS, address);
        envelope.put(CONTROL, control);
        Ok(envelope.address(0))
    }

    /// Returns the limit of a receive's result.
    fn expect(&mut self, max: usize, flags: u32) -> u32 {
        self.max_data = max.min(RECEIVE_SIZE as usize);
        if flags & MSG_TRUNC != 0 { RECEIVE_SIZE } else { self.max_data as u32 }
    }

    /// Returns the submission for `op`, and the limit of its result.
    pub fn prepare(&mut self, op: Op) -> Result<(Submission, u32)> {
        let new = |opcode, Fd(fd)| Submission::new(opcode, fd);
        let opcode = if matches!(op, Op::Read { .. }) { Opcode::Read } else { Opcode::Write };
        self.is_send = matches!(op, Op::Send { .. } | Op::SendMsg { .. });
        Ok(match op {
            Op::Accept { fd } => {
                self.max_control = Some(0);
                let envelope = self.make_envelope((0, 0), &[], &[])?;
                let (address, offset) = (envelope + ADDRESS as u64, envelope + ADDRESS_LENGTH as u64);
                let op_flags = O_NONBLOCK | O_CLOEXEC;
                (Submission { address, offset, op_flags, ..new(Opcode::Accept, fd) }, i32::MAX as u32)
            }
            Op::Send { fd, data, range, flags } => {
                let (address, length) = self.hold(data, range);
                (Submission { address, length, op_flags: flags | MSG_NOSIGNAL, ..new(Opcode::Send, fd) }, length)
            }
            Op::SendMsg { fd, data, range, address, control, flags } => {
                let part = self.hold(data, range);
                let address = self.make_envelope(part, &address, &control)?;
                (Submission { address, length: 1, op_flags: flags | MSG_NOSIGNAL, ..new(Opcode::SendMsg, fd) }, part.1)
            }
            Op::Recv { max: 0, .. } | Op::RecvMsg { max: 0, .. } => {
                return Err(EINVAL.because("the host takes a length of zero for a whole buffer"));
            }
            Op::Recv { fd, max, flags: op_flags } => {
                let limit = self.expect(max, op_flags);
                let (flags, length) = (Submission::TAKES_OFFER, self.max_data as u32);
                let priority = if op_flags & MSG_DONTWAIT == 0 { POLL_FIRST } else { 0 };
                (Submission { flags, priority, length, op_flags, ..new(Opcode::Recv, fd) }, limit)
            }
            Op::RecvMsg { fd, max, max_control, flags: op_flags } => {
                let limit = self.expect(max, op_flags);
                self.max_control = Some(max_control);
                let (flags, address) =
                    (Submission::TAKES_OFFER, self.make_envelope((0, self.max_data as u32), &[], &[])?);
                (Submission { flags, address, length: 1, op_flags, ..new(Opcode::RecvMsg, fd) }, limit)
            }
            Op::Poll { fd, events } => (Submission { op_flags: events, ..new(Opcode::Poll, fd) }, u16::MAX.into()),
            Op::Shutdown { fd, how } => (Submission { length: how, ..new(Opcode::Shutdown, fd) }, 0),
            Op::Close { fd } => (new(Opcode::Close, fd), 0),
            Op::Read { fd, data, range, offset, background } | Op::Write { fd, data, range, offset, background } => {
                let (address, length) = self.hold(data, range);
                let flags = if background { Submission::BACKGROUND } else { 0 };
                (Submission { flags, address, length, offset, ..new(opcode, fd) }, length)
            }
            Op::Sync { fd } => (Submission { op_flags: DATA_ONLY, ..new(Opcode::Sync, fd) }, 0),
            Op::WriteBack { fd, offset, length } => {
                (Submission { offset, length, op_flags: START_WRITING, ..new(Opcode::WriteBack, fd) }, 0)
            }
        })
    }

    /// Copies in what came with `result`, which is within the limit. `received` is the buffer that the host took.
    pub fn complete(self, result: Result<usize>, received: Option<u16>) -> Completion {
        let mut completion = Completion::new(result);
        let Ok(count) = result else { return completion };
        if let (Some(envelope), Some(max_control)) = (&self.envelope, self.max_control) {
            let mut header = [0u32; VECTOR / 4];
            envelope.get(0, bytemuck::cast_slice_mut(&mut header));
            let [address_length, control_length] = [ADDRESS_LENGTH, CONTROL_LENGTH].map(|at| header[at / 4] as usize);
            if address_length > MAX_ADDRESS || control_length > max_control {
                completion.result = Err(EIO.because("the host's reply is longer than the room for it"));
                return completion;
            }
            (completion.address, completion.control) = (vec![0; address_length], vec![0; control_length]);
            envelope.get(ADDRESS, &mut completion.address);
            envelope.get(CONTROL, &mut completion.control);
            completion.flags = header[MESSAGE_FLAGS / 4];
        }
        if let Some(number) = received {
            completion.data = vec![0; count.min(self.max_data)];
            let buffer = Area::shared(RECEIVE_BUFFERS + u64::from(number) * RECEIVE_STRIDE, RECEIVE_SIZE.into());
            buffer.get(0, &mut completion.data);
        }
        completion
    }
}
