//! A TCP socket as the system calls see it.

use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use linux_raw_sys::net as linux;
use occlum_abi::socket::Request;

use super::{Endpoint, State};
use crate::ipc::{Patience, report_count};
use crate::mm::{Sink, Source};
use crate::net::control::Ancillary;
use crate::net::inet::address::{Family, encode};
use crate::net::inet::host::HostSocket;
use crate::net::inet::loopback::Delivery;
use crate::net::inet::options::TCP;
use crate::net::inet::{NO_SUCH_REQUEST, NO_URGENT_DATA, NOT_CONNECTED};
use crate::net::options::{Options, bytes_of, error_number, parse};
use crate::net::{Address, MessageFlags, Received, Socket, Transfer};
use crate::prelude::*;
use crate::vfs::Events;

pub struct TcpSocket {
    endpoint: Arc<Endpoint>,
    /// Calls of a kind take turns for the steps that cannot be made under the endpoint's spin lock.
    setting_up: Mutex<()>,
    sending: Mutex<()>,
    receiving: Mutex<()>,
    /// Dropped after `endpoint`, and so once the host's socket is closed.
    farewell: Delivery,
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        self.farewell = self.endpoint.close();
    }
}

impl TcpSocket {
    pub fn open(family: Family) -> Result<Self> {
        let host = HostSocket::open(family, linux::SOCK_STREAM)?;
        Ok(Self::around(Endpoint::new(host, Options::default(), State::default())))
    }

    fn around(endpoint: Arc<Endpoint>) -> Self {
        let (setting_up, sending, receiving, farewell) = Default::default();
        Self { endpoint, setting_up, sending, receiving, farewell }
    }

    fn is_listening(&self) -> bool {
        self.endpoint.state.lock().is_listening()
    }
}

impl Socket for TcpSocket {
    fn options(&self) -> &Options {
        &self.endpoint.options
    }

    fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let endpoint = &self.endpoint;
        Ok(bytes_of(match (level, name) {
            (linux::SOL_SOCKET, linux::SO_TYPE) => linux::SOCK_STREAM,
            (linux::SOL_SOCKET, linux::SO_DOMAIN) => endpoint.host.family as u32,
            (linux::SOL_SOCKET, linux::SO_PROTOCOL) => TCP,
            (linux::SOL_SOCKET, linux::SO_ACCEPTCONN) => self.is_listening().into(),
            (linux::SOL_SOCKET, linux::SO_ERROR) => error_number(endpoint.state.lock().take_error()),
            (TCP, linux::TCP_CORK) => endpoint.state.lock().outbox.is_corked.into(),
            _ => return endpoint.host.read_option(level, name),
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
            endpoint.host.apply_option(&endpoint.options, level, name, value)?;
            endpoint.change(|state| state.follow(&endpoint.options));
        }
        match (level, name) {
            (TCP, linux::TCP_NODELAY) => endpoint.push(),
            (linux::SOL_SOCKET, linux::SO_RCVLOWAT) => endpoint.queues.readable.notify(),
            _ => {}
        }
        Ok(())
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        self.endpoint.host.bind(task, address)
    }

    fn listen(&self, _task: &Task, backlog: usize) -> Result<()> {
        let _turn = self.setting_up.lock();
        self.endpoint.listen(backlog)
    }

    fn connect(&self, task: &Task, address: &[u8], patience: Patience) -> Result<()> {
        self.endpoint.connect(&self.setting_up, task, address, patience)
    }

    fn accept(&self, task: &Task, patience: Patience) -> Result<(Box<dyn Socket>, Address)> {
        let (endpoint, peer) = self.endpoint.accept(task, patience)?;
        Ok((Box::new(Self::around(endpoint)), encode(peer)))
    }

    fn shut_down(&self, reading: bool, writing: bool) -> Result<()> {
        let _turn = self.setting_up.lock();
        self.endpoint.shut_down(reading, writing)
    }

    fn local_address(&self) -> Result<Address> {
        self.endpoint.host.local_address().map(encode)
    }

    fn peer_address(&self) -> Result<Address> {
        let state = self.endpoint.state.lock();
        let known = if state.is_connected() { state.peer } else { return Err(NOT_CONNECTED) };
        drop(state);
        known.map_or_else(|| self.endpoint.host.peer_address(), Ok).map(encode)
    }

    /// As in Linux, an address and control messages are ignored.
    fn send(&self, transfer: Transfer, source: &mut dyn Source, _to: &[u8], _ancillary: Ancillary) -> Result<usize> {
        if transfer.flags.contains(MessageFlags::OOB) {
            return Err(NO_URGENT_DATA);
        }
        if transfer.flags.contains(MessageFlags::FASTOPEN) {
            return Err(EOPNOTSUPP.because("a send cannot connect"));
        }
        self.endpoint.send(&self.sending, transfer, source)
    }

    fn receive(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        if transfer.flags.contains(MessageFlags::OOB) {
            return Err(EINVAL.because(NO_URGENT_DATA.reason));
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
            TIOCOUTQ => {
                let here = self.endpoint.state.lock().outbox.len();
                here + self.endpoint.host.count(Request::CountUnsent)?
            }
            _ => return Err(NO_SUCH_REQUEST),
        };
        report_count(task, argument, count)
    }
}
