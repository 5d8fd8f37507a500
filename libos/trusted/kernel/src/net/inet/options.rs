//! The options that the host's socket must know of, which are [listed](option).
//!
//! The usual ones are checked and kept here too, so that a socket which stays inside needs none of the host's.

use core::ops::RangeInclusive;

use linux_raw_sys::net as linux;
use occlum_abi::option::{self, IP_GROUP, MIRRORED, SOCKET, Shape};
pub use occlum_abi::option::{IP, IPV6, TCP, UDP};
use occlum_abi::socket::MAX_OPTION;

use super::address::Family;
use super::{Common, Protocol};
use crate::net::options::{UNKNOWN, UNKNOWN_LEVEL, bytes_of, parse};
use crate::prelude::*;

const INT: usize = size_of::<i32>();
/// `IFNAMSIZ` and `TCP_CA_NAME_MAX`.
const NAME: usize = 16;
const IN_ADDR: usize = 4;
/// The highest `tcpi_state`.
const LAST_TCP_STATE: u8 = 13;

fn shape_of(level: u32, name: u32) -> Result<Shape> {
    option::shape_of(level, name).ok_or(UNKNOWN)
}

/// For an option that the enclave can answer by itself: the numbers that it is set to, and Linux's default.
fn rule_of(level: u32, name: u32) -> Option<(RangeInclusive<i32>, i32)> {
    use linux::*;
    const ANY: RangeInclusive<i32> = 0..=i32::MAX;
    Some(match (level, name) {
        (SOCKET, SO_REUSEPORT | SO_TIMESTAMP_OLD | SO_TIMESTAMPNS_OLD) => (0..=1, 0),
        (SOCKET, SO_PRIORITY) => (0..=6, 0),

        (TCP, TCP_NODELAY) => (0..=1, 0),
        (TCP, TCP_QUICKACK) => (0..=1, 1),
        (TCP, TCP_KEEPCNT) => (1..=127, 9),
        (TCP, TCP_SYNCNT) => (1..=127, 6),
        (TCP, TCP_KEEPIDLE) => (1..=32_767, 7200),
        (TCP, TCP_KEEPINTVL) => (1..=32_767, 75),
        (TCP, TCP_MAXSEG) => (88..=32_767, 536),
        (TCP, TCP_DEFER_ACCEPT | TCP_USER_TIMEOUT | TCP_FASTOPEN | TCP_NOTSENT_LOWAT) => (ANY, 0),

        (IP, IP_PKTINFO | IP_RECVTTL | IP_RECVTOS | IP_FREEBIND | IP_BIND_ADDRESS_NO_PORT) => (0..=1, 0),
        (IP, IP_TOS) | (IPV6, IPV6_TCLASS) => (0..=255, 0),
        (IP, IP_TTL) => (1..=255, 64),
        (IP, IP_MTU_DISCOVER) | (IPV6, IPV6_MTU_DISCOVER) => (0..=5, 1),

        (IPV6, IPV6_V6ONLY | IPV6_RECVPKTINFO | IPV6_RECVHOPLIMIT | IPV6_RECVTCLASS | IPV6_DONTFRAG) => (0..=1, 0),
        (IPV6, IPV6_UNICAST_HOPS) => (0..=255, 64),

        _ => return None,
    })
}

/// The most bytes of a SIP's value that mean anything.
fn meaningful(shape: Shape, value: &[u8]) -> Result<&[u8]> {
    let size = match shape {
        Shape::Number(_) => INT,
        Shape::Name => value.iter().take(NAME).take_while(|&&byte| byte != 0).count().max(1),
        Shape::Group(size) => size,
        Shape::Interface => IP_GROUP,
        Shape::TcpInfo => return Err(UNKNOWN),
    };
    Ok(&value[..size.min(value.len())])
}

fn room_for(shape: Shape) -> Result<usize> {
    match shape {
        Shape::Number(_) => Ok(INT),
        Shape::Name => Ok(NAME),
        Shape::Group(_) => Err(UNKNOWN),
        Shape::Interface => Ok(IN_ADDR),
        Shape::TcpInfo => Ok(MAX_OPTION),
    }
}

fn admits(shape: Shape, value: &[u8]) -> bool {
    match shape {
        Shape::Number(max) => value.try_into().is_ok_and(|bytes| (0..=max).contains(&i32::from_ne_bytes(bytes))),
        Shape::Name => value.last().is_none_or(|&last| last == 0),
        Shape::Group(_) => false,
        Shape::Interface => value.len() == IN_ADDR,
        Shape::TcpInfo => value.first().is_some_and(|state| (1..=LAST_TCP_STATE).contains(state)),
    }
}

