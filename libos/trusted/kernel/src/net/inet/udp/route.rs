//! Which datagrams go to the host, and under which addresses those from the host show.

use core::net::SocketAddr;

use super::{Endpoint, State};
use crate::net::inet::address::canonical;
use crate::net::inet::host::HostSocket;
use crate::net::inet::policy;
use crate::prelude::*;

const MAX_ASKED: usize = 64;

pub struct WayOut {
    /// As the host knows it.
    pub address: SocketAddr,
    /// It is a server on the host's loopback, rather than a client there that is being answered.
    pub is_reached: bool,
}

impl State {
    pub fn note_asked(&mut self, port: u16) {
        if !self.asked.contains(&port) {
            self.asked.truncate(MAX_ASKED - 1);
            self.asked.push_front(port);
            policy::note_reached(port);
        }
    }
}

impl Endpoint {
    /// Gives the socket a port before it first speaks to `destination`.
    pub(super) fn ensure_port(self: &Arc<Self>, destination: SocketAddr) -> Result<()> {
        if self.common.address().port() == 0 {
            let _turn = self.common.turn.lock();
            match destination.ip().is_loopback() {
                true => drop(self.common.ensure_port_inside(self.reference())?),
                false => self.common.ensure_port(self.reference())?,
            }
            self.keep_receiving(&mut self.state.lock());
        }
        Ok(())
    }

    /// The host's socket, which from now on receives too.
    pub(super) fn expose(self: &Arc<Self>) -> Result<&Arc<HostSocket>> {
        if let Some(host) = self.common.bound_host() {
            return Ok(host);
        }
        let _turn = self.common.turn.lock();
        self.common.expose().inspect(|_| self.keep_receiving(&mut self.state.lock()))
    }

    /// How the host gets a datagram for `destination` that no SIP takes, if it may.
    pub(super) fn way_out(&self, destination: SocketAddr) -> Option<WayOut> {
        let plainly = |address| WayOut { address, is_reached: false };
        if policy::is_stand_in(destination.ip()) {
            return policy::caller(destination).map(plainly);
        }
        let is_answer = || policy::accepts_host(self.common.address().port()) && policy::caller(destination).is_some();
        if !destination.ip().is_loopback() || is_answer() {
            return Some(plainly(destination));
        }
        policy::reaches_host(destination.port()).then_some(WayOut { address: destination, is_reached: true })
    }

    /// The canonical address under which a datagram from the host shows, unless the socket does not take it.
    pub(super) fn admit(&self, state: &State, claimed: SocketAddr) -> Option<SocketAddr> {
        let (own, mut sender) = (canonical(self.common.address()), canonical(claimed));
        // A listed port of the host's counts as local only for a socket that has asked it something.
        if !(sender.ip().is_loopback() && state.asked.contains(&sender.port())) {
            if own.ip().is_loopback() && !policy::accepts_host(own.port()) {
                return None;
            }
            if policy::seems_local(sender) {
                policy::note_caller(sender);
            }
            sender = policy::admit(sender, own.port());
        }
        state.peer.is_none_or(|peer| (peer.ip(), peer.port()) == (sender.ip(), sender.port())).then_some(sender)
    }
}
