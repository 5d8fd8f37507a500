//! Job control: which session a terminal belongs to, which group is in its foreground, and what happens to the others.

use core::any::Any;
use core::sync::atomic::Ordering::SeqCst;

use super::Terminal;
use crate::prelude::*;
use crate::process::{self, ControllingTerminal, GroupRef, Process, Recipients, Session};
use crate::sched;
use crate::signal::{Info, Signal};

pub const NOT_CONTROLLING: Error = ENOTTY.because("that is not the caller's controlling terminal");

#[derive(Clone, Default)]
pub struct Jobs {
    session: Weak<Session>,
    /// Its id is zero if there is no session.
    foreground: GroupRef,
}

impl Jobs {
    /// The foreground may name a process that has since started a session of its own, which must hear nothing.
    fn signal(&self, signal: Signal) {
        let Some(own) = self.session.upgrade() else { return };
        let is_own = |_: &Process, session| if session == own.id { Ok(()) } else { Err(NOT_CONTROLLING) };
        // The group may be empty by now.
        let _ = process::signal_all(Recipients::Remembered(self.foreground), Some(Info::from_kernel(signal)), is_own);
    }
}

pub fn terminal_of(session: &Session) -> Option<Arc<Terminal>> {
    let terminal: Arc<dyn Any + Send + Sync> = session.terminal.lock().clone()?;
    terminal.downcast::<Terminal>().ok().filter(|terminal| !terminal.is_hung_up.load(SeqCst))
}

pub fn controlling_terminal(process: &Process) -> Option<Arc<Terminal>> {
    terminal_of(&*process.session()?)
}

impl ControllingTerminal for Terminal {
    fn leader_exited(&self, _session: &Session) {
        let jobs = core::mem::take(&mut *self.jobs.lock());
        jobs.signal(Signal::HUP);
        if self.is_hung_up.load(SeqCst) {
            jobs.signal(Signal::CONT);
        }
    }

    fn status(&self) -> Option<(u64, Pid)> {
        (!self.is_hung_up.load(SeqCst)).then(|| (self.device_number(), self.foreground().id))
    }
}

impl Terminal {
    pub fn foreground(&self) -> GroupRef {
        self.jobs.lock().foreground
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.jobs.lock().session.upgrade()
    }

    pub fn signal_foreground(&self, signal: Signal) {
        let jobs = self.jobs.lock().clone();
        jobs.signal(signal);
    }

    /// The caller's session, if this is its controlling terminal.
    pub fn controlled_session(&self, task: &Task) -> Result<Arc<Session>> {
        let own = |session: &Arc<Session>| task.process.session().is_some_and(|own| own.id == session.id);
        self.session().filter(own).ok_or(NOT_CONTROLLING)
    }

    /// Gives the terminal to the caller's session, with the caller's group in the foreground.
    pub fn attach(self: &Arc<Self>, task: &Task, may_steal: bool) -> Result<()> {
        let Some(session) = task.process.session() else { return Err(NOT_CONTROLLING) };
        let new = Jobs { session: Arc::downgrade(&session), foreground: task.process.group_ref() };
        let mut jobs = self.jobs.lock();
        let earlier = jobs.session.upgrade();
        if terminal_of(&session).is_some() || earlier.is_some() && !may_steal {
            return Err(EPERM.because("the session has a terminal, or the terminal has a session"));
        }
        if let Some(earlier) = earlier {
            earlier.terminal.lock().take();
        }
        *session.terminal.lock() = Some(self.clone());
        *jobs = new;
        Ok(())
    }

    /// `TIOCSCTTY`.
    pub fn acquire(self: &Arc<Self>, task: &Task, insists: bool) -> Result<()> {
        if task.process.session().is_none_or(|session| session.id != task.process.id) {
            return Err(EPERM.because("the process does not lead a session"));
        }
        match self.controlled_session(task) {
            Ok(_) => Ok(()),
            Err(_) => self.attach(task, insists && task.can(Capability::SYS_ADMIN)),
        }
    }

    /// `TIOCNOTTY`.
    pub fn give_up(&self, task: &Task) -> Result<()> {
        let session = self.controlled_session(task)?;
        if session.id != task.process.id {
            return Err(EPERM.because("a terminal belongs to a whole session here, so only its leader can give it up"));
        }
        session.terminal.lock().take();
        let jobs = core::mem::take(&mut *self.jobs.lock());
        [Signal::HUP, Signal::CONT].into_iter().for_each(|signal| jobs.signal(signal));
        Ok(())
    }

    /// `TIOCSPGRP`.
    pub fn set_foreground(&self, task: &Task, group: UserPtr<Pid>) -> Result<()> {
        self.await_foreground(task, Signal::TTOU)
            .map_err(|error| if error.errno == EIO { NOT_CONTROLLING } else { error })?;
        let group = group.read(task)?;
        if group < 0 {
            return Err(EINVAL.because("the group is negative"));
        }
        let session = self.controlled_session(task)?;
        let group = GroupRef::find(group)?;
        if group.session().or_else(|| Some(process::find(group.id).ok()?.session()?.id)) != Some(session.id) {
            return Err(EPERM.because("the group is in another session"));
        }
        self.jobs.lock().foreground = group;
        Ok(())
    }

    /// If the caller is in the background, stops its group with `signal` until that is no longer so. The caller must
    /// hold no lock.
    pub fn await_foreground(&self, task: &Task, signal: Signal) -> Result<()> {
        loop {
            let group = task.process.group_ref();
            if group == self.foreground() || self.controlled_session(task).is_err() || self.is_hung_up.load(SeqCst) {
                return self.device.await_turn(task, signal);
            }
            let is_refused = task.signal_mask().contains(signal) || task.process.action(signal).is_ignored();
            if is_refused && signal == Signal::TTOU {
                return Ok(());
            }
            if is_refused || process::is_orphaned(group.id) {
                return Err(EIO.because("the process is in the background, and cannot be stopped"));
            }
            process::signal_group(group.id, signal);
            task.check_signals()?;
            // The signal may be for another thread to take.
            sched::yield_now(task.strand());
        }
    }

    /// Tells the session's leader that the other end is gone. The foreground hears when the leader exits.
    pub fn hang_up(&self) {
        self.is_hung_up.store(true, SeqCst);
        if let Some(leader) = self.session().and_then(|session| process::find(session.id).ok()) {
            for signal in [Signal::HUP, Signal::CONT] {
                // Only real-time signals can overflow a queue.
                let _ = leader.send(Info::from_kernel(signal));
            }
        }
    }
}
