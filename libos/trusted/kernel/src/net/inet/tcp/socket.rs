//! A TCP socket as the system calls see it.

use core::net::SocketAddr;

use linux_raw_sys::ioctl::{FIONREAD, SIOCATMARK, TIOCOUTQ};
use linux_raw_sys::net as linux;

use super::{Endpoint, Phase, State};
use crate::account::Charge;
use crate::arg::{Sink, Source};
use crate::net::control::Ancillary;
use crate::net::inet::address::encode;
use crate::net::inet::options::{IP, IPV6, TCP};
use crate::net::inet::{Common, MTU, NO_URGENT_DATA, NOT_CONNECTED};
use crate::net::options::{Options, bytes_of, error_number, parse};
use crate::net::{Address, MessageFlags, NO_SUCH_REQUEST, Received, Socket, Transfer};
use crate::prelude::*;
use crate::vfs::{Blocking, Events, report_count};

/// The size of a segment on Linux's loopback interface.
const SEGMENT: u32 = 65_483;

pub struct TcpSocket {
    endpoint: Arc<Endpoint>,
    /// Calls of a kind take turns for the steps that cannot be made under the endpoint's spin lock.
    sending: Mutex<()>,
    receiving: Mutex<()>,
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        self.endpoint.close();
    }
}

impl TcpSocket {
    pub fn new(common: Common, charge: Charge) -> Self {
        Self::around(Endpoint::new(common, State::new(charge)))
    }

    fn around(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, sending: Mutex::default(), receiving: Mutex::default() }
    }

    fn is_listening(&self) -> bool {
        self.endpoint.state.lock().is_listening()
    }

    fn is_inside(&self) -> bool {
        self.endpoint.state.lock().is_inside()
    }

    fn is_through_host(&self) -> bool {
        let state = self.endpoint.state.lock();
        state.peer.is_some() && !state.is_inside()
    }

    fn show(&self, address: SocketAddr) -> Address {
        encode(self.endpoint.common.family.express(address))
    }

    /// A `tcp_info` for a socket of which the host knows nothing, or not all.
    fn describe(&self) -> Vec<u8> {
        const STATE: usize = 0;
        const RTO: usize = 2;
        const SND_MSS: usize = 4;
        const RCV_MSS: usize = 5;
        const UNACKED: usize = 6;
        const SACKED: usize = 7;
        const PMTU: usize = 15;
        const SND_CWND: usize = 20;
        const ADVMSS: usize = 21;
        let mut info = [0u32; 58];
        (info[RTO], info[PMTU], info[SND_CWND]) = (200_000, MTU - 1, 10);
        (info[SND_MSS], info[RCV_MSS], info[ADVMSS]) = (SEGMENT, SEGMENT, SEGMENT);
        let state = self.endpoint.state.lock();
        let [established, syn_sent, fin_wait2, close, close_wait, listen] = [1, 2, 5, 7, 8, 10];
        info[STATE] = match (&state.phase, state.inbox.is_finished, state.outbox.is_shut) {
            (Phase::Listening(backlog), ..) => {
                (info[UNACKED], info[SACKED]) = (backlog.waiting() as u32, backlog.length as u32);
                listen
            }
            (Phase::Connecting(_), ..) => syn_sent,
            (Phase::Connected, false, false) => established,
            (Phase::Connected, false, true) => fin_wait2,
            (Phase::Connected, true, false) => close_wait,
            _ => close,
        };
        bytemuck::cast_slice(&info).to_vec()
    }
}

impl Socket for TcpSocket {
    fn options(&self) -> &Options {
        &self.endpoint.common.options
    }

    fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let endpoint = &self.endpoint;
        Ok(bytes_of(match (level, name) {
            (linux::SOL_SOCKET, linux::SO_TYPE) => linux::SOCK_STREAM,
            (linux::SOL_SOCKET, linux::SO_DOMAIN) => endpoint.common.family as u32,
            (linux::SOL_SOCKET, linux::SO_PROTOCOL) => TCP,
            (linux::SOL_SOCKET, linux::SO_ACCEPTCONN) => self.is_listening().into(),
            (linux::SOL_SOCKET, linux::SO_ERROR) => error_number(endpoint.state.lock().take_error()),
            (TCP, linux::TCP_CORK) => endpoint.state.lock().outbox.is_corked.into(),
            (TCP, linux::TCP_INFO) if self.is_inside() || self.is_listening() || endpoint.common.host().is_none() => {
                return Ok(self.describe());
            }
            (TCP, linux::TCP_MAXSEG) if self.is_inside() => SEGMENT,
            (IP, linux::IP_MTU) if self.is_inside() => MTU - 1,
            (IPV6, linux::IPV6_MTU) if self.is_inside() => MTU,
            _ => return endpoint.common.read_option(level, name),
        }))
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        let endpoint = &self.endpoint;
        if (level, name) == (TCP, linux::TCP_CORK) {
            let is_on = parse::<u32>(value)? != 0;
            endpoint.state.lock().outbox.is_corked = is_on;
            if !is_on {
                endpoint.push();
            }
        } else {
            endpoint.common.set_option(level, name, value)?;
            endpoint.change(|state| state.follow(&endpoint.common.options));
        }
        match (level, name) {
            (TCP, linux::TCP_NODELAY) => endpoint.push(),
            (linux::SOL_SOCKET, linux::SO_RCVLOWAT) => endpoint.queues.readable.notify(),
            _ => {}
        }
        Ok(())
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        let _turn = self.endpoint.common.turn.lock();
        if !matches!(self.endpoint.state.lock().phase, Phase::Unconnected) {
            return Err(EINVAL.because("the socket is connected or listening"));
        }
        self.endpoint.common.bind(task, Arc::downgrade(&self.endpoint) as _, address)
    }

    fn listen(&self, _task: &Task, backlog: usize) -> Result<()> {
        let _turn = self.endpoint.common.turn.lock();
        self.endpoint.listen(backlog)
    }

    fn connect(&self, task: &Task, address: &[u8], blocking: Blocking) -> Result<()> {
        self.endpoint.connect(task, address, blocking)
    }

    fn accept(&self, task: &Task, blocking: Blocking) -> Result<(Box<dyn Socket>, Address)> {
        let (endpoint, peer) = self.endpoint.accept(task, blocking)?;
        Ok((Box::new(Self::around(endpoint)), self.show(peer)))
    }

    fn shut_down(&self, reading: bool, writing: bool) -> Result<()> {
        let _turn = self.endpoint.common.turn.lock();
        self.endpoint.shut_down(reading, writing)
    }

    fn local_address(&self) -> Result<Address> {
        let (common, state) = (&self.endpoint.common, self.endpoint.state.lock());
        let (inside, host) = (state.local, common.host().filter(|_| state.peer.is_some()));
        drop(state);
        match (inside, host) {
            (Some(address), _) => Ok(self.show(address)),
            (None, Some(host)) => common.address_on_host(host).map(encode),
            (None, None) => Ok(encode(common.address())),
        }
    }

    fn peer_address(&self) -> Result<Address> {
        let state = self.endpoint.state.lock();
        state.peer.filter(|_| state.is_connected()).map(|peer| self.show(peer)).ok_or(NOT_CONNECTED)
    }

    /// As in Linux, an address and control messages are ignored.
    fn send(&self, transfer: Transfer, source: &mut dyn Source, _to: &[u8], _ancillary: Ancillary) -> Result<usize> {
        if transfer.flags.contains(MessageFlags::OOB) && self.is_through_host() {
            return Err(NO_URGENT_DATA);
        }
        if transfer.flags.contains(MessageFlags::FASTOPEN) {
            return Err(EOPNOTSUPP.because("a send cannot connect"));
        }
        self.endpoint.send(&self.sending, transfer, source)
    }

    fn receive(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        if transfer.flags.contains(MessageFlags::OOB) {
            return self.endpoint.receive_urgent(transfer.flags, sink);
        }
        transfer.refuse_error_queue()?;
        Ok(Received { length: self.endpoint.receive(&self.receiving, transfer, sink)?, ..Received::default() })
    }

    fn poll(&self) -> Events {
        self.endpoint.state.lock().events()
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.endpoint.queues.select(interest)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        let count = match request {
            FIONREAD | TIOCOUTQ if self.is_listening() => return Err(EINVAL.because("the socket is listening")),
            FIONREAD => self.endpoint.readable_bytes()?,
            SIOCATMARK => self.endpoint.state.lock().inbox.is_at_mark().into(),
            TIOCOUTQ => self.endpoint.undelivered_bytes()?,
            _ => return Err(NO_SUCH_REQUEST),
        };
        report_count(task, argument, count)
    }

    fn urgent_queue(&self) -> Option<&WaitQueue> {
        Some(&self.endpoint.urgent)
    }
}
