//! Checks quotes, and the certificates that carry them. `occlum quote`, `occlum provision` and the C library for
//! clients all decide with this code. It opens no connection.

#![forbid(unsafe_code)]

mod certificate;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod policy;
mod quote;
mod signature;
mod tagged;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use occlum_output::quoted;

pub use crate::certificate::{Certificate, public_key_of};
pub use crate::policy::{Expected, Policy, Trust};
pub use crate::quote::{Fields, Quote};

/// More than any quote, collateral or certificate holds, so that a wrong path to a device is refused at once.
const MAX_FILE_SIZE: u64 = 1 << 20;

/// Reads a file, or standard input for "-".
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let failure = || format!("cannot read {}", quoted(path));
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).with_context(failure)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes).with_context(failure)? as u64 > MAX_FILE_SIZE {
        bail!("{} holds more than 1 MiB; check the path", quoted(path));
    }
    Ok(bytes)
}
