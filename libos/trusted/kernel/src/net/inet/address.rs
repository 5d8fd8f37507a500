//! Internet addresses. Those from a SIP and those from the host are both parsed and written anew, so no padding passes
//! in either direction.

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use linux_raw_sys::net as linux;

use crate::net::Address;
use crate::prelude::*;

const TOO_SHORT: Error = EINVAL.because("the address is too short");
const OTHER_FAMILY: Error = EAFNOSUPPORT.because("the address is of another family than the socket");

/// The sizes of `sockaddr_in` and `sockaddr_in6`, and of the latter from before it had a scope.
const V4_SIZE: usize = 16;
const V6_SIZE: usize = 28;
const V6_SIZE_WITHOUT_SCOPE: usize = 24;

/// The address with which `connect` dissolves an association.
pub const UNSPECIFIED: [u8; V4_SIZE] = [0; V4_SIZE];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Family {
    V4 = linux::AF_INET,
    V6 = linux::AF_INET6,
}

/// The first field of any `sockaddr`.
pub fn family_of(bytes: &[u8]) -> Result<u32> {
    bytes.first_chunk().map(|&family| u16::from_ne_bytes(family).into()).ok_or(TOO_SHORT)
}

fn field<const SIZE: usize>(bytes: &[u8], offset: usize) -> [u8; SIZE] {
    bytes[offset..].first_chunk().copied().unwrap_or([0; SIZE])
}

impl Family {
    pub fn wildcard(self) -> SocketAddr {
        if self == Self::V4 { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() }
    }

    /// A canonical address as a socket of this family shows it.
    pub fn express(self, address: SocketAddr) -> SocketAddr {
        match address {
            SocketAddr::V4(address) if self == Self::V6 => (address.ip().to_ipv6_mapped(), address.port()).into(),
            _ => address,
        }
    }

    /// Reads an address as one of this family, whichever it names.
    pub fn parse_fields(self, bytes: &[u8]) -> Result<SocketAddr> {
        let port = || u16::from_be_bytes(field(bytes, 2));
        match self {
            Self::V4 if bytes.len() >= V4_SIZE => Ok((field::<4>(bytes, 4), port()).into()),
            Self::V6 if bytes.len() >= V6_SIZE_WITHOUT_SCOPE => {
                let (flow, scope) = (u32::from_ne_bytes(field(bytes, 4)), u32::from_ne_bytes(field(bytes, 24)));
                Ok(SocketAddrV6::new(field::<16>(bytes, 8).into(), port(), flow, scope).into())
            }
            _ => Err(TOO_SHORT),
        }
    }

    pub fn parse(self, bytes: &[u8]) -> Result<SocketAddr> {
        let address = self.parse_fields(bytes)?;
        if family_of(bytes)? == self as u32 { Ok(address) } else { Err(OTHER_FAMILY) }
    }

    /// Old programs leave out the family when they bind to the IPv4 wildcard.
    pub fn parse_for_binding(self, bytes: &[u8]) -> Result<SocketAddr> {
        match self.parse_fields(bytes)? {
            SocketAddr::V4(any) if any.ip().is_unspecified() && family_of(bytes)? == linux::AF_UNSPEC => Ok(any.into()),
            _ => self.parse(bytes),
        }
    }

    /// The host must give exactly an address of this family.
    pub fn check(self, from_host: &[u8]) -> Result<SocketAddr> {
        let size = if self == Self::V4 { V4_SIZE } else { V6_SIZE };
        let address = self.parse(from_host).ok().filter(|_| from_host.len() == size);
        address.ok_or(EIO.because("the host gave a malformed address"))
    }
}

pub fn encode(address: SocketAddr) -> Address {
    let (v4, v6) = ((Family::V4 as u16).to_ne_bytes(), (Family::V6 as u16).to_ne_bytes());
    let port = address.port().to_be_bytes();
    match address {
        SocketAddr::V4(address) => [&v4[..], &port, &address.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(address) => {
            let (flow, scope) = (address.flowinfo().to_ne_bytes(), address.scope_id().to_ne_bytes());
            [&v6[..], &port, &flow, &address.ip().octets(), &scope].concat()
        }
    }
}

/// An IPv4 address in its own form, also if it was mapped into IPv6.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    let ip = address.ip().to_canonical();
    if ip.is_ipv4() { (ip, address.port()).into() } else { address }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_can_give_only_a_whole_address_of_the_family_and_no_padding() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..50_000 {
            let mut bytes: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            let named = random.choice([Family::V4, Family::V6]).unwrap();
            bytes.iter_mut().zip([named as u8, 0]).for_each(|(byte, value)| *byte = value);
            for (family, size, meaningful) in [(Family::V4, 16, 8), (Family::V6, 28, 28)] {
                let checked = family.check(&bytes);
                assert_eq!(checked.is_ok(), named == family && bytes.len() == size);
                if let Ok(address) = checked {
                    let mut expected = bytes.clone();
                    expected[meaningful..].fill(0);
                    assert_eq!(encode(address), expected);
                    accepted += 1;
                }
            }
        }
        assert!(accepted > 1000);
    }
}
