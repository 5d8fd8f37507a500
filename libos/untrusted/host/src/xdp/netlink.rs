//! What the kernel knows of the interface, its routes and its neighbours.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressMessage, AddressScope};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkLayerType, LinkMessage, LinkXdp, XdpAttached};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use occlum_abi::xdp::{Ends, Route};
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::io::{errno, uninterrupted};

pub struct Link {
    pub index: u32,
    /// Unless it is not Ethernet.
    pub address: Option<[u8; 6]>,
    pub mtu: u32,
    pub is_up: bool,
    pub has_program: bool,
}

pub struct Netlink(pub OwnedFd);

/// The first of `attributes` that matches the pattern.
macro_rules! find {
    ($attributes:expr, $pattern:pat => $value:expr) => {
        $attributes.iter().find_map(|attribute| if let $pattern = attribute { Some($value) } else { None })
    };
}

fn family_of(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn ip_of(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(ip) => Some(ip.into()),
        RouteAddress::Inet6(ip) => Some(ip.into()),
        _ => None,
    }
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self(net::socket_with(net::AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?))
    }

    fn ask(&mut self, question: Message, flags: u16) -> io::Result<Vec<Message>> {
        let mut request = NetlinkMessage::from(question);
        request.header.flags = NLM_F_REQUEST | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        uninterrupted(|| net::send(&self.0, &bytes, SendFlags::empty()))?;

        let (mut answers, mut room) = (Vec::new(), vec![0; 32 << 10]);
        loop {
            let (length, _) = uninterrupted(|| net::recv(&self.0, &mut room[..], RecvFlags::empty()))?;
            let mut rest = &room[..length];
            while !rest.is_empty() {
                let message = NetlinkMessage::<Message>::deserialize(rest).map_err(io::Error::other)?;
                rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
                match message.payload {
                    NetlinkPayload::InnerMessage(answer) => answers.push(answer),
                    NetlinkPayload::Error(error) => return Err(error.to_io()),
                    _ => return Ok(answers),
                }
            }
            if flags & NLM_F_DUMP == 0 {
                return Ok(answers);
            }
        }
    }

    pub fn link(&mut self, name: &str) -> io::Result<Link> {
        let mut question = LinkMessage::default();
        question.attributes.push(LinkAttribute::IfName(name.into()));
        let Some(Message::NewLink(link)) = self.ask(Message::GetLink(question), 0)?.pop() else {
            return Err(errno(libc::ENODEV));
        };
        let address = find!(link.attributes, LinkAttribute::Address(bytes) => bytes[..].try_into().ok()).flatten();
        let xdp = find!(link.attributes, LinkAttribute::Xdp(xdp) => &xdp[..]).unwrap_or_default();
        Ok(Link {
            index: link.header.index,
            address: address.filter(|_| link.header.link_layer_type == LinkLayerType::Ether),
            mtu: find!(link.attributes, LinkAttribute::Mtu(mtu) => *mtu).unwrap_or(0),
            is_up: link.header.flags.contains(LinkFlags::Up),
            has_program: find!(xdp, LinkXdp::Attached(how) => *how != XdpAttached::None).unwrap_or(false),
        })
    }

    /// Those of an interface, without the ones that hold only on its own link.
    pub fn addresses(&mut self, interface: u32) -> io::Result<Vec<IpAddr>> {
        let all = self.ask(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)?.into_iter();
        let own = all.filter_map(|answer| match answer {
            Message::NewAddress(it) if it.header.index == interface && it.header.scope == AddressScope::Universe => {
                let local = find!(it.attributes, AddressAttribute::Local(ip) => *ip);
                local.or(find!(it.attributes, AddressAttribute::Address(ip) => *ip))
            }
            _ => None,
        });
        Ok(own.collect())
    }

    /// Gives nothing unless the way leads straight out of the interface, to a neighbour that is known.
    pub fn route(&mut self, name: &str, Ends { source, destination }: Ends) -> Option<Route> {
        let mut question = RouteMessage::default();
        let bits = if destination.is_ipv4() { 32 } else { 128 };
        (question.header.address_family, question.header.destination_prefix_length) = (family_of(destination), bits);
        question.header.source_prefix_length = source.map_or(0, |_| bits);
        question.attributes.push(RouteAttribute::Destination(destination.into()));
        question.attributes.extend(source.map(|source| RouteAttribute::Source(source.into())));
        let Message::NewRoute(route) = self.ask(Message::GetRoute(question), 0).ok()?.pop()? else { return None };

        let (link, attributes) = (self.link(name).ok()?, &route.attributes);
        let is_plain = route.header.kind == RouteType::Unicast
            && attributes.contains(&RouteAttribute::Oif(link.index))
            && find!(attributes, RouteAttribute::Via(_) | RouteAttribute::Encap(_) => ()).is_none();
        let gateway = find!(attributes, RouteAttribute::Gateway(address) => ip_of(address)).flatten();
        let metrics = find!(attributes, RouteAttribute::Metrics(metrics) => &metrics[..]).unwrap_or_default();
        Some(Route {
            source: source.or(find!(attributes, RouteAttribute::PrefSource(address) => ip_of(address)).flatten())?,
            interface: link.address.filter(|_| is_plain)?,
            next_hop: self.neighbour(link.index, gateway.unwrap_or(destination))?,
            mtu: find!(metrics, RouteMetric::Mtu(mtu) => *mtu).unwrap_or(link.mtu).min(link.mtu),
        })
    }

    /// The kernel gives an entry's address only while it believes it.
    fn neighbour(&mut self, interface: u32, ip: IpAddr) -> Option<[u8; 6]> {
        let mut question = NeighbourMessage::default();
        (question.header.family, question.header.ifindex) = (family_of(ip), interface);
        question.attributes.push(NeighbourAttribute::Destination(match ip {
            IpAddr::V4(ip) => NeighbourAddress::Inet(ip),
            IpAddr::V6(ip) => NeighbourAddress::Inet6(ip),
        }));
        let Message::NewNeighbour(entry) = self.ask(Message::GetNeighbour(question), 0).ok()?.pop()? else {
            return None;
        };
        find!(entry.attributes, NeighbourAttribute::LinkLayerAddress(bytes) => bytes[..].try_into().ok())?
    }
}
