//! A service is an enclave that takes *commands* from its host, beside its first program or in place of one.
//!
//! The host numbers the commands, upwards from 1. It gives [orders](Order) and gets [notices](Notice).

use alloc::string::String;
use alloc::vec::Vec;

use num_enum::TryFromPrimitive;
use serde::{Deserialize, Serialize};

use crate::descriptor::CONTROLLING_TERMINAL;
use crate::{Outcome, Overrides};

/// The command of `occlum run`.
pub const FIRST_COMMAND: u64 = 0;
pub const LAST_COMMAND: u64 = u64::MAX / STREAMS;

/// How many [descriptors](crate::descriptor) a command can have.
pub const STREAMS: u64 = CONTROLLING_TERMINAL + 1;

/// The number by which host calls name one of a command's descriptors.
pub const fn stream(command: u64, index: u64) -> u64 {
    command * STREAMS + index
}

/// The first argument of [`Call::Service`](crate::call::Call::Service). The others follow here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromPrimitive)]
#[repr(u64)]
pub enum Step {
    /// `()`: puts the next encoded [`Order`] in the buffer, and returns its length, or zero if there is none.
    TakeOrder,
    /// `(length)`: takes the encoded [`Notice`] in the buffer.
    Notify,
    /// `(command, signal)`: succeeds if the command's client is in the foreground of its terminal. Otherwise it stops
    /// the client with that signal, and gives `EAGAIN`; `SIGCONT` follows. `EIO` says that no one would continue it.
    ClaimTerminal,
}

/// None of it is measured, so the enclave checks it against its `Config`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// `args`, `env` and `overrides` are as in a [`Launch`](crate::Launch). The answer is [`Notice::Ended`].
    Start { command: u64, args: Vec<Vec<u8>>, env: Vec<Vec<u8>>, overrides: Overrides },
    /// Signals for one command, as [event](crate::shared::event) bits.
    Signal { command: u64, events: u64 },
    /// The command's client is gone.
    Abandon { command: u64 },
    /// The answer is [`Notice::Processes`].
    List,
    /// Ends the run. Programs get this many seconds between `SIGTERM` and `SIGKILL`.
    Stop { grace: u32 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The file systems are mounted.
    Ready,
    /// The command's first process has been stopped by this signal, and waits for `SIGCONT`.
    Stopped { command: u64, signal: u8 },
    /// The command's first process has ended, and the host has what it wrote.
    Ended { command: u64, outcome: Outcome },
    /// A production enclave does not tell.
    Processes(Option<Vec<ProcessSummary>>),
    /// Text for the standard error of the command's client.
    Warning { command: u64, text: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessSummary {
    pub id: i32,
    pub parent: i32,
    /// Padded with zeros.
    pub name: [u8; 16],
}
