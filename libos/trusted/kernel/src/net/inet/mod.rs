//! TCP and UDP: inside the enclave between SIPs on the loopback, and otherwise through sockets of the host's.
//!
//! The enclave reads and accepts ahead of the program, and sends behind it. So reading, writing, accepting and polling
//! use only the state that is kept here, and make no exit. Completions change that state from the scheduler, so it lies
//! under spin locks, and no SIP's memory is touched while one is held.

mod address;
mod common;
mod host;
mod linger;
mod options;
mod policy;
mod ports;
mod quota;
mod tcp;
mod udp;

use core::net::IpAddr;

use address::Family;
use common::Common;
pub use linger::{finish_sending, hurry};
use linux_raw_sys::net as linux;
pub use policy::{configure, host_loopback_used};
pub use ports::{EPHEMERAL, FIRST_UNPRIVILEGED};
pub use udp::report_xdp;

use super::Socket;
use crate::prelude::*;

/// The bytes that a socket may queue in each direction however short memory is. Its own charge covers them, so small
/// exchanges never stall, and need no bookkeeping.
const ALLOWANCE: usize = 2 << 10;
/// What a socket is charged before it queues more than that.
const SOCKET_COST: usize = (1 << 10) + 2 * ALLOWANCE;
/// The loopback interface's.
pub const MTU: u32 = 65_536;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Protocol {
    Tcp,
    Udp,
}

const NOT_CONNECTED: Error = ENOTCONN.because("the socket is not connected");
const EMPTY: Error = EAGAIN.because("there is nothing to receive");
const FULL: Error = EAGAIN.because("the send buffer is full");
const BROKEN: Error = EPIPE.because("the socket cannot send any more");
const NO_URGENT_DATA: Error = EOPNOTSUPP.because("only connections inside the enclave have out-of-band data");

/// `family` is `AF_INET` or `AF_INET6`.
pub(super) fn open(task: &Task, family: u32, kind: u32, protocol: u32) -> Result<Box<dyn Socket>> {
    const TCP: u32 = linux::IPPROTO_TCP as u32;
    const UDP: u32 = linux::IPPROTO_UDP as u32;
    let family = if family == linux::AF_INET { Family::V4 } else { Family::V6 };
    let charge = task.charge(SOCKET_COST)?;
    let common = |protocol| Common::new(task, family, protocol);
    match (kind, protocol) {
        (linux::SOCK_STREAM, 0 | TCP) => Ok(Box::new(tcp::TcpSocket::new(common(Protocol::Tcp), charge))),
        (linux::SOCK_DGRAM, 0 | UDP) => Ok(Box::new(udp::UdpSocket::new(common(Protocol::Udp), charge))),
        (linux::SOCK_STREAM | linux::SOCK_DGRAM, _) | (linux::SOCK_RAW, 0) => {
            Err(EPROTONOSUPPORT.because("the protocols are TCP and UDP"))
        }
        (linux::SOCK_RAW, _) => Err(EPERM.because("there are no raw sockets")),
        _ => Err(ESOCKTNOSUPPORT.because("the types are SOCK_STREAM and SOCK_DGRAM")),
    }
}

/// The address from which a socket that has none speaks to `destination`.
pub(super) fn source_for(task: &Task, destination: IpAddr) -> Result<IpAddr> {
    const DISCARD: u16 = 9;
    let family = if destination.is_ipv4() { Family::V4 } else { Family::V6 };
    let common = Common::new(task, family, Protocol::Udp);
    let destination = common.resolve((destination, DISCARD).into())?;
    if destination.ip().is_loopback() {
        return Ok(family.express(common.address_inside(destination)).ip());
    }
    // Connecting a UDP socket sends nothing.
    let host = common.open_host()?;
    host.connect(family.express(destination))?;
    Ok(host.local_address()?.ip())
}
