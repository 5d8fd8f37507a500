//! Scheduling inside the enclave: many strands on a few virtual CPUs, and the ways in which they wait.
//!
//! The LibOS is never pre-empted. A strand gives up its virtual CPU only when it sleeps (in a [`Mutex`] or a wait),
//! when it calls [`give_way`], or on its way back to its SIP. Code that holds a spin lock must not sleep; nor may an
//! [`Observer`]. A debug enclave [checks that](occlum_platform::lock::might_sleep).

mod cpu;
mod line;
#[cfg(test)]
mod model;
mod mutex;
mod observers;
mod queue;
mod strand;
#[cfg(test)]
mod tests;
mod timer;
mod urgency;
mod wait;
mod wakeup;

use core::sync::atomic;

pub use cpu::{
    EventSource, all_cpus, busy_times, cpu_count, has_idle_cpu, is_only_cpu_without_work, run, tick, wake_all_cpus,
    wake_one_cpu, with_wakes_deferred,
};
pub use mutex::{Mutex, MutexGuard};
pub use queue::{has_waiting, has_waiting_here, release_waiting, share_work};
pub use strand::{Strand, charge_caller, current, current_account, give_way, park, yield_now};
pub use timer::{Timer, next_timer, timer_count};
pub use urgency::{exit_before_computing, make_way_for_io, waking_for_io};
pub use wait::{Interruptible, Observer, WaitQueue, sleep_until};
