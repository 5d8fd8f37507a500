//! Scheduling inside the enclave: many strands on a few virtual CPUs, and the ways in which they wait.
//!
//! The LibOS is never pre-empted. A strand gives up its virtual CPU only when it sleeps (in a [`Mutex`] or a wait), when
//! it calls [`give_way`], or on its way back to its SIP.
//! Code that holds a [`SpinLock`] must not sleep; nor may an [`Observer`].

mod cpu;
mod mutex;
mod queue;
mod strand;
mod wait;

pub use cpu::{all_cpus, busy_times, cpu_count, run, tick, wake_one_cpu};
pub use mutex::{Mutex, MutexGuard};
pub use occlum_platform::lock::SpinLock;
pub use queue::{release_waiting, share_work};
pub use strand::{Strand, current, give_way, park, yield_now};
pub use wait::{Observer, WaitQueue, sleep_until};
