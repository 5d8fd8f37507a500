//! The C interface to [`occlum_evidence`]. `include/occlum/attested.h` describes it, and says what callers must ensure.

#![allow(clippy::missing_safety_doc, reason = "the header has the contracts")]

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Command, FromArgMatches};
use occlum_evidence::{Certificate, Policy, Quote};

const MESSAGE_SIZE: usize = 512;

#[repr(C)]
pub struct Error {
    message: [u8; MESSAGE_SIZE],
}

#[repr(C)]
pub struct Identity {
    mrenclave: [u8; 32],
    mrsigner: [u8; 32],
    product_id: u16,
    version: u16,
    debuggable: bool,
    simulated: bool,
}

impl From<&Quote> for Identity {
    fn from(quote: &Quote) -> Self {
        Self {
            mrenclave: quote.report.mrenclave,
            mrsigner: quote.report.mrsigner,
            product_id: quote.report.isvprodid,
            version: quote.report.isvsvn,
            debuggable: quote.is_debuggable(),
            simulated: quote.is_simulated,
        }
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let text = format!("{error:#}");
        let length = text.floor_char_boundary(MESSAGE_SIZE - 1);
        let mut message = [0; MESSAGE_SIZE];
        message[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self { message }
    }
}

/// `place` is null or can be written.
unsafe fn give<T>(place: *mut T, value: impl Into<T>) {
    if !place.is_null() {
        // SAFETY: the caller's promise.
        unsafe { place.write(value.into()) }
    }
}

fn parse_policy(options: Vec<&OsStr>) -> Result<Policy> {
    let command = Policy::augment_args(Command::new("policy")).no_binary_name(true).disable_help_flag(true);
    let matches = command.try_get_matches_from(options).map_err(|error| {
        // What follows the first paragraph is about using a command.
        let text = error.to_string();
        let problem: Vec<_> = text.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
        anyhow!("{}; see `occlum quote verify --help`", problem.join(" ").trim_start_matches("error: "))
    })?;
    let policy = Policy::from_arg_matches(&matches)?;
    policy.require_an_enclave()?;
    Ok(policy)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn occlum_attested_policy_new(options: *const *const c_char, error: *mut Error) -> *mut Policy {
    let mut list = Vec::new();
    // SAFETY: `options` is null, or an array of strings that a null ends.
    unsafe {
        while !options.is_null() && !(*options.add(list.len())).is_null() {
            list.push(OsStr::from_bytes(CStr::from_ptr(*options.add(list.len())).to_bytes()));
        }
    }
    match parse_policy(list) {
        Ok(policy) => Box::into_raw(Box::new(policy)),
        Err(cause) => {
            // SAFETY: `error` is null or can be written.
            unsafe { give(error, cause) };
            ptr::null_mut()
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn occlum_attested_policy_free(policy: Option<Box<Policy>>) {
    drop(policy);
}

fn verify(policy: Option<&Policy>, der: &[u8]) -> Result<Certificate> {
    let policy = policy.context("there is no policy; check the result of occlum_attested_policy_new")?;
    ensure!(!der.starts_with(b"-----BEGIN"), "the certificate is in PEM; pass it in DER");
    let certificate = Certificate::parse(der.to_vec())?;
    policy.check_certificate(&certificate)?;
    Ok(certificate)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn occlum_attested_verify(
    policy: Option<&Policy>,
    der: *const u8,
    size: usize,
    identity: *mut Identity,
    error: *mut Error,
) -> bool {
    // SAFETY: `der` is null or has `size` bytes.
    let der = if der.is_null() { &[] } else { unsafe { slice::from_raw_parts(der, size) } };
    match verify(policy, der) {
        Ok(certificate) => {
            // SAFETY: `identity` is null or can be written.
            unsafe { give(identity, &certificate.quote) };
            true
        }
        Err(cause) => {
            // SAFETY: `error` is null or can be written.
            unsafe { give(error, cause) };
            false
        }
    }
}
