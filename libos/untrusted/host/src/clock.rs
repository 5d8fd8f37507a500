//! Tells the enclave how to turn the CPU's time-stamp counter into the time, so that reading a clock takes no exit.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use occlum_abi::shared::{CLOCK_EPOCH, CLOCK_SCALE, CLOCK_TICKS, CLOCK_TIME, CLOCK_VERSION};
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::shared::Shared;

/// Nanoseconds that must have passed for the first estimate of the counter's rate, and between later ones.
const FIRST_SPAN: u64 = 100_000;
const UPDATE_INTERVAL: u64 = 1_000_000;

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn monotonic() -> u64 {
    read(ClockId::Monotonic)
}

pub fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as i64, tv_nsec: duration.subsec_nanos().into() }
}

/// The counter and the clocks at one moment.
#[derive(Clone, Copy)]
struct Sample {
    ticks: u64,
    time: u64,
    epoch: u64,
}

impl Sample {
    /// The quickest of a few tries, since the thread may be pre-empted in the middle of one.
    fn take() -> Self {
        // SAFETY: only reads the counter.
        let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
        let once = |_| {
            let (before, time, real, after) = (ticks(), monotonic(), read(ClockId::Realtime), ticks());
            (after.wrapping_sub(before), Self { ticks: before, time, epoch: real.saturating_sub(time) })
        };
        (0..3).map(once).min_by_key(|(duration, _)| *duration).expect("there are three").1
    }
}

pub struct Clock {
    first: Sample,
    /// The time of the last update.
    published: Mutex<u64>,
}

impl Clock {
    pub fn start() -> Self {
        Self { first: Sample::take(), published: Mutex::new(0) }
    }

    /// Makes the first estimate, or a better one if the last is not recent.
    pub fn publish(&self, shared: &Shared) {
        let Ok(mut published) = self.published.try_lock() else { return };
        if *published != 0 && monotonic() - *published < UPDATE_INTERVAL {
            return;
        }
        let now = std::iter::repeat_with(Sample::take)
            .find(|now| now.time - self.first.time >= FIRST_SPAN)
            .expect("time passes");
        let scale = (u128::from(now.time - self.first.time) << 32)
            / u128::from(now.ticks.wrapping_sub(self.first.ticks).max(1));
        shared.word(CLOCK_VERSION).fetch_add(1, Release);
        for (word, value) in
            [(CLOCK_TICKS, now.ticks), (CLOCK_TIME, now.time), (CLOCK_SCALE, scale as u64), (CLOCK_EPOCH, now.epoch)]
        {
            shared.word(word).store(value, Release);
        }
        shared.word(CLOCK_VERSION).fetch_add(1, Release);
        *published = now.time;
    }
}
