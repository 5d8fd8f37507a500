//! The way out of a program that does not react to Ctrl-C.
//!
//! A program has reacted once it has written something and then turned to the terminal for input, as a shell does when
//! it shows a new prompt. After an interrupt to which there was no reaction, each further one takes a harsher step.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use libc::{SIGINT, SIGKILL};

use super::signals::event_bit;

/// How long a program has to react before a step is taken.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    KillForeground,
    KillFirstProgram,
    /// The LibOS itself does not react.
    Abandon,
}

#[derive(Default)]
struct State {
    interrupted: bool,
    has_written: bool,
    next_step_at: Option<Instant>,
    last_step: Option<Step>,
}

#[derive(Default)]
pub struct Escape(Mutex<State>);

impl Escape {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the process")
    }

    /// Adds the step that is due, if any, to the event bits that have `arrived`. Gives nothing if that is the last one.
    pub(super) fn escalate(&self, arrived: u64) -> Option<u64> {
        if arrived & (event_bit(SIGINT, false) | event_bit(SIGINT, true)) != 0 {
            self.note_interrupt();
        }
        match self.take_due_step() {
            None => Some(arrived),
            Some(Step::KillForeground) => Some(arrived | event_bit(SIGKILL, true)),
            Some(Step::KillFirstProgram) => Some(arrived | event_bit(SIGKILL, false)),
            Some(Step::Abandon) => None,
        }
    }

    fn note_interrupt(&self) {
        let mut state = self.state();
        if state.interrupted {
            state.next_step_at.get_or_insert(Instant::now() + GRACE);
        }
        state.interrupted = true;
    }

    pub fn awaits_output(&self) -> bool {
        self.state().interrupted
    }

    pub fn note_output(&self) {
        let mut state = self.state();
        state.has_written = state.interrupted;
    }

    pub fn note_input(&self) {
        let mut state = self.state();
        if state.has_written {
            *state = State::default();
        }
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.state().next_step_at.map(|time| time.saturating_duration_since(Instant::now()))
    }

    fn take_due_step(&self) -> Option<Step> {
        let mut state = self.state();
        state.next_step_at.take_if(|time| *time <= Instant::now())?;
        state.last_step = Some(match state.last_step {
            None => Step::KillForeground,
            Some(Step::KillForeground) => Step::KillFirstProgram,
            Some(Step::KillFirstProgram | Step::Abandon) => Step::Abandon,
        });
        state.last_step
    }
}
