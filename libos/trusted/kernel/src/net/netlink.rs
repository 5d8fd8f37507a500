//! Routing netlink, as far as `getifaddrs` and its like need it: the lists of links and of addresses, and the
//! source address for a destination. Nothing can be changed, and no routes are listed.

use alloc::collections::VecDeque;
use core::any::Any;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net as linux;

use super::control::Ancillary;
use super::inet::{self, MTU};
use super::interfaces::{FLAGS, HARDWARE, INDEX, NAME, PREFIX_LENGTH, QUEUE_LENGTH};
use super::options::{self, Options, bytes_of, parse};
use super::{Address, MessageFlags, NO_CONNECTIONS, NO_SUCH_REQUEST, Received, Socket, Transfer, socket_of};
use crate::account::Charge;
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::vfs::{Blocking, Events, OpenFile, Queues, events_if, expect_whole};

// From <linux/netlink.h> and <linux/rtnetlink.h>.
const NETLINK_ROUTE: u32 = 0;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_MULTI: u16 = 2;
const NLM_F_ACK: u16 = 4;
const NLM_F_DUMP: u16 = 0x300;
const RTM_NEWLINK: u16 = 16;
const RTM_GETLINK: u16 = 18;
const RTM_NEWADDR: u16 = 20;
const RTM_GETADDR: u16 = 22;
const RTM_NEWROUTE: u16 = 24;
const RTM_GETROUTE: u16 = 26;
const RTM_GETNEIGH: u16 = 30;
const IFLA_ADDRESS: u16 = 1;
const IFLA_BROADCAST: u16 = 2;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_TXQLEN: u16 = 13;
const IFLA_OPERSTATE: u16 = 16;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_LABEL: u16 = 3;
const IFA_F_PERMANENT: u8 = 0x80;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_PREFSRC: u16 = 7;
const RTN_UNICAST: u8 = 1;
const RTN_LOCAL: u8 = 2;
const RT_TABLE_MAIN: u8 = 254;
const RT_SCOPE_HOST: u8 = 254;

/// The most replies that wait to be read, and what the socket is charged for them.
const MAX_REPLIES: usize = 16;
const COST: usize = MAX_REPLIES * 256;
/// How much of a request is looked at.
const MAX_REQUEST: usize = 256;

/// An `nlmsghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

pub struct NetlinkSocket {
    kind: u32,
    port: u32,
    options: Options,
    inbox: Arc<Inbox>,
}

struct Inbox {
    replies: SpinLock<VecDeque<Vec<u8>>>,
    queues: Queues,
    _charge: Charge,
}

impl Inbox {
    fn post(&self, reply: Vec<u8>) -> Result<()> {
        let mut replies = self.replies.lock();
        if replies.len() == MAX_REPLIES {
            return Err(ENOBUFS.because("too many replies are unread"));
        }
        replies.push_back(reply);
        drop(replies);
        self.queues.readable.notify();
        Ok(())
    }
}

/// The socket of a process that has its id for a port.
#[derive(Default)]
struct FirstSocket(SpinLock<Weak<Inbox>>);

