//! The system calls about the contents of memory that stays mapped.

use linux_raw_sys::general as linux;
use occlum_abi::PAGE;

use super::region::{InChild, Kind, Region};
use super::space::Space;
use super::syscalls::{NOT_DATA, pages_at};
use super::write_back::Clean;
use super::{intersect, steps};
use crate::prelude::*;
use crate::sched;
use crate::syscall::Hex;

pub fn sys_madvise(task: &Task, address: Hex, length: u64, advice: u32) -> Result<usize> {
    let range = pages_at(address.0, length).map_err(|error| EINVAL.because(error.reason))?;
    let memory = task.memory();
    let mut space = memory.space.lock();
    let changeable = |space: &Space| match intersect(&range, &space.mappable()) {
        part if part.is_empty() || space.is_changeable(&part) => Ok(part),
        _ => Err(EINVAL.because(NOT_DATA)),
    };
    let private = |region: &Region| match region.is_anonymous() && region.kind != Kind::SharedAnonymous {
        true => Ok(()),
        false => Err(EINVAL.because("that advice is only for private anonymous memory")),
    };
    match advice {
        linux::MADV_DONTNEED | linux::MADV_FREE => {
            let part = changeable(&space)?;
            if advice == linux::MADV_FREE {
                space.regions_in(part.clone()).iter().try_for_each(|(_, region)| private(region))?;
            }
            space.discard(part)?;
        }
        linux::MADV_DONTFORK | linux::MADV_DOFORK | linux::MADV_WIPEONFORK | linux::MADV_KEEPONFORK => {
            let part = changeable(&space)?;
            space.require_room_for_regions(&task.process.account)?;
            space.set_in_child(part, |region| match (advice, region.in_child) {
                (linux::MADV_DONTFORK, _) => Ok(InChild::Nothing),
                (linux::MADV_WIPEONFORK, _) => private(region).map(|()| InChild::Zeros),
                (linux::MADV_DOFORK, InChild::Nothing) | (linux::MADV_KEEPONFORK, InChild::Zeros) => Ok(InChild::Copy),
                (_, unchanged) => Ok(unchanged),
            })?;
        }
        // Hints, which a system is free to ignore.
        linux::MADV_NORMAL..=linux::MADV_WILLNEED
        | linux::MADV_MERGEABLE..=linux::MADV_DODUMP
        | linux::MADV_COLD
        | linux::MADV_PAGEOUT => {}
        _ => return Err(EINVAL.because("unknown advice")),
    }
    if range.is_empty() { Ok(0) } else { space.require_mapped(&range).map(|()| 0) }
}

pub fn sys_msync(task: &Task, address: Hex, length: u64, flags: u32) -> Result<usize> {
    let both = linux::MS_ASYNC | linux::MS_SYNC;
    if flags & !(both | linux::MS_INVALIDATE) != 0 || flags & both == both {
        return Err(EINVAL.because("unknown or contradictory flags"));
    }
    let range = pages_at(address.0, length)?;
    if range.is_empty() {
        return Ok(0);
    }
    let memory = task.memory();
    if flags & linux::MS_SYNC == 0 {
        memory.space.lock().write_back(range.clone(), Clean::None)?;
    } else {
        for (part, view) in memory.shared_views(range.clone()) {
            let written = memory.space.lock().write_back(part, Clean::All);
            let synced = view.backing.sync();
            view.backing.shared_mappings().take_failure().and(written).and(synced)?;
            sched::give_way()?;
        }
    }
    memory.space.lock().require_mapped(&range).map(|()| 0)
}

pub fn sys_mincore(task: &Task, address: Hex, length: u64, resident: UserPtr<u8>) -> Result<usize> {
    let range = pages_at(address.0, length)?;
    if range.is_empty() {
        return Ok(0);
    }
    let memory = task.memory();
    memory.space.lock().require_mapped(&range)?;
    for step in steps(range.clone()) {
        let (first, space) = (resident.at(((step.start - range.start) / PAGE) as usize), memory.space.lock());
        let pages: Vec<u8> =
            step.step_by(PAGE as usize).map(|page| space.window.pages().contains_key(&page).into()).collect();
        drop(space);
        first.write_slice(task, &pages)?;
        sched::give_way()?;
    }
    Ok(0)
}
