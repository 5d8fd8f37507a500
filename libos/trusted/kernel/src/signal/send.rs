//! Sending a signal, with the effects that come at once: killing, continuing, and dropping what is ignored.

use core::sync::atomic::Ordering::SeqCst;

use super::action::{Action, Effect};
use super::{Info, Signal, SignalSet, tracer};
use crate::prelude::*;
use crate::process::{Event, ExitStatus, INIT, Process, Resource, State, Thread};

/// A stop by job control. It is reported once every thread has joined it.
pub struct Stop {
    pub(super) signal: Signal,
    pub(super) joined: Vec<Pid>,
    pub(super) is_complete: bool,
}

impl State {
    /// Gets the attention of a thread for each of `signals` that some thread does not block.
    pub fn alert_a_thread(&self, mut signals: SignalSet) {
        for thread in self.threads.iter().filter(|thread| !thread.must_exit()) {
            if signals.is_empty() {
                break;
            }
            if !(signals & !thread.signals.mask()).is_empty() {
                thread.strand.interrupt();
                signals = signals & thread.signals.mask();
            }
        }
    }

    /// The signal of a stop that the last thread has just joined, and that is now to be reported.
    pub fn complete_stop(&mut self) -> Option<Signal> {
        let stop = self.stop.as_mut().filter(|stop| !stop.is_complete)?;
        stop.is_complete = stop.joined.len() >= self.threads.len()
            && self.threads.iter().all(|thread| stop.joined.contains(&thread.id()));
        stop.is_complete.then_some(stop.signal)
    }
}

impl Process {
    /// Sends a signal to the process. It does not sleep.
    pub fn send(&self, info: Info) -> Result<()> {
        self.send_to(None, info)
    }

    /// Sends a signal to one of the process's threads, or to whichever will take it.
    pub fn send_to(&self, thread: Option<&Thread>, info: Info) -> Result<()> {
        if self.post(thread, info)? {
            self.report(Event::Continued);
        }
        Ok(())
    }

    /// Like [`Self::send_to`], for a caller that has locked the tree. Returns whether the process was continued.
    pub fn post(&self, thread: Option<&Thread>, info: Info) -> Result<bool> {
        let signal = info.signal;
        let room = signal.is_real_time().then(|| (self.limit(Resource::SIGPENDING), &self.account));
        let mut state = self.state.lock();
        // As on Linux, init takes no signal that it has no handler for.
        if state.ending.is_some() || self.id == INIT {
            return Ok(false);
        }
        let mut continued = false;
        if SignalSet::STOPS.contains(signal) {
            self.discard(&state, Signal::CONT.into());
        } else if signal == Signal::CONT {
            self.discard(&state, SignalSet::STOPS);
            if let Some(stop) = state.stop.take() {
                self.signals.stopping.store(false, SeqCst);
                state.threads.iter().for_each(|thread| thread.strand.unpark());
                continued = stop.is_complete;
            }
        }

        // What a thread blocks is kept whatever the action, which may have changed by the time it is unblocked.
        let blocks = |thread: &Thread| thread.signals.mask().contains(signal);
        let all_block = thread.map_or_else(|| state.threads.iter().all(|thread| blocks(thread)), blocks);
        let first_blocks = thread.or(state.threads.first().map(|first| &**first)).is_some_and(blocks);
        let is_traced = || tracer().is_some_and(|tracer| tracer.wants(signal));
        match state.actions.get(signal).effect(signal) {
            Effect::Ignore if !first_blocks => return Ok(continued),
            Effect::Kill if signal == Signal::KILL || (!all_block && state.stop.is_none() && !is_traced()) => {
                state.end(ExitStatus::Killed(signal));
                return Ok(false);
            }
            _ => {}
        }

        thread.map_or(&self.signals.queue, |thread| &thread.signals.queue).push(info, room)?;
        // A thread that unblocks the signal from now on finds it by itself.
        match thread {
            Some(thread) if !blocks(thread) => thread.strand.interrupt(),
            Some(_) => {}
            None => state.alert_a_thread(signal.into()),
        }
        drop(state);
        self.signals.arrived.notify();
        Ok(continued)
    }

    fn discard(&self, state: &State, signals: SignalSet) {
        self.signals.queue.discard(signals);
        state.threads.iter().for_each(|thread| thread.signals.queue.discard(signals));
    }

    pub fn action(&self, signal: Signal) -> Action {
        self.state.lock().actions.get(signal)
    }

    /// Returns the old action.
    pub(super) fn set_action(&self, signal: Signal, action: Action) -> Action {
        let mut state = self.state.lock();
        let old = state.actions.get(signal);
        state.actions.set(signal, action);
        if action.effect(signal) == Effect::Ignore {
            self.discard(&state, signal.into());
        }
        old
    }
}

impl Thread {
    /// Has the thread take a signal that cannot be blocked, with none of the effects of sending it.
    pub fn queue_signal(&self, info: Info) {
        // Only real-time signals can overflow a queue.
        let _ = self.signals.queue.push(info, None);
        self.strand.interrupt();
    }
}

impl Task {
    /// Sends the thread a signal for something that it did, such as writing to a broken pipe.
    pub fn raise(&self, signal: Signal) {
        // Only real-time signals can overflow a queue.
        let _ = self.process.send_to(Some(&self.thread), Info::from_process(signal, &self.process));
    }

    /// Sends the thread a signal that it cannot go on without. If it is blocked or ignored, that is fatal.
    pub(super) fn force(&self, info: Info) {
        if self.signal_mask().contains(info.signal) || !self.process.action(info.signal).is_handled() {
            return self.die_of(info);
        }
        if !self.is_withheld(&info) {
            let _ = self.process.send_to(Some(&self.thread), info);
        }
    }

    fn is_withheld(&self, info: &Info) -> bool {
        tracer().is_some_and(|tracer| tracer.withholds(self, info))
    }

    pub fn die_of(&self, info: Info) {
        if self.is_withheld(&info) {
            return;
        }
        self.trace_signal(&info);
        let mut state = self.process.state.lock();
        // A thread that another's `exec` is ending must not take the new program with it.
        if !self.thread.must_exit() {
            state.end(ExitStatus::Killed(info.signal));
            drop(state);
            tracer().inspect(|tracer| tracer.report_crash(self, &info));
        }
    }
}
