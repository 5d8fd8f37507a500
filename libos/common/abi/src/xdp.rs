//! AF_XDP: rings of the host's kernel through which Ethernet frames reach the enclave, and leave it.

use alloc::vec::Vec;
use core::net::IpAddr;

use num_enum::TryFromPrimitive;
use serde::{Deserialize, Serialize};

/// The most queues of an interface that are used.
pub const MAX_QUEUES: usize = 16;
/// The entries of each ring, and the frames of each queue that receive.
pub const ENTRIES: u32 = 2048;
/// The frames that send. With these a queue stays within the usual limit on locked memory.
pub const SENDING_FRAMES: u32 = 1024;
pub const FRAME_SIZE: u64 = 2048;
/// The memory of a queue's frames.
pub const FRAMES_SIZE: u64 = (ENTRIES + SENDING_FRAMES) as u64 * FRAME_SIZE;

/// The most bytes in an encoded [`Layout`] or [`Route`].
pub const MAX_REPLY: usize = 4096;

/// The first argument of [`Call::Xdp`](crate::call::Call::Xdp). The others follow here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromPrimitive)]
#[repr(u64)]
pub enum Request {
    /// `()`: puts the encoded [`Layout`] in the buffer, and returns its length. It fails if the run has no AF_XDP.
    Open,
    /// `(descriptor)`: has the interface's datagrams for this bound UDP socket come through the rings, until it is
    /// closed. Returns 1, or 0 if none can.
    Steer,
    /// `(length)`: replaces the encoded [`Ends`] in the buffer with their [`Route`], and returns its length. It fails
    /// unless they lead through the interface to a known neighbour.
    Route,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RingLayout {
    /// The address and size of the area that the offsets below are in.
    pub address: u64,
    pub size: u32,
    pub producer: u32,
    pub consumer: u32,
    pub entries: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    /// The address of the frames.
    pub frames: u64,
    pub fill: RingLayout,
    pub receive: RingLayout,
    pub transmit: RingLayout,
    pub completion: RingLayout,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The host's number for the interface.
    pub interface: u32,
    pub queues: Vec<Queue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ends {
    /// Unless the host is to choose.
    pub source: Option<IpAddr>,
    pub destination: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub source: IpAddr,
    /// Ethernet addresses.
    pub interface: [u8; 6],
    pub next_hop: [u8; 6],
    pub mtu: u32,
}
