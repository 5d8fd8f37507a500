//! The options that the host's socket must know of. They are an allowlist: other options hold pointers or descriptors,
//! which must not cross the boundary, or would break the reading ahead.

use linux_raw_sys::net as linux;
use occlum_abi::socket::MAX_OPTION;

use super::host::HostSocket;
use crate::net::options::{Options, UNKNOWN, UNKNOWN_LEVEL};
use crate::prelude::*;

pub const IP: u32 = linux::IPPROTO_IP as u32;
pub const IPV6: u32 = linux::IPPROTO_IPV6 as u32;
pub const TCP: u32 = linux::IPPROTO_TCP as u32;
pub const UDP: u32 = linux::IPPROTO_UDP as u32;
const SOCKET: u32 = linux::SOL_SOCKET;

/// The common options that the host needs too. Each is an `int`.
const MIRRORED: [u32; 7] = {
    use linux::*;
    [SO_BROADCAST, SO_DONTROUTE, SO_KEEPALIVE, SO_OOBINLINE, SO_RCVBUF, SO_REUSEADDR, SO_SNDBUF]
};

const INT: usize = size_of::<i32>();
/// `IFNAMSIZ` and `TCP_CA_NAME_MAX`.
const NAME: usize = 16;
/// The sizes of `in_addr`, `ip_mreqn`, `ip_mreq_source` and `ipv6_mreq`.
const IN_ADDR: usize = 4;
const IP_GROUP: usize = 12;
const IPV6_GROUP: usize = 20;
/// The highest `tcpi_state`.
const LAST_TCP_STATE: u8 = 13;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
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

fn shape_of(level: u32, name: u32) -> Result<Shape> {
    use Shape::*;
    use linux::*;
    const SWITCH: Shape = Number(1);
    const BYTE: Shape = Number(255);
    const SHORT: Shape = Number(65_535);
    const ANY: Shape = Number(i32::MAX);
    Ok(match (level, name) {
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

        _ => return Err(UNKNOWN),
    })
}

impl Shape {
    /// The most bytes of a SIP's value that mean anything.
    fn meaningful(self, value: &[u8]) -> Result<&[u8]> {
        let size = match self {
            Self::Number(_) => INT,
            Self::Name => value.iter().take(NAME).take_while(|&&byte| byte != 0).count().max(1),
            Self::Group(size) => size,
            Self::Interface => IP_GROUP,
            Self::TcpInfo => return Err(UNKNOWN),
        };
        Ok(&value[..size.min(value.len())])
    }

    fn room(self) -> Result<usize> {
        match self {
            Self::Number(_) => Ok(INT),
            Self::Name => Ok(NAME),
            Self::Group(_) => Err(UNKNOWN),
            Self::Interface => Ok(IN_ADDR),
            Self::TcpInfo => Ok(MAX_OPTION),
        }
    }

    fn admits(self, value: &[u8]) -> bool {
        match self {
            Self::Number(max) => value.try_into().is_ok_and(|bytes| (0..=max).contains(&i32::from_ne_bytes(bytes))),
            Self::Name => value.last().is_none_or(|&last| last == 0),
            Self::Group(_) => false,
            Self::Interface => value.len() == IN_ADDR,
            Self::TcpInfo => value.first().is_some_and(|state| (1..=LAST_TCP_STATE).contains(state)),
        }
    }
}

impl HostSocket {
    /// Sets an option in `common`, on the host, or in both.
    pub fn apply_option(&self, common: &Options, level: u32, name: u32, value: &[u8]) -> Result<()> {
        match shape_of(level, name) {
            Ok(shape) => self.set_option(level, name, shape.meaningful(value)?),
            Err(unknown) if level != SOCKET => Err(unknown),
            Err(_) => {
                common.set(name, value)?;
                if MIRRORED.contains(&name) { self.set_option(level, name, &value[..INT]) } else { Ok(()) }
            }
        }
    }

    /// Reads an option that only the host holds.
    pub fn read_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        if ![SOCKET, IP, IPV6, TCP, UDP].contains(&level) {
            return Err(UNKNOWN_LEVEL);
        }
        let shape = shape_of(level, name)?;
        let value = self.get_option(level, name, shape.room()?)?;
        if shape.admits(&value) { Ok(value) } else { Err(EIO.because("the host gave an impossible value")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_values_from_the_host_are_refused() {
        let admits = |level, name, value: &[u8]| shape_of(level, name).unwrap().admits(value);
        assert!(admits(TCP, linux::TCP_NODELAY, &[1, 0, 0, 0]));
        for value in [&[2, 0, 0, 0][..], &[255; 4], &[1], &[]] {
            assert!(!admits(TCP, linux::TCP_NODELAY, value));
        }
        assert!(admits(TCP, linux::TCP_CONGESTION, b"cubic\0") && !admits(TCP, linux::TCP_CONGESTION, b"cubic"));
        assert!(admits(TCP, linux::TCP_INFO, &[1; 100]) && !admits(TCP, linux::TCP_INFO, &[200; 100]));
    }

    #[test]
    fn only_the_value_itself_goes_to_the_host() {
        assert_eq!(Shape::Number(1).meaningful(b"1234secret"), Ok(&b"1234"[..]));
        assert_eq!(Shape::Name.meaningful(b"lo\0secret"), Ok(&b"lo"[..]));
    }
}
