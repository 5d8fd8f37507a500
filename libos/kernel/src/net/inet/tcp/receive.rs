//! Receiving on a connection: one receive is in flight for as long as the inbox has room.

use occlum_abi::socket::Request;

use super::queue::ByteQueue;
use super::{Endpoint, Phase, State};
use crate::hostio::{self, Completion, Op, Ticket};
use crate::ipc::progress_or;
use crate::mm::{self, Sink};
use crate::net::inet::loopback::Delivery;
use crate::net::inet::{EMPTY, NOT_CONNECTED};
use crate::net::{MessageFlags, Transfer};
use crate::prelude::*;

/// The most that one receive asks for.
const MAX_RECEIVE: usize = 64 << 10;
/// The most that is read ahead unasked, since the host's socket has a buffer too.
const MAX_AHEAD: usize = 128 << 10;
/// The most that a low-water mark or a peek can wait for.
const MAX_AWAITED: usize = 3 << 20;

#[derive(Default)]
pub struct Inbox {
    bytes: ByteQueue,
    /// The bytes before those, which a reader has taken out to copy.
    lent: usize,
    /// Reading ahead pauses at the greater of these two.
    capacity: usize,
    awaited: usize,
    low_water: usize,
    in_flight: Option<Ticket>,
    had_paused: bool,
    /// The peer will send no more.
    pub is_finished: bool,
    pub is_shut: bool,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.lent + self.bytes.len()
    }

    pub fn is_ready(&self) -> bool {
        self.len() >= self.low_water
    }

    pub fn has_ended(&self) -> bool {
        self.is_finished || self.is_shut
    }

    pub fn resize(&mut self, buffer: usize, low_water: usize) {
        self.low_water = low_water.min(MAX_AWAITED);
        self.capacity = buffer.min(MAX_AHEAD).max(self.low_water);
    }

    /// Stops receiving, and returns whether anything was left unread.
    pub fn close(&mut self) -> bool {
        self.in_flight.take().into_iter().for_each(hostio::cancel);
        !core::mem::take(&mut self.bytes).is_empty()
    }
}

impl Endpoint {
    pub(super) fn keep_receiving(self: &Arc<Self>, state: &mut State) {
        let inbox = &mut state.inbox;
        let capacity = inbox.capacity.max(inbox.awaited);
        // An instance that is short of memory reads only what is waited for.
        let is_wanted = inbox.len() < inbox.low_water.max(inbox.awaited)
            || inbox.len() < capacity && mm::has_available(2 * capacity);
        inbox.had_paused |= !is_wanted;
        if inbox.in_flight.is_some() || inbox.is_finished || state.is_closed || !is_wanted {
            return;
        }
        let (endpoint, op) = (self.clone(), Op::Recv { fd: self.host.fd(), max: capacity.min(MAX_RECEIVE), flags: 0 });
        inbox.in_flight = Some(self.host.expect(op, move |done| endpoint.received(done)));
    }

    fn received(self: &Arc<Self>, done: Completion) {
        let has_data = !done.data.is_empty();
        let is_unwanted = self.change(|state| {
            state.inbox.in_flight = None;
            match done.result {
                _ if state.is_closed => return has_data,
                Ok(0) => state.inbox.is_finished = true,
                Ok(_) => state.inbox.bytes.push(done.data),
                Err(error) => {
                    state.inbox.is_finished = true;
                    state.break_off(error);
                }
            }
            false
        });
        if is_unwanted {
            self.reset_on_close();
        } else if has_data {
            self.queues.readable.notify();
        }
    }

    /// `turn` is held by whoever has the inbox's bytes out.
    pub(super) fn receive(
        self: &Arc<Self>,
        turn: &Mutex<()>,
        transfer: Transfer,
        sink: &mut dyn Sink,
    ) -> Result<usize> {
        let flags = transfer.flags;
        let wanted = sink.remaining();
        let mut done = 0;
        let result = transfer.patience.retry(transfer.task, &self.queues.readable, || {
            let _turn = turn.lock();
            let (mut bytes, enough) = self.borrow(flags, wanted, done)?;
            let offered = &bytes.contents()[..bytes.len().min(wanted - done)];
            let is_premature = flags.contains(MessageFlags::PEEK) && offered.len() < enough && transfer.waits();
            let stored = match is_premature {
                true => Ok(0),
                // TCP takes this flag to mean that the bytes are not wanted.
                false if flags.contains(MessageFlags::TRUNC) => Ok(offered.len()),
                false => sink.put(offered),
            };
            let has_faulted = !is_premature && stored != Ok(offered.len());
            if !flags.contains(MessageFlags::PEEK) {
                bytes.discard(stored.unwrap_or(0));
            }
            self.change(|state| {
                bytes.append(core::mem::take(&mut state.inbox.bytes));
                (state.inbox.bytes, state.inbox.lent) = (bytes, 0);
                state.inbox.awaited = if is_premature { enough } else { 0 };
            });
            done += stored?;
            if done >= enough || has_faulted { Ok(()) } else { Err(EMPTY) }
        });
        self.refill_if_internal();
        progress_or(done, result)
    }

    /// Takes the inbox's bytes out. Also gives how many would end the call, which is none if no more will come.
    fn borrow(&self, flags: MessageFlags, wanted: usize, done: usize) -> Result<(ByteQueue, usize)> {
        let mut state = self.state.lock();
        let has_ended = match state.phase {
            Phase::Unconnected | Phase::Listening(_) => return Err(NOT_CONNECTED),
            Phase::Connecting(_) => return Err(EMPTY),
            Phase::Connected | Phase::Broken => state.inbox.has_ended(),
            Phase::Refused => true,
        };
        if state.inbox.bytes.is_empty() {
            if !has_ended {
                return Err(EMPTY);
            }
            // The error of a connection that the peer had finished is for the writer.
            if done == 0 && state.error.is_some_and(|error| error.errno != EPIPE) {
                state.take_error()?;
            }
        }
        let enough = match flags.contains(MessageFlags::WAITALL) {
            _ if has_ended => 0,
            true if flags.contains(MessageFlags::PEEK) => wanted.min(MAX_AWAITED),
            true => wanted,
            false => wanted.min(state.inbox.low_water),
        };
        state.inbox.lent = state.inbox.bytes.len();
        Ok((core::mem::take(&mut state.inbox.bytes), enough))
    }

    /// The host may hold more of what a socket of this instance has sent, if reading ahead had paused.
    fn refill_if_internal(&self) {
        let mut state = self.state.lock();
        if state.twin.is_some() && core::mem::take(&mut state.inbox.had_paused) {
            let place = state.place();
            drop(state);
            drop(Delivery::to(place));
        }
    }

    /// For `FIONREAD`.
    pub(super) fn readable_bytes(&self) -> Result<usize> {
        let state = self.state.lock();
        let (here, has_paused) = (state.inbox.len(), state.inbox.in_flight.is_none() && !state.inbox.is_finished);
        drop(state);
        Ok(here + if has_paused { self.host.count(Request::CountUnread)? } else { 0 })
    }
}
