//! Sending on a connection: a write ends once its bytes are in the outbox, and one send at a time empties that.
//!
//! A large send never waits in the host. Once the host's buffer is full, a small one waits for room, so that peers
//! who do not read cannot use up the memory that is shared with the host.

use linux_raw_sys::net::{MSG_DONTWAIT, MSG_NOSIGNAL, SHUT_WR};

use super::queue::ByteQueue;
use super::{Endpoint, Phase, State};
use crate::hostio::{self, Buffer, Completion, Op, Ticket};
use crate::ipc::{progress_or, signal_broken_pipe};
use crate::mm::{self, Source};
use crate::net::inet::departure::Departure;
use crate::net::inet::{BROKEN, FULL, host};
use crate::net::{MessageFlags, Transfer};
use crate::prelude::*;
use crate::sched::Observer;
use crate::time::{SECOND, Timer};

/// The most that an outbox holds, and that one send carries.
const MAX_BEHIND: usize = 256 << 10;
const WAITING_SEND: usize = 4 << 10;
/// `TCP_CORK` and `MSG_MORE` hold back fewer bytes than this, for at most as long as Linux does.
const MAX_HELD: usize = 16 << 10;
const HOLD_TIME: u64 = SECOND / 5;
/// How soon a send is tried again that found no shared memory.
const RETRY_TIME: u64 = SECOND / 500;

#[derive(Default)]
pub struct Outbox {
    /// Those of the send in flight are the first.
    bytes: ByteQueue,
    capacity: usize,
    in_flight: Option<Ticket>,
    /// The host's buffer is full.
    is_stalled: bool,
    pub is_corked: bool,
    /// More is about to follow the last bytes.
    pub is_held: bool,
    /// Ends a hold.
    timer: Option<Timer>,
    pub is_shut: bool,
    /// The host is being told of that, or has been.
    is_finishing: bool,
    is_finished: bool,
    /// Held from the socket's closing until the outbox is empty.
    pub departure: Option<Departure>,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_ready(&self) -> bool {
        self.room() >= self.capacity / 2
    }

    /// Whether an operation is in flight that does not wait for the peer.
    pub fn is_under_way(&self) -> bool {
        self.in_flight.is_some() && !self.is_stalled || self.is_finishing && !self.is_finished
    }

    pub fn is_holding_back(&self) -> bool {
        self.timer.is_some()
    }

    fn room(&self) -> usize {
        if self.is_stalled { 0 } else { self.capacity.saturating_sub(self.len()) }
    }

    pub fn resize(&mut self, buffer: usize) {
        self.capacity = buffer.min(MAX_BEHIND);
    }

    pub fn abandon(&mut self) {
        self.in_flight.take().into_iter().for_each(hostio::cancel);
        (self.bytes, self.timer, self.departure) = Default::default();
    }
}

/// The end of a hold.
impl Observer for Endpoint {
    fn notify(self: Arc<Self>) {
        self.change(|state| (state.outbox.is_held, state.outbox.timer) = (false, None));
    }
}

impl Endpoint {
    pub(super) fn keep_sending(self: &Arc<Self>, state: &mut State) {
        let outbox = &mut state.outbox;
        if outbox.in_flight.is_some() {
            return;
        }
        if outbox.bytes.is_empty() {
            return self.finish_if_shut(outbox);
        }
        if outbox.is_held && !outbox.is_stalled && outbox.len() < MAX_HELD.min(outbox.capacity / 2) {
            outbox.timer.get_or_insert_with(|| Timer::start(Deadline::after(HOLD_TIME), self.clone()));
            return;
        }
        outbox.timer = None;
        let (limit, flags) = if outbox.is_stalled { (WAITING_SEND, 0) } else { (MAX_BEHIND, MSG_DONTWAIT) };
        let length = outbox.len().min(limit);
        let Ok(data) = Buffer::from_bytes(&outbox.bytes.contents()[..length]) else {
            outbox.timer = Some(Timer::start(Deadline::after(RETRY_TIME), self.clone()));
            return;
        };
        let op = Op::Send { fd: self.host.fd(), data, range: 0..length, flags: flags | MSG_NOSIGNAL };
        let endpoint = self.clone();
        outbox.in_flight = Some(host::submit(op, move |done| endpoint.sent(length, &done)));
    }

