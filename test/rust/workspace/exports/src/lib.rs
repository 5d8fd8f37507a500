//! A library for C programs.

use std::cell::Cell;

thread_local!(static CALLS: Cell<i32> = const { Cell::new(0) });

/// The quotient. If the division panics, it is minus the number of this thread's calls.
#[unsafe(no_mangle)]
pub extern "C" fn divide(dividend: i32, divisor: i32) -> i32 {
    CALLS.set(CALLS.get() + 1);
    std::panic::catch_unwind(|| dividend / divisor).unwrap_or(-CALLS.get())
}
