//! Where a debugger comes in. Everything hangs on paths that signals take anyway, so a run without one pays nothing.

use spin::Once;

use super::{Info, Signal};
use crate::prelude::*;

/// All but `wants` may hold the thread for as long as they like.
pub trait Tracer: Sync {
    /// Whether a thread must take this fatal signal itself, so that it can be shown.
    fn wants(&self, signal: Signal) -> bool;

    /// For a thread that is about to run its first instruction, or a new program's, or has loaded a shared object.
    fn announce(&self, task: &Task);

    /// Holds the thread if `info`, which it has just taken, asks for a pause. Returns whether it did.
    fn pause_if_asked(&self, task: &Task, info: &Info) -> bool;

    /// Shows a fault or a fatal signal before it acts. Returns whether the thread is to go on without it.
    fn withholds(&self, task: &Task, info: &Info) -> bool;

    /// Shows the thread whose signal is ending its process.
    fn report_crash(&self, task: &Task, info: &Info);
}

static TRACER: Once<&dyn Tracer> = Once::new();

pub fn register_tracer(tracer: &'static dyn Tracer) {
    TRACER.call_once(|| tracer);
}

#[inline]
pub fn tracer() -> Option<&'static dyn Tracer> {
    TRACER.get().copied()
}
