//! The system calls on a thread's own signals.

use linux_raw_sys::general::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};

use super::action::Action;
use super::{RawInfo, Signal, SignalSet};
use crate::prelude::*;
use crate::time::Timespec;

pub fn sys_rt_sigaction(
    task: &Task,
    number: i32,
    new: UserPtr<Action>,
    old: UserPtr<Action>,
    size: usize,
) -> Result<usize> {
    new.cast::<SignalSet>().sized(size)?;
    let (new, signal) = (new.read_optional(task)?, Signal::new(number)?);
    let action = match new {
        Some(_) if SignalSet::UNBLOCKABLE.contains(signal) => {
            return Err(EINVAL.because("that signal cannot be caught"));
        }
        Some(new) => task.process.set_action(signal, new),
        None => task.process.action(signal),
    };
    old.write_optional(task, &action).map(|()| 0)
}

pub fn sys_rt_sigprocmask(
    task: &Task,
    how: u32,
    set: UserPtr<SignalSet>,
    old: UserPtr<SignalSet>,
    size: usize,
) -> Result<usize> {
    let mask = task.signal_mask();
    if let Some(set) = set.sized(size)?.read_optional(task)? {
        task.set_signal_mask(match how {
            SIG_BLOCK => mask | set,
            SIG_UNBLOCK => mask & !set,
            SIG_SETMASK => set,
            _ => return Err(EINVAL.because("neither blocking, unblocking nor setting")),
        });
    }
    old.write_optional(task, &mask).map(|()| 0)
}

pub fn sys_rt_sigpending(task: &Task, set: UserPtr<SignalSet>, size: usize) -> Result<usize> {
    set.sized(size)?.write(task, &(task.pending_signals() & task.signal_mask())).map(|()| 0)
}

pub fn sys_pause(task: &Task) -> Result<usize> {
    task.wait_until(Deadline::NEVER, || None).map_err(Error::never_restart)
}

pub fn sys_rt_sigsuspend(task: &Task, mask: UserPtr<SignalSet>, size: usize) -> Result<usize> {
    task.with_signal_mask(Some(mask.sized(size)?.read(task)?), || sys_pause(task))
}

pub fn sys_rt_sigtimedwait(
    task: &Task,
    set: UserPtr<SignalSet>,
    info: UserPtr<RawInfo>,
    timeout: UserPtr<Timespec>,
    size: usize,
) -> Result<usize> {
    let wanted = set.sized(size)?.read(task)? & !SignalSet::UNBLOCKABLE;
    let taken = task.process.signals.arrived.wait_until(task, timeout.read_timeout(task)?, || task.take_signal(wanted));
    let taken = taken
        .map_err(|error| if error.errno == ETIMEDOUT { EAGAIN.because(error.reason) } else { error.never_restart() })?;
    info.write_optional(task, &taken.into())?;
    Ok(taken.signal.number() as usize)
}
