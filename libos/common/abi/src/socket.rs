//! The requests of [`Call::Socket`](crate::call::Call::Socket): what a host socket does without waiting. Data and
//! connections travel through the rings instead.

use core::ops::RangeInclusive;

use num_enum::TryFromPrimitive;

/// Linux's `ip_local_port_range`. The enclave picks other ports for its clients only when these are all taken.
pub const EPHEMERAL: RangeInclusive<u16> = 32_768..=60_999;
/// The most bytes in the value of an option.
pub const MAX_OPTION: usize = 256;

/// The call's first argument. The others follow here, and a `length` is that of the bytes in the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromPrimitive)]
#[repr(u64)]
pub enum Request {
    /// `(family, type)`: returns the descriptor of a new, non-blocking socket.
    Open,
    /// `(descriptor, length)`
    Bind,
    /// `(descriptor, backlog)`
    Listen,
    /// `(descriptor, length)`
    Connect,
    /// `(descriptor)`: makes a listener refuse connections.
    StopListening,
    /// `(descriptor)`: puts the address in the buffer, and returns its length.
    LocalAddress,
    /// `(descriptor, length, level << 32 | name)`
    SetOption,
    /// `(descriptor, room, level << 32 | name)`: puts the value in the buffer, and returns its length.
    GetOption,
    /// `(descriptor)`: returns how many bytes wait to be read.
    CountUnread,
    /// `(descriptor)`: returns how many bytes the peer has yet to acknowledge.
    CountUnsent,
    /// `(descriptor, count)`: makes room for that many more bytes, if the host's limits allow it.
    EnlargeSendBuffer,
    /// `()`: returns how many descriptors the host can spare for sockets.
    CountDescriptors,
}
