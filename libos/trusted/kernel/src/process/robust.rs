//! Robust futexes: a thread lists the locks that it holds, so that its exit can tell their waiters.

use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};

use crate::prelude::*;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    first: u64,
    /// From an entry to its futex's word.
    word_offset: u64,
    /// An entry that the thread is adding or removing.
    pending: u64,
}

pub fn sys_set_robust_list(task: &Task, head: UserPtr<Head>, size: usize) -> Result<usize> {
    if size != size_of::<Head>() {
        return Err(EINVAL.because("the list's head has another size"));
    }
    task.robust_list.set(head.address);
    Ok(0)
}

pub fn sys_get_robust_list(task: &Task, id: Pid, head: UserPtr<u64>, size: UserPtr<usize>) -> Result<usize> {
    if id != 0 && id != task.thread.id() {
        return super::find_thread(id).and(Err(EPERM.because("only a thread's own list can be read")));
    }
    size.write(task, &size_of::<Head>())?;
    head.write(task, &task.robust_list.get()).map(|()| 0)
}

impl Task {
    /// The list is the SIP's, so it may be cyclic or wild. The walk is bounded, and ends at the first bad pointer.
    pub(super) fn release_robust_futexes(&self) {
        let list = UserPtr::<Head>::new(self.robust_list.replace(0));
        let Ok(Some(head)) = list.read_optional(self) else { return };
        // The low bit of a link marks a priority-inheriting lock.
        let pending = head.pending & !1;
        let mut entry = head.first & !1;
        for _ in 0..ROBUST_LIST_LIMIT {
            if entry == list.address {
                break;
            }
            // Once the lock is released, its next owner may free it.
            let Ok(next) = UserPtr::<u64>::new(entry).read(self) else { return };
            if entry != pending {
                self.release_robust_futex(entry.wrapping_add(head.word_offset), false);
            }
            entry = next & !1;
        }
        if pending != 0 {
            self.release_robust_futex(pending.wrapping_add(head.word_offset), true);
        }
    }

    fn release_robust_futex(&self, address: u64, is_pending: bool) {
        let is_ours = |word: u32| word & FUTEX_TID_MASK == self.thread.id() as u32;
        let memory = self.memory();
        let Ok(old) = memory.update(address, |word| is_ours(word).then_some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED))
        else {
            return;
        };
        // A thread that died between unlocking and waking owes the wake-up too.
        if (is_ours(old) && old & FUTEX_WAITERS != 0) || (is_pending && old & FUTEX_TID_MASK == 0) {
            memory.futex(address, false).wake(1, u32::MAX);
        }
    }
}
