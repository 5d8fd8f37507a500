//! `occlum run --trace`: one line for each system call, signal and exit, in the manner of strace.

use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use occlum_platform::host;

use crate::prelude::*;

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
