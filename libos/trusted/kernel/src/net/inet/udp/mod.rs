//! UDP. A datagram for a SIP on the loopback goes straight into that one's queue, and any other through the host:
//! by its socket, or by AF_XDP.

mod control;
mod fast;
mod receive;
mod route;
mod send;

use alloc::collections::VecDeque;
use core::net::SocketAddr;

pub use fast::{report_xdp, steer};
use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use linux_raw_sys::net as linux;
use occlum_abi::socket::Request;
use receive::{Datagram, Round};

use super::address::{Family, encode, family_of};
use super::options::{IP, IPV6, UDP};
use super::ports::{Role, SocketRef};
use super::{ALLOWANCE, Common, MTU, NOT_CONNECTED, SOCKET_COST};
use crate::account::Charge;
use crate::arg::{Sink, Source};
use crate::hostio;
use crate::net::control::Ancillary;
use crate::net::options::{Options, bytes_of, error_number};
use crate::net::{Address, NO_CONNECTIONS, NO_SUCH_REQUEST, Received, Socket, Transfer};
use crate::prelude::*;
use crate::vfs::{Blocking, Events, Queues, events_if, report_count};

#[derive(Default)]
struct State {
    /// In canonical form.
    peer: Option<SocketAddr>,
    /// The host's socket is connected too, so that it reports refusals.
    is_connected_on_host: bool,
    /// The latest ports of the host's loopback that it has sent to, and so expects answers from.
    asked: VecDeque<u16>,
    /// What `SO_ERROR` or the next transfer reports, once.
    error: Option<Error>,
    datagrams: VecDeque<Arc<Datagram>>,
    /// The memory that they take.
    queued: usize,
    round: Round,
    /// The memory that the sends in flight take.
    unsent: usize,
    /// How many sends in a row have succeeded.
    successes: usize,
    /// What `MSG_MORE` has held back.
    unfinished: Option<send::Outgoing>,
    reading_shut: bool,
    writing_shut: bool,
    is_closed: bool,
}

impl State {
    fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

/// A socket as its operations in flight and its senders see it.
struct Endpoint {
    common: Common,
    state: SpinLock<State>,
    /// For the socket and what it has received. Its maker pays.
    charge: SpinLock<Charge>,
    queues: Queues,
}

impl Endpoint {
    fn reference(self: &Arc<Self>) -> SocketRef {
        Arc::downgrade(self) as _
    }

    /// Makes the charge cover a queue of that many bytes.
    fn charge_for(&self, queued: usize) -> Result<()> {
        self.charge.lock().resize(SOCKET_COST + queued.saturating_sub(ALLOWANCE))
    }

    /// An IPv6 socket takes IPv4 addresses too. The result is canonical.
    fn parse_destination(&self, address: &[u8]) -> Result<SocketAddr> {
        self.common.resolve(match family_of(address)? {
            linux::AF_INET => Family::V4.parse(address),
            linux::AF_UNSPEC if self.common.family == Family::V4 => Family::V4.parse_fields(address),
            _ => self.common.family.parse(address),
        }?)
    }

    fn has_loopback_peer(&self) -> bool {
        self.state.lock().peer.is_some_and(|peer| peer.ip().is_loopback())
    }
}

pub struct UdpSocket {
    endpoint: Arc<Endpoint>,
}

impl UdpSocket {
    pub fn new(common: Common, charge: Charge) -> Self {
        let (state, queues) = Default::default();
        Self { endpoint: Arc::new(Endpoint { common, state, charge: SpinLock::new(charge), queues }) }
    }
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        self.endpoint.common.close();
        let mut state = self.endpoint.state.lock();
        state.is_closed = true;
        state.round.cancel();
    }
}

impl Socket for UdpSocket {
    fn options(&self) -> &Options {
        &self.endpoint.common.options
    }

    fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let endpoint = &self.endpoint;
        Ok(bytes_of(match (level, name) {
            (linux::SOL_SOCKET, linux::SO_TYPE) => linux::SOCK_DGRAM,
            (linux::SOL_SOCKET, linux::SO_DOMAIN) => endpoint.common.family as u32,
            (linux::SOL_SOCKET, linux::SO_PROTOCOL) => UDP,
            (linux::SOL_SOCKET, linux::SO_ACCEPTCONN) => 0,
            (linux::SOL_SOCKET, linux::SO_ERROR) => error_number(endpoint.take_error()),
            (IP, linux::IP_MTU) if endpoint.has_loopback_peer() => MTU - 1,
            (IPV6, linux::IPV6_MTU) if endpoint.has_loopback_peer() => MTU,
            _ => return endpoint.common.read_option(level, name),
        }))
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.endpoint.common.set_option(level, name, value)
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        let endpoint = &self.endpoint;
        let _turn = endpoint.common.turn.lock();
        endpoint.common.bind(task, endpoint.reference(), address)?;
        endpoint.keep_receiving(&mut endpoint.state.lock());
        Ok(())
    }

    fn listen(&self, _task: &Task, _backlog: usize) -> Result<()> {
        Err(NO_CONNECTIONS)
    }

    fn connect(&self, _task: &Task, address: &[u8], _blocking: Blocking) -> Result<()> {
        let endpoint = &self.endpoint;
        let peer =
            (family_of(address)? != linux::AF_UNSPEC).then(|| endpoint.parse_destination(address)).transpose()?;
        // Sends that are queued are for the earlier peer.
        if endpoint.state.lock().unsent > 0 {
            hostio::flush();
        }
        peer.into_iter().try_for_each(|peer| endpoint.ensure_port(peer))?;
        let outside = peer.and_then(|peer| endpoint.way_out(peer)).map(|way| way.address);
        let host = outside.map(|_| endpoint.expose()).transpose()?;
        let _turn = endpoint.common.turn.lock();
        let was_connected_on_host = endpoint.state.lock().is_connected_on_host;
        match (host.zip(outside), endpoint.common.host()) {
            (Some((host, outside)), _) => host.connect(host.family.express(outside))?,
            (None, Some(host)) if was_connected_on_host => host.disconnect()?,
            (None, _) => {}
        }
        endpoint.common.set_role(peer.map_or(Role::Open, Role::Connected));
        let mut state = endpoint.state.lock();
        (state.peer, state.is_connected_on_host, state.successes) = (peer, outside.is_some(), 0);
        Ok(())
    }

    fn accept(&self, _task: &Task, _blocking: Blocking) -> Result<(Box<dyn Socket>, Address)> {
        Err(NO_CONNECTIONS)
    }

    /// As in Linux, it takes effect even where it fails.
    fn shut_down(&self, reading: bool, writing: bool) -> Result<()> {
        let mut state = self.endpoint.state.lock();
        state.reading_shut |= reading;
        state.writing_shut |= writing;
        let result = state.peer.map(drop).ok_or(NOT_CONNECTED);
        drop(state);
        self.endpoint.queues.notify_both();
        result
    }

    fn local_address(&self) -> Result<Address> {
        let (common, peer) = (&self.endpoint.common, self.endpoint.state.lock().peer);
        Ok(encode(match (peer, common.bound_host()) {
            (Some(peer), _) if peer.ip().is_loopback() => common.family.express(common.address_inside(peer)),
            (Some(_), Some(host)) => common.address_on_host(host)?,
            _ => common.address(),
        }))
    }

    fn peer_address(&self) -> Result<Address> {
        let peer = self.endpoint.state.lock().peer.ok_or(NOT_CONNECTED)?;
        Ok(encode(self.endpoint.common.family.express(peer)))
    }

    fn send(&self, transfer: Transfer, source: &mut dyn Source, to: &[u8], ancillary: Ancillary) -> Result<usize> {
        self.endpoint.send(transfer, source, to, &ancillary.messages)
    }

    fn receive(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        transfer.refuse_error_queue()?;
        self.endpoint.receive(transfer, sink)
    }

    fn poll(&self) -> Events {
        let state = self.endpoint.state.lock();
        events_if(state.error.is_some(), Events::ERR)
            | events_if(!state.datagrams.is_empty(), Events::READABLE)
            | events_if(state.reading_shut, Events::READABLE | Events::RDHUP)
            | events_if(state.reading_shut && state.writing_shut, Events::HUP)
            | events_if(state.is_writable(), Events::WRITABLE | Events::WRBAND)
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.endpoint.queues.select(interest)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        let count = match request {
            FIONREAD => self.endpoint.state.lock().datagrams.front().map_or(0, |first| first.bytes.len()),
            TIOCOUTQ => {
                let here = self.endpoint.state.lock().unsent;
                here + self.endpoint.common.host().map_or(Ok(0), |host| host.count(Request::CountUnsent))?
            }
            _ => return Err(NO_SUCH_REQUEST),
        };
        report_count(task, argument, count)
    }
}
