//! Emptying an outbox into the host's socket, one send at a time.
//!
//! No send waits in the host, so peers that do not read tie up neither shared memory nor threads there. While the host
//! has no room, its socket is set to reset when it is closed: if the run is killed, the peer must not take a stream
//! that lacks the outbox's bytes for a whole one.

use linux_raw_sys::net::{MSG_DONTWAIT, SHUT_WR};

use super::send::MAX_BEHIND;
use super::{Endpoint, Phase, State};
use crate::hostio::{self, Buffer, Completion, Op, Ticket};
use crate::net::inet::host;
use crate::net::inet::linger::Linger;
use crate::prelude::*;
use crate::sched::{Observer, Timer};
use crate::time::SECOND;
use crate::vfs::Events;

/// How soon a send is tried again if there was no shared memory for it, or the host could not wait for room.
const RETRY_TIME: u64 = SECOND / 100;

#[derive(Default)]
pub struct Transmission {
    /// A send, or a poll for room.
    in_flight: Option<Ticket>,
    retry: Option<Timer>,
    /// The host's buffer is full.
    pub is_stalled: bool,
    resets_on_close: bool,
    /// Held from the socket's closing until the outbox is empty.
    linger: Option<Linger>,
    has_enlarged_buffer: bool,
}

impl Transmission {
    pub fn depart(&mut self) {
        self.linger = Some(Linger::new());
        // The host may be able to make room now.
        self.in_flight.filter(|_| self.is_stalled).into_iter().for_each(hostio::cancel);
    }

    pub fn abandon(&mut self) {
        self.in_flight.take().into_iter().for_each(hostio::cancel);
        (self.retry, self.linger) = Default::default();
    }
}

struct Retry(Arc<Endpoint>);

impl Observer for Retry {
    fn notify(self: Arc<Self>) {
        self.0.change(|state| (state.outbox.host.retry, state.outbox.host.is_stalled) = (None, false));
    }
}

impl Endpoint {
    pub(super) fn keep_sending(self: &Arc<Self>, state: &mut State) {
        if state.outbox.host.in_flight.is_some() || state.outbox.host.retry.is_some() {
            return;
        }
        self.time_hold(&mut state.outbox);
        let (outbox, socket) = (&mut state.outbox, self.host());
        let is_behind = outbox.host.is_stalled || outbox.is_holding_back_for_long();
        let resets = !outbox.bytes.is_empty() && (is_behind || outbox.host.resets_on_close);
        if core::mem::replace(&mut outbox.host.resets_on_close, resets) != resets && !state.must_reset {
            socket.reset_on_close(resets);
        }
        // If the host takes the rest, it delivers that by itself, and the run can end as a Linux process would.
        if outbox.host.is_stalled && state.is_closed && !core::mem::replace(&mut outbox.host.has_enlarged_buffer, true)
        {
            socket.enlarge_send_buffer(2 * MAX_BEHIND);
            outbox.host.is_stalled = false;
        }
        let endpoint = self.clone();
        if outbox.host.is_stalled {
            let op = Op::Poll { fd: socket.fd(), events: Events::OUT.bits() };
            outbox.host.in_flight = Some(host::submit(op, move |done| endpoint.polled(&done)));
        } else if outbox.has_bytes_due() {
            let length = outbox.len().min(MAX_BEHIND);
            let Ok(data) = Buffer::new(length) else { return self.retry_later(&mut outbox.host) };
            outbox.bytes.pieces(length).fold(0, |offset, piece| {
                data.put(offset, piece);
                offset + piece.len()
            });
            let op = Op::Send { fd: socket.fd(), data, range: 0..length, flags: MSG_DONTWAIT };
            outbox.host.in_flight = Some(host::submit(op, move |done| endpoint.sent(length, &done)));
        } else if outbox.bytes.is_empty() {
            outbox.host.linger = None;
            if outbox.is_shut && !core::mem::replace(&mut outbox.has_finished, true) {
                // It fails only if the connection has ended already.
                host::submit(Op::Shutdown { fd: socket.fd(), how: SHUT_WR }, move |_| drop(endpoint));
            }
        }
    }

    fn retry_later(self: &Arc<Self>, transmission: &mut Transmission) {
        transmission.retry = Some(Timer::start(Deadline::after(RETRY_TIME), Arc::new(Retry(self.clone()))));
    }

    fn polled(self: &Arc<Self>, done: &Completion) {
        self.change(|state| {
            let transmission = &mut state.outbox.host;
            transmission.in_flight = None;
            match done.result {
                _ if !matches!(state.phase, Phase::Connected) => {}
                Ok(_) => transmission.is_stalled = false,
                Err(Error { errno: Errno(occlum_ring::ECANCELED), .. }) => {}
                Err(_) => self.retry_later(transmission),
            }
        });
    }

    fn sent(self: &Arc<Self>, offered: usize, done: &Completion) {
        // A peer that has closed answers with a reset, and no receive is in flight to notice that.
        let state = self.state.lock();
        let is_unwatched = state.inbox.is_finished && !state.is_closed;
        drop(state);
        let reset = if is_unwatched { self.host().take_error().err() } else { None };
        self.change(|state| {
            let outbox = &mut state.outbox;
            outbox.host.in_flight = None;
            match done.result {
                _ if !matches!(state.phase, Phase::Connected) => {}
                Ok(count) => {
                    outbox.bytes.discard(count);
                    outbox.host.is_stalled = count < offered;
                }
                Err(error) if error.errno == EAGAIN => outbox.host.is_stalled = true,
                Err(error) => {
                    // The socket may be sound, as when the host was short of memory, and the stream is now short.
                    self.doom(state);
                    state.break_off(error);
                }
            }
            reset.into_iter().for_each(|error| state.break_off(error));
        });
    }
}
