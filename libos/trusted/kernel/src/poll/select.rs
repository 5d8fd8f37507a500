//! `select` and `pselect6`, as translations to and from the entries of `poll`.

use super::PollFd;
use crate::poll;
use crate::prelude::*;
use crate::time::{SECOND, Timespec, Timeval};
use crate::vfs::{self, Events, Fd};

/// A set of descriptors, one bit each.
type Set = UserPtr<u64>;

/// What puts a descriptor in each of the three sets.
const MEANINGS: [Events; 3] = [
    Events::READABLE.union(Events::RDBAND).union(Events::HUP).union(Events::ERR),
    Events::WRITABLE.union(Events::WRBAND).union(Events::ERR),
    Events::PRI,
];

/// The C library's `FD_SETSIZE`.
const SET_SIZE: usize = 1024;

/// How many bits of the sets to use. Programs pass the descriptor limit with sets of the usual size, and count on
/// Linux ignoring what lies past its table of descriptors.
fn bits_to_use(task: &Task, count: i32) -> Result<usize> {
    let count = usize::try_from(count).map_err(|_| EINVAL.because("the number of descriptors is negative"))?;
    let mut table_size = SET_SIZE;
    while table_size < count.min(vfs::MAX_DESCRIPTORS) && task.files().next_open(table_size).is_some() {
        table_size *= 2;
    }
    Ok(count.min(table_size))
}

fn select(task: &Task, count: i32, sets: [Set; 3], deadline: Deadline) -> Result<usize> {
    let count = bits_to_use(task, count)?;
    let _charge = poll::charge_for(task, count)?;
    let mut words: [_; 3] = core::array::from_fn(|_| vec![0; count.div_ceil(64)]);
    for (set, words) in sets.iter().zip(&mut words).filter(|(set, _)| !set.is_null()) {
        set.read_slice(task, words)?;
    }
    let holds = |words: &[u64], fd: usize| words[fd / 64] >> (fd % 64) & 1 != 0;

    let mut entries = Vec::new();
    for fd in 0..count {
        let wanted: Events =
            words.iter().zip(MEANINGS).filter(|(words, _)| holds(words, fd)).map(|set| set.1).collect();
        if !wanted.is_empty() {
            task.files().get_any(Fd(fd as i32))?;
            entries.push(PollFd { fd: fd as i32, wanted: wanted.bits() as u16, found: 0 });
        }
    }
    poll::wait_for_any(task, &mut entries, Events::NVAL, deadline)?;

    let mut total = 0;
    for ((set, asked), meaning) in sets.iter().zip(&words).zip(MEANINGS).filter(|((set, _), _)| !set.is_null()) {
        let mut ready = vec![0; asked.len()];
        // A descriptor that was closed during the wait counts as ready, so that its next use reports that.
        let found = entries.iter().filter(|entry| u32::from(entry.found) & (meaning | Events::NVAL).bits() != 0);
        for fd in found.map(|entry| entry.fd as usize).filter(|&fd| holds(asked, fd)) {
            ready[fd / 64] |= 1 << (fd % 64);
            total += 1;
        }
        set.write_slice(task, &ready)?;
    }
    Ok(total)
}

pub fn sys_select(
    task: &Task,
    count: i32,
    read: Set,
    write: Set,
    except: Set,
    timeout: UserPtr<Timeval>,
) -> Result<usize> {
    const MICROSECONDS: i64 = SECOND as i64 / 1000;
    let deadline = match timeout.read_optional(task)? {
        None => Deadline::NEVER,
        // Here alone, Linux accepts a fraction of a second or more.
        Some(Timeval { seconds, microseconds }) => {
            let seconds = seconds.saturating_add(microseconds / MICROSECONDS);
            Deadline::after(Timeval { seconds, microseconds: microseconds % MICROSECONDS }.to_nanoseconds()?)
        }
    };
    let result = select(task, count, [read, write, except], deadline);
    let _ = timeout.write_optional(task, &Timeval::from_nanoseconds(deadline.remaining()));
    result
}

/// The last argument points at the address and the size of a signal mask.
pub fn sys_pselect6(
    task: &Task,
    count: i32,
    read: Set,
    write: Set,
    except: Set,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<[u64; 2]>,
) -> Result<usize> {
    let [mask, mask_size] = mask.read_optional(task)?.unwrap_or_default();
    poll::with_timeout(task, timeout, |deadline| {
        poll::with_mask(task, UserPtr::new(mask), mask_size as usize, || {
            select(task, count, [read, write, except], deadline)
        })
    })
}
