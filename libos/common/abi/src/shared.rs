//! The host memory that the enclave reads and writes. It starts with a page of 8-byte words, whose offsets are given
//! here, and goes on with one buffer for each virtual CPU, and the buffers of the [rings](crate::ring).

use crate::{PAGE, ring};

/// [`Event`](event) bits that the host has posted. The enclave takes them by swapping in zero.
pub const EVENTS: u64 = 0;
/// How many virtual CPUs the host runs.
pub const CPUS: u64 = 8;
/// Bytes of memory that the host has.
pub const MEMORY: u64 = 16;
/// Not zero if the host executes no new page until it has [inspected](crate::inspector) it.
pub const SEALS_CODE: u64 = 24;

/// The clock, which the host changes only while `CLOCK_VERSION` is odd. The monotonic time in nanoseconds is
/// `CLOCK_TIME + ((rdtsc - CLOCK_TICKS) * CLOCK_SCALE >> 32)`, and the real time is `CLOCK_EPOCH` more.
pub const CLOCK_VERSION: u64 = 64;
pub const CLOCK_TICKS: u64 = 72;
pub const CLOCK_TIME: u64 = 80;
pub const CLOCK_SCALE: u64 = 88;
pub const CLOCK_EPOCH: u64 = 96;

/// The most bytes that one host call carries.
pub const BUFFER_SIZE: usize = 4 << 20;

pub const fn buffer(cpu: u32) -> u64 {
    PAGE + cpu as u64 * BUFFER_SIZE as u64
}

pub const RECEIVE_BUFFERS: u64 = buffer(crate::layout::MAX_CPUS);

pub const fn receive_buffer(number: u16) -> u64 {
    RECEIVE_BUFFERS + number as u64 * ring::RECEIVE_STRIDE
}

/// The memory from which the enclave allocates all other buffers. Only the pages that it touches cost anything.
pub const BUFFER_HEAP: u64 = receive_buffer(ring::RECEIVE_BUFFERS).next_multiple_of(PAGE);
pub const BUFFER_HEAP_SIZE: u64 = 2 << 30;

/// Where the volume's log is mapped, as far as it is [reserved](crate::call::Call::ReserveLog).
pub const LOG: u64 = BUFFER_HEAP + BUFFER_HEAP_SIZE;
pub const LOG_SIZE: u64 = 32 << 20;

pub const SIZE: u64 = LOG + LOG_SIZE;

/// Bits of the [`EVENTS`] word. Each is only a hint that something is worth looking at.
pub mod event {
    /// The host has an [order](crate::service::Order).
    pub const ORDERS: u64 = 1;
    /// Bit `n`, from 1 to 31, asks for signal `n` to be passed on to the first program.
    pub const SIGNALS: u64 = 0xFFFF_FFFE;
    /// Signal bits that are shifted by this are for the foreground job of the host's terminal.
    pub const FOREGROUND_SHIFT: u32 = 32;
}
