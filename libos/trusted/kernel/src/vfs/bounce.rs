//! Buffers that carry data between a SIP and a file system, whose lock cannot be held while a SIP's page is brought
//! in.
//!
//! They are reused without being cleared, so their users pass on only the bytes that they have put there.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::layout::MAX_CPUS;
use occlum_fs::BLOCK_SIZE;
use occlum_platform::cpu;

use crate::account::Charge;
use crate::prelude::*;
use crate::sched::{self, charge_caller};

/// Enough to make the cost of a step small, and little enough to stay in the CPU's cache.
pub(super) const SIZE: usize = 256 << 10;

#[repr(align(128))]
struct Idle(SpinLock<Vec<Box<[u8]>>>);

/// The buffers for which nobody pays, by the virtual CPU that last used them, and how many there are. That is at most two
/// for each virtual CPU.
static IDLE: [Idle; MAX_CPUS as usize] = [const { Idle(SpinLock::new(Vec::new())) }; _];
static SHARED_COUNT: AtomicU32 = AtomicU32::new(0);

enum Payer {
    /// The buffer is a shared one.
    Nobody,
    /// A single block is part of what its thread has paid for.
    Caller { _charge: Option<Charge> },
}

pub(super) struct Bounce(Box<[u8]>, Payer);

impl Bounce {
    /// A buffer of [`SIZE`] bytes or, if memory is short, of one block: a full instance can still read and write.
    #[inline]
    pub fn new() -> Self {
        let idle = IDLE[cpu::index() as usize].0.lock().pop();
        idle.map_or_else(Self::allocate, |bytes| Self(bytes, Payer::Nobody))
    }

    #[cold]
    fn allocate() -> Self {
        if let Some(bytes) = IDLE[..sched::cpu_count() as usize].iter().find_map(|idle| idle.0.lock().pop()) {
            return Self(bytes, Payer::Nobody);
        }
        let Ok(_charge) = charge_caller(SIZE) else {
            return Self(vec![0; BLOCK_SIZE].into(), Payer::Caller { _charge: None });
        };
        let one_more = |count| (count < 2 * sched::cpu_count()).then_some(count + 1);
        let is_shared = SHARED_COUNT.try_update(Relaxed, Relaxed, one_more).is_ok();
        Self(vec![0; SIZE].into(), if is_shared { Payer::Nobody } else { Payer::Caller { _charge } })
    }

    /// Room for as many of the `wanted` bytes at `offset` as fit. If more follow, they start at a block's start.
    pub fn part(&mut self, offset: u64, wanted: usize) -> &mut [u8] {
        let length = if wanted <= self.len() { wanted } else { self.len() - offset as usize % BLOCK_SIZE };
        &mut self[..length]
    }
}

impl Drop for Bounce {
    fn drop(&mut self) {
        if matches!(self.1, Payer::Nobody) {
            IDLE[cpu::index() as usize].0.lock().push(core::mem::take(&mut self.0));
        }
    }
}

impl Deref for Bounce {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Bounce {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Calls `step` with the count so far until it says that it is the last, and returns the sum of its counts. An error
/// after some progress only ends the transfer, as it does for `read` and `write`.
pub(super) fn in_steps(mut step: impl FnMut(usize) -> Result<Step>) -> Result<usize> {
    let mut done = 0;
    loop {
        match step(done) {
            Ok(Step { count, last: false }) => done += count,
            Ok(Step { count, last: true }) => return Ok(done + count),
            Err(error) if done == 0 => return Err(error),
            Err(_) => return Ok(done),
        }
        // One call can move 2 GiB. Whoever has waited for the file system's lock gets its turn at once.
        if sched::give_way().is_err() {
            return Ok(done);
        }
        sched::yield_now(&sched::current());
    }
}

pub(super) struct Step {
    pub count: usize,
    pub last: bool,
}
