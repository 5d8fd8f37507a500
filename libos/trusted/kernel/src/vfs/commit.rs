//! Commits that nobody asks for: soon after a change to the volume, and when the instance ends.

use alloc::format;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use occlum_platform::host;

use super::tree;
use crate::prelude::*;
use crate::sched::{self, Strand};
use crate::time::SECOND;

/// How long a change waits for others to join it. A power cut loses no more than this.
const DELAY: u64 = 5 * SECOND;
/// How long others have the volume to themselves between two steps of shrinking it.
const PAUSE: u64 = SECOND / 10;

/// Whether the volume has changed since the last timed commit. It changes only under the volume's lock.
static SCHEDULED: AtomicBool = AtomicBool::new(false);
static WAKE: WaitQueue = WaitQueue::new();

pub(super) fn schedule() {
    if !SCHEDULED.load(Relaxed) {
        SCHEDULED.store(true, Relaxed);
        WAKE.notify();
    }
}

pub fn start() -> Result<()> {
    Strand::spawn(|| {
        let (mut delay, mut reported) = (DELAY, None);
        loop {
            WAKE.wait_uninterruptibly(Deadline::NEVER, || SCHEDULED.load(Relaxed).then_some(()));
            sched::sleep_until(Deadline::after(delay));
            let mount = tree::root().mount();
            mount.collect();
            // After a failure the changes are still in memory and in the log, so the next round tries again.
            let outcome = mount
                .fs
                .commit_unless(|| false)
                .and_then(|mut volume| volume.maintain().inspect(|has_more| SCHEDULED.store(*has_more, Relaxed)));
            delay = if outcome == Ok(true) { PAUSE } else { DELAY };
            if let Some(error) = outcome.err().filter(|error| reported != Some(*error)) {
                host::log(format!("occlum: the volume's changes cannot be committed: {error}\n").as_bytes());
            }
            reported = outcome.err();
        }
    })
}

/// Makes every change to the volume durable.
pub fn shutdown() -> Result<()> {
    Ok(tree::root().mount().lock().close()?)
}
