//! The ports and peers that an operator has granted to someone else's instance.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::str::FromStr;
use std::sync::Mutex;

use ipnet::IpNet;
use occlum_abi::socket::EPHEMERAL;
use rustix::net::{SocketType, getsockname, sockopt};

/// After this many different refusals, no more are explained.
const MAX_HINTS: usize = 8;

/// As in `80,8000-8099`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports(pub(super) Vec<RangeInclusive<u16>>);

impl Ports {
    fn contains(&self, port: u16) -> bool {
        self.0.iter().any(|range| range.contains(&port))
    }
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let [first, last] = [first, last].map(|port| port.trim().parse().ok());
            Some(first?..=last?).filter(|range| !range.is_empty() && *range.start() != 0)
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or("expected ports from 1 to 65535, as in 443 or 80,8000-8099")
    }
}

/// As in `10.0.0.0/8:5432`, `192.0.2.1` or `[2001:db8::/32]:443`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peers {
    addresses: IpNet,
    pub(super) ports: Ports,
}

impl FromStr for Peers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |text: &str| {
            let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
            text.parse::<IpNet>().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from))
        };
        if let Some(addresses) = parse(text) {
            return Ok(Self { addresses, ports: Ports(vec![1..=u16::MAX]) });
        }
        let (addresses, ports) = text.rsplit_once(':').unwrap_or_default();
        let wrong = "expected an IP address or a network, not a name, as in 192.0.2.1, 10.0.0.0/8:5432 or [::/0]:443";
        Ok(Self { addresses: parse(addresses).ok_or(wrong)?, ports: ports.parse()? })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub listen: Vec<Ports>,
    pub connect: Vec<Peers>,
}

impl Network {
    pub fn is_empty(&self) -> bool {
        self.listen.is_empty() && self.connect.is_empty()
    }

    fn has_port(&self, port: u16) -> bool {
        self.listen.iter().any(|ports| ports.contains(port))
    }

    fn has_peer(&self, peer: SocketAddr) -> bool {
        self.connect.iter().any(|it| it.addresses.contains(&peer.ip()) && it.ports.contains(peer.port()))
    }
}

/// What the kernel would take these bytes for.
fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let ([family, port], rest) =
        bytes.split_first_chunk::<4>().map(|(&[a, b, c, d], rest)| ([[a, b], [c, d]], rest))?;
    let ip = match i32::from(u16::from_ne_bytes(family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(port)))
}

fn own_port(socket: BorrowedFd) -> u16 {
    getsockname(socket).ok().and_then(|own| SocketAddr::try_from(own).ok()).map_or(0, |own| own.port())
}

/// Enforces a [`Network`]. An honest program may ask for more too, so it gets `EACCES`, and the operator a hint.
pub struct Gate {
    granted: Network,
    hints: Mutex<BTreeSet<String>>,
}

impl Gate {
    pub fn new(granted: Network) -> Self {
        Self { granted, hints: Mutex::default() }
    }

    fn allows(&self, is_granted: bool, flag: fmt::Arguments) -> bool {
        if !is_granted {
            let mut hints = self.hints.lock().expect("a panic ends the process");
            if hints.len() < MAX_HINTS && hints.insert(flag.to_string()) {
                eprintln!("occlum: note: the instance was refused the network; to grant this, pass {flag}");
            }
        }
        is_granted
    }

    pub fn lets_open(&self) -> bool {
        self.allows(!self.granted.is_empty(), format_args!("--allow-listen or --allow-connect"))
    }

    fn lets_serve(&self, port: u16) -> bool {
        self.allows(self.granted.has_port(port), format_args!("--allow-listen {port}"))
    }

    /// A client needs a port too, but cannot listen at it.
    pub fn lets_bind(&self, address: &[u8]) -> bool {
        let is_clients = |port| !self.granted.connect.is_empty() && (port == 0 || EPHEMERAL.contains(&port));
        parse_address(address).is_some_and(|own| is_clients(own.port()) || self.lets_serve(own.port()))
    }

    pub fn lets_listen(&self, socket: BorrowedFd) -> bool {
        self.lets_serve(own_port(socket))
    }

    /// A UDP server may answer anyone.
    pub fn lets_reach(&self, socket: BorrowedFd, address: &[u8]) -> bool {
        let Some(peer) = parse_address(address) else {
            return address.starts_with(&(libc::AF_UNSPEC as u16).to_ne_bytes());
        };
        let is_server =
            || sockopt::socket_type(socket) == Ok(SocketType::DGRAM) && self.granted.has_port(own_port(socket));
        self.allows(self.granted.has_peer(peer) || is_server(), format_args!("--allow-connect {peer}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_its_addresses_and_ports_alone() {
        for (grant, inside, outside) in [
            ("192.0.2.1", "192.0.2.1:9", "192.0.2.2:9"),
            ("10.0.0.0/8:80, 8000-8099", "10.9.9.9:8099", "10.9.9.9:8100"),
            ("0.0.0.0/0:443", "192.0.2.1:443", "[2001:db8::1]:443"),
            ("2001:db8::1:443", "[2001:db8::1:443]:9", "[2001:db8::1]:443"),
            ("[2001:db8::1]:443", "[2001:db8::1]:443", "[2001:db8::1]:444"),
            ("2001:db8::/32:443", "[2001:db8::1]:443", "[2001:db9::1]:443"),
        ] {
            let network = Network { listen: Vec::new(), connect: vec![grant.parse().unwrap()] };
            assert_eq!([inside, outside].map(|peer| network.has_peer(peer.parse().unwrap())), [true, false], "{grant}");
        }
        for wrong in ["", "example.org:80", "10.0.0.0/33", "192.0.2.1:0", "192.0.2.1:9-8", "192.0.2.1:", ":80"] {
            assert!(wrong.parse::<Peers>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn an_ipv4_address_is_the_same_peer_inside_an_ipv6_one() {
        let mapped = [&[10, 0, 0, 80][..], &[0; 14], &[255, 255, 192, 0, 2, 1]].concat();
        assert_eq!(parse_address(&mapped), "192.0.2.1:80".parse().ok());
        assert_eq!(parse_address(&mapped[..23]), None);
    }
}
