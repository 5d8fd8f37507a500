//! `prctl`, and the other calls with which a thread sets itself up.

use linux_raw_sys::prctl::*;

use super::tree::TREE;
use crate::arg::Hex;
use crate::prelude::*;
use crate::signal::Signal;

pub(super) const DEFAULT_TIMER_SLACK: u64 = 50_000;

const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;
const ARCH_GET_CPUID: u32 = 0x1011;
const ARCH_SET_CPUID: u32 = 0x1012;

pub fn sys_set_tid_address(task: &Task, word: UserPtr<u32>) -> Result<usize> {
    task.clear_on_exit.set(word);
    Ok(task.thread.id() as usize)
}

pub fn sys_arch_prctl(task: &Task, operation: u32, argument: Hex) -> Result<usize> {
    match operation {
        ARCH_SET_FS => task.context.borrow_mut().thread_pointer = argument.0,
        ARCH_GET_FS => UserPtr::new(argument.0).write(task, &task.context.borrow().thread_pointer)?,
        ARCH_GET_CPUID => return Ok(1),
        ARCH_SET_CPUID => return Err(ENODEV.because("cpuid cannot be made to fault")),
        _ => return Err(EINVAL.because("only the thread pointer can be read or set")),
    }
    Ok(0)
}

pub fn sys_personality(task: &Task, Hex(new): Hex) -> Result<usize> {
    const QUERY: u32 = u32::MAX;
    let personality = &mut task.process.attributes.lock().personality;
    Ok(if new as u32 == QUERY { *personality } else { core::mem::replace(personality, new as u32) } as usize)
}

pub fn sys_prctl(task: &Task, option: u32, Hex(argument): Hex, third: Hex, fourth: Hex, fifth: Hex) -> Result<usize> {
    let process = &task.process;
    let flag = || if argument <= 1 { Ok(argument == 1) } else { Err(EINVAL.because("the value is neither 0 nor 1")) };
    let give = |value: i32| UserPtr::new(argument).write(task, &value);
    let has_no_more = third.0 | fourth.0 | fifth.0 == 0;
    match option {
        PR_SET_NAME => {
            let mut name = Vec::new();
            UserStr(argument).append_to(task, &mut name, 15)?;
            task.thread.set_name(&name);
        }
        PR_GET_NAME => {
            let name = *task.thread.name.lock();
            UserPtr::new(argument).write(task, &name)?;
        }
        PR_SET_PDEATHSIG => {
            let signal = Signal::or_none(argument.min(i32::MAX as u64) as i32)?;
            TREE.lock().own(process.id).parent_death_signal = signal;
        }
        PR_GET_PDEATHSIG => {
            let signal = TREE.lock().own(process.id).parent_death_signal;
            give(signal.map_or(0, Signal::number))?;
        }
        PR_SET_CHILD_SUBREAPER => TREE.lock().own(process.id).is_subreaper = argument != 0,
        PR_GET_CHILD_SUBREAPER => {
            let is_subreaper = TREE.lock().own(process.id).is_subreaper;
            give(is_subreaper.into())?;
        }
        PR_SET_DUMPABLE => process.attributes.lock().dumpable = flag()?,
        PR_GET_DUMPABLE => return Ok(process.attributes.lock().dumpable.into()),
        PR_SET_NO_NEW_PRIVS if argument == 1 && has_no_more => process.attributes.lock().no_new_privileges = true,
        PR_GET_NO_NEW_PRIVS if argument == 0 && has_no_more => {
            return Ok(process.attributes.lock().no_new_privileges.into());
        }
        PR_CAPBSET_READ | PR_CAPBSET_DROP | PR_GET_SECUREBITS | PR_SET_SECUREBITS | PR_GET_KEEPCAPS
        | PR_SET_KEEPCAPS | PR_CAP_AMBIENT => {
            let arguments = [argument, third.0, fourth.0, fifth.0];
            return process.change_credentials(|new| new.capabilities.control(option, arguments));
        }
        PR_SET_PTRACER => task.confide_in(argument as Pid)?,
        // Slack only permits a timer to be late.
        PR_SET_TIMERSLACK => {
            let mut attributes = process.attributes.lock();
            attributes.timer_slack = if argument == 0 { attributes.usual_timer_slack } else { argument };
        }
        PR_GET_TIMERSLACK => return Ok(process.attributes.lock().timer_slack as usize),
        _ => return Err(EINVAL.because("that option is not supported, or not with those arguments")),
    }
    Ok(0)
}
