//! Buffers that carry data between a SIP and a file system, whose lock cannot be held while a SIP's page is brought
//! in.
//!
//! They are reused without being cleared, so their users pass on only the bytes that they have put there.

use core::ops::{Deref, DerefMut};

use occlum_cryptfs::BLOCK_SIZE;

use crate::prelude::*;
use crate::{mm, sched};

/// Enough to make the cost of a step small, and little enough to stay in the CPU's cache.
pub(super) const SIZE: usize = 256 << 10;

static IDLE: SpinLock<Vec<Box<[u8]>>> = SpinLock::new(Vec::new());

pub(super) struct Bounce(Box<[u8]>);

impl Bounce {
    /// A buffer of [`SIZE`] bytes or, if memory is short, of one block: a full instance can still read and write.
    pub fn new() -> Self {
        let idle = IDLE.lock().pop();
        Self(idle.unwrap_or_else(|| vec![0; mm::ensure_available(SIZE).map_or(BLOCK_SIZE, |()| SIZE)].into()))
    }

    /// Room for as many of the `wanted` bytes at `offset` as fit. If more follow, they start at a block's start.
    pub fn part(&mut self, offset: u64, wanted: usize) -> &mut [u8] {
        let length = if wanted <= self.len() { wanted } else { self.len() - offset as usize % BLOCK_SIZE };
        &mut self[..length]
    }
}

impl Drop for Bounce {
    fn drop(&mut self) {
        let mut idle = IDLE.lock();
        if self.len() == SIZE && idle.len() < 2 * sched::cpu_count() as usize {
            idle.push(core::mem::take(&mut self.0));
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
        // The LibOS is never pre-empted, and one call can move 2 GiB.
        sched::yield_now(&sched::current());
    }
}

pub(super) struct Step {
    pub count: usize,
    pub last: bool,
}
