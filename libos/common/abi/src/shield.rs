//! The settings of shields, and of the secrets that the owner sends at each start.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The name in the image's root under which each shield has its program and its `etc`.
pub const IMAGE_DIRECTORY: &str = "shields";
/// The name in the volume's root under which each has its data. It is hidden even from an instance without shields, so
/// that no program can plant what a later build's shield would trust, or read what an earlier one's has left.
pub const DATA_DIRECTORY: &str = ".occlum-shields";
pub const PROGRAM: &str = "program";
pub const SECRETS_DIRECTORY: &str = "/run/secrets";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shield {
    pub name: String,
    pub scope: Scope,
    /// The effective user ids that may connect. `None` allows any.
    pub users: Option<Vec<u32>>,
    /// The programs that may connect, by paths that have no symbolic links. `None` allows any.
    pub programs: Option<Vec<String>>,
    pub allowed: Allowed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// One copy serves every caller.
    Instance,
    /// Each connection has a copy of its own, which `fork` copies again.
    Process,
}

/// What a shield may use besides memory, time, threads and random numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub files: bool,
    pub network: bool,
    pub attestation: bool,
}

/// A file of [`SECRETS_DIRECTORY`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    /// `NAME` for one of the programs', and `SHIELD/NAME` for a shield's.
    pub name: String,
    /// The user and the group that own the file.
    pub owner: (u32, u32),
}
