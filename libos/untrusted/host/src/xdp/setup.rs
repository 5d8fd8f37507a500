//! The steps by which AF_XDP is set up. Each says what is missing, and how to mend that.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::str::FromStr;

use occlum_abi::xdp::{FRAME_SIZE, FRAMES_SIZE, MAX_QUEUES};

use super::bpf::Program;
use super::netlink::{Link, Netlink};
use super::program::MAX_ADDRESSES;
use super::socket::{self, Socket};
use crate::sgx::Problem;

/// What the kernel keeps free at the start of a frame.
const HEADROOM: u32 = 256;
const PRIVILEGES: &str = "run as root, or with CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and, before Linux 6.6, CAP_PERFMON";

/// What the user asks for: `IFACE[:QUEUES]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wish {
    pub name: String,
    pub queues: Option<u32>,
}

impl FromStr for Wish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, queues) = text.split_once(':').map_or((text, None), |(name, queues)| (name, Some(queues)));
        if !(1..libc::IFNAMSIZ).contains(&name.len()) {
            return Err("expected the name of an interface, such as eth0; `ip link` lists them".into());
        }
        let count = |text: &str| text.parse().ok().filter(|count| (1..=MAX_QUEUES as u32).contains(count));
        let queues =
            queues.map(|text| count(text).ok_or(format!("expected from 1 to {MAX_QUEUES} queues, as in eth0:2")));
        Ok(Self { name: name.into(), queues: queues.transpose()? })
    }
}

pub struct Interface {
    pub(super) netlink: Netlink,
    pub(super) link: Link,
    pub addresses: Vec<IpAddr>,
    /// How many are to be used.
    pub queues: u32,
}

fn require(holds: bool, cause: String, fix: impl Into<String>) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(cause, fix)) }
}

pub fn find_interface(Wish { name, queues }: &Wish) -> Result<Interface, Problem> {
    let unknown = |error: io::Error| match error.raw_os_error() {
        Some(libc::ENODEV) => Problem::new(format!("there is no interface {name:?}"), "pick one that `ip link` lists"),
        _ => Problem::new(format!("cannot ask about {name}: {error}"), "let this process use netlink sockets"),
    };
    let mut netlink = Netlink::open().map_err(unknown)?;
    let link = netlink.link(name).map_err(unknown)?;
    require(link.address.is_some(), format!("{name} is not an Ethernet interface"), "pick one that is")?;
    require(link.is_up, format!("{name} is down"), format!("run `ip link set {name} up`"))?;
    let mut addresses = netlink.addresses(link.index).map_err(unknown)?;
    addresses.truncate(MAX_ADDRESSES);
    require(
        !addresses.is_empty(),
        format!("{name} has no address"),
        "give it one, or pick the bridge or bond that has it",
    )?;
    let detach = format!("stop the run that has it, or run `ip link set {name} xdp off`");
    require(!link.has_program, format!("{name} has an XDP program already"), detach)?;
    let available = count_queues(&netlink.0, name).unwrap_or(1);
    let queues = queues.unwrap_or(available.min(MAX_QUEUES as u32));
    require(queues <= available, format!("{name} has no {queues} queues"), format!("ask for {name}:{available}"))?;
    Ok(Interface { netlink, link, addresses, queues })
}

/// Any socket will do for the `ioctl`.
fn count_queues(socket: &OwnedFd, name: &str) -> Option<u32> {
    const GET_CHANNELS: u32 = 0x3C;
    // The command, four maxima, and the present counts of receiving, sending, other and combined queues.
    let mut channels = [GET_CHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: zeros are a valid `ifreq`, and the kernel fills `channels`.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as _);
        request.ifr_ifru.ifru_data = channels.as_mut_ptr().cast();
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &raw mut request)
    };
    let [.., receiving, sending, _, combined] = channels;
    Some(receiving.min(sending) + combined).filter(|&count| status == 0 && count > 0)
}

pub(super) fn make_sockets(count: u32) -> Result<Vec<Socket>, Problem> {
    let make = |_| {
        let fd = socket::open().map_err(|error| {
            let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
            let fix = if is_denied { PRIVILEGES } else { "use a Linux that has CONFIG_XDP_SOCKETS" };
            Problem::new(format!("cannot open an AF_XDP socket: {error}"), fix)
        })?;
        Socket::new(fd).map_err(|error| {
            let size = (u64::from(count) * FRAMES_SIZE) >> 10;
            let fix = format!("raise `ulimit -l` by {size}, run with CAP_IPC_LOCK, or use fewer queues");
            Problem::new(format!("cannot lock the memory of the frames: {error}"), fix)
        })
    };
    (0..count).map(make).collect()
}

pub(super) fn load_program(addresses: &[IpAddr], mtu: u32) -> Result<Program, Problem> {
    Program::load(addresses, (mtu + libc::ETH_HLEN as u32).min(FRAME_SIZE as u32 - HEADROOM)).map_err(|error| {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        let fix = if is_denied { PRIVILEGES } else { "use Linux 5.9 or later, with CONFIG_BPF_SYSCALL" };
        Problem::new(format!("cannot load the XDP program: {error}"), fix)
    })
}

/// What `occlum doctor` finds. It attaches nothing, since that can reset a device.
pub struct Survey {
    pub interface: Result<Interface, Problem>,
    pub sockets: Result<(), Problem>,
    pub program: Result<(), Problem>,
}

impl Survey {
    pub fn take(wish: &Wish) -> Self {
        let interface = find_interface(wish);
        let sockets = make_sockets(interface.as_ref().map_or(1, |interface| interface.queues)).map(drop);
        Self { interface, sockets, program: load_program(&[[192, 0, 2, 1].into()], 1500).map(drop) }
    }
}
