//! A socket of the host's, and the calls on it that do not wait.
//!
//! Only the host ever supplies its descriptor, and no SIP sees it. Each operation in flight keeps its socket alive, so
//! the number is not closed, and so not reused, while anything can still name it.

use alloc::collections::BTreeSet;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use linux_raw_sys::errno as linux;
use occlum_abi::call::Call;
use occlum_abi::descriptor::CONTROLLING_TERMINAL;
use occlum_abi::socket::Request;
use occlum_platform::host;

use super::address::{self, Family};
use crate::hostio::{self, Completion, Fd, Op, Ticket};
use crate::net::syscalls::MAX_ADDRESS;
use crate::prelude::*;
use crate::vfs::Events;

/// The ports below this are root's.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

static OPEN: SpinLock<BTreeSet<u32>> = SpinLock::new(BTreeSet::new());

/// Lets through the errors that a socket can have. One such as `EINTR` or `EBADF` would mislead the program about
/// matters that are the LibOS's own.
pub fn check_error(error: Error) -> Error {
    match u32::from(error.errno.0) {
        linux::EPERM | linux::ENOENT | linux::EAGAIN | linux::ENOMEM | linux::EACCES | linux::ENODEV => error,
        linux::EINVAL | linux::ENFILE | linux::EMFILE | linux::EPIPE | linux::ENONET | linux::EPROTO => error,
        linux::EDESTADDRREQ..=linux::EINPROGRESS | linux::ECANCELED => error,
        _ => EIO.because("the host gave an error that no socket has"),
    }
}

/// Queues an operation. `then` runs when it has completed, and must not sleep.
pub fn submit(op: Op, then: impl FnOnce(Completion) + Send + 'static) -> Ticket {
    hostio::submit(op, move |mut done: Completion| {
        done.result = done.result.map_err(check_error);
        then(done);
    })
}

fn call(request: Request, [first, second, third]: [u64; 3], max: usize) -> Result<usize> {
    let result = host::call(Call::Socket, [request as u64, first, second, third], max as u64);
    result.map(|count| count as usize).map_err(|error| check_error(error.into()))
}

pub struct HostSocket {
    number: u32,
    pub family: Family,
    /// How many receives or accepts have been started, and how many have completed.
    expected: AtomicU64,
    arrived: AtomicU64,
    closes_at_once: AtomicBool,
}

impl HostSocket {
    pub fn open(family: Family, kind: u32) -> Result<Arc<Self>> {
        Self::adopt(call(Request::Open, [family as u64, kind.into(), 0], i32::MAX as usize)?, family)
    }

    /// Takes over a descriptor that the host says is new.
    pub fn adopt(number: usize, family: Family) -> Result<Arc<Self>> {
        let is_possible = (CONTROLLING_TERMINAL..=i32::MAX as u64).contains(&(number as u64));
        if is_possible && OPEN.lock().insert(number as u32) {
            let (expected, arrived, closes_at_once) = Default::default();
            Ok(Arc::new(Self { number: number as u32, family, expected, arrived, closes_at_once }))
        } else {
            Err(EIO.because("the host gave a descriptor that is not new"))
        }
    }

    pub fn fd(&self) -> Fd {
        Fd(self.number)
    }

    /// Like [`submit`], for a receive or an accept.
    pub fn expect(self: &Arc<Self>, op: Op, then: impl FnOnce(Completion) + Send + 'static) -> Ticket {
        self.expected.fetch_add(1, Relaxed);
        let socket = self.clone();
        submit(op, move |done| {
            then(done);
            socket.arrived.fetch_add(1, Release);
        })
    }

    /// How many receives or accepts have completed, unless none is in flight.
    pub fn arrivals(&self) -> Option<u64> {
        Some(self.arrived.load(Acquire)).filter(|&arrived| arrived < self.expected.load(Relaxed))
    }

