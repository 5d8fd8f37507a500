//! A thread's side of signals: its mask, taking what is pending, and acting on it.

use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{SA_NODEFER, SA_RESETHAND, SA_RESTART};

use super::action::{Action, Effect};
use super::frame::Interruptions;
use super::stack::AlternateStack;
use super::{Info, Signal, SignalSet, Stop};
use crate::prelude::*;
use crate::process::{self, Event, trace};
use crate::sched;

/// What only the thread itself needs to see.
#[derive(Default)]
pub struct TaskSignals {
    /// A signal that has ended a wait, and whose handler runs next.
    taken: Cell<Option<(Info, Action)>>,
    /// The mask that that handler returns to, if the wait had one of its own.
    mask_after_handler: Cell<Option<SignalSet>>,
    pub(super) stack: Cell<AlternateStack>,
    pub(super) interruptions: RefCell<Interruptions>,
    /// The vector, error code and address of the last exception, which a frame shows.
    pub last_exception: Cell<[u64; 3]>,
}

impl TaskSignals {
    /// For a forked child, which may be inside a handler.
    pub fn inherit(&self) -> Self {
        Self { stack: self.stack.clone(), interruptions: self.interruptions.clone(), ..Self::default() }
    }

    /// For `exec`.
    pub fn reset(&self) {
        self.stack.take();
        self.interruptions.take();
        self.last_exception.take();
    }
}

const INTERRUPTED: Error = ERESTARTSYS.because("a signal arrived");

impl Task {
    #[inline]
    pub fn signal_mask(&self) -> SignalSet {
        self.thread.signals.mask()
    }

    pub fn set_signal_mask(&self, mask: SignalSet) {
        let mask = mask & !SignalSet::UNBLOCKABLE;
        let old = SignalSet(self.thread.signals.mask.swap(mask.0, SeqCst));
        // This may be the thread that was alerted to take one of them.
        let passed_over = self.process.signals.pending() & mask & !old;
        if !passed_over.is_empty() {
            self.process.state.lock().alert_a_thread(passed_over);
        }
    }

    /// Runs `wait` under another mask, as `sigsuspend` and `ppoll` do. If a signal ends it, that one's handler starts
    /// from this mask too.
    pub fn with_signal_mask<T>(&self, mask: Option<SignalSet>, wait: impl FnOnce() -> T) -> T {
        let Some(mask) = mask else { return wait() };
        let old = self.signal_mask();
        self.set_signal_mask(mask);
        let result = wait();
        match self.signals.taken.get() {
            Some(_) => self.signals.mask_after_handler.set(Some(old)),
            None => self.set_signal_mask(old),
        }
        result
    }

    /// For the thread or its process, blocked or not.
    #[inline]
    pub fn pending_signals(&self) -> SignalSet {
        self.thread.signals.pending() | self.process.signals.pending()
    }

    pub fn take_signal(&self, wanted: SignalSet) -> Option<Info> {
        let info = self.thread.signals.queue.take(wanted).or_else(|| self.process.signals.queue.take(wanted))?;
        self.process.timers.note_taken(&info);
        Some(info)
    }

    /// Whether [`Self::check_signals`] has anything to do.
    #[inline]
    pub fn signal_is_due(&self) -> bool {
        !(self.pending_signals() & !self.signal_mask()).is_empty()
            || self.thread.must_exit()
            || self.is_abandoned()
            || self.process.signals.stopping.load(SeqCst)
            || self.signals.taken.get().is_some()
    }

    /// The work of [`Self::check_signals`].
    pub fn act_on_signals(&self) -> Result<()> {
        while self.signal_is_due() {
            if self.is_abandoned() {
                self.process.kill();
            }
            if self.thread.must_exit() || self.signals.taken.get().is_some() {
                return Err(INTERRUPTED);
            }
            if self.process.signals.stopping.load(SeqCst) {
                self.stay_stopped();
            } else if let Some(info) = self.take_signal(!self.signal_mask()) {
                self.act_on(info);
            }
        }
        Ok(())
    }

    fn act_on(&self, info: Info) {
        if super::tracer().is_some_and(|tracer| tracer.pause_if_asked(self, &info)) {
            return;
        }
        let signal = info.signal;
        // No one would ever continue a shield, or an orphaned group.
        let may_stop = self.process.shield.is_none()
            && (!SignalSet::STOPS.contains(signal)
                || signal == Signal::STOP
                || !process::is_orphaned(self.process.group()));
        let mut state = self.process.state.lock();
        let action = state.actions.get(signal);
        match action.effect(signal) {
            Effect::Kill => {
                drop(state);
                return self.die_of(info);
            }
            Effect::Stop if may_stop && state.stop.is_none() && state.ending.is_none() => {
                state.stop = Some(Stop { signal, joined: Vec::new(), is_complete: false });
                self.process.signals.stopping.store(true, SeqCst);
                state.threads.iter().for_each(|thread| thread.strand.interrupt());
            }
            Effect::Handle => {
                if action.has(SA_RESETHAND) {
                    state.actions.reset(signal);
                }
                self.signals.taken.set(Some((info, action)));
            }
            Effect::Stop | Effect::Ignore => {}
        }
        drop(state);
        self.trace_signal(&info);
    }

    fn stay_stopped(&self) {
        while !self.thread.must_exit() {
            let mut state = self.process.state.lock();
            let Some(stop) = &mut state.stop else { break };
            if !stop.is_complete && !stop.joined.contains(&self.thread.id()) {
                stop.joined.push(self.thread.id());
            }
            let completed = state.complete_stop();
            drop(state);
            if let Some(signal) = completed {
                self.process.report(Event::Stopped(signal));
            }
            sched::park(self.strand());
        }
        // The caller may be in the middle of a wait, whose notification this has taken.
        self.strand().unpark();
    }

    /// Sets the thread up to run the handler of each signal that is due, unless it must exit. `interrupted_call` is
    /// the number of the system call that the first of them has cut short.
    pub fn deliver_signals(&self, mut interrupted_call: Option<u64>) {
        while self.check_signals().is_err() && !self.thread.must_exit() {
            let Some((info, action)) = self.signals.taken.take() else { return };
            if let Some(number) = interrupted_call.take().filter(|_| action.has(SA_RESTART)) {
                self.context.borrow_mut().registers.rax = number;
                self.repeats_call.set(true);
            }
            let mask = self.signal_mask();
            let mask_after = self.signals.mask_after_handler.take().unwrap_or(mask);
            if self.enter_handler(&info, &action, mask_after).is_ok() {
                let itself = if action.has(SA_NODEFER) { SignalSet::default() } else { info.signal.into() };
                self.set_signal_mask(mask | action.mask | itself);
            } else if info.signal == Signal::SEGV {
                self.die_of(Info::from_kernel(Signal::SEGV));
            } else {
                self.force(Info::from_kernel(Signal::SEGV));
            }
        }
    }

    pub(super) fn trace_signal(&self, info: &Info) {
        let Info { signal, code, fields: [first, ..], .. } = *info;
        if SignalSet::FAULTS.contains(signal) && code > 0 {
            let at = self.context.borrow().resume_point.offset();
            trace::note(self, format_args!("--- {signal} {{si_code={code}, si_addr={first:#x}, rip={at:#x}}} ---"));
        } else {
            trace::note(self, format_args!("--- {signal} {{si_code={code}, si_pid={}}} ---", first as i32));
        }
    }
}
