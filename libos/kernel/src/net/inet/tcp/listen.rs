//! Listening. Several accepts are in flight, and their connections wait here, already receiving, for the program.

use alloc::collections::{BTreeMap, VecDeque};
use core::net::SocketAddr;

use super::{Endpoint, Phase, State};
use crate::hostio::{self, Completion, Op, Ticket};
use crate::ipc::Patience;
use crate::mm;
use crate::net::inet::host::HostSocket;
use crate::net::inet::loopback::{self, Delivery, Place, Residence};
use crate::net::options::Options;
use crate::prelude::*;

/// The most connections that are accepted ahead.
const MAX_AHEAD: usize = 64;

#[derive(Default)]
pub struct Backlog {
    capacity: usize,
    /// By their attempts' numbers.
    in_flight: BTreeMap<u64, Ticket>,
    connections: VecDeque<(Arc<Endpoint>, SocketAddr)>,
    /// Accepting pauses until the program has heard of this, since it may be that descriptors have run out.
    error: Option<Error>,
}

impl Backlog {
    pub fn is_ready(&self) -> bool {
        !self.connections.is_empty() || self.error.is_some()
    }
}

impl Endpoint {
    /// The caller holds the turn that `connect` takes.
    pub(super) fn listen(self: &Arc<Self>, length: usize) -> Result<()> {
        if !matches!(self.state.lock().phase, Phase::Unconnected | Phase::Listening(_)) {
            return Err(EINVAL.because("the socket is connected"));
        }
        self.host.listen(length)?;
        let residence = Residence::new(Place::Listener(self.host.local_address()?.port()), &self.host);
        self.change(|state| {
            let backlog = match core::mem::take(&mut state.phase) {
                Phase::Listening(backlog) => backlog,
                _ => Backlog::default(),
            };
            state.phase = Phase::Listening(Backlog { capacity: MAX_AHEAD.min(length + 1), ..backlog });
            state.residence = Some(residence);
        });
        Ok(())
    }

    pub(super) fn keep_accepting(self: &Arc<Self>, state: &mut State) {
        let Phase::Listening(backlog) = &mut state.phase else { return };
        while backlog.in_flight.len() + backlog.connections.len() < backlog.capacity && backlog.error.is_none() {
            state.attempts += 1;
            let (listener, attempt) = (self.clone(), state.attempts);
            let ticket =
                self.host.expect(Op::Accept { fd: self.host.fd() }, move |done| listener.accepted(attempt, &done));
            backlog.in_flight.insert(attempt, ticket);
        }
    }

    fn accepted(self: &Arc<Self>, attempt: u64, done: &Completion) {
        let connection = done.result.and_then(|number| {
            let host = HostSocket::adopt(number, self.host.family)?;
            let peer = host.family.check(&done.address)?;
            let twin = loopback::find(Place::Client, peer);
            let residence = twin.map(|_| Residence::new(Place::Server(peer.port()), &host));
            let state = State { phase: Phase::Connected, peer: Some(peer), twin, residence, ..State::default() };
            Ok((Self::new(host, Options::copy_of(&self.options), state), peer))
        });
        if let Ok((connection, _)) = &connection {
            connection.change(|_| {});
        }
        let unwanted = self.change(|state| {
            let Phase::Listening(backlog) = &mut state.phase else { return connection.ok() };
            let is_current = backlog.in_flight.remove(&attempt).is_some();
            match connection {
                Ok(connection) => backlog.connections.push_back(connection),
                Err(error) if is_current && error.errno != ECONNABORTED => backlog.error = Some(error),
                Err(_) => {}
            }
            None
        });
        match unwanted {
            Some((connection, _)) => connection.refuse(),
            None => self.queues.readable.notify(),
        }
    }

    pub(super) fn accept(self: &Arc<Self>, task: &Task, patience: Patience) -> Result<(Arc<Self>, SocketAddr)> {
        mm::ensure_available(size_of::<Self>())?;
        let mut refilled = None;
        let (connection, peer) = patience.retry(task, &self.queues.readable, || {
            self.change(|state| {
                let Phase::Listening(backlog) = &mut state.phase else {
                    return Err(EINVAL.because("the socket is not listening"));
                };
                let was_full = backlog.in_flight.is_empty();
                let none = || backlog.error.take().unwrap_or(EAGAIN.because("nobody has connected"));
                let accepted = backlog.connections.pop_front().ok_or_else(none);
                refilled = state.place().filter(|_| was_full);
                accepted
            })
        })?;
        // More connections may wait in the host, if there was no room for them here.
        if connection.state.lock().twin.is_some() {
            drop(Delivery::to(refilled));
        }
        Ok((connection, peer))
    }

    /// When this returns, the port refuses connections, and those that were not accepted have been reset.
    pub(super) fn stop_listening(self: &Arc<Self>) {
        let phase = self.change(|state| {
            state.residence = None;
            core::mem::take(&mut state.phase)
        });
        // If the host goes on listening, its clients wait in vain until the socket is closed.
        let _ = self.host.stop_listening();
        if let Phase::Listening(backlog) = phase {
            backlog.in_flight.into_values().for_each(hostio::cancel);
            for (connection, _) in backlog.connections {
                connection.reset_on_close();
                let _delivery = connection.close();
                drop(connection);
            }
        }
    }

    /// Ends a connection that came too late, without sleeping.
    fn refuse(self: &Arc<Self>) {
        self.reset_on_close();
        self.change(|state| {
            state.is_closed = true;
            state.inbox.close();
        });
    }
}
