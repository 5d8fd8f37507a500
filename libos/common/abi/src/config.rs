//! An instance's settings. They are loaded into measured pages, so the enclave can trust them.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::SealingPolicy;
use crate::pool::{MPX_STATE, Pool};
use crate::sgx::XFRM;
use crate::shield::{Secret, Shield};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// With MPX guards; an instance with window guards has dynamic pages instead. [`Self::pool_in`] needs it first.
    pub pool: Option<Pool>,
    /// The Ed25519 key under which programs must be signed.
    pub verifier_key: [u8; 32],
    /// The digest that authenticates the image.
    pub image_root: [u8; 32],
    pub image_key: ImageKey,
    /// The most virtual CPUs, from 1 to [`MAX_CPUS`](crate::layout::MAX_CPUS). The host runs no more than it has CPUs.
    pub cpus: u32,
    /// Bytes of memory for the whole instance. Without a limit, it may use most of the host's.
    pub memory_limit: Option<u64>,
    /// The most threads in the whole instance, up to [`MAX_THREADS`](crate::layout::MAX_THREADS).
    pub max_threads: u32,
    /// The first program's `RLIMIT_STACK`, up to [`MAX_STACK`](crate::layout::MAX_STACK).
    pub stack_size: u64,
    pub command: Option<Command>,
    /// The host may start any program that is one of these absolute paths, or lies under one, with any arguments.
    pub entry_points: Vec<String>,
    /// The first program's environment, as `NAME=value`.
    pub env: Vec<String>,
    /// The variables that the host may set or override; see [`names_variable`].
    pub untrusted_env: Vec<String>,
    /// Mounted in order, after the root, `/dev`, `/proc` and `/tmp`.
    pub mounts: Vec<Mount>,
    /// Whether the instance was built for the simulator, whose sealing keys are no secret from the host.
    pub simulated: bool,
    /// `ISVPRODID`.
    pub product_id: u16,
    /// `ISVSVN`.
    pub version: u16,
    /// Whether the host may read the enclave's memory and trace its system calls.
    pub debuggable: bool,
    pub sealing: SealingPolicy,
    /// Whether the host may run it as a [service](crate::service), and so start programs side by side.
    pub allow_exec: bool,
    /// The users as whom the host may start an entry point, each with its name in the settings. `None` allows any.
    pub users: Option<Vec<(String, User)>>,
    pub loopback: Loopback,
    /// Some program's code holds the bytes of `wrpkru` by chance, so it cannot be run under protection keys.
    pub spells_wrpkru: bool,
    pub shields: Vec<Shield>,
    /// The enclave starts only once the owner has sent all of these, and no other.
    pub secrets: Vec<Secret>,
}

/// Where the host's loopback meets the enclave's. At any other port, a loopback address means a SIP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loopback {
    /// The ports at which the host's clients count as local.
    pub accept_host: Ports,
    /// The ports of the host's loopback that SIPs may reach.
    pub reach_host: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ports {
    All,
    Listed(Vec<u16>),
}

impl Ports {
    pub fn contains(&self, port: u16) -> bool {
        match self {
            Self::All => true,
            Self::Listed(ports) => ports.contains(&port),
        }
    }
}

/// As in `Occlum.json`.
impl fmt::Display for Ports {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => formatter.write_str("\"all\""),
            Self::Listed(ports) => write!(formatter, "{ports:?}"),
        }
    }
}

/// The kinds of guards, by their numbers in a program's note and signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Guards {
    Window = 1,
    Mpx = 2,
}

impl Config {
    /// The pool of an encoded configuration. This allocates nothing.
    pub fn pool_in(encoded: &[u8]) -> Option<Pool> {
        crate::decode(encoded)?
    }

    /// The extended state that the enclave has.
    pub fn xfrm(&self) -> u64 {
        if self.pool.is_some() { XFRM | MPX_STATE } else { XFRM }
    }

    /// Whether it is a production enclave on hardware.
    pub fn hides_memory(&self) -> bool {
        !self.simulated && !self.debuggable
    }

    pub fn is_public(&self) -> bool {
        matches!(self.image_key, ImageKey::Public { .. })
    }

    /// Whether the seal can be enough to start with.
    pub fn may_start_without_key(&self) -> bool {
        self.hides_memory() || self.is_public()
    }

    /// The identity of the one key that the enclave takes from outside.
    pub fn key_id(&self) -> Option<[u8; 32]> {
        match self.image_key {
            ImageKey::Secret { id } => Some(id),
            ImageKey::Public { owner, .. } => owner,
        }
    }
}

/// Whether one of `patterns` is the `name` of a variable, or the start of it and then `*`.
pub fn names_variable(patterns: &[String], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageKey {
    /// The image and the volume are under the key with this identity, which is given at run time.
    Secret { id: [u8; 32] },
    /// Anyone can read the image with `key`, which opens nothing else. The volume is under the seal, and also under the
    /// key whose identity is `owner` once a run has been given that. A key of the host's choice would give it the data.
    Public { key: [u8; 32], owner: Option<[u8; 32]> },
}

/// What a run starts unless the host may choose otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The program's absolute path, then its arguments.
    pub args: Vec<String>,
    /// Whether the host may add arguments after these.
    pub allow_arguments: bool,
    pub user: Option<User>,
    pub directory: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub id: u32,
    pub group: u32,
    /// Sorted.
    pub supplementary: Vec<u32>,
    /// Replaces the value of `HOME`.
    pub home: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// An absolute path in the enclave.
    pub target: String,
    pub kind: MountKind,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    Tmpfs {
        size_limit: Option<u64>,
    },
    /// A plaintext directory of the host. A relative `source` starts at the instance's directory.
    Hostfs {
        source: String,
    },
}
