//! `mlock` and its kin.

use core::ops::Range;

use linux_raw_sys::general::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, MLOCK_ONFAULT};
use occlum_abi::PAGE;

use super::memory::pages_at;
use crate::arg::Hex;
use crate::mm::page_down;
use crate::prelude::*;

/// The pages that hold these bytes, if there are any.
fn pages_around(Hex(address): Hex, length: u64) -> Result<Option<Range<u64>>> {
    let pages = pages_at(page_down(address), length.saturating_add(address % PAGE));
    Ok(Some(pages.map_err(|error| EINVAL.because(error.reason))?).filter(|pages| !pages.is_empty()))
}

pub fn sys_mlock(task: &Task, address: Hex, length: u64) -> Result<usize> {
    sys_mlock2(task, address, length, 0)
}

pub fn sys_mlock2(task: &Task, address: Hex, length: u64, flags: u32) -> Result<usize> {
    if flags & !MLOCK_ONFAULT != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    let Some(pages) = pages_around(address, length)? else { return Ok(0) };
    task.memory().lock(Some(pages), flags != 0, &task.memory_limits()).map(|()| 0)
}

pub fn sys_munlock(task: &Task, address: Hex, length: u64) -> Result<usize> {
    let Some(pages) = pages_around(address, length)? else { return Ok(0) };
    task.memory().unlock(Some(pages), &task.memory_limits()).map(|()| 0)
}

pub fn sys_mlockall(task: &Task, flags: u32) -> Result<usize> {
    if flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0 || flags & (MCL_CURRENT | MCL_FUTURE) == 0 {
        return Err(EINVAL.because("unknown flags, or neither MCL_CURRENT nor MCL_FUTURE"));
    }
    if flags & MCL_CURRENT != 0 {
        task.memory().lock(None, flags & MCL_ONFAULT != 0, &task.memory_limits())?;
    }
    task.memory().lock_new_mappings(flags & MCL_FUTURE != 0, &task.memory_limits()).map(|()| 0)
}

pub fn sys_munlockall(task: &Task) -> Result<usize> {
    task.memory().unlock(None, &task.memory_limits()).map(|()| 0)
}
