//! The control messages of UDP. No other passes to or from the host, since it could name a descriptor of the host's.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use linux_raw_sys::net as linux;
use occlum_abi::ring::envelope::MAX_CONTROL;

use crate::net::control::{self, Message};
use crate::net::inet::Common;
use crate::net::inet::options::{IP, IPV6, UDP};
use crate::net::options::{bytes_of, parse};
use crate::prelude::*;
use crate::time::{self, Timespec, Timeval};

/// The sizes of `in_pktinfo`, `in6_pktinfo`, and `timeval` or `timespec`.
const IP_INFO: usize = 12;
const IPV6_INFO: usize = 20;
const TIME: usize = 16;
const INT: usize = size_of::<i32>();

fn is_allowed(message: &Message) -> bool {
    matches!(
        (message.level, message.kind, message.body.len()),
        (IP, linux::IP_PKTINFO, IP_INFO)
            | (IP, linux::IP_TTL, INT)
            | (IP, linux::IP_TOS, 1 | INT)
            | (IPV6, linux::IPV6_PKTINFO, IPV6_INFO)
            | (IPV6, linux::IPV6_HOPLIMIT | linux::IPV6_TCLASS, INT)
            | (linux::SOL_SOCKET, linux::SO_TIMESTAMP_OLD | linux::SO_TIMESTAMPNS_OLD, TIME)
    )
}

/// As in Linux, the messages of other protocols are ignored.
pub fn for_host(messages: &[Message]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for message in messages.iter().filter(|message| [IP, IPV6].contains(&message.level)) {
        bytes.extend(control::encode(message.level, message.kind, &message.body));
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        if !is_allowed(message) || bytes.len() > MAX_CONTROL {
            return Err(EINVAL.because("UDP has no such control message, or not so many"));
        }
    }
    Ok(bytes)
}

/// The size at which `UDP_SEGMENT` has a send cut into datagrams, if it does.
pub fn segment_size(messages: &[Message]) -> Result<Option<usize>> {
    const UDP_SEGMENT: u32 = 103;
    messages.iter().filter(|message| message.level == UDP).try_fold(None, |_, message| {
        let size = message.body[..].try_into().ok().filter(|_| message.kind == UDP_SEGMENT).map(u16::from_ne_bytes);
        Ok(Some(size.ok_or(EINVAL.because("UDP has no such control message"))?.into()).filter(|&size| size > 0))
    })
}

pub fn from_host(bytes: &[u8]) -> Result<Vec<Message>> {
    let messages = control::parse(bytes).ok().filter(|messages| messages.iter().all(is_allowed));
    messages.ok_or(EIO.because("the host gave a control message that UDP does not have"))
}

fn body_of(messages: &[Message], level: u32, kind: u32) -> Option<&[u8]> {
    messages.iter().rfind(|message| (message.level, message.kind) == (level, kind)).map(|message| &message.body[..])
}

/// The source that a sender's messages choose for a datagram to `destination`, if any, and the interface or zero.
pub fn chosen_way(sent: &[Message], destination: IpAddr) -> (Option<IpAddr>, u32) {
    let v4 = body_of(sent, IP, linux::IP_PKTINFO).and_then(|body| parse::<[[u8; 4]; 2]>(body).ok());
    let v4 = v4.map(|[interface, source]| (Ipv4Addr::from(source).into(), interface));
    let v6 = body_of(sent, IPV6, linux::IPV6_PKTINFO).and_then(|body| parse(body).ok().zip(parse(&body[16..]).ok()));
    let v6 = v6.map(|(source, interface): ([u8; 16], _)| (Ipv6Addr::from(source).to_canonical(), interface));
    let (source, interface) = v4.filter(|_| destination.is_ipv4()).or(v6).unzip();
    (source, interface.map_or(0, u32::from_ne_bytes))
}

