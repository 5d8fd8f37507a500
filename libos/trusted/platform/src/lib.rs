//! Every `unsafe` operation of the enclave, behind interfaces that the kernel can use from safe code: entry and exit,
//! the gate, context switches, pages, and the memory of SIPs and of the host.
//!
//! Two rules hold throughout. No Rust reference ever points at memory that a SIP or the host can change. And the LibOS
//! is never pre-empted: an interruption only sets a flag, so code stays on its virtual CPU until it suspends its fiber.

#![no_std]

extern crate alloc;

#[cfg(all(feature = "fake", feature = "runtime"))]
compile_error!("the enclave image must not hold the fake platform, which makes code without a signature");

pub mod area;
pub mod backend;
mod bases;
pub mod clock;
pub mod code;
#[cfg(feature = "contention")]
pub mod contention;
mod context;
mod copy;
pub mod cpu;
mod domain;
mod entry;
mod exception;
#[cfg(feature = "fake")]
pub mod fake;
pub mod fiber;
mod fpu;
mod gate;
pub mod gcm;
mod guards;
pub mod heap;
pub mod host;
pub mod keys;
pub mod lock;
mod mpx;
mod page_map;
pub mod pages;
#[cfg(feature = "runtime")]
mod runtime;
pub mod shared_lock;
pub mod sharing;
mod stop;
mod window;
mod x86;

pub use code::Code;
pub use context::{Context, Registers, Trap};
pub use domain::{Domain, ResumePoint};
pub use entry::{config, run_cpu};
pub use exception::{Exception, Memory};
pub use fpu::FpuControls;
pub use mpx::Snapshot;
pub use occlum_abi::sgx::vector;
pub use pages::OutOfMemory;
pub use stop::Stop;
pub use window::{Inaccessible, Page, Parked, Promise, STEP, Side, Window};

/// Defines the enclave's entry into Rust: every virtual CPU calls `$main`, which must not return.
#[macro_export]
macro_rules! enclave_main {
    ($main:path) => {
        // SAFETY: only the entry code refers to this name, and it passes what `run_cpu` requires.
        #[unsafe(no_mangle)]
        extern "C" fn occlum_start(shared: u64) -> ! {
            $crate::run_cpu(shared, $main)
        }
    };
}
