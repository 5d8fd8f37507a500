//! Linux's structures for times.

use super::{Deadline, MAX, SECOND};
use crate::arg::{UserMemory, UserPtr};
use crate::base::*;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Timespec {
    pub seconds: i64,
    pub nanoseconds: i64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Timeval {
    pub seconds: i64,
    pub microseconds: i64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Itimerspec {
    interval: Timespec,
    value: Timespec,
}

/// When a timer expires, and how often after that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// The time of the next expiration, or until it; zero if the timer is off.
    pub value: u64,
    pub interval: u64,
}

impl Timespec {
    pub fn from_nanoseconds(time: u64) -> Self {
        Self { seconds: (time / SECOND) as i64, nanoseconds: (time % SECOND) as i64 }
    }

    pub fn to_nanoseconds(self) -> Result<u64> {
        match (u64::try_from(self.seconds), u64::try_from(self.nanoseconds)) {
            (Ok(seconds), Ok(part @ ..SECOND)) => Ok(seconds.saturating_mul(SECOND).saturating_add(part).min(MAX)),
            _ => Err(EINVAL.because("the time is negative, or its fraction is a second or more")),
        }
    }
}

impl Timeval {
    pub fn from_nanoseconds(time: u64) -> Self {
        Self { seconds: (time / SECOND) as i64, microseconds: (time % SECOND / 1000) as i64 }
    }

    pub fn to_nanoseconds(self) -> Result<u64> {
        Timespec { seconds: self.seconds, nanoseconds: self.microseconds.saturating_mul(1000) }.to_nanoseconds()
    }
}

impl Itimerspec {
    pub fn to_setting(self) -> Result<Setting> {
        Ok(Setting { value: self.value.to_nanoseconds()?, interval: self.interval.to_nanoseconds()? })
    }
}

impl From<Setting> for Itimerspec {
    fn from(setting: Setting) -> Self {
        Self {
            interval: Timespec::from_nanoseconds(setting.interval),
            value: Timespec::from_nanoseconds(setting.value),
        }
    }
}

impl UserPtr<Timespec> {
    /// The end of a timeout that starts now. A null pointer means that there is none.
    pub fn read_timeout(self, memory: &impl UserMemory) -> Result<Deadline> {
        self.read_optional(memory)?.map_or(Ok(Deadline::NEVER), |timeout| timeout.to_nanoseconds().map(Deadline::after))
    }
}
