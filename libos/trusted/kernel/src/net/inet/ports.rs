//! The enclave's own table of ports, with Linux's rules for sharing one. It alone decides which socket a loopback
//! address leads to. Every port in it is the program's choice or the enclave's, and never the host's.

use alloc::collections::BTreeMap;
use core::any::Any;
use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;

pub use occlum_abi::socket::EPHEMERAL;

use super::quota::{Owner, Quota, Unit};
use super::{Protocol, policy};
use crate::prelude::*;
use crate::random;

/// The ports below this need `CAP_NET_BIND_SERVICE`.
pub const FIRST_UNPRIVILEGED: u16 = 1024;
/// The most sockets of one protocol that have ports: few enough that a free one is soon found.
const MAX_BOUND: usize = 60_000;

pub const IN_USE: Error = EADDRINUSE.because("another socket has that port");

pub type SocketRef = Weak<dyn Any + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A TCP socket that has its port only in order to connect.
    Client,
    /// Any other that is not listening.
    Bound,
    /// A listener, or a UDP socket that has no peer.
    Open,
    /// A UDP socket, with its peer's canonical address.
    Connected(SocketAddr),
}

/// The options that bear on a socket's place in the table.
#[derive(Clone, Copy)]
pub struct Sharing {
    pub user: u32,
    pub reuses_address: bool,
    pub reuses_port: bool,
    /// It is an IPv6 socket that serves IPv4 too.
    pub is_dual: bool,
    pub device: Option<Device>,
}

/// An interface's name, padded with zeros.
pub type Device = [u8; 16];

struct Entry {
    socket: SocketRef,
    /// In canonical form.
    ip: IpAddr,
    sharing: Sharing,
    role: Role,
    /// AF_XDP brings it datagrams.
    is_steered: bool,
}

impl Entry {
    fn covers(&self, ip: IpAddr) -> bool {
        let serves_family = self.ip.is_ipv4() == ip.is_ipv4() || self.ip.is_ipv6() && self.sharing.is_dual;
        self.ip == ip || self.ip.is_unspecified() && serves_family
    }

    fn conflicts_with(&self, other: &Self, protocol: Protocol) -> bool {
        let (own, theirs) = (&self.sharing, &other.sharing);
        let is_listener = protocol == Protocol::Tcp && other.role == Role::Open;
        let may_share = own.reuses_address && theirs.reuses_address && !is_listener
            || own.reuses_port && theirs.reuses_port && own.user == theirs.user;
        let is_apart = own.device.zip(theirs.device).is_some_and(|(own, theirs)| own != theirs);
        !may_share && !is_apart && (self.covers(other.ip) || other.covers(self.ip))
    }

    /// How well it suits what comes from `source`, if at all.
    fn rank(&self, source: SocketAddr) -> Option<[bool; 3]> {
        let is_connected = self.role == Role::Connected(source);
        (is_connected || self.role == Role::Open).then(|| [is_connected, !self.ip.is_unspecified(), self.ip.is_ipv4()])
    }
}

type Table = BTreeMap<(Protocol, u16), Vec<Entry>>;

static TABLE: SpinLock<Table> = SpinLock::new(BTreeMap::new());
static QUOTAS: [Quota; 2] = [const { Quota::new() }; _];

/// Keeps a socket in the table until it is dropped.
pub struct Binding {
    key: (Protocol, u16),
    socket: SocketRef,
    _unit: Unit,
}

impl Binding {
    /// For port zero, picks one that no socket has.
    pub fn new(
        socket: SocketRef,
        protocol: Protocol,
        address: SocketAddr,
        owner: &Owner,
        sharing: Sharing,
        role: Role,
    ) -> Result<Self> {
        let none_left = if role == Role::Client { EADDRNOTAVAIL } else { EADDRINUSE };
        let none_left = none_left.because("the ports that are left are kept for processes that hold fewer");
        let unit = QUOTAS[protocol as usize].take(owner, MAX_BOUND).ok_or(none_left)?;
        let entry = Entry { socket: socket.clone(), ip: address.ip().to_canonical(), sharing, role, is_steered: false };
        let mut table = TABLE.lock();
        let port = if address.port() == 0 { pick(&table, protocol).ok_or(none_left)? } else { address.port() };
        let others = table.entry((protocol, port)).or_insert_with(|| Vec::with_capacity(1));
        if others.iter().any(|other| entry.conflicts_with(other, protocol)) {
            return Err(IN_USE);
        }
        others.push(entry);
        Ok(Self { key: (protocol, port), socket, _unit: unit })
    }

