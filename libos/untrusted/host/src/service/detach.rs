//! Leaving the terminal and the caller, and the log that takes their place.
//!
//! The server stays in its caller's job until the enclave is ready, so that whatever goes wrong before then is seen
//! there, and Ctrl-C ends it.

use std::fs::File;
use std::io::{self, Write};
use std::{env, fmt, mem, ptr};

use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::io::uninterrupted;

/// The tie is the calling thread's, which must be the one to [`detach`].
pub fn die_with_parent() -> io::Result<()> {
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

pub fn detach(log: &File) -> io::Result<()> {
    set_parent_process_death_signal(None)?;
    setsid()?;
    env::set_current_dir("/")?;
    let null = File::open("/dev/null")?;
    uninterrupted(|| dup2_stdin(&null))?;
    uninterrupted(|| dup2_stderr(log))?;
    writeln!(io::stdout(), "ready")?;
    uninterrupted(|| dup2_stdout(log))
}

/// Writes a line to standard error, with the time in UTC.
pub fn log(message: fmt::Arguments) {
    // SAFETY: zeros are a valid `tm`, and the calls write only what they are given.
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, .. } = unsafe {
        let mut parts = mem::zeroed();
        libc::gmtime_r(&libc::time(ptr::null_mut()), &raw mut parts);
        parts
    };
    let (year, month) = (tm_year + 1900, tm_mon + 1);
    let line = format!("{year}-{month:02}-{tm_mday:02}T{tm_hour:02}:{tm_min:02}:{tm_sec:02}Z occlum: {message}\n");
    // A full disk is no reason to stop serving.
    let _ = io::stderr().write_all(line.as_bytes());
}
