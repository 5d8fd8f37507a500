//! The host's side of an enclave that takes commands: the server behind `occlum start`, and its clients.
//!
//! A client hands its own descriptors to the server, so no data passes through the socket. Nothing here is trusted by
//! the enclave; the checks on the socket keep the machine's other users out.

mod client;
mod connection;
mod detach;
mod protocol;
mod server;
mod socket;

use std::fs::File;
use std::os::unix::net::UnixListener;

pub use client::Client;
pub(crate) use connection::is_in_foreground;
pub use protocol::{Invocation, Phase, RunningCommand, Status, Welcome};
pub(crate) use server::Server;
pub use socket::{Directory, is_absent};

/// Seconds between `SIGTERM` and `SIGKILL`, unless a stop says otherwise.
pub const DEFAULT_GRACE: u32 = 10;

/// What a run needs to take commands.
pub struct Service {
    pub listener: UnixListener,
    /// If there is one, the process leaves its parent once the enclave is ready: it writes a line to its standard
    /// output, and from then on only to this file. Until then it dies with its parent.
    pub log: Option<File>,
}
