//! Listening. Connections wait here, already receiving, for the program: those of SIPs, and those that several accepts
//! in flight bring from the host.

use alloc::collections::{BTreeMap, VecDeque};
use core::net::SocketAddr;

use super::connect::{NOT_LISTENING, next_number};
use super::{Endpoint, Link, Phase, State};
use crate::account::Charge;
use crate::hostio::{self, Completion, Op, Ticket};
use crate::net::inet::host::{self, HostSocket};
use crate::net::inet::ports::Role;
use crate::net::inet::quota::Unit;
use crate::net::inet::{SOCKET_COST, policy};
use crate::prelude::*;
use crate::vfs::Blocking;

/// The most connections that are accepted ahead from the host.
const MAX_AHEAD: usize = 64;

/// A SIP's socket that waits for room in the backlog. The addresses are canonical.
pub struct Caller {
    pub client: Arc<Endpoint>,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// For the server's end.
    pub charge: Charge,
}

struct Connection {
    endpoint: Arc<Endpoint>,
    peer: SocketAddr,
    is_from_host: bool,
}

#[derive(Default)]
pub struct Backlog {
    /// As `listen` gave it. One connection more may wait, from SIPs and from the host each.
    pub length: usize,
    connections: VecDeque<Connection>,
    /// How many of them are from the host, and how many ever were.
    from_host: usize,
    ever_from_host: usize,
    /// Both by their attempts' numbers.
    in_flight: BTreeMap<u64, Ticket>,
    callers: BTreeMap<u64, Caller>,
    /// Accepting pauses until the program has heard of this, since it may be that descriptors have run out.
    error: Option<Error>,
}

impl Backlog {
    pub fn is_ready(&self) -> bool {
        !self.connections.is_empty() || self.error.is_some()
    }

    pub fn waiting(&self) -> usize {
        self.connections.len()
    }

    fn next_caller(&mut self) -> Option<(u64, Caller)> {
        (self.connections.len() - self.from_host <= self.length).then(|| self.callers.pop_first())?
    }
}

impl Endpoint {
    /// The caller holds the turn.
    pub(super) fn listen(self: &Arc<Self>, length: usize) -> Result<()> {
        let was_listening = match self.state.lock().phase {
            Phase::Unconnected => false,
            Phase::Listening(_) => true,
            _ => return Err(EINVAL.because("the socket is connected")),
        };
        self.common.ensure_port(Arc::downgrade(self) as _)?;
        if !was_listening {
            self.common.claim_for_listening()?;
        }
        let result = self.common.listening_host().map_or(Ok(()), |host| host.listen(length));
        if result.is_err() && !was_listening {
            self.common.set_role(Role::Bound);
        }
        result?;
        self.change(|state| {
            let backlog = match core::mem::take(&mut state.phase) {
                Phase::Listening(backlog) => backlog,
                _ => Backlog::default(),
            };
            (state.phase, state.error) = (Phase::Listening(Backlog { length, ..backlog }), None);
        });
        self.admit_callers();
        Ok(())
    }

    fn with_backlog<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> Option<T> {
        match &mut self.state.lock().phase {
            Phase::Listening(backlog) => Some(change(backlog)),
            _ => None,
        }
    }

    /// Takes up a SIP's attempt to connect.
    pub(super) fn hear(self: &Arc<Self>, number: u64, caller: Caller) {
        let client = caller.client.clone();
        match self.with_backlog(|backlog| backlog.callers.insert(number, caller)) {
            Some(_) => self.admit_callers(),
            None => client.fail(number, NOT_LISTENING),
        }
    }

    pub(super) fn forget_caller(&self, number: u64) {
        self.with_backlog(|backlog| backlog.callers.remove(&number));
    }

    fn admit_callers(self: &Arc<Self>) {
        while let Some((number, caller)) = self.with_backlog(Backlog::next_caller).flatten() {
            let Caller { client, from, to, charge } = caller;
            let (phase, link) = (Phase::Connected, Link::Inside(Some(client.clone())));
            let state = State { phase, link, peer: Some(from), local: Some(to), ..State::new(charge) };
            let endpoint = Self::new(self.common.inherit(None), state);
            if client.succeed(number, &endpoint) {
                self.enqueue(Connection { endpoint, peer: from, is_from_host: false });
            }
        }
    }

