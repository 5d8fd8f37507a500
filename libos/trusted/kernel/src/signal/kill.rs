//! The system calls that send signals.

use linux_raw_sys::general::SI_TKILL;

use super::{Info, RawInfo, Signal};
use crate::prelude::*;
use crate::process::pidfd::{self, PidFd};
use crate::process::{self, Credentials, Process, Recipients, Thread};
use crate::vfs::Fd;

/// Who is sending a signal.
struct Sender {
    credentials: Arc<Credentials>,
    /// For `SIGCONT`, which any process can send within its session.
    session: Option<Pid>,
}

impl Sender {
    fn new(task: &Task, signal: Option<Signal>) -> Self {
        let session = signal.filter(|&signal| signal == Signal::CONT).and_then(|_| task.process.session());
        Self { credentials: task.process.credentials(), session: session.map(|session| session.id) }
    }

    fn check(&self, target: &Process, session: impl FnOnce() -> Option<Pid>) -> Result<()> {
        match self.credentials.may_signal(&target.credentials())
            || (self.session.is_some() && self.session == session())
        {
            true => Ok(()),
            false => Err(EPERM.because("the process is another user's")),
        }
    }
}

/// Sends what `info` makes of signal `number`. Zero only checks that a signal could be sent.
fn send(
    task: &Task,
    process: &Process,
    thread: Option<&Thread>,
    number: i32,
    info: impl Fn(Signal) -> Info,
) -> Result<usize> {
    let signal = Signal::or_none(number)?;
    Sender::new(task, signal).check(process, || Some(process.session()?.id))?;
    signal.map_or(Ok(()), |signal| process.send_to(thread, info(signal))).map(|()| 0)
}

pub fn sys_kill(task: &Task, id: Pid, number: i32) -> Result<usize> {
    let info = |signal| Info::from_process(signal, &task.process);
    let recipients = match id {
        1.. => return send(task, &*task.process_named(id)?, None, number, info),
        0 => Recipients::Group(task.process.group()),
        -1 => Recipients::AllBut(task.process.id),
        _ => Recipients::Group(id.wrapping_neg()),
    };
    let signal = Signal::or_none(number)?;
    let sender = Sender::new(task, signal);
    process::signal_all(recipients, signal.map(info), |target, session| sender.check(target, || Some(session)))
        .map(|()| 0)
}

fn thread_of(task: &Task, process: Option<Pid>, thread: Pid) -> Result<(Arc<Process>, Arc<Thread>)> {
    if thread <= 0 || process.is_some_and(|id| id <= 0) {
        return Err(EINVAL.because("an id is not positive"));
    }
    let found = task.find_thread(thread)?;
    if process.is_none_or(|id| id == found.0.id) {
        Ok(found)
    } else {
        Err(ESRCH.because("the process has no such thread"))
    }
}

fn kill_thread(task: &Task, process: Option<Pid>, thread: Pid, number: i32) -> Result<usize> {
    let (process, thread) = thread_of(task, process, thread)?;
    send(task, &process, Some(&thread), number, |signal| Info {
        code: SI_TKILL,
        ..Info::from_process(signal, &task.process)
    })
}

pub fn sys_tkill(task: &Task, thread: Pid, number: i32) -> Result<usize> {
    kill_thread(task, None, thread, number)
}

pub fn sys_tgkill(task: &Task, process: Pid, thread: Pid, number: i32) -> Result<usize> {
    kill_thread(task, Some(process), thread, number)
}

/// Reads what a SIP wants to tell `target`. Only to itself can it pose as the LibOS or as `kill`.
fn read_info(task: &Task, target: Pid, info: UserPtr<RawInfo>) -> Result<impl Fn(Signal) -> Info> {
    let raw = info.read(task)?;
    let code = Info::from_raw(Signal::KILL, raw).code;
    if (code >= 0 || code == SI_TKILL) && target != task.thread.id() {
        return Err(EPERM.because("that code is not a program's to use"));
    }
    Ok(move |signal| Info::from_raw(signal, raw))
}

pub fn sys_rt_sigqueueinfo(task: &Task, id: Pid, number: i32, info: UserPtr<RawInfo>) -> Result<usize> {
    let info = read_info(task, id, info)?;
    let process = if id > 0 { task.process_named(id) } else { process::find(id) }?;
    send(task, &process, None, number, info)
}

pub fn sys_rt_tgsigqueueinfo(
    task: &Task,
    process: Pid,
    thread: Pid,
    number: i32,
    info: UserPtr<RawInfo>,
) -> Result<usize> {
    let info = read_info(task, thread, info)?;
    let (process, thread) = thread_of(task, Some(process), thread)?;
    send(task, &process, Some(&thread), number, info)
}

pub fn sys_pidfd_send_signal(task: &Task, pidfd: Fd, number: i32, info: UserPtr<RawInfo>, flags: u32) -> Result<usize> {
    if flags != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    let file = task.files().get(pidfd)?;
    let process = match file.process_of_directory() {
        Some(process) => pidfd::unreaped(process)?,
        None => PidFd::of(&file)?.process()?,
    };
    if info.is_null() {
        return send(task, &process, None, number, |signal| Info::from_process(signal, &task.process));
    }
    if info.cast::<i32>().read(task)? != number {
        return Err(EINVAL.because("the information is about another signal"));
    }
    send(task, &process, None, number, read_info(task, process.id, info)?)
}
