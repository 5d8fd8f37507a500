//! The host descriptors that the enclave may use, and what the host says about them.

use serde::{Deserialize, Serialize};

/// The host's `/dev/tty`. The descriptors below it are its standard input, output and error.
pub const CONTROLLING_TERMINAL: u64 = 3;

/// As the offset of a read or write: use the descriptor's own, and advance it.
pub const CURRENT_OFFSET: u64 = u64::MAX;

/// The bytes that a `Control` takes from the buffer and leaves there: enough for a `termios`.
pub const CONTROL_SIZE: usize = 40;

/// The most bytes in an encoded [`Description`].
pub const MAX_DESCRIPTION: usize = 128;

/// How a transfer that may wait is made.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Transport {
    /// By host calls. A terminal's job control must be able to stop the calling thread, and io_uring does not lock
    /// the offset of a file, which other processes may share.
    #[default]
    Calls,
    /// Through the rings, on this descriptor of the host's.
    Pipe(u32),
    Socket(u32),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The host's own number, for polls in the rings.
    pub fd: u32,
    pub transport: Transport,
    /// The access mode and status flags.
    pub flags: u32,
    pub mode: u32,
    /// Equal for descriptors of the same file or terminal.
    pub identity: u64,
    pub device_number: u64,
    pub size: u64,
    /// Seconds since 1970.
    pub modified: i64,
    pub is_seekable: bool,
    pub is_terminal: bool,
}
