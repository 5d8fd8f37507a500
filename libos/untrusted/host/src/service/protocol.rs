//! What a client and the server say to each other.
//!
//! Each side starts with [`GREETING`]. Messages follow: a length of four bytes, little-endian, and then a value in
//! postcard's encoding. The server's first is a [`Welcome`], and the client's a [`Request`].

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use occlum_abi::service::ProcessSummary;
use occlum_abi::shared::BUFFER_SIZE;
use occlum_abi::{Outcome, Overrides, User};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Its version changes whenever one side could misread the other.
pub const GREETING: &[u8; 18] = b"occlum-service v2\n";

/// An `Exec` becomes an order, which is a few bytes longer and must fit the buffer of a host call.
const MAX_MESSAGE: usize = BUFFER_SIZE - 16;
/// The most arguments, and bytes of each, that a status shows.
const SHOWN: (usize, usize) = (16, 80);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Starting,
    Running,
    Stopping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub phase: Phase,
    /// `MRENCLAVE`, by which a client can tell that the instance has been built anew.
    pub measurement: [u8; 32],
    /// The variables whose values an `Exec` should bring.
    pub untrusted_env: Vec<String>,
    /// As in the configuration.
    pub users: Option<Vec<(String, User)>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub args: Vec<Vec<u8>>,
    pub env: Vec<Vec<u8>>,
    pub overrides: Overrides,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The client's descriptors follow, and then any number of [`Update`]s. The replies are [`Progress`].
    Exec(Invocation),
    /// The reply is a [`Status`].
    Status,
    /// The reply is the [`Outcome`] of the whole run.
    Stop { grace: u32 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    /// The client has received a signal. These are its [event](occlum_abi::shared::event) bits.
    Signal(u64),
    /// The client was told to stop and could not, since no shell controls it.
    NotStopped,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    /// The command has stopped, and the client should, with this signal.
    Stopped(u8),
    /// The command needs the terminal. If the client is still in the background, it should stop with this signal.
    NeedsTerminal(u8),
    Ended(Outcome),
    /// The LibOS has this to say about one of the command's processes.
    Warning(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub seconds_up: u64,
    pub commands: Vec<RunningCommand>,
    /// Unless the enclave does not tell.
    pub processes: Option<Vec<ProcessSummary>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningCommand {
    /// The process id of its `occlum exec` or `occlum run`.
    pub client: i32,
    /// The start of its arguments.
    pub args: Vec<Vec<u8>>,
}

impl RunningCommand {
    pub(super) fn new(client: i32, args: &[Vec<u8>]) -> Self {
        let shown = args.iter().take(SHOWN.0).map(|argument| argument[..argument.len().min(SHOWN.1)].to_vec());
        Self { client, args: shown.collect() }
    }
}

/// Whether the other side speaks this version.
pub fn is_greeted(mut stream: &UnixStream) -> io::Result<bool> {
    let mut greeting = [0; GREETING.len()];
    stream.read_exact(&mut greeting).map(|()| greeting == *GREETING)
}

pub fn greet(mut stream: &UnixStream) -> io::Result<()> {
    stream.write_all(GREETING)
}

fn check_length(length: usize) -> io::Result<()> {
    match length <= MAX_MESSAGE {
        true => Ok(()),
        false => Err(io::Error::new(ErrorKind::InvalidData, "a message is longer than 4 MiB")),
    }
}

pub fn send<T: Serialize>(mut stream: &UnixStream, message: &T) -> io::Result<()> {
    let encoded = occlum_abi::encode(message);
    check_length(encoded.len())?;
    stream.write_all(&[&(encoded.len() as u32).to_le_bytes()[..], &encoded].concat())
}

/// Reads nothing past the message, so descriptors that follow it are not lost.
pub fn receive<T: DeserializeOwned>(mut stream: &UnixStream) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    check_length(length)?;
    let mut encoded = vec![0; length];
    stream.read_exact(&mut encoded)?;
    occlum_abi::decode(&encoded).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "a message is malformed"))
}
