//! Receiving on a connection. If the host carries it, one receive is in flight for as long as the inbox has room.

use core::ops::Range;

use occlum_abi::socket::Request;
use occlum_platform::pages;

use super::queue::ByteQueue;
use super::{Endpoint, Phase, State};
use crate::account::Charge;
use crate::arg::Sink;
use crate::hostio::{self, Completion, Op, Ticket};
use crate::net::inet::{ALLOWANCE, EMPTY, NOT_CONNECTED, host};
use crate::net::{MessageFlags, NOTHING_URGENT, Received, Transfer};
use crate::prelude::*;
use crate::sched;
use crate::vfs::progress_or;

/// The most that one receive asks for.
const MAX_RECEIVE: usize = 64 << 10;
/// Enough for a whole request, which simple servers expect from their first read.
const QUIET_RECEIVE: usize = 16 << 10;
/// The most that is read ahead unasked, since the host's socket has a buffer too.
const MAX_AHEAD: usize = 128 << 10;
/// The most that a low-water mark or a peek can wait for.
const MAX_AWAITED: usize = 3 << 20;

/// Where the latest out-of-band byte lies among the others. A read that has some bytes stops there.
#[derive(Clone, Copy)]
pub struct Mark {
    /// How many bytes come before it.
    pub offset: usize,
    /// Until `MSG_OOB` takes it.
    pub byte: Option<u8>,
}

#[derive(Default)]
pub struct Inbox {
    pub mark: Option<Mark>,
    /// `SO_OOBINLINE`. Without it, a read skips the byte at the mark.
    pub has_urgent_in_line: bool,
    bytes: ByteQueue,
    /// The bytes before those, which a reader has taken out to copy.
    lent: usize,
    /// Reading ahead pauses at the greater of these two.
    capacity: usize,
    awaited: usize,
    low_water: usize,
    in_flight: Option<Ticket>,
    /// The most bytes that it brings.
    expected: usize,
    /// The last receive brought so many that the next should be a large one.
    is_streaming: bool,
    /// Its payer can afford no more, so what is here must be read first, whatever the low-water mark.
    is_starved: bool,
    /// The other end, which is inside, has bytes for which there was no room.
    pub is_awaited_by_peer: bool,
    /// The peer will send no more.
    pub is_finished: bool,
    pub is_shut: bool,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.lent + self.bytes.len()
    }

    pub fn is_ready(&self) -> bool {
        let length = self.len() - self.skipped();
        length >= self.low_water || self.is_starved && length > 0
    }

    pub fn is_at_mark(&self) -> bool {
        self.mark.is_some_and(|mark| mark.offset == 0)
    }

    /// How many bytes the next read skips.
    fn skipped(&self) -> usize {
        usize::from(self.is_at_mark() && !self.has_urgent_in_line)
    }

    /// The next piece has an out-of-band byte at `offset`. An earlier one becomes ordinary data, unless it is next.
    pub fn expect_urgent(&mut self, offset: usize, byte: u8) {
        if self.lent == 0 {
            self.bytes.discard(self.skipped());
        }
        self.mark = Some(Mark { offset: self.len() + offset, byte: Some(byte) });
    }

    pub fn footprint(&self) -> usize {
        self.lent + self.bytes.footprint() + self.expected
    }

    /// Whether it takes more. An empty one always does.
    pub fn has_room(&mut self, payer: &Charge) -> bool {
        let is_wanted = self.len() < self.capacity.max(self.awaited);
        self.is_starved = is_wanted && self.len() >= ALLOWANCE && payer.account().afford(MAX_RECEIVE).is_err();
        is_wanted && !self.is_starved
    }

    pub fn push(&mut self, bytes: Vec<u8>) {
        self.bytes.push(bytes);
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
        self.mark = None;
        !core::mem::take(&mut self.bytes).is_empty()
    }
}

