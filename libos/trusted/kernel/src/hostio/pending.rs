//! Operations for which a strand waits.

use super::{Completion, Op, Ticket};
use crate::base::*;
use crate::sched::{self, Interruptible, WaitQueue};
use crate::time::Deadline;

#[derive(Default)]
struct Mailbox {
    completion: SpinLock<Option<Completion>>,
    filled: WaitQueue,
}

/// Dropping it lets the operation finish unheard.
pub struct Pending {
    ticket: Ticket,
    mailbox: Arc<Mailbox>,
}

pub fn start(op: Op) -> Pending {
    let mailbox = Arc::new(Mailbox::default());
    let recipient = mailbox.clone();
    let ticket = super::submit(op, move |completion| {
        *recipient.completion.lock() = Some(completion);
        recipient.filled.notify();
    });
    Pending { ticket, mailbox }
}

/// Does `op`, whatever signals arrive.
pub fn run(op: Op) -> Completion {
    start(op).wait()
}

impl Pending {
    /// Many operations finish within the exit that hands them over, and then the caller need not sleep.
    fn hurry(&self) {
        super::reap();
        if self.mailbox.completion.lock().is_none() {
            super::rings::flush_if_queued();
        }
    }

    /// Waits, whatever signals arrive.
    pub fn wait(self) -> Completion {
        self.hurry();
        self.sleep()
    }

    /// The same for a disk's write or sync, which takes far longer than the turns of the strands that wait here. So it
    /// shares their exit. If none waits and every other virtual CPU is busy, this one sleeps at once: looking for work
    /// first would push the host's thread that does it onto a busy core.
    pub fn wait_for_disk(self) -> Completion {
        if sched::has_waiting_here() {
            sched::exit_before_computing();
            return self.sleep();
        }
        if !sched::is_only_cpu_without_work() {
            return self.wait();
        }
        super::reap();
        if self.mailbox.completion.lock().is_none() {
            super::rings::leave_for_idle();
        }
        self.sleep()
    }

    fn sleep(self) -> Completion {
        let Mailbox { completion, filled } = &*self.mailbox;
        let ready = completion.lock().take();
        ready.unwrap_or_else(|| {
            let completion = filled.wait_uninterruptibly(Deadline::NEVER, || completion.lock().take());
            // The caller may be in the middle of another wait, whose notification this one has taken.
            sched::current().unpark();
            completion.expect("there is no deadline")
        })
    }

    /// Fails as [`WaitQueue::wait_until`] does, and then the operation has had no effect.
    pub fn wait_interruptibly(self, task: &impl Interruptible, deadline: Deadline) -> Result<Completion> {
        self.hurry();
        self.mailbox.filled.wait_until(task, deadline, || self.mailbox.completion.lock().take()).or_else(|error| {
            super::cancel(self.ticket);
            let completion = self.wait();
            match completion.result {
                // An operation that a worker of the host's has begun is cancelled with a signal.
                Err(Error { errno: Errno(occlum_ring::ECANCELED) | EINTR, .. }) => Err(error),
                _ => Ok(completion),
            }
        })
    }
}
