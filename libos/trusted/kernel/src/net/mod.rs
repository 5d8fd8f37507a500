//! Sockets: what all families share, from the system calls down to the [`Socket`] trait.

mod control;
mod inet;
pub mod interfaces;
pub mod message;
mod netlink;
pub mod options;
pub mod resolver;
pub mod syscalls;
mod unix;

use control::Ancillary;
pub use inet::{EPHEMERAL, FIRST_UNPRIVILEGED, MTU, configure, finish_sending, host_loopback_used, hurry, report_xdp};
use linux_raw_sys::net as linux;
pub use netlink::mailbox_of;
use occlum_fs::Kind;
use options::Options;

use crate::arg::{Sink, Source, flags};
use crate::prelude::*;
use crate::vfs::{Blocking, Events, File, Io, Metadata, OpenFile};

/// The bytes of a `sockaddr`, which only its family understands.
type Address = Vec<u8>;

const NO_CONNECTIONS: Error = EOPNOTSUPP.because("a datagram socket takes no connections");
const NOTHING_URGENT: Error = EINVAL.because("no out-of-band byte is waiting, or it is in line");
const NO_SUCH_REQUEST: Error = ENOTTY.because("the socket has no such request");

flags! {
    pub struct MessageFlags {
        const OOB = linux::MSG_OOB;
        const PEEK = linux::MSG_PEEK;
        const CTRUNC = linux::MSG_CTRUNC;
        const TRUNC = linux::MSG_TRUNC;
        const DONTWAIT = linux::MSG_DONTWAIT;
        const WAITALL = linux::MSG_WAITALL;
        const NOSIGNAL = linux::MSG_NOSIGNAL;
        const ERRQUEUE = linux::MSG_ERRQUEUE;
        const MORE = linux::MSG_MORE;
        const FASTOPEN = 0x2000_0000;
        const WAITFORONE = 0x1_0000;
        const CMSG_CLOEXEC = linux::MSG_CMSG_CLOEXEC;
    }
}

/// The circumstances of one send or receive.
#[derive(Clone, Copy)]
struct Transfer<'a> {
    task: &'a Task,
    flags: MessageFlags,
    blocking: Blocking,
}

#[derive(Default)]
struct Received {
    /// The bytes that were stored.
    length: usize,
    /// The bytes of the message that did not fit.
    truncated: usize,
    sender: Address,
    ancillary: Ancillary,
}

impl Received {
    /// Stores an out-of-band byte, if there is room.
    fn urgent(byte: u8, sink: &mut dyn Sink) -> Result<Self> {
        sink.put(&[byte]).map(|length| Self { length, truncated: 1 - length, ..Self::default() })
    }
}

/// One socket of some family. Its `Drop` is the last `close`.
trait Socket: core::any::Any + Send + Sync {
    fn options(&self) -> &Options;

    /// The value of an option that [`Options`] does not hold.
    fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>>;

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()>;

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()>;

    fn listen(&self, task: &Task, backlog: usize) -> Result<()>;

    fn connect(&self, task: &Task, address: &[u8], blocking: Blocking) -> Result<()>;

    /// Also gives the peer's address, which a connection that has been reset no longer has.
    fn accept(&self, task: &Task, blocking: Blocking) -> Result<(Box<dyn Socket>, Address)>;

    fn shut_down(&self, reading: bool, writing: bool) -> Result<()>;

    fn local_address(&self) -> Result<Address>;

    fn peer_address(&self) -> Result<Address>;

    /// `to` is empty if the call names no address.
    fn send(&self, transfer: Transfer, source: &mut dyn Source, to: &[u8], ancillary: Ancillary) -> Result<usize>;

    fn receive(&self, transfer: Transfer, sink: &mut dyn Sink) -> Result<Received>;

    fn poll(&self) -> Events;

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2];

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize>;

    /// See [`File::urgent_queue`].
    fn urgent_queue(&self) -> Option<&WaitQueue> {
        None
    }
}

struct SocketFile {
    socket: Box<dyn Socket>,
    metadata: SpinLock<Metadata>,
}

impl SocketFile {
    fn new(task: &Task, socket: Box<dyn Socket>) -> Self {
        Self { socket, metadata: SpinLock::new(Metadata::pseudo(task, Kind::Socket, 0o777)) }
    }
}

fn socket_of(file: &OpenFile) -> Result<&dyn Socket> {
    file.downcast::<SocketFile>().map(|file| &*file.socket).ok_or(ENOTSOCK.because("the file is not a socket"))
}

impl<'a> Transfer<'a> {
    /// `timeout` is in nanoseconds, if there is one.
    fn new(io: &Io<'a>, flags: MessageFlags, timeout: Option<u64>) -> Self {
        let blocking = match timeout {
            _ if io.is_nonblocking() || flags.contains(MessageFlags::DONTWAIT) => Blocking::None,
            Some(timeout) => Blocking::Until(Deadline::after(timeout)),
            None => Blocking::Until(Deadline::NEVER),
        };
        Self { task: io.task, flags, blocking }
    }

    fn sending(socket: &dyn Socket, io: &Io<'a>, flags: MessageFlags) -> Self {
        Self::new(io, flags, socket.options().get().send_timeout)
    }

    fn receiving(socket: &dyn Socket, io: &Io<'a>, flags: MessageFlags) -> Self {
        Self::new(io, flags, socket.options().get().receive_timeout)
    }

    fn waits(&self) -> bool {
        self.blocking != Blocking::None
    }

    fn refuse_error_queue(&self) -> Result<()> {
        if self.flags.contains(MessageFlags::ERRQUEUE) { Err(EAGAIN.because("no errors are queued")) } else { Ok(()) }
    }
}

impl File for SocketFile {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        if sink.remaining() == 0 {
            return Ok(0);
        }
        Ok(self.socket.receive(Transfer::receiving(&*self.socket, io, MessageFlags::empty()), sink)?.length)
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        let transfer = Transfer::sending(&*self.socket, io, MessageFlags::empty());
        self.socket.send(transfer, source, &[], Ancillary::default())
    }

    fn poll(&self, _task: &Task) -> Events {
        self.socket.poll()
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.socket.wait_queues(interest)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        match self.socket.ioctl(task, request, argument) {
            Err(NO_SUCH_REQUEST) => interfaces::ioctl(task, request, argument),
            result => result,
        }
    }

    fn urgent_queue(&self) -> Option<&WaitQueue> {
        self.socket.urgent_queue()
    }

    fn own_metadata(&self) -> Option<&SpinLock<Metadata>> {
        Some(&self.metadata)
    }

    fn name(&self) -> Vec<u8> {
        alloc::format!("socket:[{}]", self.metadata().attr.ino).into_bytes()
    }
}
