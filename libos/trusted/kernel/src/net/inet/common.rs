//! What TCP and UDP sockets have in common: a name in the table of ports, options, and a socket of the host's that is
//! opened only once something needs it.

use alloc::collections::BTreeMap;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_raw_sys::net as linux;
use spin::Once;

use super::address::{Family, canonical};
use super::host::{self, HostSocket};
use super::options::{IP, IPV6};
use super::ports::{self, Binding, Device, Role, Sharing, SocketRef};
use super::quota::Owner;
use super::{Protocol, policy, udp};
use crate::net::options::Options;
use crate::prelude::*;
use crate::process::trace;
use crate::sched;
use crate::time::SECOND;

/// How many of the enclave's picks the host may refuse, since its other processes have ports too.
const MAX_PICKS: usize = 256;
/// The host's kernel lets go of a socket a moment after it has reported the closing.
const RELEASE_TIME: u64 = SECOND / 20;

struct Name {
    /// Its port is zero until it has one.
    address: SocketAddr,
    binding: Option<Binding>,
    is_on_host: bool,
    /// If the host's socket is for UDP and has this very port, whether AF_XDP serves it.
    is_steered: Option<bool>,
    device: Option<Device>,
}

pub struct Common {
    pub family: Family,
    pub protocol: Protocol,
    pub owner: Owner,
    pub options: Options,
    /// The numbers that options have been set to, by level and name. A listener shares them with its connections.
    pub(super) numbers: SpinLock<Arc<BTreeMap<(u32, u32), i32>>>,
    /// Held to bind, listen, connect or set an option, and so whenever the host's socket is opened.
    pub turn: Mutex<()>,
    name: SpinLock<Name>,
    host: Once<Arc<HostSocket>>,
}

impl Common {
    pub fn new(task: &Task, family: Family, protocol: Protocol) -> Self {
        let (binding, is_on_host, is_steered, device) = Default::default();
        let name = SpinLock::new(Name { address: family.wildcard(), binding, is_on_host, is_steered, device });
        let (options, numbers, turn, host) = Default::default();
        Self { family, protocol, owner: Owner::of(task), options, numbers, turn, name, host }
    }

    /// For a connection that this listener has accepted. It is not in the table, since nothing looks for it by port.
    pub fn inherit(&self, host: Option<Arc<HostSocket>>) -> Self {
        let name = Name { binding: None, is_on_host: false, ..*self.name.lock() };
        Self {
            owner: self.owner.clone(),
            options: Options::copy_of(&self.options),
            numbers: SpinLock::new(self.numbers.lock().clone()),
            turn: Mutex::default(),
            name: SpinLock::new(name),
            host: host.map_or_else(Once::new, Once::initialized),
            ..*self
        }
    }

    pub fn host(&self) -> Option<&Arc<HostSocket>> {
        self.host.get()
    }

