//! An instance's settings. They are loaded into measured pages, so the enclave can trust them.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::SealingPolicy;
use crate::pool::{MPX_STATE, Pool};
use crate::sgx::XFRM;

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
    /// The first program must be one of these absolute paths, or lie under one.
    pub entry_points: Vec<String>,
    /// The first program's environment, as `NAME=value`.
    pub env: Vec<String>,
    /// Names of the variables that the host may set or override.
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
    pub loopback: Loopback,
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

    /// Whether the image's key opens the volume, beside the sealing key. The default key lies on the host's disk, so it
    /// does that only for an enclave that has no secrets from the host anyway.
    pub fn image_key_opens_volume(&self) -> bool {
        self.debuggable || matches!(self.image_key, ImageKey::Owner { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageKey {
    /// The key itself. It lies on the host's disk, so the image is authentic but not secret.
    Default([u8; 32]),
    /// The identity of an owner's key, which must be given at run time.
    Owner { id: [u8; 32] },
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
