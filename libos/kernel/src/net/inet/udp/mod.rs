//! UDP. Once a socket has a port, several receives are in flight for as long as its queue has room.

mod control;
mod receive;
mod send;

use alloc::collections::{BTreeMap, VecDeque};
use core::net::SocketAddr;

use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use linux_raw_sys::net as linux;
use occlum_abi::socket::Request;
use receive::Datagram;

use super::address::{Family, encode, family_of};
use super::host::HostSocket;
use super::loopback::{self, Place, Residence};
use super::options::UDP;
use super::{NO_SUCH_REQUEST, NOT_CONNECTED};
use crate::hostio::{self, Ticket};
use crate::ipc::{Patience, Queues, events_if, report_count};
use crate::mm::{Sink, Source};
use crate::net::control::Ancillary;
use crate::net::options::{Options, bytes_of, error_number};
use crate::net::{Address, NO_CONNECTIONS, Received, Socket, Transfer};
use crate::prelude::*;
use crate::vfs::Events;

#[derive(Default)]
struct State {
    /// It has one once it has a port.
    residence: Option<Residence>,
    peer: Option<SocketAddr>,
    /// What `SO_ERROR` or the next transfer reports, once.
    error: Option<Error>,
    datagrams: VecDeque<Arc<Datagram>>,
    /// The memory that they take.
    queued: usize,
    /// The receives in flight, by their numbers.
    receives: BTreeMap<u64, Ticket>,
    receives_started: u64,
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
    fn place(&self) -> Option<Place> {
        self.residence.as_ref().map(|residence| residence.place)
    }

    fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

/// A socket as its operations in flight see it.
struct Endpoint {
    host: Arc<HostSocket>,
    options: Options,
    state: SpinLock<State>,
    queues: Queues,
}

impl Endpoint {
    /// Starts to receive on the port that the host has given the socket, if it has.
    fn note_port(self: &Arc<Self>) -> Result<()> {
        let port = self.host.local_address()?.port();
        let mut state = self.state.lock();
        state.residence = (port != 0).then(|| Residence::new(Place::Datagrams(port), &self.host));
        self.keep_receiving(&mut state);
        Ok(())
    }

    /// An IPv6 socket takes IPv4 addresses too.
    fn parse_destination(&self, address: &[u8]) -> Result<SocketAddr> {
        match family_of(address)? {
            linux::AF_INET => Family::V4.parse(address),
            linux::AF_UNSPEC if self.host.family == Family::V4 => Family::V4.parse_fields(address),
            _ => self.host.family.parse(address),
        }
    }
}

pub struct UdpSocket {
    endpoint: Arc<Endpoint>,
}

impl UdpSocket {
    pub fn open(family: Family) -> Result<Self> {
        let host = HostSocket::open(family, linux::SOCK_DGRAM)?;
        let (options, state, queues) = Default::default();
        Ok(Self { endpoint: Arc::new(Endpoint { host, options, state, queues }) })
    }
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        let mut state = self.endpoint.state.lock();
        state.is_closed = true;
        core::mem::take(&mut state.receives).into_values().for_each(hostio::cancel);
        state.residence = None;
        drop(state);
        loopback::prepare_to_close(&self.endpoint, &self.endpoint.host);
    }
}

impl Socket for UdpSocket {
    fn options(&self) -> &Options {
        &self.endpoint.options
    }

    fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let endpoint = &self.endpoint;
        Ok(bytes_of(match (level, name) {
            (linux::SOL_SOCKET, linux::SO_TYPE) => linux::SOCK_DGRAM,
            (linux::SOL_SOCKET, linux::SO_DOMAIN) => endpoint.host.family as u32,
            (linux::SOL_SOCKET, linux::SO_PROTOCOL) => UDP,
            (linux::SOL_SOCKET, linux::SO_ACCEPTCONN) => 0,
            (linux::SOL_SOCKET, linux::SO_ERROR) => error_number(endpoint.take_error()),
            _ => return endpoint.host.read_option(level, name),
        }))
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.endpoint.host.apply_option(&self.endpoint.options, level, name, value)
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        self.endpoint.host.bind(task, address)?;
        self.endpoint.note_port()
    }

    fn listen(&self, _task: &Task, _backlog: usize) -> Result<()> {
        Err(NO_CONNECTIONS)
    }

    fn connect(&self, _task: &Task, address: &[u8], _patience: Patience) -> Result<()> {
        let endpoint = &self.endpoint;
        let peer =
            (family_of(address)? != linux::AF_UNSPEC).then(|| endpoint.parse_destination(address)).transpose()?;
        // Sends that are queued are for the earlier peer.
        if endpoint.state.lock().unsent > 0 {
            hostio::flush();
        }
        peer.map_or_else(|| endpoint.host.disconnect(), |peer| endpoint.host.connect(peer))?;
        let mut state = endpoint.state.lock();
        (state.peer, state.successes) = (peer, 0);
        drop(state);
        endpoint.note_port()
    }

    fn accept(&self, _task: &Task, _patience: Patience) -> Result<(Box<dyn Socket>, Address)> {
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
        self.endpoint.host.local_address().map(encode)
    }

    fn peer_address(&self) -> Result<Address> {
        self.endpoint.host.peer_address().map(encode)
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
                here + self.endpoint.host.count(Request::CountUnsent)?
            }
            _ => return Err(NO_SUCH_REQUEST),
        };
        report_count(task, argument, count)
    }
}
