//! What the enclave and its host exchange: plain data, and the addresses and numbers that both must agree on.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod attestation;
pub mod call;
mod config;
pub mod debug;
pub mod descriptor;
pub mod hostfs;
pub mod inspector;
mod launch;
pub mod layout;
pub mod option;
pub mod pool;
pub mod ring;
mod seal;
pub mod service;
pub mod sgx;
pub mod shared;
pub mod shield;
pub mod socket;
pub mod translation;
pub mod xdp;

use alloc::vec::Vec;

pub use config::{Command, Config, Guards, ImageKey, Loopback, Mount, MountKind, Ports, User, names_variable};
pub use launch::{Launch, MAX_RESOLV_CONF, Outcome, Overrides, Report, StartError};
pub use seal::{Derivation, Mismatch, Seal, SealingPolicy};

/// The size of a page, and of a block of the image or volume.
pub const PAGE: u64 = 4096;

/// The encoding of every structured value that crosses the enclave's boundary.
pub fn encode<T: serde::Serialize>(value: &T) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data can always be encoded")
}

/// The inverse of [`encode`]. Bytes after the value are ignored.
pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}
