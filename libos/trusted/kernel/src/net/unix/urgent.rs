//! Out-of-band data on a Unix stream. The byte is a message of its own, which stays in the queue as a mark once it has
//! been taken. A read that has some bytes stops at a mark.

use linux_raw_sys::net::SO_OOBINLINE;

use super::{Endpoint, State};
use crate::arg::Sink;
use crate::net::{MessageFlags, NOTHING_URGENT, Received, Transfer};
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Urgent,
    Taken,
}

impl State {
    /// Makes way for a new out-of-band byte: an earlier one becomes ordinary data.
    pub(super) fn expect_urgent(&mut self) {
        if core::mem::replace(&mut self.has_urgent, true) {
            self.messages.iter_mut().rev().find_map(|message| message.mark.take_if(|mark| *mark == Mark::Urgent));
        }
    }

    pub(super) fn is_at_mark(&self) -> bool {
        let mut marks = self.messages.iter().map(|message| message.mark);
        match marks.next().flatten() {
            Some(Mark::Taken) => !self.has_urgent || marks.next().flatten() == Some(Mark::Urgent),
            first => first.is_some(),
        }
    }
}

impl Endpoint {
    pub(super) fn has_urgent_in_line(&self) -> bool {
        self.options.get().is_on(SO_OOBINLINE)
    }

    pub(super) fn receive_urgent(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        let state = &mut *self.state.lock();
        let message = state.messages.iter_mut().rfind(|message| message.mark == Some(Mark::Urgent));
        let message = message.filter(|_| !self.has_urgent_in_line()).ok_or(NOTHING_URGENT)?;
        if !transfer.flags.contains(MessageFlags::PEEK) {
            (message.mark, message.consumed, state.has_urgent) = (Some(Mark::Taken), 1, false);
        }
        Received::urgent(message.bytes[0], sink)
    }
}