impl Common {
    fn is_foreign(&self, level: u32) -> bool {
        level == TCP && self.protocol != Protocol::Tcp || level == IPV6 && self.family != Family::V6
    }

    fn rule(&self, level: u32, name: u32) -> Option<(RangeInclusive<i32>, i32)> {
        rule_of(level, name).filter(|_| !self.is_foreign(level))
    }

    /// The value of an option that the enclave keeps.
    pub fn number(&self, level: u32, name: u32) -> Option<i32> {
        let (_, default) = self.rule(level, name)?;
        Some(self.numbers.lock().get(&(level, name)).copied().unwrap_or(default))
    }

    /// Whether any of these levels and names has ever been given a number.
    pub fn has_set_any(&self, options: &[(u32, u32)]) -> bool {
        self.numbers.lock().keys().any(|option| options.contains(option))
    }

    pub fn is_on(&self, level: u32, name: u32) -> bool {
        self.number(level, name).is_some_and(|number| number != 0)
    }

    /// The number that `value` sets an option to, if the enclave keeps that option and Linux would take the number.
    fn understand(&self, level: u32, name: u32, value: &[u8]) -> Option<i32> {
        let (range, _) = self.rule(level, name)?;
        let number = parse(value).ok().or(value.first().filter(|_| level == IP).map(|&byte| byte.into()))?;
        if range == (0..=1) { Some((number != 0).into()) } else { range.contains(&number).then_some(number) }
    }

    pub fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        let _turn = self.turn.lock();
        let (value, number) = match shape_of(level, name) {
            _ if self.is_foreign(level) => return Err(UNKNOWN),
            Ok(shape) => (meaningful(shape, value)?, self.understand(level, name, value)),
            Err(unknown) if level != SOCKET => return Err(unknown),
            Err(_) if !MIRRORED.contains(&name) => return self.options.set(name, value),
            Err(_) => self.options.set(name, value).map(|()| (&value[..INT], parse(value).ok()))?,
        };
        if (level, name) == (IPV6, linux::IPV6_V6ONLY) && self.address().port() != 0 {
            return Err(EINVAL.because("the socket has a port already"));
        }
        // The host judges whatever the enclave does not understand. If that passes, it means the default.
        let host = if number.is_some() { self.host() } else { Some(self.open_host()?) };
        host.iter().try_for_each(|host| host.set_option(level, name, value))?;
        let mut numbers = self.numbers.lock();
        match number {
            Some(number) => Arc::make_mut(&mut numbers).insert((level, name), number),
            None => Arc::make_mut(&mut numbers).remove(&(level, name)),
        };
        drop(numbers);
        if (level, name) == (SOCKET, linux::SO_BINDTODEVICE) {
            self.set_device(value);
            self.steer();
        }
        if level == SOCKET {
            self.update_sharing();
        }
        Ok(())
    }

    /// Reads an option that is not one of [`Options`](crate::net::options::Options).
    pub fn read_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        if ![SOCKET, IP, IPV6, if self.protocol == Protocol::Tcp { TCP } else { UDP }].contains(&level) {
            return Err(UNKNOWN_LEVEL);
        }
        let shape = shape_of(level, name)?;
        if let Some(number) = self.number(level, name).filter(|_| self.host().is_none()) {
            return Ok(bytes_of(number));
        }
        let _turn = self.turn.lock();
        let room = room_for(shape)?;
        let value = self.open_host()?.get_option(level, name, room)?;
        if admits(shape, &value) { Ok(value) } else { Err(EIO.because("the host gave an impossible value")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_values_from_the_host_are_refused() {
        let admits = |level, name, value: &[u8]| admits(shape_of(level, name).unwrap(), value);
        assert!(admits(TCP, linux::TCP_NODELAY, &[1, 0, 0, 0]));
        for value in [&[2, 0, 0, 0][..], &[255; 4], &[1], &[]] {
            assert!(!admits(TCP, linux::TCP_NODELAY, value));
        }
        assert!(admits(TCP, linux::TCP_CONGESTION, b"cubic\0") && !admits(TCP, linux::TCP_CONGESTION, b"cubic"));
        assert!(admits(TCP, linux::TCP_INFO, &[1; 100]) && !admits(TCP, linux::TCP_INFO, &[200; 100]));
    }

    #[test]
    fn only_the_value_itself_goes_to_the_host() {
        assert_eq!(meaningful(Shape::Number(1), b"1234secret"), Ok(&b"1234"[..]));
        assert_eq!(meaningful(Shape::Name, b"lo\0secret"), Ok(&b"lo"[..]));
    }
}