/// The hop limit and the class of a datagram, unless its messages ask for impossible ones.
pub fn fields(sender: &Common, sent: &[Message], destination: IpAddr) -> Option<(u8, u8)> {
    use linux::*;
    let number = |level, kind, option| {
        let given = body_of(sent, level, kind).map(|body| parse(body).unwrap_or(i32::from(body[0])));
        let given = given.filter(|&number| number != -1 || level == IP);
        u8::try_from(given.or_else(|| sender.number(level, option)).unwrap_or(0)).ok()
    };
    match destination {
        IpAddr::V4(_) => number(IP, IP_TTL, IP_TTL).filter(|&limit| limit > 0).zip(number(IP, IP_TOS, IP_TOS)),
        IpAddr::V6(_) => number(IPV6, IPV6_HOPLIMIT, IPV6_UNICAST_HOPS).zip(number(IPV6, IPV6_TCLASS, IPV6_TCLASS)),
    }
}

/// How a datagram has arrived.
pub struct Header {
    pub destination: IpAddr,
    pub interface: u32,
    pub hop_limit: u8,
    pub class: u8,
}

/// What `receiver` has asked to be told about a datagram, in Linux's order.
pub fn describe(header: impl FnOnce() -> Header, receiver: &Common) -> Vec<Message> {
    use linux::*;
    const SWITCHES: [(u32, u32); 8] = [
        (SOL_SOCKET, SO_TIMESTAMP_OLD),
        (SOL_SOCKET, SO_TIMESTAMPNS_OLD),
        (IP, IP_PKTINFO),
        (IP, IP_RECVTTL),
        (IP, IP_RECVTOS),
        (IPV6, IPV6_RECVPKTINFO),
        (IPV6, IPV6_RECVHOPLIMIT),
        (IPV6, IPV6_RECVTCLASS),
    ];
    let mut messages = Vec::new();
    if !receiver.has_set_any(&SWITCHES) {
        return messages;
    }
    let mut add = |level, switch, kind, body: Vec<u8>| {
        messages.extend(receiver.is_on(level, switch).then_some(Message { level, kind, body }));
    };
    let Header { destination, interface, hop_limit, class } = header();
    let now = time::realtime();
    match receiver.is_on(SOL_SOCKET, SO_TIMESTAMPNS_OLD) {
        true => add(SOL_SOCKET, SO_TIMESTAMPNS_OLD, SO_TIMESTAMPNS_OLD, bytes_of(Timespec::from_nanoseconds(now))),
        false => add(SOL_SOCKET, SO_TIMESTAMP_OLD, SO_TIMESTAMP_OLD, bytes_of(Timeval::from_nanoseconds(now))),
    }
    let index = interface.to_ne_bytes();
    match destination {
        IpAddr::V4(ip) => {
            add(IPV6, IPV6_RECVPKTINFO, IPV6_PKTINFO, [&ip.to_ipv6_mapped().octets()[..], &index].concat());
            add(IP, IP_PKTINFO, IP_PKTINFO, [index, ip.octets(), ip.octets()].concat());
            add(IP, IP_RECVTTL, IP_TTL, bytes_of(i32::from(hop_limit)));
            add(IP, IP_RECVTOS, IP_TOS, vec![class]);
        }
        IpAddr::V6(ip) => {
            add(IPV6, IPV6_RECVPKTINFO, IPV6_PKTINFO, [&ip.octets()[..], &index].concat());
            add(IPV6, IPV6_RECVHOPLIMIT, IPV6_HOPLIMIT, bytes_of(i32::from(hop_limit)));
            add(IPV6, IPV6_RECVTCLASS, IPV6_TCLASS, bytes_of(i32::from(class)));
        }
    }
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptors_pass_in_neither_direction() {
        let rights = control::encode(linux::SOL_SOCKET, linux::SCM_RIGHTS, &[1, 0, 0, 0]);
        assert!(from_host(&rights).is_err());
        assert_eq!(for_host(&control::parse(&rights).unwrap()), Ok(Vec::new()));
    }

    #[test]
    fn damaged_messages_from_the_host_are_refused_or_keep_a_known_shape() {
        let valid = [control::encode(IPV6, linux::IPV6_PKTINFO, &[7; 20]), vec![0; 4]].concat().repeat(2);
        assert_eq!(from_host(&valid).unwrap().len(), 2);
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = valid[..random.usize(1..=valid.len())].to_vec();
            let position = random.usize(..bytes.len());
            bytes[position] = random.u8(..);
            match from_host(&bytes) {
                Ok(messages) => assert!(messages.iter().all(|found| found.level == IPV6 && found.body.len() <= 20)),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 5000);
    }
}
