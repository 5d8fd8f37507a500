//! Shutting down and closing. A closed connection lives on until its outbox is empty.

use linux_raw_sys::net::{SO_LINGER, SOL_SOCKET};

use super::{Endpoint, Phase};
use crate::hostio;
use crate::net::inet::departure::Departure;
use crate::net::inet::loopback::{self, Delivery};
use crate::net::inet::{BROKEN, NOT_CONNECTED};
use crate::prelude::*;
use crate::sched::Observer;
use crate::time::{SECOND, Timer};

/// A closed connection is reset if its peer takes nothing for this long.
const ORPHAN_TIME: u64 = 60 * SECOND;

/// Looks in on a closed connection that still has this many bytes to send.
struct Orphan(Weak<Endpoint>, usize);

impl Observer for Orphan {
    fn notify(self: Arc<Self>) {
        let Some(endpoint) = self.0.upgrade() else { return };
        let unsent = endpoint.state.lock().outbox.len();
        if unsent < self.1 { endpoint.watch_orphan() } else { endpoint.abort() }
    }
}

impl Endpoint {
    /// The caller holds the turn that `connect` takes.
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
        self.change(|state| state.inbox.is_shut |= reading);
        if writing {
            self.change_and_deliver(|state| (state.outbox.is_shut, state.outbox.is_held) = (true, false));
        }
        self.queues.notify_both();
        Ok(())
    }

    /// Gives the delivery of the connection's end, which is due once the endpoint has been dropped.
    pub(super) fn close(self: &Arc<Self>) -> Delivery {
        self.push();
        let (is_listening, has_unread, has_unsent, twin) = self.change(|state| {
            (state.is_closed, state.residence) = (true, None);
            if let Phase::Connecting(ticket) = state.phase {
                hostio::cancel(ticket);
            }
            let has_unsent = state.outbox.len() > 0;
            state.outbox.departure = has_unsent.then(Departure::new);
            (state.is_listening(), state.inbox.close(), has_unsent, state.twin)
        });
        let delivery = Delivery::to(twin);
        if is_listening {
            self.stop_listening();
        } else if has_unread || self.options.get().resets_on_close() {
            // Linux would have sent by now what the host has room for.
            loopback::wait_for(|| !self.state.lock().outbox.is_under_way());
            self.abort();
        } else if has_unsent {
            self.watch_orphan();
            return Delivery::default();
        }
        if is_listening || twin.is_some() {
            loopback::prepare_to_close(self, &self.host);
        }
        delivery
    }

    /// Makes the peer see a reset, as it does when data for a closed socket goes unread.
    pub(super) fn reset_on_close(&self) {
        // Otherwise it sees an orderly end.
        let _ = self.host.set_option(SOL_SOCKET, SO_LINGER, bytemuck::bytes_of(&[1i32, 0]));
    }

    fn abort(self: &Arc<Self>) {
        self.reset_on_close();
        self.change(|state| state.break_off(BROKEN));
    }

    fn watch_orphan(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let orphan = Arc::new(Orphan(Arc::downgrade(self), state.outbox.len()));
        state.orphan_timer = Some(Timer::start(Deadline::after(ORPHAN_TIME), orphan));
    }
}
