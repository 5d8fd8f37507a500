//! Signal numbers, and sets of them.

use core::fmt;
use core::ops::{BitAnd, BitOr, Not};

use linux_raw_sys::general as linux;

use crate::prelude::*;

const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

/// From 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(u8);

macro_rules! signals {
    ($($name:ident = $linux:ident),*) => { $(pub const $name: Self = Self(linux::$linux as u8);)* };
}

impl Signal {
    signals!(HUP = SIGHUP, ILL = SIGILL, TRAP = SIGTRAP, BUS = SIGBUS, FPE = SIGFPE, KILL = SIGKILL, SEGV = SIGSEGV);
    signals!(PIPE = SIGPIPE, ALRM = SIGALRM, CHLD = SIGCHLD, CONT = SIGCONT, STOP = SIGSTOP, TSTP = SIGTSTP);
    signals!(TTIN = SIGTTIN, TTOU = SIGTTOU, URG = SIGURG, XCPU = SIGXCPU, XFSZ = SIGXFSZ, VTALRM = SIGVTALRM);
    signals!(
        PROF = SIGPROF,
        WINCH = SIGWINCH,
        INT = SIGINT,
        QUIT = SIGQUIT,
        TERM = SIGTERM,
        ABRT = SIGABRT,
        SYS = SIGSYS,
        IO = SIGIO
    );

    pub fn new(number: i32) -> Result<Self> {
        if (1..=64).contains(&number) { Ok(Self(number as u8)) } else { Err(EINVAL.because("no such signal")) }
    }

    /// For arguments in which zero means no signal.
    pub fn or_none(number: i32) -> Result<Option<Self>> {
        if number == 0 { Ok(None) } else { Self::new(number).map(Some) }
    }

    pub fn number(self) -> i32 {
        self.0.into()
    }

    pub(super) fn index(self) -> usize {
        usize::from(self.0 - 1)
    }

    /// Real-time signals queue up; of the others, one of each can be pending.
    pub fn is_real_time(self) -> bool {
        self.index() >= NAMES.len()
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.get(self.index()) {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "SIGRT_{}", self.index() - NAMES.len()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const UNBLOCKABLE: Self = Self::of(&[Signal::KILL, Signal::STOP]);
    pub(super) const STOPS: Self = Self::of(&[Signal::STOP, Signal::TSTP, Signal::TTIN, Signal::TTOU]);
    pub const FAULTS: Self = Self::of(&[Signal::SEGV, Signal::BUS, Signal::ILL, Signal::TRAP, Signal::FPE]);
    /// Those of which a process on Linux dies with a core dump.
    pub const DUMP_CORE: Self =
        Self(Self::FAULTS.0 | Self::of(&[Signal::QUIT, Signal::ABRT, Signal::XCPU, Signal::XFSZ, Signal::SYS]).0);
    pub(super) const IGNORED_BY_DEFAULT: Self = Self::of(&[Signal::CHLD, Signal::CONT, Signal::URG, Signal::WINCH]);

    pub const fn of(mut signals: &[Signal]) -> Self {
        let mut bits = 0;
        while let [signal, rest @ ..] = signals {
            (bits, signals) = (bits | 1 << (signal.0 - 1), rest);
        }
        Self(bits)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, signal: Signal) -> bool {
        self.0 >> signal.index() & 1 != 0
    }

    pub fn lowest(self) -> Option<Signal> {
        (!self.is_empty()).then(|| Signal(self.0.trailing_zeros() as u8 + 1))
    }
}

impl From<Signal> for SignalSet {
    fn from(signal: Signal) -> Self {
        Self::of(&[signal])
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for SignalSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl UserPtr<SignalSet> {
    /// Checks the size that a system call is given along with a set.
    pub fn sized(self, size: usize) -> Result<Self> {
        if size == size_of::<SignalSet>() { Ok(self) } else { Err(EINVAL.because("a set of signals has 8 bytes")) }
    }
}
