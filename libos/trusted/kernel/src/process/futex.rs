//! The `futex` system calls.

use linux_raw_sys::general as linux;

use super::{Clock, inheriting};
use crate::arg::Hex;
use crate::mm::FutexKey;
use crate::prelude::*;
use crate::time::Timespec;

fn requeue(
    from: &FutexKey,
    to: &FutexKey,
    [wake, moved]: [i32; 2],
    check: impl FnOnce() -> Result<()>,
) -> Result<usize> {
    let (Ok(wake), Ok(moved)) = (usize::try_from(wake), usize::try_from(moved)) else {
        return Err(EINVAL.because("a count is negative"));
    };
    from.requeue(to, check, wake, moved)
}

/// Changes the word at `second` as `operation` says, and wakes its waiters too if its old value passes a test.
fn wake_and_change(task: &Task, keys: [&FutexKey; 2], second: u64, limits: [i32; 2], operation: u32) -> Result<usize> {
    let signed = |bits: u32| (bits << 20) as i32 >> 20;
    let (kind, test, compared) = (operation >> 28, operation >> 24 & 15, signed(operation));
    let operand = signed(operation >> 12) as u32;
    let operand = if kind & linux::FUTEX_OP_OPARG_SHIFT != 0 { 1 << (operand & 31) } else { operand };
    if kind & 7 > linux::FUTEX_OP_XOR || test > linux::FUTEX_OP_CMP_GE {
        return Err(ENOSYS.because("no such operation or comparison"));
    }
    let memory = task.memory();
    let new = |old: u32| {
        [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand][kind as usize & 7]
    };
    let change = || {
        let old = memory.update(second, |old| Some(new(old)))? as i32;
        Ok([old == compared, old != compared, old < compared, old <= compared, old > compared, old >= compared]
            [test as usize])
    };
    keys[0].wake_after(keys[1], change, limits.map(at_least_one))
}

pub(super) fn expect(task: &Task, word: UserPtr<u32>, expected: u32) -> Result<()> {
    if word.read(task)? == expected { Ok(()) } else { Err(EAGAIN.because("the word has another value")) }
}

/// Linux wakes one waiter before it looks at the limit.
fn at_least_one(limit: i32) -> usize {
    limit.max(1) as usize
}

pub fn sys_futex(
    task: &Task,
    word: UserPtr<u32>,
    operation: u32,
    value: u32,
    Hex(timeout): Hex,
    second: Hex,
    third: u32,
) -> Result<usize> {
    let command = operation & !(linux::FUTEX_PRIVATE_FLAG | linux::FUTEX_CLOCK_REALTIME);
    let is_realtime = operation & linux::FUTEX_CLOCK_REALTIME != 0;
    if is_realtime && !matches!(command, linux::FUTEX_WAIT_BITSET | linux::FUTEX_LOCK_PI2) {
        return Err(ENOSYS.because("only FUTEX_WAIT_BITSET and FUTEX_LOCK_PI2 take a clock"));
    }
    let has_second = matches!(command, linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE | linux::FUTEX_WAKE_OP);
    let has_bits = matches!(command, linux::FUTEX_WAIT_BITSET | linux::FUTEX_WAKE_BITSET);
    if !word.address.is_multiple_of(4) || (has_second && !second.0.is_multiple_of(4)) || (has_bits && third == 0) {
        return Err(EINVAL.because("a word is not aligned, or the set of bits is empty"));
    }
    let bits = if has_bits { third } else { u32::MAX };
    let counts = [value as i32, timeout as i32];
    let timeout = UserPtr::<Timespec>::new(timeout);
    let memory = task.memory();
    let key_of = |address| memory.futex(address, operation & linux::FUTEX_PRIVATE_FLAG != 0);
    let key = key_of(word.address);
    if operation & linux::FUTEX_PRIVATE_FLAG == 0 && (has_second || command == linux::FUTEX_WAKE) {
        // A word that is not private is known by its page, which must therefore be there.
        word.read(task)?;
        has_second.then(|| UserPtr::<u32>::new(second.0).read(task)).transpose()?;
    }
    let absolute_deadline = || {
        let clock = if is_realtime || command == linux::FUTEX_LOCK_PI { Clock::Realtime } else { Clock::Monotonic };
        let end = timeout.read_optional(task)?.map(Timespec::to_nanoseconds).transpose()?;
        Ok::<_, Error>(end.map_or(Deadline::NEVER, |end| clock.deadline(end)))
    };
    let wait = |deadline| key.wait(task, || expect(task, word, value), bits, deadline).map(|()| 0);
    match command {
        linux::FUTEX_WAIT => wait(timeout.read_timeout(task)?),
        linux::FUTEX_WAIT_BITSET => wait(absolute_deadline()?),
        linux::FUTEX_WAKE | linux::FUTEX_WAKE_BITSET => Ok(key.wake(at_least_one(counts[0]), bits)),
        linux::FUTEX_REQUEUE => requeue(&key, &key_of(second.0), counts, || Ok(())),
        linux::FUTEX_CMP_REQUEUE => requeue(&key, &key_of(second.0), counts, || expect(task, word, third)),
        linux::FUTEX_WAKE_OP => wake_and_change(task, [&key, &key_of(second.0)], second.0, counts, third),
        linux::FUTEX_LOCK_PI | linux::FUTEX_LOCK_PI2 => inheriting::lock(task, &key, word, Some(absolute_deadline()?)),
        linux::FUTEX_TRYLOCK_PI => inheriting::lock(task, &key, word, None),
        linux::FUTEX_UNLOCK_PI => inheriting::unlock(task, &key, word),
        _ => Err(ENOSYS.because("there is no such operation, and no requeueing to a priority-inheriting futex")),
    }
}

/// `struct futex_waitv`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Awaited {
    value: u64,
    address: u64,
    flags: u32,
    reserved: u32,
}

pub fn sys_futex_waitv(
    task: &Task,
    list: UserPtr<Awaited>,
    count: u32,
    flags: u32,
    end: UserPtr<Timespec>,
    clock: u32,
) -> Result<usize> {
    if flags != 0 || list.is_null() || !(1..=linux::FUTEX_WAITV_MAX).contains(&count) {
        return Err(EINVAL.because("unknown flags, or not from 1 to 128 futexes"));
    }
    let deadline = match clock {
        _ if end.is_null() => Deadline::NEVER,
        linux::CLOCK_REALTIME => Clock::Realtime.deadline(end.read(task)?.to_nanoseconds()?),
        linux::CLOCK_MONOTONIC => Clock::Monotonic.deadline(end.read(task)?.to_nanoseconds()?),
        _ => return Err(EINVAL.because("the clock is neither the real-time nor the monotonic one")),
    };
    let (list, memory) = (list.read_vec(task, count as usize)?, task.memory());
    // A thread's own charge covers only one place in a queue.
    let _charge = task.charge(list.len() * 256)?;
    let key = |word: &Awaited| {
        let is_valid = word.flags & !linux::FUTEX_PRIVATE_FLAG == linux::FUTEX2_SIZE_U32 && word.reserved == 0;
        match is_valid && word.value <= u32::MAX.into() && word.address.is_multiple_of(4) {
            true => Ok(memory.futex(word.address, word.flags & linux::FUTEX_PRIVATE_FLAG != 0)),
            false => Err(EINVAL.because("a futex is not an aligned word of 32 bits")),
        }
    };
    let keys = list.iter().map(key).collect::<Result<Vec<_>>>()?;
    let check = |index: usize| expect(task, UserPtr::new(list[index].address), list[index].value as u32);
    FutexKey::wait_for_any(&keys, task, check, deadline)
}
