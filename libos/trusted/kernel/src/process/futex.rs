//! Futexes. Each address space has its own, so one SIP can never wake, or learn of, another's waiters.

use alloc::collections::{BTreeMap, VecDeque};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use linux_raw_sys::general as linux;

use crate::prelude::*;
use crate::sched::Strand;
use crate::syscall::Hex;
use crate::time::{Clock, Timespec};

struct Waiter {
    strand: Arc<Strand>,
    bits: u32,
    /// The queue that it is in, which a requeue changes.
    address: AtomicU64,
    woken: AtomicBool,
}

#[derive(Default)]
struct Queues(BTreeMap<u64, VecDeque<Arc<Waiter>>>);

impl Queues {
    /// Takes out the first `limit` waiters at `address` that are `wanted`.
    fn take(&mut self, address: u64, limit: usize, wanted: impl Fn(&Arc<Waiter>) -> bool) -> Vec<Arc<Waiter>> {
        let mut taken = Vec::new();
        let Some(queue) = self.0.get_mut(&address) else { return taken };
        let mut index = 0;
        while index < queue.len() && taken.len() < limit {
            if wanted(&queue[index]) { taken.extend(queue.remove(index)) } else { index += 1 }
        }
        if queue.is_empty() {
            self.0.remove(&address);
        }
        taken
    }

    fn put(&mut self, address: u64, waiter: Arc<Waiter>) {
        waiter.address.store(address, SeqCst);
        self.0.entry(address).or_default().push_back(waiter);
    }

    fn wake(&mut self, address: u64, limit: usize, bits: u32) -> usize {
        let woken = self.take(address, limit, |waiter| waiter.bits & bits != 0);
        for waiter in &woken {
            waiter.woken.store(true, SeqCst);
            waiter.strand.unpark();
        }
        woken.len()
    }
}

/// The lock is held while a futex's word is read, so no wake-up can slip in between that and the wait.
#[derive(Default)]
pub struct Futexes(Mutex<Queues>);

impl Futexes {
    pub fn wake(&self, address: u64, limit: usize, bits: u32) -> usize {
        self.0.lock().wake(address, limit, bits)
    }

    fn wait(&self, task: &Task, word: UserPtr<u32>, expected: u32, bits: u32, deadline: Deadline) -> Result<usize> {
        let (address, woken) = (AtomicU64::new(word.address), AtomicBool::new(false));
        let waiter = Arc::new(Waiter { strand: task.strand().clone(), bits, address, woken });
        let mut queues = self.0.lock();
        expect(task, word, expected)?;
        queues.put(word.address, waiter.clone());
        drop(queues);

        let Err(error) = task.wait_until(deadline, || waiter.woken.load(SeqCst).then_some(())) else { return Ok(0) };
        let mut queues = self.0.lock();
        match queues.take(waiter.address.load(SeqCst), 1, |other| Arc::ptr_eq(other, &waiter)).is_empty() {
            // It was woken meanwhile, and the waker has counted it.
            true => Ok(0),
            false if deadline == Deadline::NEVER => Err(error),
            false => Err(error.never_restart()),
        }
    }

    fn requeue(
        &self,
        task: &Task,
        from: UserPtr<u32>,
        to: u64,
        [wake, moved]: [i32; 2],
        expected: Option<u32>,
    ) -> Result<usize> {
        let (Ok(wake), Ok(moved)) = (usize::try_from(wake), usize::try_from(moved)) else {
            return Err(EINVAL.because("a count is negative"));
        };
        let mut queues = self.0.lock();
        expected.map_or(Ok(()), |expected| expect(task, from, expected))?;
        let woken = queues.wake(from.address, wake, u32::MAX);
        let moved = queues.take(from.address, moved, |_| true);
        Ok(woken + moved.into_iter().map(|waiter| queues.put(to, waiter)).count())
    }

    /// Changes the word at `second` as `operation` says, and wakes its waiters too if its old value passes a test.
    fn wake_and_change(&self, task: &Task, first: u64, second: u64, limits: [i32; 2], operation: u32) -> Result<usize> {
        let signed = |bits: u32| (bits << 20) as i32 >> 20;
        let (kind, test, compared) = (operation >> 28, operation >> 24 & 15, signed(operation));
        let operand = signed(operation >> 12) as u32;
        let operand = if kind & linux::FUTEX_OP_OPARG_SHIFT != 0 { 1 << (operand & 31) } else { operand };
        if kind & 7 > linux::FUTEX_OP_XOR || test > linux::FUTEX_OP_CMP_GE {
            return Err(ENOSYS.because("no such operation or comparison"));
        }
        let mut queues = self.0.lock();
        let change = |old: u32| {
            [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand][kind as usize & 7]
        };
        let old = task.memory().update(second, |old| Some(change(old)))? as i32;
        let passes =
            [old == compared, old != compared, old < compared, old <= compared, old > compared, old >= compared]
                [test as usize];
        let woken = queues.wake(first, at_least_one(limits[0]), u32::MAX);
        Ok(woken + if passes { queues.wake(second, at_least_one(limits[1]), u32::MAX) } else { 0 })
    }
}

fn expect(task: &Task, word: UserPtr<u32>, expected: u32) -> Result<()> {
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
    if is_realtime && command != linux::FUTEX_WAIT_BITSET {
        return Err(ENOSYS.because("only FUTEX_WAIT_BITSET takes a clock"));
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
    let futexes = &memory.futexes;
    match command {
        linux::FUTEX_WAIT => futexes.wait(task, word, value, bits, timeout.read_timeout(task)?),
        linux::FUTEX_WAIT_BITSET => {
            let clock = if is_realtime { Clock::Realtime } else { Clock::Monotonic };
            let end = timeout.read_optional(task)?.map(Timespec::to_nanoseconds).transpose()?;
            futexes.wait(task, word, value, bits, end.map_or(Deadline::NEVER, |end| clock.deadline(end)))
        }
        linux::FUTEX_WAKE | linux::FUTEX_WAKE_BITSET => Ok(futexes.wake(word.address, at_least_one(counts[0]), bits)),
        linux::FUTEX_REQUEUE => futexes.requeue(task, word, second.0, counts, None),
        linux::FUTEX_CMP_REQUEUE => futexes.requeue(task, word, second.0, counts, Some(third)),
        linux::FUTEX_WAKE_OP => futexes.wake_and_change(task, word.address, second.0, counts, third),
        _ => Err(ENOSYS.because("there are no priority-inheriting futexes")),
    }
}
