//! TCP and UDP, through sockets of the host's.
//!
//! The enclave reads and accepts ahead of the program, and sends behind it. So reading, writing, accepting and polling
//! use only the state that is kept here, and make no exit. Completions change that state from the scheduler, so it lies
//! under spin locks, and no SIP's memory is touched while one is held.

mod address;
mod departure;
mod host;
mod loopback;
mod options;
#[allow(dead_code)]
mod policy;
mod tcp;
mod udp;

use address::Family;
pub use departure::{finish_sending, hurry};
use linux_raw_sys::net as linux;
pub use policy::{configure, host_loopback_used};

use super::Socket;
use crate::mm;
use crate::prelude::*;

const NOT_CONNECTED: Error = ENOTCONN.because("the socket is not connected");
const EMPTY: Error = EAGAIN.because("there is nothing to receive");
const FULL: Error = EAGAIN.because("the send buffer is full");
const BROKEN: Error = EPIPE.because("the socket cannot send any more");
const NO_URGENT_DATA: Error = EOPNOTSUPP.because("sockets here have no out-of-band data");
const NO_SUCH_REQUEST: Error = ENOTTY.because("the socket has no such request");

/// `family` is `AF_INET` or `AF_INET6`.
pub(super) fn open(family: u32, kind: u32, protocol: u32) -> Result<Box<dyn Socket>> {
    const TCP: u32 = linux::IPPROTO_TCP as u32;
    const UDP: u32 = linux::IPPROTO_UDP as u32;
    let family = if family == linux::AF_INET { Family::V4 } else { Family::V6 };
    mm::ensure_available(size_of::<tcp::Endpoint>())?;
    match (kind, protocol) {
        (linux::SOCK_STREAM, 0 | TCP) => Ok(Box::new(tcp::TcpSocket::open(family)?)),
        (linux::SOCK_DGRAM, 0 | UDP) => Ok(Box::new(udp::UdpSocket::open(family)?)),
        (linux::SOCK_STREAM | linux::SOCK_DGRAM, _) => Err(EPROTONOSUPPORT.because("the protocols are TCP and UDP")),
        (linux::SOCK_RAW, _) => Err(EPERM.because("there are no raw sockets")),
        _ => Err(ESOCKTNOSUPPORT.because("the types are SOCK_STREAM and SOCK_DGRAM")),
    }
}