    fn enqueue(&self, connection: Connection) {
        let endpoint = connection.endpoint.clone();
        let taken = self.with_backlog(|backlog| {
            backlog.from_host += usize::from(connection.is_from_host);
            backlog.ever_from_host += usize::from(connection.is_from_host);
            backlog.connections.push_back(connection);
        });
        if taken.is_some() { self.queues.readable.notify() } else { endpoint.abort() }
    }

    /// Each accept in flight has its descriptor and its memory reserved, so a listener begins with few.
    pub(super) fn keep_accepting(self: &Arc<Self>, state: &mut State) {
        let (Phase::Listening(backlog), Some(host)) = (&mut state.phase, self.common.listening_host()) else { return };
        let capacity = MAX_AHEAD.min(backlog.length + 1).min(4 + 4 * backlog.ever_from_host);
        while backlog.in_flight.len() + backlog.from_host < capacity && backlog.error.is_none() {
            let charge = state.charge.account().charge(SOCKET_COST);
            let reserved = match charge.and_then(|charge| Ok((charge, host::reserve_descriptor(&self.common.owner)?))) {
                Ok(reserved) => reserved,
                Err(error) => {
                    return backlog.error = (backlog.in_flight.len() + backlog.from_host == 0).then_some(error);
                }
            };
            let (listener, number) = (self.clone(), next_number());
            let accepted = move |done| listener.accepted(number, reserved, &done);
            backlog.in_flight.insert(number, host::submit(Op::Accept { fd: host.fd() }, accepted));
        }
    }

    fn accepted(self: &Arc<Self>, number: u64, (charge, unit): (Charge, Unit), done: &Completion) {
        let result = done.result.and_then(|descriptor| {
            let host = HostSocket::adopt(descriptor, self.common.family, unit)?;
            let peer = policy::admit(host.family.check(&done.address)?, self.common.address().port());
            let state = State { phase: Phase::Connected, peer: Some(peer), ..State::new(charge) };
            let endpoint = Self::new(self.common.inherit(Some(host)), state);
            endpoint.change(|_| {});
            self.enqueue(Connection { endpoint, peer, is_from_host: true });
            Ok(())
        });
        self.change(|state| {
            if let Phase::Listening(backlog) = &mut state.phase
                && backlog.in_flight.remove(&number).is_some()
            {
                backlog.error = result.err().filter(|error| error.errno != ECONNABORTED).or(backlog.error);
            }
        });
    }

    /// Also gives the peer's canonical address.
    pub(super) fn accept(self: &Arc<Self>, task: &Task, blocking: Blocking) -> Result<(Arc<Self>, SocketAddr)> {
        let Connection { endpoint, peer, is_from_host } = blocking.retry(task, &self.queues.readable, || {
            task.process.account.afford(SOCKET_COST)?;
            self.change(|state| {
                let Phase::Listening(backlog) = &mut state.phase else {
                    return Err(EINVAL.because("the socket is not listening"));
                };
                let none = || backlog.error.take().unwrap_or(EAGAIN.because("nobody has connected"));
                let connection = backlog.connections.pop_front().ok_or_else(none)?;
                backlog.from_host -= usize::from(connection.is_from_host);
                if backlog.connections.capacity() > 4 * MAX_AHEAD.max(backlog.connections.len()) {
                    backlog.connections.shrink_to_fit();
                }
                Ok(connection)
            })
        })?;
        endpoint.state.lock().bill(task);
        if !is_from_host {
            self.admit_callers();
        }
        Ok((endpoint, peer))
    }

    /// When this returns, the port refuses connections, and those that were not accepted are being reset.
    pub(super) fn stop_listening(self: &Arc<Self>) {
        self.common.set_role(Role::Bound);
        let phase = self.change(|state| core::mem::take(&mut state.phase));
        // If the host goes on listening, its clients wait in vain until the socket is closed.
        let _ = self.common.listening_host().map(|host| host.stop_listening());
        if let Phase::Listening(backlog) = phase {
            backlog.in_flight.into_values().for_each(hostio::cancel);
            backlog.connections.iter().for_each(|connection| connection.endpoint.abort());
            backlog.callers.into_iter().for_each(|(number, caller)| caller.client.fail(number, NOT_LISTENING));
        }
    }
}
