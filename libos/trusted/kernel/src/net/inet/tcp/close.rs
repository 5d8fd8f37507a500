//! Shutting down and closing. A closed connection lives on until its outbox is empty.

use occlum_abi::socket::Request;

use super::{Endpoint, Phase, State};
use crate::hostio;
use crate::net::inet::{BROKEN, NOT_CONNECTED};
use crate::prelude::*;
use crate::sched::{Observer, Timer};
use crate::time::SECOND;

/// A closed connection is reset if its peer takes nothing for this long.
const ORPHAN_TIME: u64 = 60 * SECOND;

/// Looks in on a closed connection that still has this many bytes to deliver, if they have been counted.
struct Orphan(Weak<Endpoint>, Option<usize>);

impl Observer for Orphan {
    fn notify(self: Arc<Self>) {
        let Some(endpoint) = self.0.upgrade() else { return };
        // The host's buffer is large, so a slow peer can read for minutes before the outbox gets any shorter.
        match (self.1, endpoint.undelivered_bytes()) {
            _ if endpoint.state.lock().outbox.len() == 0 => {}
            (earlier, Ok(now)) if earlier.is_none_or(|earlier| now < earlier) => endpoint.watch_orphan(Some(now)),
            _ => endpoint.abort(),
        }
    }
}

impl Endpoint {
    /// The caller holds the turn.
    pub(super) fn shut_down(self: &Arc<Self>, reading: bool, writing: bool) -> Result<()> {
        let state = self.state.lock();
        let (is_listening, is_connecting) = (state.is_listening(), matches!(state.phase, Phase::Connecting(_)));
        let is_connected = state.is_connected();
        drop(state);
        if is_listening {
            if reading {
                self.stop_listening();
            }
            return Ok(());
        }
        if is_connecting && self.disconnect().is_ok() {
            return Ok(());
        }
        if !is_connected && !is_connecting {
            return Err(NOT_CONNECTED);
        }
        self.change(|state| {
            state.inbox.is_shut |= reading;
            if writing {
                (state.outbox.is_shut, state.outbox.is_held) = (true, false);
            }
        });
        self.queues.notify_both();
        Ok(())
    }

    pub(super) fn close(self: &Arc<Self>) {
        self.common.close();
        self.push();
        let state = self.state.lock();
        let (is_listening, is_connecting) = (state.is_listening(), matches!(state.phase, Phase::Connecting(_)));
        let (is_inside, has_unread) = (state.is_inside(), state.inbox.len() > 0);
        drop(state);
        if is_listening {
            return self.stop_listening();
        }
        if is_connecting && self.disconnect().is_ok() {
            return;
        }
        if has_unread || self.common.options.get().resets_on_close() {
            if !is_inside {
                // Linux would have sent by now what the host has room for.
                hostio::flush_sends();
            }
            return self.abort();
        }
        let has_unsent = self.change(|state| {
            state.is_closed = true;
            if state.inbox.close() {
                self.doom(state);
            }
            let has_unsent = state.outbox.len() > 0;
            if has_unsent && !state.is_inside() {
                state.outbox.host.depart();
            }
            has_unsent
        });
        if has_unsent {
            self.watch_orphan(None);
        }
    }

    /// Makes the peer see a reset, as it does when data for a closed socket goes unread.
    pub(super) fn doom(&self, state: &mut State) {
        state.must_reset = true;
        if let Some(host) = self.common.host().filter(|_| !state.is_inside()) {
            host.reset_on_close(true);
        }
    }

    /// Closes the connection with a reset. It does not sleep.
    pub(super) fn abort(self: &Arc<Self>) {
        self.change(|state| {
            state.is_closed = true;
            state.inbox.close();
            self.doom(state);
            if !state.is_inside() {
                state.break_off(BROKEN);
            }
        });
    }

    /// Most closed connections are gone long before their bytes are first counted, which takes an exit.
    fn watch_orphan(self: &Arc<Self>, undelivered: Option<usize>) {
        let mut state = self.state.lock();
        if state.outbox.len() > 0 {
            let deadline = Deadline::after(if undelivered.is_some() { ORPHAN_TIME } else { SECOND });
            state.orphan_timer = Some(Timer::start(deadline, Arc::new(Orphan(Arc::downgrade(self), undelivered))));
        }
    }

    /// For `SIOCOUTQ`.
    pub(super) fn undelivered_bytes(&self) -> Result<usize> {
        let state = self.state.lock();
        let (here, host) = (state.outbox.len(), self.common.host().filter(|_| !state.is_inside()));
        drop(state);
        Ok(here + host.map_or(Ok(0), |host| host.count(Request::CountUnsent))?)
    }
}
