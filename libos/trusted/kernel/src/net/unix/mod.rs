//! Unix sockets. Messages wait in the receiver's queue, and count against the sender's buffer until they are read.
//!
//! No code holds the state of two endpoints at once, and no message is dropped under such a lock: its files could be
//! sockets, whose closing takes their peers' locks.

mod connect;
mod gc;
mod name;
mod receive;
mod send;
mod urgent;

use alloc::collections::VecDeque;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::ioctl::{FIONREAD, SIOCATMARK, TIOCOUTQ};
use linux_raw_sys::net as linux;
use name::{Binding, Name};
use send::{Account, Message};

use super::control::{Ancillary, Identity};
use super::options::{self, Options, bytes_of, error_number};
use super::{Address, NO_SUCH_REQUEST, Received, Socket, Transfer};
use crate::account::Charge;
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::vfs::{Blocking, Events, events_if, report_count};

const NOT_CONNECTED: Error = ENOTCONN.because("the socket is not connected");
const NO_URGENT_DATA: Error = EOPNOTSUPP.because("only a stream has out-of-band data");

/// How many entries an empty queue keeps room for.
const SPARE_ENTRIES: usize = 8;
/// What a socket is charged: itself, its name and spare entries, and a peer that it keeps after that one's closing.
const COST: usize = 2 * size_of::<Endpoint>() + 512 + SPARE_ENTRIES * size_of::<Message>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
enum Kind {
    Stream = linux::SOCK_STREAM,
    Datagram = linux::SOCK_DGRAM,
    SeqPacket = linux::SOCK_SEQPACKET,
}

#[derive(Default)]
struct State {
    /// Until it is closed. For an unaccepted connection the client pays.
    charge: Option<Charge>,
    name: Name,
    binding: Option<Binding>,
    /// A stream stays connected to a peer that has closed.
    peer: Option<Arc<Endpoint>>,
    /// Who made the peer, or for a listener, who called `listen`.
    peer_identity: Option<Identity>,
    /// The length of the queue of connections that makes `connect` wait, if it is listening.
    backlog: Option<usize>,
    connections: VecDeque<UnixSocket>,
    messages: VecDeque<Message>,
    /// One of the messages is an out-of-band byte that has not been taken.
    has_urgent: bool,
    reading_shut: bool,
    writing_shut: bool,
    /// The peer closed without reading everything, and this socket has not been told yet.
    was_reset: bool,
    is_closed: bool,
}

impl State {
    fn take_error(&mut self) -> Result<()> {
        if core::mem::take(&mut self.was_reset) { Err(ECONNRESET.because("the peer left data unread")) } else { Ok(()) }
    }

    fn is_connected_to(&self, other: &Endpoint) -> bool {
        self.peer.as_deref().is_some_and(|peer| core::ptr::eq(peer, other))
    }
}

/// A socket as its peers see it. It outlives the socket's closing for as long as they refer to it.
struct Endpoint {
    kind: Kind,
    options: Options,
    /// Held to bind, listen or connect, which look at other endpoints and at the file system.
    setup: Mutex<()>,
    state: Mutex<State>,
    account: Arc<Account>,
    /// Notified when its queue of connections or datagrams gets shorter, or stops taking any.
    room: WaitQueue,
    /// Notified when an out-of-band byte arrives.
    urgent: WaitQueue,
}

impl Endpoint {
    fn new(kind: Kind, state: State) -> Arc<Self> {
        let (options, setup, account, room, urgent) = Default::default();
        Arc::new(Self { kind, options, setup, state: Mutex::new(state), account, room, urgent })
    }

    fn peer(&self) -> Option<Arc<Self>> {
        self.state.lock().peer.clone()
    }

    fn passes_credentials(&self) -> bool {
        self.options.get().is_on(linux::SO_PASSCRED)
    }

    /// Changes the state in a way that may end any wait.
    fn announce<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.account.queues.notify_both();
        self.room.notify();
        result
    }

    fn shut(&self, reading: bool, writing: bool) {
        self.announce(|state| {
            state.reading_shut |= reading;
            state.writing_shut |= writing;
        });
    }
}

pub struct UnixSocket(Arc<Endpoint>);

impl UnixSocket {
    pub fn new(task: &Task, kind: u32, protocol: u32) -> Result<Self> {
        if ![0, linux::AF_UNIX].contains(&protocol) {
            return Err(EPROTONOSUPPORT.because("Unix sockets have no protocols"));
        }
        let kind = match kind {
            linux::SOCK_STREAM => Kind::Stream,
            linux::SOCK_DGRAM | linux::SOCK_RAW => Kind::Datagram,
            linux::SOCK_SEQPACKET => Kind::SeqPacket,
            _ => return Err(ESOCKTNOSUPPORT.because("Unix sockets have no such type")),
        };
        Ok(Self(Endpoint::new(kind, State { charge: Some(task.charge(COST)?), ..State::default() })))
    }