    /// The caller holds the turn.
    pub fn open_host(&self) -> Result<&Arc<HostSocket>> {
        self.host.try_call_once(|| {
            let host = HostSocket::open(self.family, self.protocol, &self.owner)?;
            let numbers = self.numbers.lock().clone();
            for (&(level, name), number) in numbers.iter() {
                host.set_option(level, name, &number.to_ne_bytes())?;
            }
            Ok(host)
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.name.lock().address
    }

    /// The host's socket, if it has been given an address.
    pub fn bound_host(&self) -> Option<&Arc<HostSocket>> {
        self.host().filter(|_| self.name.lock().is_on_host)
    }

    /// The host's socket, if clients may come through it.
    pub fn listening_host(&self) -> Option<&Arc<HostSocket>> {
        self.bound_host().filter(|_| needs_host(self.address()))
    }

    /// The address from which the host's socket speaks to its peer. The host only fills in what the socket left open.
    pub fn address_on_host(&self, host: &HostSocket) -> Result<SocketAddr> {
        let own = self.address();
        let is_wildcard = own.ip().to_canonical().is_unspecified();
        if !is_wildcard && own.port() != 0 {
            return Ok(own);
        }
        let mut address = host.local_address()?;
        if own.port() != 0 {
            address.set_port(own.port());
        }
        Ok(address)
    }

    /// The canonical address from which it speaks to a loopback address.
    pub fn address_inside(&self, destination: SocketAddr) -> SocketAddr {
        let own = canonical(self.address());
        if own.ip().is_unspecified() { (localhost(destination), own.port()).into() } else { own }
    }

    /// The canonical address that the socket reaches when it names `destination`.
    pub fn resolve(&self, destination: SocketAddr) -> Result<SocketAddr> {
        let (own, mut destination) = (self.address(), canonical(destination));
        let is_possible = match own.ip().is_unspecified() && own.is_ipv6() {
            true => destination.is_ipv6() || self.sharing().is_dual,
            false => canonical(own).is_ipv4() == destination.is_ipv4(),
        };
        if destination.ip().is_unspecified() || destination.ip().is_loopback() {
            // A scope or a flow label would keep the address from being recognised.
            let ip = if destination.ip().is_loopback() { destination.ip() } else { localhost(destination) };
            destination = (ip, destination.port()).into();
        }
        is_possible.then_some(destination).ok_or(ENETUNREACH.because("the socket does not serve that family"))
    }

    fn sharing(&self) -> Sharing {
        Sharing {
            user: self.owner.user,
            reuses_address: self.options.get().is_on(linux::SO_REUSEADDR),
            reuses_port: self.is_on(linux::SOL_SOCKET, linux::SO_REUSEPORT),
            is_dual: !self.is_on(IPV6, linux::IPV6_V6ONLY),
            device: self.name.lock().device,
        }
    }

    pub(super) fn set_device(&self, text: &[u8]) {
        let mut device = Device::default();
        device.iter_mut().zip(text).for_each(|(byte, value)| *byte = *value);
        self.name.lock().device = (device[0] != 0).then_some(device);
    }

    /// Tells the table of a change to the options.
    pub(super) fn update_sharing(&self) {
        let sharing = self.sharing();
        self.name.lock().binding.iter().for_each(|binding| binding.set_sharing(sharing));
    }

    pub fn set_role(&self, role: Role) {
        self.name.lock().binding.iter().for_each(|binding| binding.set_role(role));
    }

    pub fn claim_for_listening(&self) -> Result<()> {
        self.name.lock().binding.iter().try_for_each(Binding::listen)
    }

    /// The caller holds the turn.
    pub fn bind(&self, task: &Task, socket: SocketRef, address: &[u8]) -> Result<()> {
        let address = self.family.parse_for_binding(address)?;
        let (ip, port) = (address.ip().to_canonical(), address.port());
        if (1..ports::FIRST_UNPRIVILEGED).contains(&port) && !task.can(Capability::NET_BIND_SERVICE) {
            return Err(EACCES.because("a port below 1024 needs CAP_NET_BIND_SERVICE"));
        }
        if self.address().port() != 0 {
            return Err(EINVAL.because("the socket has a port already"));
        }
        if ip != address.ip() && !self.sharing().is_dual {
            return Err(EINVAL.because("the socket is for IPv6 only"));
        }
        let defers_port = self.protocol == Protocol::Tcp && self.is_on(IP, linux::IP_BIND_ADDRESS_NO_PORT);
        if port == 0 && defers_port {
            if !ip.is_loopback() {
                self.open_host()?.bind(address)?;
            }
            let mut name = self.name.lock();
            (name.address, name.is_on_host) = (address, !ip.is_loopback());
            return Ok(());
        }
        let is_for_host = needs_host(address);
        self.take_port(socket, address, self.first_role(), is_for_host)?;
        if !is_for_host {
            let port = self.address().port();
            let advice = "to let the host's clients in, add it to network.loopback.accept_host in Occlum.json";
            trace::note(task, format_args!("only SIPs can reach port {port}; {advice}"));
        }
        Ok(())
    }

    fn first_role(&self) -> Role {
        if self.protocol == Protocol::Tcp { Role::Bound } else { Role::Open }
    }

    /// Gives the socket a port at which anyone can reach it, unless it has one. The caller holds the turn.
    pub fn ensure_port(&self, socket: SocketRef) -> Result<()> {
        let address = self.address();
        if address.port() != 0 {
            Ok(())
        } else {
            self.take_port(socket, address, self.first_role(), needs_host(address))
        }
    }

    /// Like [`Self::ensure_port`], for a socket that is about to speak to a SIP. Returns whether it had none.
    pub fn ensure_port_inside(&self, socket: SocketRef) -> Result<bool> {
        let address = self.address();
        let (role, is_for_host) = match self.protocol {
            Protocol::Tcp => (Role::Client, false),
            // Where the host's clients count as local, none of them may have this port too.
            Protocol::Udp => (Role::Open, policy::accepts_host(0)),
        };
        if address.port() != 0 { Ok(false) } else { self.take_port(socket, address, role, is_for_host).map(|()| true) }
    }

    fn take_port(&self, socket: SocketRef, wanted: SocketAddr, role: Role, is_for_host: bool) -> Result<()> {
        let host = is_for_host.then(|| self.open_host()).transpose()?;
        for _ in 0..MAX_PICKS {
            let binding = Binding::new(socket.clone(), self.protocol, wanted, &self.owner, self.sharing(), role)?;
            let mut address = wanted;
            address.set_port(binding.port());
            let was_ours = is_for_host && host::await_release(address.port());
            match host.map_or(Ok(()), |host| host.bind(address)) {
                Err(Error { errno: EADDRINUSE, .. }) if wanted.port() == 0 => {}
                Err(Error { errno: EADDRINUSE, .. }) if was_ours => sched::sleep_until(Deadline::after(RELEASE_TIME)),
                Err(error) => return Err(error),
                Ok(()) => {
                    let mut name = self.name.lock();
                    (name.address, name.binding, name.is_on_host) = (address, Some(binding), is_for_host);
                    name.is_steered = (is_for_host && self.protocol == Protocol::Udp).then_some(false);
                    drop(name);
                    self.steer();
                    return Ok(());
                }
            }
        }
        Err(EADDRINUSE.because("the host has no port free"))
    }

    /// The host's socket, bound if this one is, so that it can speak to the outside. The caller holds the turn.
    pub fn expose(&self) -> Result<&Arc<HostSocket>> {
        let (host, own) = (self.open_host()?, self.address());
        if self.bound_host().is_none() && own != self.family.wildcard() {
            // The host's clients are not to find a socket at a port that only SIPs may reach, and the port may be
            // taken.
            let mut any_port = own;
            any_port.set_port(0);
            let has_own_port = !own.ip().to_canonical().is_loopback() && host.bind(own).is_ok();
            if !has_own_port {
                host.bind(any_port)?;
            }
            let mut name = self.name.lock();
            (name.is_on_host, name.is_steered) =
                (true, (has_own_port && self.protocol == Protocol::Udp).then_some(false));
            drop(name);
            self.steer();
        }
        Ok(host)
    }

    /// Lets AF_XDP serve the socket, if it can. The caller holds the turn.
    pub(super) fn steer(&self) {
        let Some(host) = self.host().filter(|_| self.name.lock().is_steered.is_some()) else { return };
        let is_steered = udp::steer(host);
        let mut name = self.name.lock();
        name.is_steered = Some(is_steered);
        name.binding.iter().for_each(|binding| binding.set_steered(is_steered));
    }

    pub fn is_steered(&self) -> bool {
        self.name.lock().is_steered == Some(true)
    }

    /// Gives up a port that [`Self::ensure_port_inside`] has taken for an attempt to connect.
    pub fn release_port(&self) {
        let mut name = self.name.lock();
        name.address.set_port(0);
        name.binding = None;
    }

    pub fn close(&self) {
        let binding = self.name.lock().binding.take();
        if let Some((binding, host)) = binding.zip(self.bound_host()) {
            host.retire(binding.port());
        }
    }
}

/// Whether the host's network or the host's own clients may reach a socket at this address.
fn needs_host(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback() || policy::accepts_host(address.port())
}

fn localhost(of_family: SocketAddr) -> IpAddr {
    if of_family.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}
