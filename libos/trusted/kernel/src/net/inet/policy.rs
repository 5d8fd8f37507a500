//! Where the host's loopback meets the enclave's. Except at the ports that the settings list, a loopback address means
//! a SIP: nothing for one goes to the host, and a peer for which the host claims one shows under a stand-in.

use alloc::collections::{BTreeMap, BTreeSet};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use occlum_abi::{Loopback, Ports};
use spin::Once;

use super::address::canonical;
use crate::prelude::*;

/// The dummy address of RFC 7600, and one of the discard prefix of RFC 6666. No real peer has either.
const STAND_IN_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
const STAND_IN_V6: Ipv6Addr = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1);

pub const NOT_REACHED: Error = ECONNREFUSED
    .because("no SIP has that port; to reach the host's, add it to network.loopback.reach_host in Occlum.json");

static SETTINGS: Once<&Loopback> = Once::new();
static ACCEPTED: SpinLock<BTreeSet<u16>> = SpinLock::new(BTreeSet::new());
static REACHED: SpinLock<BTreeSet<u16>> = SpinLock::new(BTreeSet::new());
/// The ports of the host's loopback from which datagrams have come, each with the IPv4 address that last used it.
static CALLERS: SpinLock<BTreeMap<u16, Ipv4Addr>> = SpinLock::new(BTreeMap::new());

/// Comes before the first socket.
pub fn configure(settings: &'static Loopback) {
    SETTINGS.call_once(|| settings);
}

fn settings() -> &'static Loopback {
    SETTINGS.get().expect("the run has begun")
}

/// The ports at which the run has used the host's loopback, all of which the host knows anyway.
pub fn host_loopback_used() -> Loopback {
    let list = |ports: &SpinLock<BTreeSet<u16>>| Ports::Listed(ports.lock().iter().copied().collect());
    Loopback { accept_host: list(&ACCEPTED), reach_host: list(&REACHED) }
}

pub fn accepts_host(port: u16) -> bool {
    settings().accept_host.contains(port)
}

pub fn reaches_host(port: u16) -> bool {
    settings().reach_host.contains(port)
}

/// Whether a list names the port, so that no socket may get it by chance.
pub fn is_listed(port: u16) -> bool {
    let Loopback { accept_host, reach_host } = settings();
    [accept_host, reach_host].into_iter().any(|ports| *ports != Ports::All && ports.contains(port))
}

pub fn note_reached(port: u16) {
    REACHED.lock().insert(port);
}

/// Whether a program may take a peer at this address for one on its own machine.
pub fn seems_local(peer: SocketAddr) -> bool {
    let ip = peer.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

/// The canonical address under which a client of the host's shows to the server at `port`.
pub fn admit(client: SocketAddr, port: u16) -> SocketAddr {
    let client = canonical(client);
    if !seems_local(client) {
        return client;
    }
    if accepts_host(port) {
        ACCEPTED.lock().insert(port);
        return client;
    }
    let stand_in: IpAddr = if client.is_ipv4() { STAND_IN_V4.into() } else { STAND_IN_V6.into() };
    (stand_in, client.port()).into()
}

pub fn is_stand_in(ip: IpAddr) -> bool {
    ip == STAND_IN_V4 || ip == STAND_IN_V6
}

/// Notes the sender of a datagram from the host's loopback, so that it can be answered.
pub fn note_caller(caller: SocketAddr) {
    let mut callers = CALLERS.lock();
    let known = callers.entry(caller.port()).or_insert(Ipv4Addr::LOCALHOST);
    if let IpAddr::V4(ip) = caller.ip().to_canonical() {
        *known = ip;
    }
}

/// The host's address for an answer to `shown`, if a datagram has come from that port.
pub fn caller(shown: SocketAddr) -> Option<SocketAddr> {
    let known = *CALLERS.lock().get(&shown.port())?;
    let ip: IpAddr = if shown.is_ipv4() { known.into() } else { Ipv6Addr::LOCALHOST.into() };
    Some((ip, shown.port()).into())
}
