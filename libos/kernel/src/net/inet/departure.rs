//! Data that a program has sent and the host does not have yet. The run does not end before that has left.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::prelude::*;
use crate::time::SECOND;

/// How long the end of the run waits for peers that take nothing.
const PATIENCE: u64 = 5 * SECOND;

static PENDING: AtomicUsize = AtomicUsize::new(0);
static STEPS: AtomicU64 = AtomicU64::new(0);
static PROGRESS: WaitQueue = WaitQueue::new();

/// Holds up the end of the run until it is dropped.
pub struct Departure(());

impl Departure {
    pub fn new() -> Self {
        PENDING.fetch_add(1, SeqCst);
        Self(())
    }

    pub fn note_progress(&self) {
        STEPS.fetch_add(1, SeqCst);
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        if PENDING.fetch_sub(1, SeqCst) == 1 {
            PROGRESS.notify();
        }
    }
}

/// Waits until closed sockets have handed their data to the host, for as long as any of them gets further.
pub fn finish_sending() {
    loop {
        let steps = STEPS.load(SeqCst);
        let is_over = || (PENDING.load(SeqCst) == 0).then_some(());
        if PROGRESS.wait_uninterruptibly(Deadline::after(PATIENCE), is_over).is_some() || STEPS.load(SeqCst) == steps {
            return;
        }
    }
}
