//! Data that a program has sent and the host does not have yet. The run does not end before that has left, or its
//! connection has been reset.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use occlum_platform::host;

use crate::hostio;
use crate::prelude::*;
use crate::time::SECOND;

/// How long the end of the run waits before it says why, and how long it waits once the user has asked it to end.
const GRACE: u64 = 5 * SECOND;

static PENDING: AtomicUsize = AtomicUsize::new(0);
/// Until when the end of the run waits, if the user has asked for it.
static LAST_MOMENT: SpinLock<Option<Deadline>> = SpinLock::new(None);
static CHANGED: WaitQueue = WaitQueue::new();

/// Holds up the end of the run until it is dropped.
pub struct Linger(());

impl Linger {
    pub fn new() -> Self {
        PENDING.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Linger {
    fn drop(&mut self) {
        if PENDING.fetch_sub(1, SeqCst) == 1 {
            CHANGED.notify();
        }
    }
}

/// Notes that the user has asked the run to end. It does not sleep.
pub fn hurry() {
    let mut last_moment = LAST_MOMENT.lock();
    *last_moment = last_moment.filter(|moment| !moment.has_passed()).or(Some(Deadline::after(GRACE)));
    drop(last_moment);
    CHANGED.notify();
}

/// Waits until closed sockets have handed their data to the host. Each gives up by itself on a peer that takes nothing.
pub fn finish_sending() {
    hostio::flush_sends();
    // A request that the program has long outlived, as a shell does Ctrl-C, is not about this end.
    LAST_MOMENT.lock().take_if(|moment| moment.has_passed());
    let is_done = || (PENDING.load(SeqCst) == 0).then_some(());
    let is_over = || is_done().or_else(|| LAST_MOMENT.lock().map(drop));
    if CHANGED.wait_uninterruptibly(Deadline::after(GRACE), is_over).is_none() {
        host::log(b"occlum: waiting for slow peers to take what the program has sent; Ctrl-C resets them\n");
        CHANGED.wait_uninterruptibly(Deadline::NEVER, is_over);
    }
    let last_moment = *LAST_MOMENT.lock();
    CHANGED.wait_uninterruptibly(last_moment.unwrap_or(Deadline::NEVER), is_done);
}
