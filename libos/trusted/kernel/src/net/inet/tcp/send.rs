//! Sending on a connection: a write ends once its bytes are in the outbox.

use occlum_platform::pages;

use super::queue::ByteQueue;
use super::transmit::Transmission;
use super::{Endpoint, Phase};
use crate::arg::Source;
use crate::net::inet::{ALLOWANCE, BROKEN, FULL};
use crate::net::options::DEFAULT_BUFFER;
use crate::net::{MessageFlags, Transfer};
use crate::prelude::*;
use crate::sched::{self, Observer, Timer};
use crate::time::SECOND;
use crate::vfs::{progress_or, signal_broken_pipe};

/// The most that an outbox holds if the host's buffer comes after it, and that one send to the host carries.
pub const MAX_BEHIND: usize = 256 << 10;
/// What one holds inside unless `SO_SNDBUF` is set: as much as Linux lets a send buffer grow to.
const GROWN: usize = 4 << 20;
const MAX_PIECE: usize = 64 << 10;
/// `TCP_CORK` and `MSG_MORE` hold back fewer bytes than this, for at most as long as Linux does.
const MAX_HELD: usize = 16 << 10;
const HOLD_TIME: u64 = SECOND / 5;
/// Nearly every hold is over within this time.
const BRIEF_HOLD: u64 = SECOND / 500;

#[derive(Default)]
pub struct Outbox {
    /// Those of the send in flight are the first.
    pub(super) bytes: ByteQueue,
    /// How many of them come before an out-of-band one.
    pub(super) urgent: Option<usize>,
    capacity: usize,
    /// The writer could afford no more, and waits until it is empty.
    is_starved: bool,
    pub is_corked: bool,
    /// More is about to follow the last bytes.
    pub is_held: bool,
    hold: Option<Hold>,
    pub is_shut: bool,
    /// The peer is being told of that, or has been.
    pub has_finished: bool,
    pub(super) host: Transmission,
}

struct Hold {
    is_long: bool,
    _timer: Timer,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn footprint(&self) -> usize {
        self.bytes.footprint()
    }

    pub fn is_ready(&self) -> bool {
        self.room() >= self.capacity / 2
    }

    fn is_holding_back(&self) -> bool {
        self.is_held && (1..MAX_HELD.min(self.capacity / 2)).contains(&self.len()) && !self.is_starved
    }

    pub fn is_holding_back_for_long(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.is_long)
    }

    pub fn has_bytes_due(&self) -> bool {
        !self.bytes.is_empty() && !self.is_holding_back()
    }

    fn room(&self) -> usize {
        let is_blocked = self.host.is_stalled || self.is_starved && !self.bytes.is_empty();
        if is_blocked { 0 } else { self.capacity.saturating_sub(self.len()) }
    }

    pub fn resize(&mut self, buffer: usize, is_inside: bool) {
        self.capacity = match buffer {
            DEFAULT_BUFFER if is_inside => GROWN,
            _ if is_inside => buffer,
            _ => buffer.min(MAX_BEHIND),
        };
    }

    pub fn abandon(&mut self) {
        self.host.abandon();
        (self.bytes, self.urgent, self.hold) = Default::default();
    }
}

/// The end of a hold's brief part, or of the whole.
impl Observer for Endpoint {
    fn notify(self: Arc<Self>) {
        self.change(|state| match state.outbox.hold.take() {
            Some(Hold { is_long: false, .. }) => state.outbox.hold = Some(self.hold(true)),
            Some(_) => state.outbox.is_held = false,
            None => {}
        });
    }
}

impl Endpoint {
    fn hold(self: &Arc<Self>, is_long: bool) -> Hold {
        let time = if is_long { HOLD_TIME - BRIEF_HOLD } else { BRIEF_HOLD };
        Hold { is_long, _timer: Timer::start(Deadline::after(time), self.clone()) }
    }

    /// Makes sure that a timer runs if, and only if, bytes are held back.
    pub(super) fn time_hold(self: &Arc<Self>, outbox: &mut Outbox) {
        outbox.hold = outbox.is_holding_back().then(|| outbox.hold.take().unwrap_or_else(|| self.hold(false)));
    }

    /// Sends what is held back.
    pub(super) fn push(self: &Arc<Self>) {
        if self.state.lock().outbox.is_held {
            self.change(|state| state.outbox.is_held = false);
        }
    }

    /// `turn` is held by whoever is filling the outbox's room.
    pub(super) fn send(
        self: &Arc<Self>,
        turn: &Mutex<()>,
        transfer: Transfer,
        source: &mut dyn Source,
    ) -> Result<usize> {
        let mut done = 0;
        let result = transfer.blocking.retry(transfer.task, &self.queues.writable, || {
            let _turn = turn.lock();
            loop {
                let length = self.room(transfer.task, done == 0, source.remaining())?;
                if length == 0 {
                    return Ok(());
                }
                let mut bytes = vec![0; length];
                let count = source.take(&mut bytes)?;
                bytes.truncate(count);
                let ends_urgent = transfer.flags.contains(MessageFlags::OOB) && source.remaining() == 0;
                self.queue(bytes, transfer.flags.contains(MessageFlags::MORE), ends_urgent)?;
                done += count;
                if count < length || source.remaining() == 0 {
                    return Ok(());
                }
                sched::give_way()?;
            }
        });
        progress_or(done, result).inspect_err(|error| {
            if !transfer.flags.contains(MessageFlags::NOSIGNAL) {
                signal_broken_pipe(transfer.task, error);
            }
        })
    }

    /// How many of `wanted` bytes the outbox takes now. A call that has sent some leaves the error for the next.
    fn room(self: &Arc<Self>, task: &Task, takes_error: bool, wanted: usize) -> Result<usize> {
        let mut state = self.state.lock();
        if takes_error {
            state.take_error()?;
        }
        match state.phase {
            Phase::Connecting(_) => return Err(FULL),
            Phase::Connected if state.outbox.is_shut => return Err(BROKEN),
            Phase::Connected if wanted == 0 => return Ok(0),
            Phase::Connected if state.outbox.room() == 0 => return Err(FULL),
            Phase::Connected => state.bill(task),
            _ => return Err(BROKEN),
        }
        let (piece, account) = (if state.is_inside() { MAX_PIECE } else { MAX_BEHIND }, &task.process.account);
        let outbox = &mut state.outbox;
        let (queued, length) = (outbox.len(), outbox.room().min(wanted).min(piece));
        // As in Linux, a writer that is short of memory is slowed down, and not refused.
        let may_grow = || queued < MAX_BEHIND || (account.held() as u64) < pages::limit() / 16;
        let can_pay = queued + length <= ALLOWANCE || may_grow() && account.afford(length).is_ok();
        outbox.is_starved = !can_pay && queued > 0;
        if !outbox.is_starved {
            return Ok(if can_pay { length } else { ALLOWANCE });
        }
        drop(state);
        // Whatever was held back must leave now.
        self.change(|_| {});
        Err(FULL)
    }

    fn queue(self: &Arc<Self>, bytes: Vec<u8>, is_partial: bool, ends_urgent: bool) -> Result<()> {
        self.change(|state| {
            if !matches!(state.phase, Phase::Connected) || state.outbox.is_shut {
                return state.take_error().and(Err(BROKEN));
            }
            state.outbox.bytes.push(bytes);
            state.outbox.is_held = is_partial || state.outbox.is_corked;
            if ends_urgent && state.is_inside() {
                (state.outbox.urgent, state.outbox.is_held) = (state.outbox.len().checked_sub(1), false);
            }
            Ok(())
        })
    }
}
