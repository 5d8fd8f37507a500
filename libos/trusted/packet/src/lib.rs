//! The whole of the enclave's network stack: it takes a UDP datagram out of an Ethernet frame, and puts one in. The
//! host's kernel keeps everything else, such as ARP, ICMP, routes, options, fragments and multicast.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
#[cfg(test)]
mod tests;

use core::net::{IpAddr, SocketAddr};

use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN, IPV6_HEADER_LEN,
    IpProtocol, Ipv4Packet, Ipv6Packet, UDP_HEADER_LEN, UdpPacket,
};

/// Ethernet's shortest frame, without its checksum.
const MIN_FRAME: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// IPv4's time to live, and its type of service.
    pub hop_limit: u8,
    pub class: u8,
    pub payload: &'a [u8],
}

/// Why a frame is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A length does not fit the frame.
    Truncated,
    /// It is not one whole UDP datagram, straight after a plain IP header.
    NotPlainUdp,
    Checksum,
    /// An address is not that of one other machine, or of this one as others see it.
    Address,
}

impl From<smoltcp::wire::Error> for Fault {
    fn from(_: smoltcp::wire::Error) -> Self {
        Self::Truncated
    }
}

fn require(holds: bool, otherwise: Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Whether an address may be in a packet of the fast path. Only a SIP speaks from the loopback, in any spelling.
pub fn is_plain_unicast(ip: IpAddr) -> bool {
    let is_special = match ip {
        IpAddr::V4(ip) => ip.is_broadcast() || ip.octets()[0] == 0,
        // This covers the unspecified address, the loopback, and both ways of embedding IPv4.
        IpAddr::V6(ip) => ip.to_ipv4().is_some() || ip.is_unicast_link_local(),
    };
    !(is_special || ip.is_loopback() || ip.is_multicast())
}

pub fn parse(frame: &[u8]) -> Result<Datagram<'_>, Fault> {
    let frame = EthernetFrame::new_checked(frame)?;
    let (from, to, hop_limit, class, inner): (IpAddr, IpAddr, _, _, _) = match frame.ethertype() {
        EthernetProtocol::Ipv4 => {
            let ip = Ipv4Packet::new_checked(frame.payload())?;
            let is_plain = ip.version() == 4 && usize::from(ip.header_len()) == IPV4_HEADER_LEN;
            let is_whole = !ip.more_frags() && ip.frag_offset() == 0;
            require(is_plain && is_whole && ip.next_header() == IpProtocol::Udp, Fault::NotPlainUdp)?;
            require(ip.verify_checksum(), Fault::Checksum)?;
            (ip.src_addr().into(), ip.dst_addr().into(), ip.hop_limit(), ip.dscp() << 2 | ip.ecn(), ip.payload())
        }
        EthernetProtocol::Ipv6 => {
            let ip = Ipv6Packet::new_checked(frame.payload())?;
            require(ip.version() == 6 && ip.next_header() == IpProtocol::Udp, Fault::NotPlainUdp)?;
            (ip.src_addr().into(), ip.dst_addr().into(), ip.hop_limit(), ip.traffic_class(), ip.payload())
        }
        _ => return Err(Fault::NotPlainUdp),
    };
    require(is_plain_unicast(from) && is_plain_unicast(to), Fault::Address)?;
    let udp = UdpPacket::new_checked(inner)?;
    let ends = (&from.into(), &to.into());
    // A virtual device leaves the checksum as the sender's kernel began it, with the addresses and the length alone.
    let is_sound = match udp.checksum() {
        0 => from.is_ipv4(),
        _ => udp.verify_partial_checksum(ends.0, ends.1) || udp.verify_checksum(ends.0, ends.1),
    };
    require(is_sound, Fault::Checksum)?;
    let (source, destination) = ((from, udp.src_port()).into(), (to, udp.dst_port()).into());
    Ok(Datagram { source, destination, hop_limit, class, payload: udp.payload() })
}

impl Datagram<'_> {
    fn header_length(&self) -> usize {
        if self.source.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
    }

    /// What counts against an MTU.
    pub fn packet_length(&self) -> usize {
        self.header_length() + UDP_HEADER_LEN + self.payload.len()
    }

    /// Writes the frame, which may not be fragmented, at the start of `room`, and returns its length. Gives nothing if
    /// it does not fit, or an address is not fit for it.
    pub fn build(&self, from: [u8; 6], to: [u8; 6], room: &mut [u8]) -> Option<usize> {
        let (source, destination) = (self.source.ip(), self.destination.ip());
        let packet_length = u16::try_from(self.packet_length()).ok()?;
        let udp_length = packet_length - self.header_length() as u16;
        let end = ETHERNET_HEADER_LEN + usize::from(packet_length);
        let room =
            room.get_mut(..end.max(MIN_FRAME)).filter(|_| is_plain_unicast(source) && is_plain_unicast(destination))?;
        room[..MIN_FRAME].fill(0);

        let mut frame = EthernetFrame::new_unchecked(&mut room[..end]);
        frame.set_src_addr(EthernetAddress(from));
        frame.set_dst_addr(EthernetAddress(to));
        match (source, destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                frame.set_ethertype(EthernetProtocol::Ipv4);
                let mut ip = Ipv4Packet::new_unchecked(frame.payload_mut());
                ip.set_version(4);
                ip.set_header_len(IPV4_HEADER_LEN as u8);
                ip.set_dscp(self.class >> 2);
                ip.set_ecn(self.class & 3);
                ip.set_total_len(packet_length);
                ip.set_dont_frag(true);
                ip.set_hop_limit(self.hop_limit);
                ip.set_next_header(IpProtocol::Udp);
                ip.set_src_addr(source);
                ip.set_dst_addr(destination);
                ip.fill_checksum();
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                frame.set_ethertype(EthernetProtocol::Ipv6);
                let mut ip = Ipv6Packet::new_unchecked(frame.payload_mut());
                ip.set_version(6);
                ip.set_traffic_class(self.class);
                ip.set_payload_len(udp_length);
                ip.set_next_header(IpProtocol::Udp);
                ip.set_hop_limit(self.hop_limit);
                ip.set_src_addr(source);
                ip.set_dst_addr(destination);
            }
            _ => return None,
        }
        let mut udp = UdpPacket::new_unchecked(&mut frame.payload_mut()[self.header_length()..]);
        udp.set_src_port(self.source.port());
        udp.set_dst_port(self.destination.port());
        udp.set_len(udp_length);
        udp.payload_mut().copy_from_slice(self.payload);
        udp.fill_checksum(&source.into(), &destination.into());
        Some(room.len())
    }
}
