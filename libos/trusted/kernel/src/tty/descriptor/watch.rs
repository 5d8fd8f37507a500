//! Waiting, through the rings, for a host descriptor to become ready.

use occlum_abi::call::Call;
use occlum_platform::host;

use crate::hostio::{self, Fd, Op, Ticket};
use crate::prelude::*;
use crate::sched::{Observer, Timer};
use crate::time::SECOND;
use crate::vfs::{Events, Queues};

/// For a descriptor that the host cannot poll.
const LOOK_AGAIN_AFTER: u64 = SECOND / 100;

/// Operations in flight keep it alive. When the last user drops it, the host's descriptor is closed.
pub struct Watch {
    pub number: u64,
    fd: Fd,
    pub queues: Queues,
    /// Each asks for an event that the earlier ones do not.
    polls: SpinLock<Vec<(Events, Ticket)>>,
    timer: SpinLock<Option<Timer>>,
}

impl Watch {
    pub fn new(number: u64, fd: Fd) -> Arc<Self> {
        Arc::new(Self { number, fd, queues: Queues::default(), polls: SpinLock::default(), timer: SpinLock::default() })
    }

    /// Has the queues notified once the descriptor has one of `events`, an error or a hang-up.
    pub fn arm(self: &Arc<Self>, events: Events) {
        let mut polls = self.polls.lock();
        let covered = polls.iter().map(|&(events, _)| events).reduce(Events::union);
        if !covered.is_some_and(|covered| covered.contains(events)) {
            let this = self.clone();
            let poll = Op::Poll { fd: self.fd, events: events.bits() };
            polls.push((events, hostio::submit(poll, move |done| this.fire(events, done.result))));
        }
    }

    fn fire(self: Arc<Self>, asked: Events, result: Result<usize>) {
        self.polls.lock().retain(|&(events, _)| events != asked);
        match result.map(|found| Events::from_bits_truncate(found as u32)) {
            Ok(found) if found.intersects(Events::ERR | Events::HUP) => self.queues.notify_both(),
            // Those who wait for another event must ask again, if it was this poll that covered theirs.
            Ok(found) if found.intersects(asked) => {
                self.queues.select(asked).into_iter().flatten().for_each(WaitQueue::notify);
            }
            Err(Error { errno: Errno(occlum_ring::ECANCELED), .. }) => {}
            _ => {
                let alarm = Arc::new(Alarm(Arc::downgrade(&self)));
                *self.timer.lock() = Some(Timer::start(Deadline::after(LOOK_AGAIN_AFTER), alarm));
            }
        }
    }

    pub fn cancel(&self) {
        self.polls.lock().iter().for_each(|&(_, ticket)| hostio::cancel(ticket));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // If the host does not, the other end only learns of the close later.
        let _ = host::call(Call::Close, [self.number, 0, 0, 0], 0);
    }
}

struct Alarm(Weak<Watch>);

impl Observer for Alarm {
    fn notify(self: Arc<Self>) {
        if let Some(watch) = self.0.upgrade() {
            watch.queues.notify_both();
        }
    }
}
