//! The system calls of `epoll`.

use linux_raw_sys::general::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD};

use super::{Epoll, EpollEvent, Instance, Mode};
use crate::poll::{deadline_in, with_mask};
use crate::prelude::*;
use crate::signal::SignalSet;
use crate::time::Timespec;
use crate::vfs::{CreateFlags, Events, Fd, OpenFile};

const MAX_EVENTS: i32 = i32::MAX / size_of::<EpollEvent>() as i32;

fn instance_of(file: &OpenFile) -> Result<&Arc<Instance>> {
    file.downcast::<Epoll>().map(|epoll| &epoll.0).ok_or(EINVAL.because("the file is not an epoll instance"))
}

pub fn sys_epoll_create1(task: &Task, flags: CreateFlags) -> Result<usize> {
    if !CreateFlags::CLOEXEC.contains(flags) {
        return Err(EINVAL.because("unknown flags"));
    }
    flags.install(task, Epoll::default())
}

pub fn sys_epoll_create(task: &Task, size: i32) -> Result<usize> {
    if size <= 0 {
        return Err(EINVAL.because("the size is not positive"));
    }
    sys_epoll_create1(task, CreateFlags::empty())
}

fn check_exclusive(operation: u32, file: &OpenFile, mask: u32) -> Result<()> {
    let allowed = (Events::IN | Events::OUT | Events::ERR | Events::HUP).bits() | (Mode::all() - Mode::ONESHOT).bits();
    let is_valid = operation == EPOLL_CTL_ADD && mask & !allowed == 0 && instance_of(file).is_err();
    match mask & Mode::EXCLUSIVE.bits() != 0 && !is_valid {
        true => Err(EINVAL.because("EPOLLEXCLUSIVE does not go with that operation, file or event")),
        false => Ok(()),
    }
}

pub fn sys_epoll_ctl(task: &Task, epoll: Fd, operation: u32, fd: Fd, event: UserPtr<EpollEvent>) -> Result<usize> {
    let event = if operation == EPOLL_CTL_DEL { EpollEvent::default() } else { event.read(task)? };
    let (epoll, file) = (task.files().get(epoll)?, task.files().get(fd)?);
    if file.file().wait_queues(Events::all()).iter().all(Option::is_none) {
        return Err(EPERM.because("this kind of file is always ready"));
    }
    let instance = instance_of(&epoll)?;
    if Arc::ptr_eq(&epoll, &file) {
        return Err(EINVAL.because("an epoll instance cannot watch itself"));
    }
    check_exclusive(operation, &file, event.mask)?;
    match operation {
        EPOLL_CTL_ADD => instance.add(task, &file, fd, event)?,
        EPOLL_CTL_MOD => instance.modify(task, &file, fd, event)?,
        EPOLL_CTL_DEL => instance.remove(&file, fd)?,
        _ => return Err(EINVAL.because("unknown operation")),
    }
    Ok(0)
}

/// `deadline` is `None` for a timeout of zero, which no signal interrupts.
fn wait(task: &Task, epoll: Fd, events: UserPtr<EpollEvent>, limit: i32, deadline: Option<Deadline>) -> Result<usize> {
    let epoll = task.files().get(epoll)?;
    let instance = instance_of(&epoll)?;
    if !(1..=MAX_EVENTS).contains(&limit) {
        return Err(EINVAL.because("the number of events is out of range"));
    }
    let harvest = || instance.harvest(task, events, limit as usize);
    let Some(deadline) = deadline else { return harvest() };
    match instance.queue.wait_until(task, deadline, || Some(harvest()).filter(|result| *result != Ok(0))) {
        Ok(result) => result,
        Err(error) if error.errno == ETIMEDOUT => Ok(0),
        Err(error) => Err(error.never_restart()),
    }
}

pub fn sys_epoll_wait(
    task: &Task,
    epoll: Fd,
    events: UserPtr<EpollEvent>,
    limit: i32,
    milliseconds: i32,
) -> Result<usize> {
    wait(task, epoll, events, limit, (milliseconds != 0).then(|| deadline_in(milliseconds)))
}

pub fn sys_epoll_pwait(
    task: &Task,
    epoll: Fd,
    events: UserPtr<EpollEvent>,
    limit: i32,
    milliseconds: i32,
    mask: UserPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    with_mask(task, mask, mask_size, || sys_epoll_wait(task, epoll, events, limit, milliseconds))
}

pub fn sys_epoll_pwait2(
    task: &Task,
    epoll: Fd,
    events: UserPtr<EpollEvent>,
    limit: i32,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = match timeout.read_optional(task)?.map(Timespec::to_nanoseconds).transpose()? {
        None => Some(Deadline::NEVER),
        Some(0) => None,
        Some(duration) => Some(Deadline::after(duration)),
    };
    with_mask(task, mask, mask_size, || wait(task, epoll, events, limit, deadline))
}
