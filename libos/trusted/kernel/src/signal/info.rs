//! What is known about a signal: `siginfo_t`.

use linux_raw_sys::general as linux;

use super::{Signal, SignalSet};
use crate::prelude::*;
use crate::process::usage::CLOCK_TICK;
use crate::process::{Event, ExitStatus, Process};

#[derive(Clone, Copy, Debug)]
pub struct Info {
    pub signal: Signal,
    pub errno: i32,
    pub code: i32,
    /// The union, whose meaning depends on the signal and the code.
    pub fields: [u64; 4],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RawInfo {
    signal: i32,
    errno: i32,
    code: i32,
    padding: i32,
    fields: [u64; 4],
    unused: [u64; 10],
}

fn pair(low: i32, high: u32) -> u64 {
    u64::from(low as u32) | u64::from(high) << 32
}

impl Info {
    fn new(signal: Signal, code: i32, fields: [u64; 4]) -> Self {
        Self { signal, errno: 0, code, fields }
    }

    pub fn from_kernel(signal: Signal) -> Self {
        Self::new(signal, linux::SI_KERNEL as i32, [0; 4])
    }

    pub fn from_process(signal: Signal, sender: &Process) -> Self {
        Self::new(signal, linux::SI_USER as i32, [pair(sender.id, sender.credentials().user.real), 0, 0, 0])
    }

    /// What a SIP made up for `sigqueue`.
    pub(super) fn from_raw(signal: Signal, raw: RawInfo) -> Self {
        Self { signal, errno: raw.errno, code: raw.code, fields: raw.fields }
    }

    pub(super) fn fault(signal: Signal, code: u32, address: u64) -> Self {
        Self::new(signal, code as i32, [address, 0, 0, 0])
    }

    pub fn from_timer(signal: Signal, timer: i32, overruns: u64, value: u64) -> Self {
        Self::new(signal, linux::SI_TIMER, [pair(timer, overruns.min(i32::MAX as u64) as u32), value, 0, 0])
    }

    /// For `mq_notify`.
    pub fn about_message(signal: Signal, sender: &Process, value: u64) -> Self {
        Self::new(signal, linux::SI_MESGQ, [pair(sender.id, sender.credentials().user.real), value, 0, 0])
    }

    /// `code` is a `POLL_*` value, and `events` are `poll`'s.
    pub fn about_file(signal: Signal, code: u32, events: u32, fd: i32) -> Self {
        // A signal that has codes of its own would be misread.
        let has_codes = SignalSet::FAULTS.contains(signal) || signal == Signal::CHLD;
        Self::new(signal, if has_codes { linux::SI_SIGIO } else { code as i32 }, [events.into(), fd as u64, 0, 0])
    }

    pub fn about_child(signal: Signal, child: &Process, event: Event) -> Self {
        let (code, status) = match event {
            Event::Ended(ExitStatus::Exited(code)) => (linux::CLD_EXITED, code.into()),
            Event::Ended(ExitStatus::Killed(signal)) => (linux::CLD_KILLED, signal.number()),
            Event::Stopped(signal) => (linux::CLD_STOPPED, signal.number()),
            Event::Continued => (linux::CLD_CONTINUED, Signal::CONT.number()),
        };
        let who = pair(child.id, child.credentials().user.real);
        Self::new(signal, code as i32, [who, status as u64, child.cpu_time() / CLOCK_TICK, 0])
    }

    /// The id and the count of overruns of the POSIX timer that sent it, if one did.
    pub fn timer(&self) -> Option<(i32, u32)> {
        (self.code == linux::SI_TIMER).then_some((self.fields[0] as i32, (self.fields[0] >> 32) as u32))
    }
}

impl From<Info> for RawInfo {
    fn from(Info { signal, errno, code, fields }: Info) -> Self {
        Self { signal: signal.number(), errno, code, fields, ..Self::zeroed() }
    }
}
