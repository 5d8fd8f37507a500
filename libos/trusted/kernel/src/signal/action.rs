//! What a process does about each signal.

use linux_raw_sys::general as linux;

use super::{Signal, SignalSet};
use crate::prelude::*;

const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Action {
    pub(super) handler: u64,
    flags: u64,
    pub(super) restorer: u64,
    pub(super) mask: SignalSet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Ignore,
    Stop,
    Kill,
    Handle,
}

impl Action {
    pub(super) fn has(self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub(super) fn effect(self, signal: Signal) -> Effect {
        match self.handler {
            IGNORE => Effect::Ignore,
            DEFAULT if SignalSet::IGNORED_BY_DEFAULT.contains(signal) => Effect::Ignore,
            DEFAULT if SignalSet::STOPS.contains(signal) => Effect::Stop,
            DEFAULT => Effect::Kill,
            _ => Effect::Handle,
        }
    }

    /// Whether the process has asked to ignore the signal, as opposed to that being the default.
    pub fn is_ignored(self) -> bool {
        self.handler == IGNORE
    }

    pub fn is_handled(self) -> bool {
        self.handler > IGNORE
    }

    /// For `SIGCHLD`: whether it is sent when a child stops or continues.
    pub fn wants_stops(self) -> bool {
        !self.is_ignored() && !self.has(linux::SA_NOCLDSTOP)
    }

    /// For `SIGCHLD`: whether children are reaped without a `wait`.
    pub fn reaps_children(self) -> bool {
        self.is_ignored() || self.has(linux::SA_NOCLDWAIT)
    }
}

/// A child shares its parent's table until either changes it. Most programs never make one.
#[derive(Clone, Default)]
pub struct Actions(Option<Arc<[Action; 64]>>);

impl Actions {
    pub fn get(&self, signal: Signal) -> Action {
        self.0.as_ref().map_or_else(Action::default, |table| table[signal.index()])
    }

    pub(super) fn set(&mut self, signal: Signal, action: Action) {
        let action = Action { mask: action.mask & !SignalSet::UNBLOCKABLE, ..action };
        if action != self.get(signal) {
            Arc::make_mut(self.0.get_or_insert_with(|| Arc::new([Action::default(); 64])))[signal.index()] = action;
        }
    }

    pub(super) fn reset(&mut self, signal: Signal) {
        self.set(signal, Action { handler: DEFAULT, ..self.get(signal) });
    }

    /// What `exec` does: ignored signals stay ignored, and nothing else is kept.
    pub fn reset_handlers(&mut self) {
        let Some(old) = self.0.take().filter(|table| table.iter().any(|action| action.is_ignored())) else { return };
        let reset = |action: Action| Action {
            handler: if action.is_ignored() { IGNORE } else { DEFAULT },
            ..Action::default()
        };
        self.0 = Some(Arc::new(old.map(reset)));
    }
}
