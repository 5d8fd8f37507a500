//! How a run begins and ends.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::User;

/// The most bytes of the host's `resolv.conf` that the enclave reads.
pub const MAX_RESOLV_CONF: usize = 64 << 10;

/// What the host asks of a starting enclave. None of it is measured, so the enclave checks it against its `Config`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// The first program's path, then its arguments.
    pub args: Vec<Vec<u8>>,
    /// Values for the variables that the configuration leaves to the host, as `NAME=value`.
    pub env: Vec<Vec<u8>>,
    pub overrides: Overrides,
    /// [Orders](crate::service) follow, and there need be no first program.
    pub is_service: bool,
    /// The host's file of that name.
    pub resolv_conf: Vec<u8>,
    /// Print every system call to the host's standard error.
    pub trace: bool,
    /// At the end, print the ports at which the run has used the host's loopback, and what AF_XDP has carried.
    pub reports_network: bool,
    /// What the host has at the other end of `DebugSend`.
    pub debugger: Option<crate::debug::Debugger>,
    /// The key that the configuration names.
    pub owner_key: Option<Zeroizing<[u8; 32]>>,
    /// The host listens for the owner, who is to send that key unless the enclave has kept it.
    pub awaits_key: bool,
    /// Refuse a volume whose root digest is not this one.
    pub pinned_volume_root: Option<[u8; 32]>,
}

impl Launch {
    pub fn has_program(&self) -> bool {
        !(self.is_service && self.args.is_empty())
    }
}

/// What the host's user has asked for by name. A command is refused unless the configuration grants all of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overrides {
    pub user: Option<User>,
    /// As `NAME=value`.
    pub env: Vec<Vec<u8>>,
}

/// The enclave's last word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    /// This and the peak are zero for a production enclave.
    pub system_calls: u64,
    pub peak_memory: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The first program exited with this status.
    Exited(u8),
    /// This signal killed the first program.
    Killed(u8),
    NotStarted(StartError),
    /// The LibOS had to stop, for this reason.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartError {
    NoSuchProgram,
    /// It is neither the configuration's command nor one of its entry points.
    NotAnEntryPoint,
    /// The file is not a program that the verifier signed with this instance's key; the text says how.
    Unverified(String),
    /// The program cannot be started for another reason.
    CannotExecute(String),
    /// The image, the volume or a mount cannot be opened.
    Storage(String),
    /// The host asks for something that the configuration does not allow.
    Refused(String),
}