    fn sent(self: &Arc<Self>, offered: usize, done: &Completion) {
        // A peer that has closed answers with a reset, and no receive is in flight to notice that.
        let state = self.state.lock();
        let is_unwatched = state.inbox.is_finished && !state.is_closed;
        drop(state);
        let reset = if is_unwatched { self.host.take_error().err() } else { None };
        self.change(|state| {
            let outbox = &mut state.outbox;
            outbox.in_flight = None;
            match done.result {
                _ if !matches!(state.phase, Phase::Connected) => {}
                Ok(count) => {
                    outbox.bytes.discard(count);
                    outbox.is_stalled = count < offered;
                    outbox.departure.take_if(|_| outbox.bytes.is_empty());
                }
                Err(error) if error.errno == EAGAIN => outbox.is_stalled = true,
                Err(error) => state.break_off(error),
            }
            reset.into_iter().for_each(|error| state.break_off(error));
        });
    }

    /// Sends what is held back.
    pub(super) fn push(self: &Arc<Self>) {
        if self.state.lock().outbox.is_held {
            self.change_and_deliver(|state| state.outbox.is_held = false);
        }
    }

    fn finish_if_shut(self: &Arc<Self>, outbox: &mut Outbox) {
        if outbox.is_shut && !core::mem::replace(&mut outbox.is_finishing, true) {
            // It fails only if the connection has ended already.
            let endpoint = self.clone();
            let op = Op::Shutdown { fd: self.host.fd(), how: SHUT_WR };
            host::submit(op, move |_| endpoint.state.lock().outbox.is_finished = true);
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
        let result = transfer.patience.retry(transfer.task, &self.queues.writable, || {
            let _turn = turn.lock();
            loop {
                let length = self.room(done == 0, source.remaining())?;
                if length == 0 {
                    return Ok(());
                }
                mm::ensure_available(2 * length)?;
                let mut bytes = vec![0; length];
                let count = source.take(&mut bytes)?;
                bytes.truncate(count);
                self.queue(bytes, transfer.flags.contains(MessageFlags::MORE))?;
                done += count;
                if count < length || source.remaining() == 0 {
                    return Ok(());
                }
            }
        });
        progress_or(done, result).inspect_err(|error| {
            if !transfer.flags.contains(MessageFlags::NOSIGNAL) {
                signal_broken_pipe(transfer.task, error);
            }
        })
    }

    /// How many of `wanted` bytes the outbox takes now. A call that has sent some leaves the error for the next.
    fn room(&self, takes_error: bool, wanted: usize) -> Result<usize> {
        let mut state = self.state.lock();
        if takes_error {
            state.take_error()?;
        }
        match state.phase {
            Phase::Connecting(_) => Err(FULL),
            Phase::Connected if state.outbox.is_shut => Err(BROKEN),
            Phase::Connected if state.outbox.room() == 0 && wanted > 0 => Err(FULL),
            Phase::Connected => Ok(state.outbox.room().min(wanted)),
            _ => Err(BROKEN),
        }
    }

    fn queue(self: &Arc<Self>, bytes: Vec<u8>, is_partial: bool) -> Result<()> {
        self.change_and_deliver(|state| {
            if !matches!(state.phase, Phase::Connected) || state.outbox.is_shut {
                return state.take_error().and(Err(BROKEN));
            }
            state.outbox.bytes.push(bytes);
            state.outbox.is_held = is_partial || state.outbox.is_corked;
            Ok(())
        })
    }
}