    /// Makes the closing an exit of its own, so that it has happened when the socket has been dropped.
    pub fn close_at_once(&self) {
        self.closes_at_once.store(true, Relaxed);
    }

    /// The host's word, which is good only for deciding how to wait.
    pub fn poll(&self, wanted: Events) -> Events {
        let found = call(Request::Poll, [self.number.into(), wanted.bits().into(), 0], u16::MAX.into());
        Events::from_bits_truncate(found.unwrap_or(0) as u32)
    }

    fn tell(&self, request: Request, bytes: &[u8], option: u64) -> Result<()> {
        host::put(0, bytes);
        call(request, [self.number.into(), bytes.len() as u64, option], 0).map(drop)
    }

    fn ask(&self, request: Request, room: usize, option: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; call(request, [self.number.into(), room as u64, option], room)?];
        host::get(0, &mut bytes);
        Ok(bytes)
    }

    /// The caller must hold no spin lock.
    pub fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        let address = self.family.parse_for_binding(address)?;
        if (1..FIRST_UNPRIVILEGED_PORT).contains(&address.port()) && !task.process.credentials().is_root() {
            return Err(EACCES.because("only root may bind to a port below 1024"));
        }
        let attempt = || self.tell(Request::Bind, &address::encode(address), 0);
        match attempt() {
            // The socket that has the port may be one whose closing is still queued, behind a cancellation.
            Err(error) if error.errno == EADDRINUSE => {
                hostio::flush();
                hostio::flush();
                attempt()
            }
            result => result,
        }
    }

    pub fn listen(&self, backlog: usize) -> Result<()> {
        call(Request::Listen, [self.number.into(), backlog as u64, 0], 0).map(drop)
    }

    pub fn stop_listening(&self) -> Result<()> {
        self.tell(Request::StopListening, &[], 0)
    }

    pub fn connect(&self, peer: SocketAddr) -> Result<()> {
        self.tell(Request::Connect, &address::encode(peer), 0)
    }

    pub fn disconnect(&self) -> Result<()> {
        self.tell(Request::Connect, &address::UNSPECIFIED, 0)
    }

    pub fn local_address(&self) -> Result<SocketAddr> {
        self.family.check(&self.ask(Request::LocalAddress, MAX_ADDRESS, 0)?)
    }

    pub fn peer_address(&self) -> Result<SocketAddr> {
        self.family.check(&self.ask(Request::PeerAddress, MAX_ADDRESS, 0)?)
    }

    pub fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.tell(Request::SetOption, value, u64::from(level) << 32 | u64::from(name))
    }

    /// The value has at most `room` bytes, which are unchecked.
    pub fn get_option(&self, level: u32, name: u32, room: usize) -> Result<Vec<u8>> {
        self.ask(Request::GetOption, room, u64::from(level) << 32 | u64::from(name))
    }

    /// Takes the error that the host holds for the socket, if any.
    pub fn take_error(&self) -> Result<()> {
        use linux_raw_sys::net::{SO_ERROR, SOL_SOCKET};
        let value = self.get_option(SOL_SOCKET, SO_ERROR, size_of::<u32>())?;
        match value.first_chunk().map_or(u32::MAX, |&bytes| u32::from_ne_bytes(bytes)) {
            0 => Ok(()),
            number => Err(check_error(Errno(number.try_into().unwrap_or(0)).because("so says the host"))),
        }
    }

    /// Answers `CountUnread` or `CountUnsent`.
    pub fn count(&self, request: Request) -> Result<usize> {
        call(request, [self.number.into(), 0, 0], i32::MAX as usize)
    }
}

impl Drop for HostSocket {
    fn drop(&mut self) {
        OPEN.lock().remove(&self.number);
        if *self.closes_at_once.get_mut() {
            // If the host does not, the peer only waits.
            let _ = call(Request::Close, [self.number.into(), 0, 0], 0);
        } else {
            submit(Op::Close { fd: self.fd() }, drop);
        }
    }
}
