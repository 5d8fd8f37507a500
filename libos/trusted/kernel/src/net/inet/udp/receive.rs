//! Receiving datagrams. Those from the host come in rounds: several receives that do not wait, and one that does.

use core::net::SocketAddr;

use linux_raw_sys::net::MSG_DONTWAIT;

use super::{Endpoint, State, control};
use crate::arg::Sink;
use crate::hostio::{self, Completion, Op, Ticket};
use crate::net::control::{Ancillary, Message};
use crate::net::inet::address::encode;
use crate::net::inet::{EMPTY, host};
use crate::net::{MessageFlags, Received, Transfer};
use crate::prelude::*;
use crate::vfs::expect_whole;

const MAX_ROUND: usize = 32;
/// The most memory that reading ahead takes, and what each datagram takes beside its bytes.
pub const MAX_AHEAD: usize = 256 << 10;
pub const OVERHEAD: usize = 512;

pub struct Datagram {
    pub bytes: Vec<u8>,
    /// In canonical form.
    pub sender: SocketAddr,
    pub messages: Vec<Message>,
}

#[derive(Default)]
pub struct Round {
    number: usize,
    /// Its last receive, until that completes.
    waiting: Option<Ticket>,
    arrivals: usize,
}

impl Round {
    pub fn cancel(&self) {
        self.waiting.into_iter().for_each(hostio::cancel);
    }
}

impl Endpoint {
    /// Receiving pauses while an error waits to be reported, since it might otherwise recur without end.
    pub(super) fn keep_receiving(self: &Arc<Self>, state: &mut State) {
        if state.round.waiting.is_some() || state.is_closed || state.error.is_some() || state.queued >= MAX_AHEAD {
            return;
        }
        let Some(host) = self.common.bound_host() else { return };
        let receive = |waits: bool| {
            let (endpoint, flags) = (self.clone(), if waits { 0 } else { MSG_DONTWAIT });
            let op = Op::RecvMsg { fd: host.fd(), flags };
            host::submit(op, move |done| endpoint.received(waits, done))
        };
        // A socket whose datagrams come one by one only now and then looks whether they have begun to pile up.
        let Round { number, arrivals, .. } = state.round;
        let size = if arrivals > 1 { MAX_ROUND.min(2 * arrivals) } else { 1 + usize::from(number % 4 == 3) };
        (1..size).for_each(|_| _ = receive(false));
        state.round = Round { number: number + 1, waiting: Some(receive(true)), arrivals: 0 };
    }

    fn received(self: &Arc<Self>, has_waited: bool, done: Completion) {
        let datagram = done.result.and_then(|_| {
            let (sender, messages) = (self.common.family.check(&done.address)?, control::from_host(&done.control)?);
            Ok(Datagram { bytes: done.data, sender, messages })
        });
        let mut state = self.state.lock();
        state.round.waiting.take_if(|_| has_waited);
        let (mut has_arrived, mut has_failed) = (false, false);
        match datagram {
            Ok(datagram) => {
                state.round.arrivals += 1;
                let sender = self.admit(&state, datagram.sender);
                has_arrived = sender.is_some_and(|sender| self.enqueue(&mut state, Datagram { sender, ..datagram }));
            }
            Err(error) if error.errno == EAGAIN => {}
            Err(error) => (state.error, has_failed) = (Some(error), true),
        }
        self.keep_receiving(&mut state);
        drop(state);
        if has_failed {
            self.queues.notify_both();
        } else if has_arrived {
            self.queues.readable.notify();
        }
    }

    /// Drops the datagram if the socket's payer cannot afford it.
    fn enqueue(&self, state: &mut State, datagram: Datagram) -> bool {
        let queued = state.queued + datagram.bytes.len() + OVERHEAD;
        let is_taken = self.charge_for(queued).is_ok();
        if is_taken {
            state.queued = queued;
            state.datagrams.push_back(Arc::new(datagram));
        }
        is_taken
    }

    /// Takes a datagram that has not come through the host's socket, unless the queue is more than `extra` over full.
    pub(super) fn deliver(&self, datagram: Datagram, extra: usize) {
        let capacity = self.common.options.get().receive_buffer + extra;
        let mut state = self.state.lock();
        if state.queued <= capacity && self.enqueue(&mut state, datagram) {
            drop(state);
            self.queues.readable.notify();
        }
    }

    pub(super) fn take_error(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        state.take_error().inspect_err(|_| {
            state.successes = 0;
            self.keep_receiving(&mut state);
        })
    }

    pub(super) fn receive(self: &Arc<Self>, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        let datagram = transfer.blocking.retry(transfer.task, &self.queues.readable, || {
            self.take_error()?;
            let mut state = self.state.lock();
            let Some(datagram) = state.datagrams.front().cloned() else {
                return if state.reading_shut && transfer.waits() { Ok(None) } else { Err(EMPTY) };
            };
            if !transfer.flags.contains(MessageFlags::PEEK) {
                state.datagrams.pop_front();
                state.queued -= datagram.bytes.len() + OVERHEAD;
                if state.datagrams.capacity() > 4 * MAX_ROUND.max(state.datagrams.len()) {
                    state.datagrams.shrink_to_fit();
                }
                self.charge_for(state.queued)?;
                self.keep_receiving(&mut state);
            }
            Ok(Some(datagram))
        })?;
        let Some(datagram) = datagram else { return Ok(Received::default()) };
        let length = datagram.bytes.len().min(sink.remaining());
        // As in Linux, a datagram that cannot be stored is lost.
        expect_whole(sink.put(&datagram.bytes), length)?;
        let ancillary = Ancillary { messages: datagram.messages.clone(), ..Ancillary::default() };
        let sender = encode(self.common.family.express(datagram.sender));
        Ok(Received { length, truncated: datagram.bytes.len() - length, sender, ancillary })
    }
}