    pub fn port(&self) -> u16 {
        self.key.1
    }

    fn with_entries<T>(&self, change: impl FnOnce(&mut Vec<Entry>, usize) -> T) -> T {
        let mut table = TABLE.lock();
        let entries = table.get_mut(&self.key).expect("a binding has an entry");
        let own = entries.iter().rposition(|entry| entry.socket.ptr_eq(&self.socket)).expect("a binding has an entry");
        let result = change(entries, own);
        if entries.is_empty() {
            table.remove(&self.key);
        }
        result
    }

    pub fn set_sharing(&self, sharing: Sharing) {
        self.with_entries(|entries, own| entries[own].sharing = sharing);
    }

    pub fn set_role(&self, role: Role) {
        self.with_entries(|entries, own| entries[own].role = role);
    }

    pub fn set_steered(&self, is_steered: bool) {
        self.with_entries(|entries, own| entries[own].is_steered = is_steered);
    }

    /// TCP sockets that share a port by `SO_REUSEADDR` may do so only until one of them listens.
    pub fn listen(&self) -> Result<()> {
        self.with_entries(|entries, own| {
            let mut others = entries[..own].iter().chain(&entries[own + 1..]);
            if others.any(|other| entries[own].conflicts_with(other, Protocol::Tcp)) {
                return Err(IN_USE);
            }
            entries[own].role = Role::Open;
            Ok(())
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        self.with_entries(|entries, own| drop(entries.remove(own)));
    }
}

fn pick(table: &Table, protocol: Protocol) -> Option<u16> {
    let any_of = |ports: RangeInclusive<u16>| {
        let mut bytes = [0; 4];
        random::fill(&mut bytes);
        ports.start() + (u32::from_ne_bytes(bytes) % ports.len() as u32) as u16
    };
    let ranges = core::iter::repeat_n(EPHEMERAL, 64).chain(core::iter::repeat_n(FIRST_UNPRIVILEGED..=u16::MAX, 1024));
    ranges.map(any_of).find(|&port| !table.contains_key(&(protocol, port)) && !policy::is_listed(port))
}

pub enum Found<T> {
    Socket(Arc<T>),
    /// A SIP has the port, but takes nothing from that source.
    Refusal,
    Nothing,
}

/// The socket that gets what goes from `source` to `destination`, on the loopback or else by AF_XDP. Both are
/// canonical.
pub fn find<T: Any + Send + Sync>(protocol: Protocol, source: SocketAddr, destination: SocketAddr) -> Found<T> {
    let table = TABLE.lock();
    let is_there = |entry: &&Entry| {
        let is_on_loopback = entry.sharing.device.is_none_or(|device| device.starts_with(b"lo\0"));
        let is_reached = if destination.ip().is_loopback() { is_on_loopback } else { entry.is_steered };
        entry.role != Role::Client && is_reached && entry.covers(destination.ip())
    };
    let there = table.get(&(protocol, destination.port())).into_iter().flatten().filter(is_there);
    // Of equals the last one bound is chosen, unless they share the load.
    let Some(last) = there.clone().max_by_key(|entry| entry.rank(source)) else { return Found::Nothing };
    let Some(rank) = last.rank(source) else { return Found::Refusal };
    let mut group = there.filter(|entry| entry.rank(source) == Some(rank) && entry.sharing.reuses_port);
    let turn = last.sharing.reuses_port.then(|| usize::from(source.port()) % group.clone().count());
    let socket = turn.and_then(|turn| group.nth(turn)).unwrap_or(last).socket.clone();
    drop(table);
    socket.upgrade().and_then(|socket| socket.downcast().ok()).map_or(Found::Refusal, Found::Socket)
}
