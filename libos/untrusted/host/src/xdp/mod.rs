//! The host's side of AF_XDP: it sets the queues up, steers the enclave's UDP ports to them, and looks up routes.

mod bpf;
mod netlink;
mod program;
mod setup;
mod socket;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Release;
use std::sync::{Mutex, MutexGuard};
use std::{fmt, io};

use bpf::Program;
use netlink::Netlink;
use nix::sys::socket::{getsockopt, sockopt::BindToDevice};
use occlum_abi::xdp::{Ends, Layout, Request};
use rustix::net::{SocketType, getsockname, sockopt};
use setup::Interface;
pub use setup::{Survey, Wish};
use socket::Socket;

use crate::confine::grants::{Grant, Grants, Kind};
use crate::confine::rule::{BrokenRule, require};
use crate::io::errno;
use crate::sgx::Problem;
use crate::shared::Span;

/// For each port and socket, a bit for each address at which it receives.
type Steered = BTreeMap<(u16, RawFd), u64>;

pub(crate) struct Xdp {
    name: String,
    index: u32,
    addresses: Vec<IpAddr>,
    netlink: Mutex<Netlink>,
    sockets: Vec<Socket>,
    program: Program,
    is_in_driver: bool,
    _attachment: OwnedFd,
    steered: Mutex<Steered>,
}

/// Lives as long as its socket.
struct Steering(&'static Xdp, (u16, RawFd));

impl Drop for Steering {
    fn drop(&mut self) {
        self.0.set(self.1, 0);
    }
}

impl Xdp {
    pub fn open(wish: &Wish) -> Result<Self, Problem> {
        let name = wish.name.clone();
        let Interface { netlink, link, addresses, queues } = setup::find_interface(wish)?;
        let (sockets, program) = (setup::make_sockets(queues)?, setup::load_program(&addresses, link.mtu)?);
        let taken =
            |what: &str, error| Problem::new(format!("cannot {what} {name}: {error}"), "stop what else uses XDP there");
        let (attachment, is_in_driver) =
            program.attach(link.index).map_err(|error| taken("attach a program to", error))?;
        for (queue, socket) in (0..).zip(&sockets) {
            let bound = socket.bind(link.index, queue).and_then(|()| program.add_socket(queue, socket.as_fd()));
            bound.map_err(|error| taken(&format!("bind to queue {queue} of"), error))?;
        }
        let (netlink, steered) = (Mutex::new(netlink), Mutex::default());
        Ok(Self {
            name,
            index: link.index,
            addresses,
            netlink,
            sockets,
            program,
            is_in_driver,
            _attachment: attachment,
            steered,
        })
    }

    pub fn serve(&'static self, grants: &Grants, [request, argument]: [u64; 2], buffer: Span) -> io::Result<u64> {
        let malformed = BrokenRule("a request about AF_XDP is malformed");
        let reply = match Request::try_from(request).map_err(|_| malformed)? {
            Request::Open => {
                let queues = self.sockets.iter().map(|socket| socket.layout).collect();
                occlum_abi::encode(&Layout { interface: self.index, queues })
            }
            Request::Steer => return self.steer(&*grants.get(argument)?).map(u64::from),
            Request::Route => {
                let ends: Ends = occlum_abi::decode(&buffer.read(argument)?).ok_or(malformed)?;
                let route = lock(&self.netlink).route(&self.name, ends);
                // Answers to any other address would come by another way, if at all.
                let route = route.filter(|route| self.addresses.contains(&route.source));
                occlum_abi::encode(&route.ok_or(errno(libc::ENETUNREACH))?)
            }
        };
        buffer.write(&reply)
    }

    /// The enclave gets only what the socket would have: its real port, at its own addresses.
    fn steer(&'static self, grant: &Grant) -> io::Result<bool> {
        let fd = grant.fd();
        let is_udp = grant.kind == Kind::Socket && sockopt::socket_type(fd)? == SocketType::DGRAM;
        require(is_udp, "it asked for the datagrams of what is not a UDP socket")?;
        let own = SocketAddr::try_from(getsockname(fd)?)?;
        let (ip, is_dual) = (own.ip().to_canonical(), own.is_ipv6() && !sockopt::ipv6_v6only(fd)?);
        let device = getsockopt(&fd, BindToDevice)?;
        let covers = |address: &IpAddr| {
            let serves_family = ip.is_ipv4() == address.is_ipv4() || ip.is_ipv6() && is_dual;
            *address == ip || ip.is_unspecified() && serves_family
        };
        let bits = (0..).zip(&self.addresses).filter(|(_, address)| covers(address)).map(|(bit, _)| 1 << bit).sum();
        let bits = if own.port() != 0 && (device.is_empty() || device == *self.name) { bits } else { 0 };
        let key = (own.port(), grant.raw());
        grant.attach(Steering(self, key));
        self.set(key, bits);
        Ok(bits != 0)
    }

    fn set(&self, key @ (port, _): (u16, RawFd), bits: u64) {
        let mut steered = lock(&self.steered);
        _ = if bits == 0 { steered.remove(&key) } else { steered.insert(key, bits) };
        let all = steered.range((port, 0)..=(port, RawFd::MAX)).fold(0, |all, (_, bits)| all | bits);
        self.program.port(port).store(all, Release);
    }

    pub fn kick(&self) {
        self.sockets.iter().for_each(Socket::kick);
    }

    pub fn needs_kick(&self) -> bool {
        self.sockets.iter().any(Socket::needs_kick)
    }

    /// A number that changes as the enclave takes frames, and how many wait for it.
    pub fn incoming(&self) -> (u32, u32) {
        let add = |all: (u32, u32), one: (u32, u32)| (all.0.wrapping_add(one.0), all.1.wrapping_add(one.1));
        self.sockets.iter().map(Socket::incoming).fold((0, 0), add)
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd)
    }
}

impl fmt::Display for Xdp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = match (self.is_in_driver, self.sockets.iter().all(Socket::is_zero_copy)) {
            (true, true) => "in the driver, with no copy",
            (true, false) => "in the driver",
            (false, _) => "in generic mode",
        };
        write!(f, "{}:{}, {mode}", self.name, self.sockets.len())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