    pub fn pair(task: &Task, kind: u32, protocol: u32) -> Result<[Self; 2]> {
        let (first, second) = (Self::new(task, kind, protocol)?, Self::new(task, kind, protocol)?);
        for (socket, peer) in [(&first, &second), (&second, &first)] {
            let mut state = socket.0.state.lock();
            state.peer = Some(peer.0.clone());
            state.peer_identity = Some(Identity::effective(task));
        }
        Ok([first, second])
    }
}

impl Drop for UnixSocket {
    fn drop(&mut self) {
        let state = self.0.announce(|state| {
            let closed = State { name: state.name.clone(), is_closed: true, reading_shut: true, ..State::default() };
            core::mem::replace(state, closed)
        });
        match &state.peer {
            Some(peer) if self.0.kind == Kind::Datagram => peer.room.remove(&*self.0.account),
            Some(peer) => peer.announce(|peer| {
                (peer.reading_shut, peer.writing_shut) = (true, true);
                peer.was_reset |= !state.messages.is_empty();
            }),
            None => {}
        }
        for client in state.connections.iter().filter_map(|unaccepted| unaccepted.0.peer()) {
            client.state.lock().was_reset = true;
        }
    }
}

impl Socket for UnixSocket {
    fn options(&self) -> &Options {
        &self.0.options
    }

    fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        const NOBODY: Identity = Identity { pid: 0, uid: u32::MAX, gid: u32::MAX };
        if level != linux::SOL_SOCKET {
            return Err(options::UNKNOWN_LEVEL);
        }
        let mut state = self.0.state.lock();
        Ok(bytes_of(match name {
            linux::SO_TYPE => self.0.kind as u32,
            linux::SO_DOMAIN => linux::AF_UNIX,
            linux::SO_PROTOCOL => 0,
            linux::SO_ACCEPTCONN => state.backlog.is_some().into(),
            linux::SO_ERROR => error_number(state.take_error()),
            linux::SO_PEERCRED => return Ok(bytes_of(state.peer_identity.unwrap_or(NOBODY))),
            _ => return Err(options::UNKNOWN),
        }))
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        if level != linux::SOL_SOCKET {
            return Err(options::UNKNOWN_LEVEL);
        }
        self.0.options.set(name, value)?;
        if name == linux::SO_SNDBUF {
            self.0.account.queues.writable.notify();
        }
        Ok(())
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        self.0.bind(task, Name::parse(address)?)
    }

    fn listen(&self, task: &Task, backlog: usize) -> Result<()> {
        self.0.listen(task, backlog)
    }

    fn connect(&self, task: &Task, address: &[u8], blocking: Blocking) -> Result<()> {
        match self.0.kind {
            Kind::Datagram => self.0.choose_peer(task, address),
            Kind::Stream | Kind::SeqPacket => self.0.connect(task, &Name::parse(address)?, blocking),
        }
    }

    fn accept(&self, task: &Task, blocking: Blocking) -> Result<(Box<dyn Socket>, Address)> {
        let socket = self.0.accept(task, blocking)?;
        let peer = socket.peer_address()?;
        Ok((Box::new(socket), peer))
    }

    fn shut_down(&self, reading: bool, writing: bool) -> Result<()> {
        self.0.shut(reading, writing);
        if let Some(peer) = self.0.peer().filter(|_| self.0.kind != Kind::Datagram) {
            peer.shut(writing, reading);
        }
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(self.0.state.lock().name.to_address())
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(self.0.peer().ok_or(NOT_CONNECTED)?.state.lock().name.to_address())
    }

    fn send(&self, transfer: Transfer, source: &mut dyn Source, to: &[u8], ancillary: Ancillary) -> Result<usize> {
        self.0.send(transfer, source, to, ancillary)
    }

    fn receive(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        self.0.receive(transfer, sink)
    }

    fn poll(&self) -> Events {
        let state = self.0.state.lock();
        let is_idle = self.0.kind != Kind::Datagram && state.peer.is_none() && state.backlog.is_none();
        let has_input = !state.messages.is_empty() || !state.connections.is_empty();
        let events = events_if(state.was_reset, Events::ERR)
            | events_if(is_idle || state.reading_shut && state.writing_shut, Events::HUP)
            | events_if(state.reading_shut, Events::RDHUP | Events::READABLE)
            | events_if(state.has_urgent, Events::PRI)
            | events_if(has_input, Events::READABLE);
        let is_listening = state.backlog.is_some();
        let receiver = state.peer.as_ref().filter(|_| self.0.kind == Kind::Datagram).cloned();
        drop(state);
        let is_writable = !is_listening
            && self.0.account.used.load(SeqCst) * 4 <= self.0.options.get().send_buffer
            && receiver.is_none_or(|receiver| !receiver.state.lock().is_full_for(&self.0));
        events | events_if(is_writable, Events::WRITABLE | Events::WRBAND)
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.0.account.queues.select(interest)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        let count = match request {
            FIONREAD => self.0.readable_bytes()?,
            SIOCATMARK if self.0.kind == Kind::Stream => self.0.state.lock().is_at_mark().into(),
            TIOCOUTQ => self.0.account.used.load(SeqCst),
            _ => return Err(NO_SUCH_REQUEST),
        };
        report_count(task, argument, count)
    }

    fn urgent_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.urgent)
    }
}
