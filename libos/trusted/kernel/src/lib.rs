//! The LibOS: Linux's behaviour for SIPs. It is safe Rust throughout; `occlum_platform` does whatever is not.
//!
//! No argument of a system call may make this crate panic, since a panic stops every SIP. It also does no
//! floating-point arithmetic, which would run under the calling SIP's exception masks.
//!
//! The modules are in layers, from the bottom up, and each may use only those of earlier layers. What a lower layer
//! needs from a higher one is registered with it at [boot]. `scripts/check-layers` reads the comments below.
//! docs/internals/kernel.md is the map.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

// Layer: errors.
mod error;

// Layer: the names that all others use.
mod base;

// Layer: arguments, and what needs no lock that sleeps.
mod account;
mod arg;
mod instance;
mod random;

// Layer: clocks.
mod time;

// Layer: scheduling.
mod sched;

// Layer: the host's I/O, and verified programs.
mod hostio;
mod loader;

// Layer: memory.
mod mm;

// Knot: the task core, whose modules use each other.
mod prelude;
mod process;
mod signal;
mod vfs;

// Layer: kinds of files, and other services.
mod debug;
mod identity;
mod ipc;
mod net;
mod poll;
mod system;
mod tty;

// Layer: file systems.
mod fs;

// Layer: shields.
mod shield;

// Layer: system calls.
mod syscall;

// Layer: the programs that the host asks for.
mod command;

// Layer: boot.
mod boot;

// Layer: the machine on which unit tests run.
#[cfg(test)]
mod testing;

pub use boot::main;
#[cfg(feature = "fuzzing")]
pub use loader::fuzzing;
