//! Receiving datagrams.

use core::net::SocketAddr;

use super::{Endpoint, State, control};
use crate::hostio::{Completion, Op};
use crate::ipc::expect_whole;
use crate::mm::{self, Sink};
use crate::net::control::{Ancillary, Message};
use crate::net::inet::EMPTY;
use crate::net::inet::address::encode;
use crate::net::inet::loopback::{self, Delivery, Place};
use crate::net::{MessageFlags, Received, Transfer};
use crate::prelude::*;

const MAX_IN_FLIGHT: usize = 32;
const MAX_SIZE: usize = 64 << 10;
/// The most memory that a socket's queue takes, and what each datagram takes beside its bytes.
const MAX_QUEUED: usize = 256 << 10;
pub const OVERHEAD: usize = 512;

pub struct Datagram {
    pub bytes: Vec<u8>,
    sender: SocketAddr,
    messages: Vec<Message>,
}

impl Endpoint {
    /// Receiving pauses while an error waits to be reported, since it might otherwise recur without end.
    pub(super) fn keep_receiving(self: &Arc<Self>, state: &mut State) {
        let has_room = state.queued == 0 || state.queued < MAX_QUEUED && mm::has_available(MAX_QUEUED);
        if state.residence.is_none() || state.is_closed || state.error.is_some() || !has_room {
            return;
        }
        // A socket that only ever gets one answer, as a resolver's does, needs few.
        let wanted = MAX_IN_FLIGHT.min(1 + state.receives_started as usize / 4);
        while state.receives.len() < wanted {
            state.receives_started += 1;
            let (endpoint, number) = (self.clone(), state.receives_started);
            let op = Op::RecvMsg { fd: self.host.fd(), max: MAX_SIZE, max_control: control::MAX_LENGTH, flags: 0 };
            state.receives.insert(number, self.host.expect(op, move |done| endpoint.received(number, done)));
        }
    }

    fn received(self: &Arc<Self>, number: u64, done: Completion) {
        let datagram = done.result.and_then(|_| {
            let (sender, messages) = (self.host.family.check(&done.address)?, control::from_host(&done.control)?);
            Ok(Datagram { bytes: done.data, sender, messages })
        });
        let mut state = self.state.lock();
        state.receives.remove(&number);
        let has_failed = datagram.is_err();
        match datagram {
            Ok(datagram) => {
                state.queued += datagram.bytes.len() + OVERHEAD;
                state.datagrams.push_back(Arc::new(datagram));
            }
            Err(error) => state.error = Some(error),
        }
        self.keep_receiving(&mut state);
        drop(state);
        if has_failed { self.queues.notify_both() } else { self.queues.readable.notify() }
    }

    pub(super) fn take_error(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        state.take_error().inspect_err(|_| {
            state.successes = 0;
            self.keep_receiving(&mut state);
        })
    }

    pub(super) fn receive(self: &Arc<Self>, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        let mut refilled = None;
        let datagram = transfer.patience.retry(transfer.task, &self.queues.readable, || {
            self.take_error()?;
            let mut state = self.state.lock();
            let Some(datagram) = state.datagrams.front().cloned() else {
                return if state.reading_shut && transfer.waits() { Ok(None) } else { Err(EMPTY) };
            };
            if !transfer.flags.contains(MessageFlags::PEEK) {
                refilled = state.place().filter(|_| state.receives.is_empty());
                state.datagrams.pop_front();
                state.queued -= datagram.bytes.len() + OVERHEAD;
                self.keep_receiving(&mut state);
            }
            Ok(Some(datagram))
        })?;
        let Some(datagram) = datagram else { return Ok(Received::default()) };
        // The host may hold more of what a socket of this instance has sent.
        if refilled.is_some() && loopback::find(Place::Datagrams, datagram.sender).is_some() {
            drop(Delivery::to(refilled));
        }
        let length = datagram.bytes.len().min(sink.remaining());
        // As in Linux, a datagram that cannot be stored is lost.
        expect_whole(sink.put(&datagram.bytes), length)?;
        let ancillary = Ancillary { messages: datagram.messages.clone(), ..Ancillary::default() };
        Ok(Received { length, truncated: datagram.bytes.len() - length, sender: encode(datagram.sender), ancillary })
    }
}
