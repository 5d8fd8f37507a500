//! Receiving on a Unix socket.

use super::gc::Parcel;
use super::urgent::Mark;
use super::{Endpoint, Kind, Message, NO_URGENT_DATA, NOT_CONNECTED, SPARE_ENTRIES, State};
use crate::arg::Sink;
use crate::net::{MessageFlags, Received, Transfer};
use crate::prelude::*;
use crate::vfs::{expect_whole, progress_or};

const EMPTY: Error = EAGAIN.because("there is nothing to receive");

/// One receive, which on a stream may take several attempts.
struct Reception<'a> {
    sink: &'a mut dyn Sink,
    peeks: bool,
    wants_identity: bool,
    received: Received,
    parcel: Option<Arc<Parcel>>,
}

impl Reception<'_> {
    /// Copies from `message`, and notes what comes with it.
    fn take_from(&mut self, message: &Message) -> Result<usize> {
        let unread = &message.bytes[message.consumed..];
        let count = unread.len().min(self.sink.remaining());
        expect_whole(self.sink.put(unread), count)?;
        if self.received.length == 0 {
            self.received.sender = message.sender.to_sender();
            self.received.ancillary.identity = self.wants_identity.then_some(message.identity);
        }
        self.received.length += count;
        self.parcel = message.parcel.clone();
        Ok(count)
    }

    /// Takes what a stream has, and succeeds if that makes `enough` bytes or if no more belong with them.
    fn read_stream(&mut self, endpoint: &Endpoint, state: &mut State, enough: usize) -> Result<()> {
        let mut index = 0;
        while let Some(message) = state.messages.get_mut(index) {
            if self.received.ancillary.identity.is_some_and(|identity| identity != message.identity) {
                return Ok(());
            }
            if let Some(mark) = message.mark {
                if self.received.length > 0 {
                    return Ok(());
                }
                if !self.peeks {
                    (message.mark, state.has_urgent) = (None, state.has_urgent && mark == Mark::Taken);
                }
                if mark == Mark::Taken || !endpoint.has_urgent_in_line() {
                    index += usize::from(self.peeks);
                    state.messages.pop_front_if(|_| !self.peeks);
                    continue;
                }
            }
            let count = self.take_from(message)?;
            if self.peeks {
                index += 1;
            } else {
                // `self.parcel` keeps its files from being closed under the lock.
                message.parcel = None;
                message.consumed += count;
                state.messages.pop_front_if(|message| message.consumed == message.bytes.len());
            }
            if self.parcel.is_some() || self.sink.remaining() == 0 {
                return Ok(());
            }
        }
        if self.received.length >= enough || self.peeks && self.received.length > 0 {
            return Ok(());
        }
        if self.received.length == 0 {
            state.take_error()?;
        }
        if state.reading_shut { Ok(()) } else { Err(EMPTY) }
    }
}

impl State {
    /// Only the messages in the queue are paid for, and not the room that earlier ones have left.
    fn shed_spare_entries(&mut self) {
        let needed = SPARE_ENTRIES.max(2 * self.messages.len());
        if self.messages.capacity() > 2 * needed {
            self.messages.shrink_to(needed);
        }
    }
}

impl Endpoint {
    pub(super) fn receive(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        if transfer.flags.contains(MessageFlags::OOB) {
            return if self.kind == Kind::Stream { self.receive_urgent(transfer, sink) } else { Err(NO_URGENT_DATA) };
        }
        let (peeks, wants_identity) = (transfer.flags.contains(MessageFlags::PEEK), self.passes_credentials());
        let mut reception = Reception { sink, peeks, wants_identity, received: Received::default(), parcel: None };
        match self.kind {
            Kind::Stream => self.receive_stream(transfer, &mut reception)?,
            Kind::Datagram | Kind::SeqPacket => self.receive_whole(transfer, &mut reception)?,
        }
        if let Some(parcel) = reception.parcel {
            reception.received.ancillary.files = parcel.unpack();
        }
        Ok(reception.received)
    }

    fn receive_stream(&self, transfer: Transfer, reception: &mut Reception) -> Result<()> {
        let wanted =
            if transfer.flags.contains(MessageFlags::WAITALL) { usize::MAX } else { self.options.get().low_water };
        let enough = wanted.min(reception.sink.remaining()).max(1);
        let result = transfer.blocking.retry(transfer.task, &self.account.queues.readable, || {
            let mut state = self.state.lock();
            if state.peer.is_none() {
                return Err(EINVAL.because(NOT_CONNECTED.reason));
            }
            let result = reception.read_stream(self, &mut state, enough);
            state.shed_spare_entries();
            result
        });
        progress_or(reception.received.length, result).map(drop)
    }

    fn receive_whole(&self, transfer: Transfer, reception: &mut Reception) -> Result<()> {
        let mut taken = None;
        let result = transfer.blocking.retry(transfer.task, &self.account.queues.readable, || {
            let mut state = self.state.lock();
            if self.kind == Kind::SeqPacket && state.peer.is_none() {
                return Err(NOT_CONNECTED);
            }
            state.take_error()?;
            let Some(message) = state.messages.front() else {
                let has_ended = state.reading_shut && (self.kind == Kind::SeqPacket || transfer.waits());
                return if has_ended { Ok(()) } else { Err(EMPTY) };
            };
            let copied = reception.take_from(message);
            reception.received.truncated = message.bytes.len() - copied.unwrap_or(0);
            // As in Linux, a message that cannot be stored is lost.
            taken = state.messages.pop_front_if(|_| !reception.peeks);
            state.shed_spare_entries();
            copied.map(drop)
        });
        if taken.is_some() {
            self.room.notify();
        }
        result
    }

    /// For `FIONREAD`.
    pub(super) fn readable_bytes(&self) -> Result<usize> {
        let state = self.state.lock();
        if state.backlog.is_some() {
            return Err(EINVAL.because("the socket is listening"));
        }
        let counted = if self.kind == Kind::Datagram { 1 } else { usize::MAX };
        Ok(state.messages.iter().take(counted).map(|message| message.bytes.len() - message.consumed).sum())
    }
}
