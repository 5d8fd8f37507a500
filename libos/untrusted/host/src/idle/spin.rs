//! For how long the listener keeps looking after it has sent replies, before it sleeps. A client that finds its server
//! awake is spared waking a halted CPU, which repays the exit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Nanoseconds. The time halves whenever nothing comes, as when the client is far away or needs this very core.
const LONGEST: u64 = 60_000;
const SHORTEST: u64 = 10_000;
/// After it has stopped spinning, it tries once in this many times.
const PROBE_EVERY: u32 = 64;

pub struct Spin {
    time: AtomicU64,
    skipped: AtomicU32,
}

impl Default for Spin {
    fn default() -> Self {
        Self { time: AtomicU64::new(LONGEST), skipped: AtomicU32::new(0) }
    }
}

impl Spin {
    pub fn time(&self) -> u64 {
        match self.time.load(Relaxed) {
            time if time >= SHORTEST => time,
            _ if (self.skipped.fetch_add(1, Relaxed) + 1).is_multiple_of(PROBE_EVERY) => LONGEST,
            _ => 0,
        }
    }

    pub fn learn(&self, was_worth_it: bool) {
        self.time.store(if was_worth_it { LONGEST } else { self.time.load(Relaxed) / 2 }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spinning_in_vain_costs_little_and_starts_again_when_it_pays() {
        let spin = Spin::default();
        let spend = |pays| Some(spin.time()).filter(|&time| time > 0).inspect(|_| spin.learn(pays)).unwrap_or(0);
        assert!((0..1000).map(|_| spend(false)).sum::<u64>() < 1000 * LONGEST / 50);
        (0..PROBE_EVERY).for_each(|_| _ = spend(true));
        assert_eq!(spin.time(), LONGEST);
    }
}
