//! A socket of the host's, and the calls on it that do not wait.
//!
//! Only the host ever supplies its descriptor, and no SIP sees it. Each operation in flight keeps its socket alive, so
//! the number is not closed, and so not reused, while anything can still name it.

use alloc::collections::BTreeSet;
use core::net::SocketAddr;

use linux_raw_sys::errno as linux;
use occlum_abi::call::Call;
use occlum_abi::descriptor::CONTROLLING_TERMINAL;
use occlum_abi::socket::Request;
use occlum_platform::host;
use spin::Once;

use super::Protocol;
use super::address::{self, Family};
use super::quota::{Owner, Quota, Unit};
use crate::hostio::{self, Completion, Fd, Op, Ticket};
use crate::net::syscalls::MAX_ADDRESS;
use crate::prelude::*;
use crate::time::SECOND;

static OPEN: SpinLock<BTreeSet<u32>> = SpinLock::new(BTreeSet::new());
/// The ports of closed sockets that the host has yet to close too, each with its descriptor.
static RETIRING: SpinLock<BTreeSet<(u16, u32)>> = SpinLock::new(BTreeSet::new());
static RETIRED: WaitQueue = WaitQueue::new();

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

/// The right to one more descriptor of the host's.
pub fn reserve_descriptor(owner: &Owner) -> Result<Unit> {
    static DESCRIPTORS: Quota = Quota::new();
    static LIMIT: Once<usize> = Once::new();
    // A host that lies only makes sockets run out sooner or later than they need.
    let limit = *LIMIT.try_call_once(|| call(Request::CountDescriptors, [0; 3], i32::MAX as usize))?;
    let none_left = ENFILE.because("the host's remaining descriptors are kept for processes that hold fewer");
    DESCRIPTORS.take(owner, limit).ok_or(none_left)
}

/// Waits, briefly, for the host to close the closed sockets that had `port`. Returns whether there were any, and it
/// has.
pub fn await_release(port: u16) -> bool {
    let is_free = || RETIRING.lock().range((port, 0)..=(port, u32::MAX)).next().is_none().then_some(());
    is_free().is_none() && RETIRED.wait_uninterruptibly(Deadline::after(SECOND), is_free).is_some()
}

pub struct HostSocket {
    number: u32,
    pub family: Family,
    /// Given back once the host has closed it.
    unit: Option<Unit>,
    retiring_port: Once<u16>,
}

impl HostSocket {
    pub fn open(family: Family, protocol: Protocol, owner: &Owner) -> Result<Arc<Self>> {
        use linux_raw_sys::net::{SOCK_DGRAM, SOCK_STREAM};
        let (unit, kind) =
            (reserve_descriptor(owner)?, if protocol == Protocol::Tcp { SOCK_STREAM } else { SOCK_DGRAM });
        Self::adopt(call(Request::Open, [family as u64, kind.into(), 0], i32::MAX as usize)?, family, unit)
    }

    /// Takes over a descriptor that the host says is new.
    pub fn adopt(number: usize, family: Family, unit: Unit) -> Result<Arc<Self>> {
        let is_possible = (CONTROLLING_TERMINAL..=i32::MAX as u64).contains(&(number as u64));
        if is_possible && OPEN.lock().insert(number as u32) {
            Ok(Arc::new(Self { number: number as u32, family, unit: Some(unit), retiring_port: Once::new() }))
        } else {
            Err(EIO.because("the host gave a descriptor that is not new"))
        }
    }

    pub fn fd(&self) -> Fd {
        Fd(self.number)
    }

    /// Notes that the program is done with the socket, which has `port`.
    pub fn retire(&self, port: u16) {
        RETIRING.lock().insert((*self.retiring_port.call_once(|| port), self.number));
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

    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        self.tell(Request::Bind, &address::encode(address), 0)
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

    pub fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.tell(Request::SetOption, value, u64::from(level) << 32 | u64::from(name))
    }

    /// The value has at most `room` bytes, which are unchecked.
    pub fn get_option(&self, level: u32, name: u32, room: usize) -> Result<Vec<u8>> {
        self.ask(Request::GetOption, room, u64::from(level) << 32 | u64::from(name))
    }

    /// Decides whether the peer sees a reset or an orderly end when the socket is closed, also by a kill.
    pub fn reset_on_close(&self, resets: bool) {
        use linux_raw_sys::net::{SO_LINGER, SOL_SOCKET};
        // The host can end the connection as it likes anyway.
        let _ = self.set_option(SOL_SOCKET, SO_LINGER, bytemuck::bytes_of(&[i32::from(resets), 0]));
    }

    /// Asks the host to make room for `bytes` more.
    pub fn enlarge_send_buffer(&self, bytes: usize) {
        // If it does not, they only wait for the peer.
        let _ = call(Request::EnlargeSendBuffer, [self.number.into(), bytes as u64, 0], 0);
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
        let (unit, retiring) = (self.unit.take(), self.retiring_port.get().map(|&port| (port, self.number)));
        submit(Op::Close { fd: self.fd() }, move |_| {
            drop(unit);
            if retiring.is_some_and(|retiring| RETIRING.lock().remove(&retiring)) {
                RETIRED.notify();
            }
        });
    }
}