/// For `mq_notify`: a way to give a netlink socket a datagram, which is lost if the socket is full.
pub fn mailbox_of(file: &OpenFile) -> Result<Box<dyn Fn(Vec<u8>) + Send + Sync>> {
    let socket = (socket_of(file)? as &dyn Any).downcast_ref::<NetlinkSocket>();
    let inbox = socket.ok_or(EINVAL.because("the socket is not a netlink one"))?.inbox.clone();
    Ok(Box::new(move |datagram| inbox.post(datagram).unwrap_or(())))
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&bytes_of([4 + value.len() as u16, kind]), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn link() -> Vec<u8> {
    let info = [bytes_of([0, HARDWARE]), bytes_of([INDEX, FLAGS.into(), 0])].concat();
    let attributes = [
        attribute(IFLA_IFNAME, NAME),
        attribute(IFLA_TXQLEN, &bytes_of(QUEUE_LENGTH)),
        attribute(IFLA_OPERSTATE, &[0]),
        attribute(IFLA_MTU, &bytes_of(MTU)),
        attribute(IFLA_ADDRESS, &[0; 6]),
        attribute(IFLA_BROADCAST, &[0; 6]),
    ];
    [info, attributes.concat()].concat()
}

/// Checks that a request for one link names `lo`, by its index or else by its name.
fn check_link(request: &[u8]) -> Result<()> {
    const OTHER: Error = ENODEV.because("the only interface is lo");
    let [_, index, ..] = parse::<[u32; 4]>(request)?;
    let is_lo = match index {
        0 => find_attribute(&request[size_of::<[u32; 4]>()..], IFLA_IFNAME)?.starts_with(NAME),
        _ => index == INDEX,
    };
    is_lo.then_some(()).ok_or(OTHER)
}

/// Gives the value, and whatever follows it.
fn find_attribute(mut attributes: &[u8], wanted: u16) -> Result<&[u8]> {
    loop {
        let [length, kind] = parse::<[u16; 2]>(attributes)?;
        if kind == wanted {
            return Ok(&attributes[4..]);
        }
        attributes = attributes.get(usize::from(length).max(4).next_multiple_of(4)..).unwrap_or_default();
    }
}

/// Answers a request for one route. Programs do not see the host's interfaces, so it names none but `lo`.
fn route(task: &Task, request: &[u8]) -> Result<Vec<u8>> {
    let [family, ..] = parse::<[u8; 12]>(request)?;
    let value = find_attribute(&request[12..], RTA_DST)?;
    let (destination, bits): (IpAddr, _) = match family.into() {
        linux::AF_INET => (parse::<[u8; 4]>(value)?.into(), 32),
        linux::AF_INET6 => (parse::<[u8; 16]>(value)?.into(), 128),
        _ => return Err(EOPNOTSUPP.because("there are routes only for IP")),
    };
    let source = inet::source_for(task, destination)?;
    let octets = |ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let (kind, interface) = match destination.is_loopback() || destination == source {
        true => (RTN_LOCAL, attribute(RTA_OIF, &bytes_of(INDEX))),
        false => (RTN_UNICAST, Vec::new()),
    };
    let info = vec![family, bits, 0, 0, RT_TABLE_MAIN, 0, 0, kind, 0, 0, 0, 0];
    Ok([info, attribute(RTA_DST, &octets(destination)), interface, attribute(RTA_PREFSRC, &octets(source))].concat())
}

fn addresses(family: u8) -> impl Iterator<Item = Vec<u8>> {
    let info =
        |family: u32, prefix| [[family as u8, prefix, IFA_F_PERMANENT, RT_SCOPE_HOST], INDEX.to_ne_bytes()].concat();
    let (v4, v6) = (Ipv4Addr::LOCALHOST.octets(), Ipv6Addr::LOCALHOST.octets());
    let names = [attribute(IFA_ADDRESS, &v4), attribute(IFA_LOCAL, &v4), attribute(IFA_LABEL, NAME)].concat();
    let all = [[info(linux::AF_INET, PREFIX_LENGTH), names], [info(linux::AF_INET6, 128), attribute(IFA_ADDRESS, &v6)]];
    all.into_iter().map(|parts| parts.concat()).filter(move |address| [0, address[0]].contains(&family))
}

fn address_of(port: u32) -> Address {
    bytes_of([linux::AF_NETLINK, port, 0])
}

fn check_address(address: &[u8]) -> Result<()> {
    let is_netlink = parse::<[u16; 6]>(address).is_ok_and(|fields| u32::from(fields[0]) == linux::AF_NETLINK);
    is_netlink.then_some(()).ok_or(EINVAL.because("that is not a netlink address"))
}

impl NetlinkSocket {
    pub fn new(task: &Task, kind: u32, protocol: u32) -> Result<Self> {
        if ![linux::SOCK_RAW, linux::SOCK_DGRAM].contains(&kind) {
            return Err(ESOCKTNOSUPPORT.because("netlink has only datagrams"));
        }
        if protocol != NETLINK_ROUTE {
            return Err(EPROTONOSUPPORT.because("the only netlink protocol is NETLINK_ROUTE"));
        }
        /// Linux counts down from here for a process's second socket.
        static NEXT_PORT: AtomicU32 = AtomicU32::new(4097u32.wrapping_neg());
        let (options, replies, queues) = Default::default();
        let inbox = Arc::new(Inbox { replies, queues, _charge: task.charge(COST)? });
        let first = task.process.attachment::<FirstSocket>();
        let mut first = first.0.lock();
        let port = if first.strong_count() > 0 { NEXT_PORT.fetch_sub(1, Relaxed) } else { task.process.id as u32 };
        if first.strong_count() == 0 {
            *first = Arc::downgrade(&inbox);
        }
        Ok(Self { kind, port, options, inbox })
    }

    fn answer(&self, task: &Task, request: Header, body: &[u8]) -> Result<()> {
        let message = |kind, flags, body: Vec<u8>| {
            let length = (size_of::<Header>() + body.len()) as u32;
            [bytes_of(Header { length, kind, flags, port: self.port, ..request }), body].concat()
        };
        let part = |kind, body| message(kind, NLM_F_MULTI, body);
        let verdict = |result: Result<()>| {
            message(
                NLMSG_ERROR,
                0,
                [bytes_of(options::error_number(result).wrapping_neg()), bytes_of(request)].concat(),
            )
        };
        let family = body.first().copied().unwrap_or(0);
        let parts = match (request.kind, request.flags & NLM_F_DUMP != 0) {
            (RTM_GETLINK, true) => part(RTM_NEWLINK, link()),
            (RTM_GETADDR, true) => addresses(family).flat_map(|address| part(RTM_NEWADDR, address)).collect(),
            (RTM_GETROUTE | RTM_GETNEIGH, true) => Vec::new(),
            (kind, _) => {
                let found = match kind {
                    RTM_GETLINK => check_link(body).map(|()| message(RTM_NEWLINK, 0, link())),
                    RTM_GETROUTE => route(task, body).map(|route| message(RTM_NEWROUTE, 0, route)),
                    _ => Err(EOPNOTSUPP.because("there is no such request")),
                };
                let result = found.and_then(|reply| self.inbox.post(reply));
                let has_verdict = result.is_err() || request.flags & NLM_F_ACK != 0;
                return if has_verdict { self.inbox.post(verdict(result)) } else { Ok(()) };
            }
        };
        self.inbox.post([parts, part(NLMSG_DONE, bytes_of(0u32))].concat())
    }
}

impl Socket for NetlinkSocket {
    fn options(&self) -> &Options {
        &self.options
    }

    fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        Ok(bytes_of(match (level, name) {
            (linux::SOL_SOCKET, linux::SO_TYPE) => self.kind,
            (linux::SOL_SOCKET, linux::SO_DOMAIN) => linux::AF_NETLINK,
            (linux::SOL_SOCKET, linux::SO_PROTOCOL) => NETLINK_ROUTE,
            (linux::SOL_SOCKET, linux::SO_ERROR | linux::SO_ACCEPTCONN) => 0,
            _ => return Err(options::UNKNOWN),
        }))
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        if level == linux::SOL_SOCKET { self.options.set(name, value) } else { Err(options::UNKNOWN) }
    }

    /// The groups that it joins have nothing to announce, since `lo` never changes.
    fn bind(&self, _task: &Task, address: &[u8]) -> Result<()> {
        check_address(address)
    }

    fn listen(&self, _task: &Task, _backlog: usize) -> Result<()> {
        Err(NO_CONNECTIONS)
    }

    fn connect(&self, _task: &Task, address: &[u8], _blocking: Blocking) -> Result<()> {
        check_address(address)
    }

    fn accept(&self, _task: &Task, _blocking: Blocking) -> Result<(Box<dyn Socket>, Address)> {
        Err(NO_CONNECTIONS)
    }

    fn shut_down(&self, _reading: bool, _writing: bool) -> Result<()> {
        Err(NO_CONNECTIONS)
    }

    fn local_address(&self) -> Result<Address> {
        Ok(address_of(self.port))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(address_of(0))
    }

    /// Only the first request of a datagram is answered.
    fn send(&self, transfer: Transfer, source: &mut dyn Source, _to: &[u8], _ancillary: Ancillary) -> Result<usize> {
        let (length, mut bytes) = (source.remaining(), [0; MAX_REQUEST]);
        let wanted = length.min(MAX_REQUEST);
        expect_whole(source.take(&mut bytes), wanted)?;
        let header = parse(&bytes[..wanted])?;
        self.answer(transfer.task, header, &bytes[size_of::<Header>()..wanted]).map(|()| length)
    }

    fn receive(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received> {
        let reply = transfer.blocking.retry(transfer.task, &self.inbox.queues.readable, || {
            let mut replies = self.inbox.replies.lock();
            let reply = if transfer.flags.contains(MessageFlags::PEEK) {
                replies.front().cloned()
            } else {
                replies.pop_front()
            };
            reply.ok_or(EAGAIN.because("there is nothing to receive"))
        })?;
        let length = reply.len().min(sink.remaining());
        expect_whole(sink.put(&reply), length)?;
        Ok(Received { length, truncated: reply.len() - length, sender: address_of(0), ..Received::default() })
    }

    fn poll(&self) -> Events {
        Events::WRITABLE | events_if(!self.inbox.replies.lock().is_empty(), Events::READABLE)
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.inbox.queues.select(interest)
    }

    fn ioctl(&self, _task: &Task, _request: u32, _argument: u64) -> Result<usize> {
        Err(NO_SUCH_REQUEST)
    }
}
