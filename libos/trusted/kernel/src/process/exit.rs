//! The end of a thread and of a process. Whatever may sleep as it is dropped is let go of here, on the thread's own
//! strand, because the `Process` itself may be dropped under a spin lock.

use super::tree::{Event, TREE};
use super::{Loaded, Process, State};
use crate::mm;
use crate::prelude::*;
use crate::process::trace;
use crate::sched;
use crate::signal::{Info, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Exited(u8),
    Killed(Signal),
}

/// Notified when any process has ended. It has waiters only while the instance is ending.
pub static PROCESS_ENDED: WaitQueue = WaitQueue::new();

pub fn sys_exit(task: &Task, code: i32) -> Result<usize> {
    task.exit_code.set(code as u8);
    task.thread.doom();
    Ok(0)
}

pub fn sys_exit_group(task: &Task, code: i32) -> Result<usize> {
    let mut state = task.process.state.lock();
    // A thread that another's `exec` is ending must not take the new program with it.
    if !task.thread.must_exit() {
        state.end(ExitStatus::Exited(code as u8));
    }
    Ok(0)
}

impl State {
    /// Makes every thread exit. The first status stands.
    pub fn end(&mut self, status: ExitStatus) {
        self.ending.get_or_insert(status);
        self.stop = None;
        self.threads.iter().for_each(|thread| thread.doom());
    }
}

impl Task {
    /// Does what the thread has asked to be done to its memory when it leaves it.
    pub(super) fn release_futexes(&self) {
        self.release_robust_futexes();
        let word = self.clear_on_exit.replace(UserPtr::new(0));
        if !word.is_null() && word.write(self, &0).is_ok() {
            self.memory().futex(word.address, false).wake(1, u32::MAX);
        }
    }

    pub(super) fn replace_program(&self, new: Option<Loaded>) {
        let old = core::mem::replace(&mut self.process.attributes.lock().loaded, new);
        if let Some(old) = old {
            let resident = old.memory.sizes().resident;
            self.process.state.lock().past_usage.note_memory(resident);
        }
    }

    pub fn exit(self) {
        self.release_futexes();
        let (process, id) = (&self.process, self.thread.id());
        // The last thread must find that no other holds the memory, so that its parent finds the window warm.
        self.memory.take();
        if id != process.id {
            TREE.lock().free_id(id);
        }

        let mut state = process.state.lock();
        if let Some(place) = state.threads.iter().position(|thread| Arc::ptr_eq(thread, &self.thread)) {
            state.threads.remove(place);
        }
        state.last_name = *self.thread.name.lock();
        state.past_usage.add(self.thread.usage());
        if state.threads.is_empty() {
            let status = *state.ending.get_or_insert(ExitStatus::Exited(self.exit_code.get()));
            drop(state);
            return self.end_process(status);
        }
        let stopped = state.complete_stop();
        state.alert_a_thread(process.signals.pending());
        drop(state);
        if let Some(signal) = stopped {
            process.report(Event::Stopped(signal));
        }
        process.changed.notify();
    }

    fn end_process(&self, status: ExitStatus) {
        match status {
            ExitStatus::Exited(code) => trace::note(self, format_args!("+++ exited with {code} +++")),
            ExitStatus::Killed(signal) => trace::note(self, format_args!("+++ killed by {signal} +++")),
        }
        let process = &self.process;
        if process.supervisor.get().is_some_and(|supervisor| supervisor.ends_instance()) {
            mm::abandon_domains();
        }
        process.timers.delete_all();
        self.replace_program(None);
        process.files.close_all(process.id);
        let attachments = core::mem::take(&mut *process.attachments.lock());
        drop(attachments);
        process.directories.release();
        process.release_terminal();
        process.release_parent();
        process.leave_tree(status);
        process.supervisor.get().inspect(|supervisor| supervisor.process_ended(status));
        process.ended.get().inspect(|queue| queue.notify());
        PROCESS_ENDED.notify();
    }
}

impl Process {
    fn leave_tree(&self, status: ExitStatus) {
        let (mut groups, mut signals) = Default::default();
        // The parent's first step, once it is woken, is to lock the tree.
        sched::with_wakes_deferred(|| {
            let mut tree = TREE.lock();
            tree.living -= 1;
            if tree.hidden.remove(&self.id).is_some() {
                return tree.free_id(self.id);
            }
            groups = tree.groups_held_by(self.id);
            signals = tree.give_away_children(self.id);
            tree.report(self.id, Event::Ended(status));
            groups.sort_unstable();
            groups.dedup();
            groups.retain(|&group| tree.is_stranded(group));
        });

        for (child, signal) in signals {
            let _ = child.send(Info::from_process(signal, self));
        }
        groups.into_iter().for_each(super::jobs::hang_up_group);
    }

    fn release_terminal(&self) {
        if let Some(session) = self.session().filter(|session| session.id == self.id) {
            let terminal = session.terminal.lock().take();
            terminal.inspect(|terminal| terminal.leader_exited(&session));
        }
    }
}
