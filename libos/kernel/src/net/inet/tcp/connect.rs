//! Connecting. The host's `connect` never waits, and a poll in flight brings its outcome.

use core::net::SocketAddr;

use linux_raw_sys::net::AF_UNSPEC;

use super::{Endpoint, Phase};
use crate::hostio::{self, Completion, Op};
use crate::ipc::Patience;
use crate::net::inet::address::{family_of, is_loopback};
use crate::net::inet::host;
use crate::net::inet::loopback::{self, Delivery, Place, Residence};
use crate::prelude::*;
use crate::vfs::Events;

const CONNECTED: Error = EISCONN.because("the socket is connected or listening");

impl Endpoint {
    /// `turn` is held by whoever takes the socket out of its unconnected phase, or back to it.
    pub(super) fn connect(
        self: &Arc<Self>,
        turn: &Mutex<()>,
        task: &Task,
        to: &[u8],
        patience: Patience,
    ) -> Result<()> {
        let guard = turn.lock();
        if family_of(to)? == AF_UNSPEC {
            return self.disconnect();
        }
        let is_new = matches!(self.state.lock().phase, Phase::Unconnected);
        if is_new {
            self.start_connecting(self.host.family.parse(to)?)?;
        }
        drop(guard);
        let pending = if is_new { EINPROGRESS } else { EALREADY }.because("the connection is not made yet");
        if is_new && patience == Patience::None {
            return Err(pending);
        }
        let result = patience.retry(task, &self.queues.writable, || {
            let _turn = turn.lock();
            self.report_outcome()
        });
        result.map_err(|error| if error.errno == EAGAIN { pending } else { error })
    }

    fn start_connecting(self: &Arc<Self>, peer: SocketAddr) -> Result<()> {
        let attempt = || match self.host.connect(peer) {
            Err(error) if error.errno != EINPROGRESS => Err(error),
            _ => Ok(()),
        };
        let listener = loopback::find(Place::Listener, peer);
        let _delivery = Delivery::to(listener);
        let name = || {
            let port = self.host.local_address().ok()?.port();
            Some((port, Residence::new(Place::Client(port), &self.host)))
        };
        let (port, residence) = match listener {
            Some(_) => loopback::as_unnamed_client(|| attempt().map(|()| name()))?.unzip(),
            None => attempt().map(|()| (None, None))?,
        };
        self.change(|state| {
            state.attempts += 1;
            let (endpoint, attempt) = (self.clone(), state.attempts);
            let op = Op::Poll { fd: self.host.fd(), events: Events::OUT.bits() };
            state.phase = Phase::Connecting(host::submit(op, move |done| endpoint.decided(attempt, &done)));
            (state.twin, state.residence, state.owes_success) = (port.map(Place::Server), residence, true);
        });
        if is_loopback(peer.ip()) && !self.host.poll(Events::OUT).is_empty() {
            loopback::wait_for(|| !matches!(self.state.lock().phase, Phase::Connecting(_)));
        }
        Ok(())
    }

    fn decided(self: &Arc<Self>, attempt: u64, done: &Completion) {
        let outcome = done.result.and_then(|events| {
            let has_failed = Events::from_bits_truncate(events as u32).intersects(Events::ERR | Events::HUP);
            if has_failed { self.host.take_error() } else { Ok(()) }
        });
        self.change(|state| {
            if state.attempts != attempt || !matches!(state.phase, Phase::Connecting(_)) {
                return;
            }
            // These two can only end a connection that was made, and what arrived on it can still be read.
            let was_made = outcome.err().is_none_or(|error| [ECONNRESET, EPIPE].contains(&error.errno));
            state.phase = if was_made { Phase::Connected } else { Phase::Refused };
            state.error = outcome.err();
        });
        self.queues.notify_both();
    }

    fn report_outcome(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        match state.phase {
            Phase::Connecting(_) => Err(EAGAIN.because("the connection is not made yet")),
            Phase::Refused | Phase::Unconnected => {
                let error = state.error.take().unwrap_or(ECONNABORTED.because("the attempt to connect has failed"));
                drop(state);
                self.disconnect().and(Err(error))
            }
            _ => core::mem::take(&mut state.owes_success).then_some(()).ok_or(CONNECTED),
        }
    }

    /// Makes a socket that has no connection fit for another attempt.
    pub(super) fn disconnect(self: &Arc<Self>) -> Result<()> {
        self.change(|state| {
            match state.phase {
                Phase::Connecting(ticket) => hostio::cancel(ticket),
                Phase::Unconnected | Phase::Refused => {}
                _ => return Err(EOPNOTSUPP.because("a connection or a listener cannot be dissolved, only closed")),
            }
            (state.phase, state.error, state.owes_success) = (Phase::Unconnected, None, false);
            (state.twin, state.residence) = (None, None);
            Ok(())
        })?;
        self.host.disconnect()
    }
}
