//! `occlum run --trace`: one line for each system call, signal and exit, in the manner of strace.

use alloc::string::String;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use occlum_platform::host;
use syscalls::Sysno;

use super::{Arg, Hex, table};
use crate::prelude::*;

/// How much of a string, and of a buffer, a line shows.
pub(super) const MAX_STRING: usize = 256;
const MAX_BYTES: usize = 32;

static ON: AtomicBool = AtomicBool::new(false);

pub fn turn_on() {
    ON.store(true, Relaxed);
}

#[inline]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Prints a line about `task`, if the trace is on.
pub fn note(task: &Task, text: fmt::Arguments) {
    if is_on() {
        host::log(alloc::format!("[pid {}] {text}\n", task.thread.id()).as_bytes());
    }
}

/// A call's arguments, as they are being written out.
pub struct Line<'a> {
    pub task: &'a Task,
    /// What the call returned, if it has succeeded.
    pub result: Option<usize>,
    /// The argument after the one that is being written.
    pub next_register: u64,
    text: String,
}

impl Write for Line<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.write_str(text)
    }
}

impl Line<'_> {
    pub fn quoted(&mut self, bytes: &[u8], whole: bool) -> fmt::Result {
        write!(self, "\"{}\"{}", bytes.escape_ascii(), if whole { "" } else { "..." })
    }

    pub fn bytes_at(&mut self, address: u64, length: usize) -> fmt::Result {
        match UserPtr::<u8>::new(address).read_vec(self.task, length.min(MAX_BYTES)) {
            Ok(bytes) => self.quoted(&bytes, length <= MAX_BYTES),
            Err(_) => Hex(address).trace(self),
        }
    }

    pub fn flags<F: bitflags::Flags<Bits = u32>>(&mut self, flags: F) -> fmt::Result {
        let mut separator = "";
        let mut names = flags.iter_names();
        for (name, _) in names.by_ref() {
            write!(self, "{}{name}", core::mem::replace(&mut separator, "|"))?;
        }
        match names.remaining().bits() {
            0 if separator.is_empty() => self.write_str("0"),
            0 => Ok(()),
            unknown => write!(self, "{separator}{unknown:#x}"),
        }
    }
}

fn describe(task: &Task, number: u64, registers: &[u64; 6], result: Option<usize>) -> String {
    let mut line = Line { task, result, next_register: 0, text: String::new() };
    let name = table::identify(number).map_or_else(|| alloc::format!("syscall_{number:#x}"), |call| call.name().into());
    // Writing to a string cannot fail.
    let _ = table::trace(&mut line, number, registers);
    alloc::format!("{name}({})", line.text)
}

#[cold]
pub(super) fn call(task: &Task, number: u64, registers: &[u64; 6]) -> Result<usize> {
    let call = table::identify(number);
    // These take away the memory that their arguments are in.
    let before = matches!(call, Some(Sysno::execve | Sysno::execveat)).then(|| describe(task, number, registers, None));
    let result = table::call(task, number, registers);
    let text = before.unwrap_or_else(|| describe(task, number, registers, result.ok()));
    match (result, call) {
        (Ok(_), Some(Sysno::exit | Sysno::exit_group)) => note(task, format_args!("{text} = ?")),
        (Ok(value), Some(Sysno::mmap | Sysno::mremap | Sysno::brk)) => note(task, format_args!("{text} = {value:#x}")),
        (Ok(value), _) => note(task, format_args!("{text} = {}", value as isize)),
        (Err(Error { errno: errno @ (ERESTARTSYS | ERESTARTNOINTR), reason }), _) => {
            note(task, format_args!("{text} = ? {errno} ({reason})"))
        }
        (Err(Error { errno, reason }), _) => note(task, format_args!("{text} = -1 {errno} ({reason})")),
    }
    result
}
