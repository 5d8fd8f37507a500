//! Signals.
//!
//! A thread notices them on its way back to its SIP, and whenever it waits. A wait ends only for a signal that has a
//! handler, which the thread has by then taken for itself, or because the thread must exit. Ignored signals and stops
//! are dealt with inside the wait, so a system call never sees them.

mod action;
mod deliver;
mod exception;
pub mod frame;
mod info;
pub mod kill;
mod pending;
mod send;
mod set;
pub mod stack;
pub mod syscalls;
#[cfg(test)]
mod tests;
mod tracer;

pub use action::{Action, Actions};
pub use deliver::TaskSignals;
pub use info::{Info, RawInfo};
pub use pending::{Signals, ThreadSignals};
pub use send::Stop;
pub use set::{Signal, SignalSet};
pub use tracer::{Tracer, register_tracer, tracer};
