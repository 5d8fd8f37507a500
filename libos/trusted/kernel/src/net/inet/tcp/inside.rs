//! A connection between two SIPs. No packets are made: pieces move from one end's outbox to the other's inbox, before
//! the call that makes this possible returns.
//!
//! Only [`Endpoint::exchange`] holds the state of two sockets, and it takes them in the order of their addresses.

use super::{Endpoint, Link, Phase, State};
use crate::net::inet::BROKEN;
use crate::prelude::*;
use crate::vfs::Events;

impl State {
    fn owes_end(&self) -> bool {
        (self.outbox.is_shut || self.is_closed) && self.outbox.len() == 0 && !self.outbox.has_finished
    }

    /// Does what a reset from the peer would.
    fn suffer_reset(&mut self) {
        let is_over = self.inbox.is_finished && self.outbox.has_finished;
        if matches!(self.phase, Phase::Connected) && !is_over {
            self.break_off(if self.inbox.is_finished { BROKEN } else { ECONNRESET.because("the peer has reset") });
            self.inbox.is_finished = true;
        }
    }

    /// Passes on what it can. Returns `IN` if any bytes moved, and `PRI` if one was out of band.
    fn flow_to(&mut self, other: &mut Self) -> Events {
        let mut arrived = Events::empty();
        if !matches!(self.phase, Phase::Connected) {
            return arrived;
        }
        other.inbox.is_awaited_by_peer = false;
        while self.outbox.has_bytes_due() {
            if other.is_closed || other.inbox.is_shut && other.outbox.has_finished {
                self.must_reset = true;
                break;
            }
            if !other.inbox.has_room(&other.charge) {
                other.inbox.is_awaited_by_peer = true;
                break;
            }
            let piece = self.outbox.bytes.pop();
            if let Some(offset) = self.outbox.urgent {
                self.outbox.urgent = offset.checked_sub(piece.len());
                if let Some(&byte) = piece.get(offset) {
                    other.inbox.expect_urgent(offset, byte);
                    arrived |= Events::PRI;
                }
            }
            other.inbox.push(piece);
            arrived |= Events::IN;
        }
        if self.must_reset {
            self.suffer_reset();
            other.suffer_reset();
        } else if self.owes_end() {
            (self.outbox.has_finished, other.inbox.is_finished) = (true, true);
        }
        arrived
    }
}

impl Endpoint {
    /// The other end, if an exchange with it may get something done.
    pub(super) fn other_end_if_due(self: &Arc<Self>, state: &mut State) -> Option<Arc<Self>> {
        self.time_hold(&mut state.outbox);
        let is_due =
            state.outbox.has_bytes_due() || state.inbox.is_awaited_by_peer || state.owes_end() || state.is_closed;
        match &state.link {
            Link::Inside(other_end) if is_due => other_end.clone(),
            _ => None,
        }
    }

    pub(super) fn exchange(self: &Arc<Self>, other_end: &Arc<Self>) {
        let ends = if Arc::as_ptr(self) < Arc::as_ptr(other_end) { [self, other_end] } else { [other_end, self] };
        let [mut first, mut second] = ends.map(|end| end.state.lock());
        let before = [first.events(), second.events()];
        let received = [second.flow_to(&mut first), first.flow_to(&mut second)];
        let mut news = [Events::empty(); 2];
        for (index, mut state) in [first, second].into_iter().enumerate() {
            if matches!(state.phase, Phase::Broken) || state.is_closed && state.outbox.len() == 0 {
                (state.link, state.orphan_timer) = (Link::Inside(None), None);
            }
            state.update_charge();
            // Each arrival is an edge, even for an end that was readable already.
            news[index] = (state.events() - before[index]) | received[index];
        }
        for (end, news) in ends.into_iter().zip(news) {
            if news.contains(Events::PRI) {
                end.urgent.notify();
            }
            end.announce(news);
        }
    }
}
