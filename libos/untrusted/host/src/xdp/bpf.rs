//! The calls of `bpf(2)` that load the program and attach it.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use occlum_abi::xdp::MAX_QUEUES;

use super::program;
use crate::io::system_call;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE: i32 = 2;
const PROGRAM_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;

const ARRAY_MAP: u32 = 2;
const SOCKET_MAP: u32 = 17;
const CAN_BE_MAPPED: u32 = 1 << 10;
const XDP_PROGRAM: u32 = 6;
const XDP_ATTACHMENT: u32 = 37;
const IN_DRIVER: u32 = 4;
const GENERIC: u32 = 2;

const PORTS: usize = 1 << 16;

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// # Safety
///
/// `attributes` must be the start of the command's, and any address among them valid.
unsafe fn bpf(command: i32, attributes: &[u64]) -> io::Result<u64> {
    // SAFETY: by this function's contract.
    system_call(|| unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) })
}

/// # Safety
///
/// As for [`bpf`], and the command must return a descriptor.
unsafe fn create(command: i32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: by this function's contract.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd as i32)) }
}

pub struct Program {
    fd: OwnedFd,
    sockets: OwnedFd,
    ports: MmapRaw,
}

impl Program {
    pub fn load(addresses: &[IpAddr], longest_frame: u32) -> io::Result<Self> {
        // SAFETY: a map's attributes are its type, the sizes of a key and a value, its length and its flags. Those of a
        // program are its type, its length, its address and that of its licence.
        unsafe {
            let ports = create(MAP_CREATE, &[pair(ARRAY_MAP, 4), pair(8, PORTS as u32), CAN_BE_MAPPED.into()])?;
            let sockets = create(MAP_CREATE, &[pair(SOCKET_MAP, 4), pair(4, MAX_QUEUES as u32)])?;
            let code = program::assemble(addresses, longest_frame, &ports, &sockets);
            let licence = c"MIT OR Apache-2.0".as_ptr() as u64;
            let fd = create(PROGRAM_LOAD, &[pair(XDP_PROGRAM, code.len() as u32), code.as_ptr() as u64, licence])?;
            Ok(Self { fd, sockets, ports: MmapOptions::new().len(8 * PORTS).map_raw(&ports)? })
        }
    }

    pub fn add_socket(&self, queue: u32, socket: BorrowedFd) -> io::Result<()> {
        let (map, socket) = (self.sockets.as_raw_fd() as u64, socket.as_raw_fd());
        // SAFETY: these are the map, and the addresses of the key and the value.
        unsafe { bpf(MAP_UPDATE, &[map, &raw const queue as u64, &raw const socket as u64]) }.map(drop)
    }

    /// The program stays attached until the descriptor is closed, as it is when the process dies. Also returns whether
    /// the driver runs it.
    pub fn attach(&self, interface: u32) -> io::Result<(OwnedFd, bool)> {
        let ends = pair(self.fd.as_raw_fd() as u32, interface);
        // SAFETY: these are the program, the interface, the kind of attachment and its mode.
        let attach = |mode| unsafe { create(LINK_CREATE, &[ends, pair(XDP_ATTACHMENT, mode)]) };
        attach(IN_DRIVER).map(|link| (link, true)).or_else(|_| attach(GENERIC).map(|link| (link, false)))
    }

    /// A bit for each of the addresses at which that port is redirected.
    pub fn port(&self, port: u16) -> &AtomicU64 {
        // SAFETY: the word lies in the mapping, and the program only reads it.
        unsafe { AtomicU64::from_ptr(self.ports.as_mut_ptr().cast::<u64>().add(port.to_be().into())) }
    }
}
