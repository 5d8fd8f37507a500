//! The options that the host's sockets are given. They are an allowlist, which both sides enforce: other options hold
//! pointers or descriptors, which must not cross the boundary, or would break the reading ahead.

use linux_raw_sys::net as linux;

pub const IP: u32 = linux::IPPROTO_IP as u32;
pub const IPV6: u32 = linux::IPPROTO_IPV6 as u32;
pub const TCP: u32 = linux::IPPROTO_TCP as u32;
pub const UDP: u32 = linux::IPPROTO_UDP as u32;
pub const SOCKET: u32 = linux::SOL_SOCKET;

/// The common options that the host needs too. Each is an `int`.
pub const MIRRORED: [u32; 7] = {
    use linux::*;
    [SO_BROADCAST, SO_DONTROUTE, SO_KEEPALIVE, SO_OOBINLINE, SO_RCVBUF, SO_REUSEADDR, SO_SNDBUF]
};

/// The sizes of `ip_mreqn` and `ip_mreq_source`, and of `ipv6_mreq`.
pub const IP_GROUP: usize = 12;
const IPV6_GROUP: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// An `int` from zero to this.
    Number(i32),
    /// Text that ends in a zero.
    Name,
    /// A multicast group to join or leave, of at most this size. It cannot be read back.
    Group(usize),
    /// It is set like a group, and read as an `in_addr`.
    Interface,
    TcpInfo,
}

pub fn shape_of(level: u32, name: u32) -> Option<Shape> {
    use Shape::*;
    use linux::*;
    const SWITCH: Shape = Number(1);
    const BYTE: Shape = Number(255);
    const SHORT: Shape = Number(65_535);
    const ANY: Shape = Number(i32::MAX);
    Some(match (level, name) {
        (SOCKET, SO_REUSEPORT | SO_TIMESTAMP_OLD | SO_TIMESTAMPNS_OLD) => SWITCH,
        (SOCKET, SO_PRIORITY) => ANY,
        (SOCKET, SO_BINDTODEVICE) => Name,

        (TCP, TCP_NODELAY | TCP_QUICKACK) => SWITCH,
        (TCP, TCP_KEEPCNT | TCP_SYNCNT) => BYTE,
        (TCP, TCP_MAXSEG | TCP_KEEPIDLE | TCP_KEEPINTVL) => SHORT,
        (TCP, TCP_DEFER_ACCEPT | TCP_USER_TIMEOUT | TCP_FASTOPEN | TCP_WINDOW_CLAMP | TCP_NOTSENT_LOWAT) => ANY,
        (TCP, TCP_CONGESTION) => Name,
        (TCP, TCP_INFO) => TcpInfo,

        (IP, IP_PKTINFO | IP_RECVTTL | IP_RECVTOS | IP_FREEBIND | IP_BIND_ADDRESS_NO_PORT | IP_MULTICAST_LOOP) => {
            SWITCH
        }
        (IP, IP_TOS | IP_TTL | IP_MULTICAST_TTL | IP_MTU_DISCOVER) => BYTE,
        (IP, IP_MTU) => ANY,
        (IP, IP_MULTICAST_IF) => Interface,
        (IP, IP_ADD_MEMBERSHIP | IP_DROP_MEMBERSHIP | IP_ADD_SOURCE_MEMBERSHIP | IP_DROP_SOURCE_MEMBERSHIP) => {
            Group(IP_GROUP)
        }

        (IPV6, IPV6_V6ONLY | IPV6_RECVPKTINFO | IPV6_RECVHOPLIMIT | IPV6_RECVTCLASS) => SWITCH,
        (IPV6, IPV6_MULTICAST_LOOP | IPV6_DONTFRAG) => SWITCH,
        (IPV6, IPV6_TCLASS | IPV6_UNICAST_HOPS | IPV6_MULTICAST_HOPS | IPV6_MTU_DISCOVER) => BYTE,
        (IPV6, IPV6_MTU | IPV6_MULTICAST_IF) => ANY,
        (IPV6, IPV6_ADD_MEMBERSHIP | IPV6_DROP_MEMBERSHIP) => Group(IPV6_GROUP),

        _ => return None,
    })
}

pub fn is_listed(level: u32, name: u32) -> bool {
    let is_common = MIRRORED.contains(&name) || [linux::SO_LINGER, linux::SO_ERROR].contains(&name);
    level == SOCKET && is_common || shape_of(level, name).is_some()
}