impl State {
    fn awaits_bytes(&self) -> bool {
        matches!(self.phase, Phase::Connected) && self.inbox.len() == 0 && !self.inbox.has_ended()
    }
}

impl Endpoint {
    pub(super) fn keep_receiving(self: &Arc<Self>, state: &mut State) {
        let inbox = &mut state.inbox;
        if inbox.in_flight.is_some() || inbox.is_finished || state.is_closed || !inbox.has_room(&state.charge) {
            return;
        }
        // Room is charged for before it is offered, so a process with a crowd of quiet connections offers each little.
        let account = state.charge.account();
        let wanted = match inbox.is_streaming {
            true => MAX_RECEIVE,
            false if (account.held() as u64) < pages::limit() / 64 => QUIET_RECEIVE,
            false => ALLOWANCE,
        };
        let wanted = wanted.min(inbox.capacity.max(inbox.awaited));
        inbox.expected = if wanted > ALLOWANCE && account.afford(wanted).is_ok() { wanted } else { ALLOWANCE };
        let (endpoint, op) = (self.clone(), Op::Recv { fd: self.host().fd(), max: inbox.expected, flags: 0 });
        inbox.in_flight = Some(host::submit(op, move |done| endpoint.received(done)));
    }

    fn received(self: &Arc<Self>, done: Completion) {
        let is_unannounced = self.change(|state| {
            let inbox = &mut state.inbox;
            let was_ready = inbox.is_ready();
            inbox.is_streaming = done.data.len() >= inbox.expected.min(QUIET_RECEIVE);
            (inbox.in_flight, inbox.expected) = (None, 0);
            match done.result {
                Ok(1..) if state.is_closed => self.doom(state),
                _ if state.is_closed => {}
                Ok(0) => inbox.is_finished = true,
                Ok(_) => inbox.bytes.push(done.data),
                Err(error) => {
                    inbox.is_finished = true;
                    state.break_off(error);
                }
            }
            was_ready || !state.inbox.is_ready()
        });
        // Each arrival is an edge, but the change announces only the one that makes the socket readable.
        if is_unannounced {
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
        let mut step = || {
            let _turn = turn.lock();
            let (mut bytes, readable, enough) = self.borrow(flags, wanted, done)?;
            let offered = readable.len().min(wanted - done);
            let is_premature = flags.contains(MessageFlags::PEEK) && offered < enough && transfer.waits();
            let stored = match is_premature {
                true => Ok(0),
                // TCP takes this flag to mean that the bytes are not wanted.
                false if flags.contains(MessageFlags::TRUNC) => Ok(offered),
                false => store(&bytes, readable.start..readable.start + offered, sink),
            };
            let has_faulted = !is_premature && stored != Ok(offered);
            let taken = if flags.contains(MessageFlags::PEEK) { 0 } else { stored.unwrap_or(0) };
            bytes.discard(taken);
            self.change(|state| {
                bytes.append(core::mem::take(&mut state.inbox.bytes));
                (state.inbox.bytes, state.inbox.lent) = (bytes, 0);
                state.inbox.mark.iter_mut().for_each(|mark| mark.offset -= taken);
                state.inbox.awaited = if is_premature { enough } else { 0 };
            });
            done += stored?;
            if has_faulted || done == wanted || flags.contains(MessageFlags::PEEK) && !is_premature {
                return Ok(true);
            }
            // Reading has made room, and so may have brought more from an end that is inside.
            if !is_premature && !self.state.lock().inbox.bytes.is_empty() {
                return Ok(false);
            }
            if done >= enough { Ok(true) } else { Err(EMPTY) }
        };
        let mut attempts = 0u64;
        let result = transfer.blocking.retry(transfer.task, &self.queues.readable, || {
            // A wait makes two attempts before it sleeps, and taking the turn costs more than this look.
            attempts += 1;
            if attempts <= 2 && self.state.lock().awaits_bytes() {
                return Err(EMPTY);
            }
            while !step()? {
                sched::give_way()?;
            }
            Ok(())
        });
        progress_or(done, result)
    }

    /// Takes the inbox's bytes out. Also gives which of them can be read, and how many would end the call, which is
    /// none if no more will come.
    fn borrow(&self, flags: MessageFlags, wanted: usize, done: usize) -> Result<(ByteQueue, Range<usize>, usize)> {
        let mut state = self.state.lock();
        let has_ended = match state.phase {
            Phase::Unconnected | Phase::Listening(_) => return state.take_error().and(Err(NOT_CONNECTED)),
            Phase::Connecting(_) => return Err(EMPTY),
            Phase::Connected | Phase::Broken => state.inbox.has_ended(),
            Phase::Refused => true,
        };
        let inbox = &mut state.inbox;
        if inbox.is_at_mark() && done > 0 {
            return Err(EINTR.because("the read has reached an out-of-band byte"));
        }
        if inbox.is_at_mark() && !flags.contains(MessageFlags::PEEK) {
            inbox.bytes.discard(inbox.skipped());
            inbox.mark = None;
        }
        let stop = inbox.mark.map(|mark| mark.offset).filter(|&offset| offset > 0);
        let readable = inbox.skipped()..stop.unwrap_or(inbox.bytes.len());
        if readable.is_empty() {
            if !has_ended {
                return Err(EMPTY);
            }
            // The error of a connection that the peer had finished is for the writer.
            if done == 0 && state.error.is_some_and(|error| error.errno != EPIPE) {
                state.take_error()?;
            }
        }
        let enough = match flags.contains(MessageFlags::WAITALL) {
            _ if has_ended || stop.is_some() => 0,
            true if !flags.contains(MessageFlags::PEEK) => wanted,
            _ if state.inbox.is_starved => 0,
            true => wanted.min(MAX_AWAITED),
            false => wanted.min(state.inbox.low_water),
        };
        state.inbox.lent = state.inbox.bytes.len();
        Ok((core::mem::take(&mut state.inbox.bytes), readable, enough))
    }

    pub(super) fn receive_urgent(&self, flags: MessageFlags, sink: &mut dyn Sink) -> Result<Received> {
        let mut state = self.state.lock();
        if state.is_listening() {
            return Err(NOT_CONNECTED);
        }
        let Inbox { mark: Some(mark), has_urgent_in_line: false, .. } = &mut state.inbox else {
            return Err(NOTHING_URGENT);
        };
        let byte = if flags.contains(MessageFlags::PEEK) { mark.byte } else { mark.byte.take() };
        drop(state);
        Received::urgent(byte.ok_or(NOTHING_URGENT)?, sink)
    }

    /// For `FIONREAD`.
    pub(super) fn readable_bytes(&self) -> Result<usize> {
        let state = self.state.lock();
        let has_paused = !state.is_inside() && state.inbox.in_flight.is_none() && !state.inbox.is_finished;
        let stop = state.inbox.mark.filter(|_| !state.inbox.has_urgent_in_line);
        let (here, host) =
            (stop.map_or(state.inbox.len(), |mark| mark.offset), self.common.host().filter(|_| has_paused));
        drop(state);
        Ok(here + host.map_or(Ok(0), |host| host.count(Request::CountUnread))?)
    }
}

/// Copies `range`, which starts within the first piece. A bad address cuts that short, or is an error if it is the
/// first.
fn store(bytes: &ByteQueue, range: Range<usize>, sink: &mut dyn Sink) -> Result<usize> {
    let mut done = 0;
    for (index, piece) in bytes.pieces(range.end).enumerate() {
        let piece = &piece[if index == 0 { range.start } else { 0 }..];
        let stored = sink.put(piece);
        done += stored.unwrap_or(0);
        if stored != Ok(piece.len()) {
            return progress_or(done, stored.map(drop));
        }
    }
    Ok(done)
}
