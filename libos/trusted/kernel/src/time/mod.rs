//! Times and durations. They are nanoseconds in a `u64`, never more than [`MAX`].

mod spec;

pub use occlum_platform::clock::{MAX, monotonic};
pub use spec::{Itimerspec, Setting, Timespec, Timeval};

pub const SECOND: u64 = 1_000_000_000;

/// Nanoseconds since 1970.
pub fn realtime() -> u64 {
    (monotonic() + occlum_platform::clock::epoch()).min(MAX)
}

/// A moment on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn after(duration: u64) -> Self {
        Self(monotonic() + duration.min(MAX))
    }

    /// On the monotonic clock.
    pub fn time(self) -> u64 {
        self.0
    }

    pub fn has_passed(self) -> bool {
        self.remaining() == 0
    }

    pub fn remaining(self) -> u64 {
        self.0.saturating_sub(monotonic()).min(MAX)
    }
}
