//! The LibOS: Linux's behaviour for SIPs. It is safe Rust throughout; `occlum_platform` does whatever is not.
//!
//! No argument of a system call may make this crate panic, since a panic stops every SIP. It also does no
//! floating-point arithmetic, which would run under the calling SIP's exception masks.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod boot;
mod command;
mod debug;
mod error;
mod hostio;
mod identity;
mod ipc;
mod loader;
mod mm;
mod net;
mod process;
mod random;
mod sched;
mod signal;
mod syscall;
mod system;
mod time;
mod tty;
mod vfs;

pub use boot::main;
#[cfg(feature = "fuzzing")]
pub use loader::fuzzing;

/// What nearly every module uses.
mod prelude {
    pub use alloc::boxed::Box;
    pub use alloc::sync::{Arc, Weak};
    pub use alloc::vec;
    pub use alloc::vec::Vec;

    pub use bytemuck::{Pod, Zeroable};

    pub use crate::error::errno::*;
    pub use crate::error::{Errno, Error, Result};
    pub use crate::mm::{UserPtr, UserStr};
    pub use crate::process::{Pid, Task};
    pub use crate::sched::{Mutex, SpinLock, WaitQueue};
    pub use crate::time::Deadline;
}
