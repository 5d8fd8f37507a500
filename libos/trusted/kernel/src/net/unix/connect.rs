//! Naming and connecting Unix sockets. A stream's `connect` makes the server's socket, so data can flow before
//! `accept`.

use linux_raw_sys::net::{AF_UNSPEC, SO_PASSCRED};

use super::{COST, Endpoint, Kind, Name, SPARE_ENTRIES, State, UnixSocket};
use crate::net::NO_CONNECTIONS;
use crate::net::control::Identity;
use crate::prelude::*;
use crate::vfs::Blocking;

impl Endpoint {
    /// Binding a named socket to no name does nothing.
    pub(super) fn bind(self: &Arc<Self>, task: &Task, name: Name) -> Result<()> {
        let _setup = self.setup.lock();
        if !self.state.lock().name.is_none() {
            return if name.is_none() { Ok(()) } else { Err(EINVAL.because("the socket has a name already")) };
        }
        let (name, binding) = name.bind(task, self)?;
        let mut state = self.state.lock();
        (state.name, state.binding) = (name, Some(binding));
        Ok(())
    }

    /// A socket that asks for credentials is given a name before it first speaks.
    pub(super) fn bind_if_needed(self: &Arc<Self>, task: &Task) -> Result<()> {
        if self.passes_credentials() { self.bind(task, Name::None) } else { Ok(()) }
    }

    pub(super) fn listen(&self, task: &Task, backlog: usize) -> Result<()> {
        if self.kind == Kind::Datagram {
            return Err(NO_CONNECTIONS);
        }
        let _setup = self.setup.lock();
        self.announce(|state| {
            if state.name.is_none() || state.peer.is_some() {
                return Err(EINVAL.because("the socket has no name, or is connected"));
            }
            state.backlog = Some(backlog + 1);
            state.peer_identity = Some(Identity::effective(task));
            Ok(())
        })
    }

    pub(super) fn connect(self: &Arc<Self>, task: &Task, name: &Name, blocking: Blocking) -> Result<()> {
        self.bind_if_needed(task)?;
        let listener = name.find(task, self.kind)?;
        blocking.retry(task, &listener.room, || self.try_connect(task, &listener))?;
        listener.account.queues.readable.notify();
        self.account.queues.writable.notify();
        Ok(())
    }

    fn try_connect(self: &Arc<Self>, task: &Task, listener: &Self) -> Result<()> {
        let _setup = self.setup.lock();
        let unconnected = match &*self.state.lock() {
            State { peer: Some(_), .. } => Err(EISCONN.because("the socket is connected already")),
            State { backlog: Some(_), .. } => Err(EINVAL.because("the socket is listening")),
            _ => Ok(()),
        };

        let mut listening = listener.state.lock();
        match listening.backlog.filter(|_| !listening.reading_shut) {
            None => return Err(ECONNREFUSED.because("the socket is not listening")),
            Some(backlog) if listening.connections.len() >= backlog => {
                return Err(EAGAIN.because("the backlog is full"));
            }
            Some(_) => unconnected?,
        }
        let (name, peer, peer_identity) = (listening.name.clone(), Some(self.clone()), Some(Identity::effective(task)));
        let charge = Some(task.charge(COST)?);
        let server = Self::new(self.kind, State { charge, name, peer, peer_identity, ..State::default() });
        if listener.passes_credentials() {
            server.options.turn_on(SO_PASSCRED);
        }
        listening.connections.push_back(UnixSocket(server.clone()));
        let server_identity = listening.peer_identity;
        drop(listening);

        let mut state = self.state.lock();
        (state.peer, state.peer_identity) = (Some(server), server_identity);
        Ok(())
    }

    pub(super) fn accept(&self, task: &Task, blocking: Blocking) -> Result<UnixSocket> {
        if self.kind == Kind::Datagram {
            return Err(NO_CONNECTIONS);
        }
        let socket = blocking.retry(task, &self.account.queues.readable, || {
            let mut state = self.state.lock();
            let is_over = state.backlog.is_none() || state.reading_shut && blocking != Blocking::None;
            let none = if is_over {
                EINVAL.because("the socket is not listening")
            } else {
                EAGAIN.because("nobody has connected")
            };
            task.process.account.afford(COST)?;
            if state.connections.len() == 1 {
                state.connections.shrink_to(SPARE_ENTRIES);
            }
            state.connections.pop_front().ok_or(none)
        })?;
        socket.0.state.lock().charge.iter_mut().for_each(|charge| charge.move_to(&task.process.account));
        self.room.notify();
        Ok(socket)
    }

    /// A datagram socket's `connect`.
    pub(super) fn choose_peer(self: &Arc<Self>, task: &Task, address: &[u8]) -> Result<()> {
        if address.starts_with(&(AF_UNSPEC as u16).to_ne_bytes()) {
            self.set_peer(None);
            return Ok(());
        }
        let name = Name::parse(address)?;
        self.bind_if_needed(task)?;
        let peer = name.find(task, self.kind)?;
        peer.state.lock().check_accepts(self)?;
        self.set_peer(Some(peer));
        Ok(())
    }

    /// Datagrams from an earlier peer are discarded.
    pub(super) fn set_peer(&self, peer: Option<Arc<Self>>) {
        let _setup = self.setup.lock();
        if let Some(peer) = &peer {
            peer.room.add(self.account.clone());
        }
        let (earlier, _discarded) = self.announce(|state| {
            let stays = state.peer.is_none() || peer.as_ref().is_some_and(|peer| state.is_connected_to(peer));
            (core::mem::replace(&mut state.peer, peer), (!stays).then(|| core::mem::take(&mut state.messages)))
        });
        if let Some(earlier) = earlier {
            earlier.room.remove(&*self.account);
        }
    }
}
