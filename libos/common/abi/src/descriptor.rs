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

/// How transfers are made. A number is the host's descriptor for operations in the rings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Transport {
    /// By host calls.
    #[default]
    Calls,
    /// The descriptor has `O_NONBLOCK`.
    Pipe(u32),
    /// So has this one. No transfer waits on it, since job control acts only when a transfer is tried.
    Terminal(u32),
    Socket(u32),
    /// A file on a disk, for reads at a given offset. Other processes may share its own, which io_uring does not lock
    /// as system calls do. And io_uring leaves a write to a thread that ignores `SIGXFSZ`.
    File(u32),
    /// A character device that can seek, such as `/dev/null`. Nothing locks its offset.
    Device(u32),
}

impl Transport {
    pub fn fd(self) -> Option<u32> {
        match self {
            Self::Calls => None,
            Self::Pipe(fd) | Self::Terminal(fd) | Self::Socket(fd) | Self::File(fd) | Self::Device(fd) => Some(fd),
        }
    }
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
