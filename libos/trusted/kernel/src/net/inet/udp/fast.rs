//! UDP over AF_XDP. It speeds up a socket of the host's, which stays bound and carries whatever this path cannot.

use alloc::collections::BTreeMap;
use alloc::format;
use core::net::SocketAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net as linux;
use occlum_abi::call::Call;
use occlum_abi::xdp::{Ends, Request, Route};
use occlum_packet::Datagram as Packet;
use occlum_platform::{clock, host};

use super::Endpoint;
use super::control::{self, Header};
use super::receive::{Datagram, MAX_AHEAD};
use crate::hostio::xdp::{self, Frame, Xdp};
use crate::net::control::Message;
use crate::net::inet::Protocol;
use crate::net::inet::address::canonical;
use crate::net::inet::host::HostSocket;
use crate::net::inet::options::{IP, IPV6};
use crate::net::inet::ports::{self, Found};
use crate::prelude::*;
use crate::time::SECOND;

/// How long a route is believed. The host's kernel may have heard of a smaller MTU or another neighbour since.
const ROUTE_TIME: u64 = SECOND;
/// In each such time, this many datagrams go through the host's socket first. They keep its neighbour's entry fresh,
/// and a peer that gets fewer is not worth an exit to ask about.
const SLOW_SENDS: u32 = 4;
const MAX_ROUTES: usize = 4096;

#[derive(Default)]
struct Known {
    route: Option<Route>,
    since: u64,
    slow_sends: u32,
}

static ROUTES: SpinLock<BTreeMap<Ends, Known>> = SpinLock::new(BTreeMap::new());
static RECEIVED: AtomicU64 = AtomicU64::new(0);
static SENT: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// The host has seen all these frames, so even a production enclave may count them.
pub fn report_xdp() {
    if xdp::get().is_some() {
        let [received, sent, dropped] = [&RECEIVED, &SENT, &DROPPED].map(|count| count.load(Relaxed));
        host::log(format!("occlum: AF_XDP: {received} received, {sent} sent, {dropped} dropped\n").as_bytes());
    }
}

/// Asks for the datagrams of a socket that the host has bound to its own port. Returns whether they will come.
pub fn steer(socket: &HostSocket) -> bool {
    let arguments = [Request::Steer as u64, socket.fd().0.into(), 0, 0];
    xdp::open(deliver).is_some() && host::call(Call::Xdp, arguments, 1) == Ok(1)
}

fn deliver(xdp: &Xdp, frame: &[u8]) {
    let receive = |Packet { source, destination, hop_limit, class, payload }| {
        let Found::Socket(endpoint) = ports::find::<Endpoint>(Protocol::Udp, source, destination) else { return None };
        let header = || Header { destination: destination.ip(), interface: xdp.interface, hop_limit, class };
        let messages = control::describe(header, &endpoint.common);
        // The host's socket would have held as much again.
        endpoint.deliver(Datagram { bytes: payload.to_vec(), sender: source, messages }, MAX_AHEAD);
        Some(())
    };
    let is_received = occlum_packet::parse(frame).ok().and_then(receive).is_some();
    if is_received { &RECEIVED } else { &DROPPED }.fetch_add(1, Relaxed);
}

fn find_route(ends: Ends) -> Option<Route> {
    let (now, mut routes) = (clock::rough(), ROUTES.lock());
    if routes.len() > MAX_ROUTES {
        routes.clear();
    }
    let known = routes.entry(ends).or_default();
    if now.abs_diff(known.since) > ROUTE_TIME {
        *known = Known { since: now, ..Known::default() };
    }
    if known.route.is_some() {
        return known.route;
    }
    known.slow_sends = known.slow_sends.saturating_add(1);
    // A neighbour may not have answered yet, so it asks again, ever more rarely.
    if known.slow_sends >= SLOW_SENDS && known.slow_sends.is_power_of_two() {
        drop(routes);
        let route = xdp::ask(Request::Route, &occlum_abi::encode(&ends)).and_then(|reply| occlum_abi::decode(&reply));
        ROUTES.lock().entry(ends).and_modify(|known| known.route = route);
    }
    None
}

impl Endpoint {
    /// Returns whether the datagram is on its way. `to` is canonical.
    pub(super) fn send_fast(&self, to: SocketAddr, sent: &[Message], payload: &[u8]) -> bool {
        let Some(xdp) = xdp::get().filter(|_| self.common.is_steered()) else { return false };
        self.frame_and_send(xdp, to, sent, payload).inspect(|()| _ = SENT.fetch_add(1, Relaxed)).is_some()
    }

    fn frame_and_send(&self, xdp: &Xdp, to: SocketAddr, sent: &[Message], payload: &[u8]) -> Option<()> {
        let common = &self.common;
        let own = canonical(common.address());
        let (level, name) = if to.is_ipv4() { (IP, linux::IP_MTU_DISCOVER) } else { (IPV6, linux::IPV6_MTU_DISCOVER) };
        let discovery = common.number(level, name)? as u32;
        // The other settings let routers fragment a packet, which then needs a number from the host.
        let is_plain = (linux::IP_PMTUDISC_WANT..=linux::IP_PMTUDISC_PROBE).contains(&discovery)
            && !common.options.get().is_on(linux::SO_DONTROUTE)
            && to == (to.ip(), to.port()).into()
            && occlum_packet::is_plain_unicast(to.ip());
        let (chosen, interface) = control::chosen_way(sent, to.ip());
        let (hop_limit, class) = control::fields(common, sent, to.ip()).filter(|_| is_plain)?;
        let source = chosen.or(Some(own.ip())).filter(|ip| !ip.is_unspecified());
        let ends = [0, xdp.interface].contains(&interface).then_some(Ends { source, destination: to.ip() })?;
        let route = find_route(ends)?;
        let source = (source.unwrap_or(route.source), own.port()).into();
        let packet = Packet { source, destination: to, hop_limit, class, payload };
        // It may not overtake those that wait for the host's socket.
        if packet.packet_length() > route.mtu as usize || self.state.lock().unsent > 0 {
            return None;
        }
        let mut frame: Frame = [0; _];
        let length = packet.build(route.interface, route.next_hop, &mut frame)?;
        xdp.send(usize::from(own.port()) + usize::from(to.port()), &frame, length).then_some(())
    }
}
