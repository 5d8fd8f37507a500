//! Waiting for children.

use linux_raw_sys::general as linux;

use super::ExitStatus;
use super::pidfd::PidFd;
use super::tree::{Event, Node, TREE};
use super::usage::{Rusage, Usage};
use crate::arg::flags;
use crate::prelude::*;
use crate::signal::{Info, RawInfo, Signal};
use crate::vfs::{Fd, OpenFlags};

flags! {
    pub struct WaitFlags {
        const WNOHANG = linux::WNOHANG;
        const WSTOPPED = linux::WSTOPPED;
        const WEXITED = linux::WEXITED;
        const WCONTINUED = linux::WCONTINUED;
        const WNOWAIT = linux::WNOWAIT;
        const __WNOTHREAD = linux::__WNOTHREAD;
        const __WALL = linux::__WALL;
        const __WCLONE = linux::__WCLONE;
    }
}

#[derive(Clone, Copy)]
enum Children {
    Any,
    One(Pid),
    InGroup(Pid),
}

struct Found {
    id: Pid,
    event: Event,
    info: Info,
    usage: Usage,
}

impl Event {
    fn is_wanted(self, flags: WaitFlags) -> bool {
        flags.contains(match self {
            Self::Ended(_) => WaitFlags::WEXITED,
            Self::Stopped(_) => WaitFlags::WSTOPPED,
            Self::Continued => WaitFlags::WCONTINUED,
        })
    }

    fn wait_status(self) -> i32 {
        match self {
            Self::Ended(ExitStatus::Exited(code)) => i32::from(code) << 8,
            Self::Ended(ExitStatus::Killed(signal)) => signal.number(),
            Self::Stopped(signal) => signal.number() << 8 | 0x7F,
            Self::Continued => 0xFFFF,
        }
    }
}

/// Takes an event that one of `children` has to report, if there is one.
fn look(task: &Task, children: Children, flags: WaitFlags) -> Result<Option<Found>> {
    let mut tree = TREE.lock();
    let is_meant = |node: &&Node| {
        let is_clone = node.exit_signal != Some(Signal::CHLD);
        (flags.contains(WaitFlags::__WALL) || is_clone == flags.contains(WaitFlags::__WCLONE))
            && !matches!(children, Children::InGroup(group) if group != node.group)
            && (flags.contains(WaitFlags::WEXITED) || !node.has_ended())
    };
    let ids = if let Children::One(id) = children { id..=id } else { 0..=Pid::MAX };
    let parent = tree.node(task.process.id)?;
    let mut reporting = parent.reporting.range(ids.clone()).map(|id| &tree.nodes[id]).filter(is_meant);
    let Some((child, event)) =
        reporting.find_map(|node| Some((&node.process, node.event.filter(|event| event.is_wanted(flags))?)))
    else {
        let any = parent.children.range(ids).map(|id| &tree.nodes[id]).any(|node| is_meant(&node));
        return if any { Ok(None) } else { Err(ECHILD.because("there is no such child")) };
    };

    let found =
        Found { id: child.id, event, info: Info::about_child(Signal::CHLD, child, event), usage: child.total_usage() };
    match event {
        _ if flags.contains(WaitFlags::WNOWAIT) => {}
        Event::Ended(_) => {
            task.process.state.lock().children_usage.add(found.usage);
            tree.reap(found.id);
        }
        _ => tree.clear_event(found.id),
    }
    Ok(Some(found))
}

fn wait(task: &Task, children: Children, flags: WaitFlags) -> Result<Option<Found>> {
    if flags.contains(WaitFlags::WNOHANG) {
        return look(task, children, flags);
    }
    task.process.changed.wait_until(task, Deadline::NEVER, || look(task, children, flags).transpose())?.map(Some)
}

pub fn sys_wait4(
    task: &Task,
    id: Pid,
    status: UserPtr<i32>,
    flags: WaitFlags,
    usage: UserPtr<Rusage>,
) -> Result<usize> {
    if !WaitFlags::all().difference(WaitFlags::WEXITED | WaitFlags::WNOWAIT).contains(flags) {
        return Err(EINVAL.because("unknown options"));
    }
    let children = match id {
        Pid::MIN => return Err(ESRCH.because("no such group")),
        -1 => Children::Any,
        0 => Children::InGroup(task.process.group()),
        1.. => Children::One(id),
        _ => Children::InGroup(-id),
    };
    let Some(found) = wait(task, children, flags | WaitFlags::WEXITED)? else { return Ok(0) };
    status.write_optional(task, &found.event.wait_status())?;
    usage.write_optional(task, &found.usage.into())?;
    Ok(found.id as usize)
}

pub fn sys_waitid(
    task: &Task,
    kind: u32,
    id: Pid,
    info: UserPtr<RawInfo>,
    flags: WaitFlags,
    usage: UserPtr<Rusage>,
) -> Result<usize> {
    let events = WaitFlags::WEXITED | WaitFlags::WSTOPPED | WaitFlags::WCONTINUED;
    if !WaitFlags::all().contains(flags) || !flags.intersects(events) {
        return Err(EINVAL.because("unknown options, or no event to wait for"));
    }
    let mut nonblocking = WaitFlags::empty();
    let children = match (kind, id) {
        (linux::P_PIDFD, 0..) => {
            let file = task.files().get(Fd(id))?;
            nonblocking.set(WaitFlags::WNOHANG, file.flags().contains(OpenFlags::O_NONBLOCK));
            Children::One(PidFd::of(&file)?.process().map_err(|error| ECHILD.because(error.reason))?.id)
        }
        (linux::P_ALL, _) => Children::Any,
        (linux::P_PID, 1..) => Children::One(id),
        (linux::P_PGID, 0) => Children::InGroup(task.process.group()),
        (linux::P_PGID, 1..) => Children::InGroup(id),
        _ => return Err(EINVAL.because("an unknown kind of id, or a bad id")),
    };
    let found = wait(task, children, flags | nonblocking)?;
    if found.is_none() && !flags.contains(WaitFlags::WNOHANG) {
        return Err(EAGAIN.because("the child has nothing to report"));
    }
    if let Some(found) = &found {
        usage.write_optional(task, &found.usage.into())?;
    }
    info.write_optional(task, &found.map_or(RawInfo::zeroed(), |found| found.info.into())).map(|()| 0)
}
