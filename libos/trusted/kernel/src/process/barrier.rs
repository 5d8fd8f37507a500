//! `membarrier`: a memory fence in other threads, which spares them one of their own.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use super::task::THREAD_SIZE;
use crate::prelude::*;
use crate::sched::{self, Strand};

const QUERY: u32 = 0;
const GLOBAL: u32 = 1;
const GLOBAL_EXPEDITED: u32 = 1 << 1;
const REGISTER_GLOBAL_EXPEDITED: u32 = 1 << 2;
const PRIVATE_EXPEDITED: u32 = 1 << 3;
const REGISTER_PRIVATE_EXPEDITED: u32 = 1 << 4;
const ALL: u32 = (REGISTER_PRIVATE_EXPEDITED << 1) - 1;

/// Sends a strand to each virtual CPU in turn. Whatever ran there has then been through the scheduler, and its fences.
fn fence_everywhere(task: &Task) -> Result<()> {
    let _charge = task.charge(THREAD_SIZE)?;
    let tour = Arc::new((AtomicBool::new(false), WaitQueue::new()));
    let (is_over, changed) = &*tour;
    let tour = tour.clone();
    Strand::spawn(move || {
        let strand = sched::current();
        for index in 0..sched::cpu_count() {
            strand.set_affinity(1 << index);
            sched::yield_now(&strand);
        }
        tour.0.store(true, SeqCst);
        tour.1.notify();
    })?;
    changed.wait_uninterruptibly(Deadline::NEVER, || is_over.load(SeqCst).then_some(()));
    Ok(())
}

pub fn sys_membarrier(task: &Task, command: u32, flags: u32) -> Result<usize> {
    match command {
        _ if flags != 0 => return Err(EINVAL.because("unknown flags")),
        QUERY => return Ok(ALL as usize),
        GLOBAL | GLOBAL_EXPEDITED => fence_everywhere(task)?,
        REGISTER_GLOBAL_EXPEDITED | REGISTER_PRIVATE_EXPEDITED => task.process.attributes.lock().barriers |= command,
        PRIVATE_EXPEDITED => {
            if task.process.attributes.lock().barriers & REGISTER_PRIVATE_EXPEDITED == 0 {
                return Err(EPERM.because("the process has not registered for that command"));
            }
            task.memory().fence_threads();
        }
        _ => return Err(EINVAL.because("unknown command")),
    }
    Ok(0)
}
