//! Sending on a Unix socket.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::gc::Parcel;
use super::urgent::Mark;
use super::{Endpoint, Kind, NO_URGENT_DATA, NOT_CONNECTED, Name, State};
use crate::account::Charge;
use crate::arg::Source;
use crate::net::control::{Ancillary, Identity};
use crate::net::{MessageFlags, Transfer};
use crate::prelude::*;
use crate::sched::{self, Observer};
use crate::vfs::{Queues, expect_whole, progress_or, signal_broken_pipe};

/// What a message costs its sender beyond its bytes: about as much as in Linux.
const OVERHEAD: usize = 768;
/// What keeping track of a file in flight takes.
const FILE_COST: usize = 128;
/// The most bytes of a stream in one message.
const MAX_PIECE: usize = 32 << 10;
/// How many datagrams wait for a receiver before those who are not its peer must wait too.
const MAX_DATAGRAMS: usize = 512;

const BROKEN: Error = EPIPE.because("the socket is shut down, or its peer is gone");

/// The part of a socket that its messages refer to.
#[derive(Default)]
pub struct Account {
    /// How much of the send buffer they take up.
    pub used: AtomicUsize,
    /// The use at or below which the socket is writable, as of its last send.
    low_water: AtomicUsize,
    pub queues: Queues,
}

/// Hears that the socket's peer has room again.
impl Observer for Account {
    fn notify(self: Arc<Self>) {
        self.queues.writable.notify();
    }
}

pub struct Message {
    pub bytes: Vec<u8>,
    /// How many of them a stream's reader has taken.
    pub consumed: usize,
    pub mark: Option<Mark>,
    pub sender: Name,
    pub identity: Identity,
    pub parcel: Option<Arc<Parcel>>,
    account: Arc<Account>,
    /// To the sending process.
    _charge: Charge,
}

impl Drop for Message {
    fn drop(&mut self) {
        let cost = self.bytes.len() + OVERHEAD;
        if self.account.used.fetch_sub(cost, SeqCst) - cost <= self.account.low_water.load(Relaxed) {
            self.account.queues.writable.notify();
        }
    }
}

impl State {
    pub(super) fn check_accepts(&self, sender: &Endpoint) -> Result<()> {
        match self.peer.is_none() || self.is_connected_to(sender) {
            true => Ok(()),
            false => Err(EPERM.because("that socket is connected to another")),
        }
    }

    pub(super) fn is_full_for(&self, sender: &Endpoint) -> bool {
        self.messages.len() > MAX_DATAGRAMS && !self.is_connected_to(sender)
    }
}

impl Endpoint {
    pub(super) fn send(
        self: &Arc<Self>,
        transfer: Transfer,
        source: &mut dyn Source,
        to: &[u8],
        mut ancillary: Ancillary,
    ) -> Result<usize> {
        if transfer.flags.contains(MessageFlags::OOB) {
            if self.kind != Kind::Stream {
                return Err(NO_URGENT_DATA);
            }
            // A mark is dropped under its endpoint's lock, which files must not be.
            if source.remaining() <= usize::from(!ancillary.files.is_empty()) {
                return Err(EOPNOTSUPP.because("there is no byte to send out of band, or none to carry the files"));
            }
        }
        let peer = self.peer();
        match self.kind {
            Kind::Stream if to.is_empty() => {
                self.send_stream(transfer, source, &*peer.ok_or(NOT_CONNECTED)?, &mut ancillary)
            }
            Kind::Stream if peer.is_some() => Err(EISCONN.because("a stream's send takes no address")),
            Kind::Stream => Err(EOPNOTSUPP.because("a stream's send takes no address")),
            Kind::Datagram if !to.is_empty() => {
                let receiver = Name::parse(to)?.find(transfer.task, self.kind)?;
                self.send_whole(transfer, source, &receiver, &mut ancillary)
            }
            Kind::Datagram | Kind::SeqPacket => {
                let result = self.send_whole(transfer, source, &*peer.ok_or(NOT_CONNECTED)?, &mut ancillary);
                if result.is_err_and(|error| error.errno == ECONNREFUSED) {
                    self.set_peer(None);
                }
                result
            }
        }
    }

    fn send_stream(
        &self,
        transfer: Transfer,
        source: &mut dyn Source,
        peer: &Self,
        ancillary: &mut Ancillary,
    ) -> Result<usize> {
        let (mut done, urgent_bytes) = (0, usize::from(transfer.flags.contains(MessageFlags::OOB)));
        let mut result = if self.state.lock().writing_shut { Err(BROKEN) } else { Ok(()) };
        while result.is_ok() && source.remaining() > 0 {
            // Two pieces fit in the buffer, so that the reader can start on the first.
            let ordinary = source.remaining() - urgent_bytes;
            let length = ordinary.clamp(1, MAX_PIECE).min(self.options.get().send_buffer / 2 - 64);
            result = self
                .compose(transfer, source, length, ancillary)
                .and_then(|mut message| {
                    message.mark = (ordinary == 0).then_some(Mark::Urgent);
                    peer.deliver(self, &mut Some(message))
                })
                .map(|()| done += length)
                .and_then(|()| sched::give_way());
        }
        progress_or(done, result).inspect_err(|error| {
            if !transfer.flags.contains(MessageFlags::NOSIGNAL) {
                signal_broken_pipe(transfer.task, error);
            }
        })
    }

    fn send_whole(
        self: &Arc<Self>,
        transfer: Transfer,
        source: &mut dyn Source,
        receiver: &Self,
        ancillary: &mut Ancillary,
    ) -> Result<usize> {
        self.state.lock().take_error()?;
        self.bind_if_needed(transfer.task)?;
        let length = source.remaining();
        if length > self.options.get().send_buffer - 32 {
            return Err(EMSGSIZE.because("the message is larger than the send buffer"));
        }
        let mut message = Some(self.compose(transfer, source, length, ancillary)?);
        transfer.blocking.retry(transfer.task, &receiver.room, || receiver.deliver(self, &mut message))?;
        Ok(length)
    }

    /// Waits for room in the send buffer, and makes a message of `length` bytes and of the files in `ancillary`.
    fn compose(
        &self,
        transfer: Transfer,
        source: &mut dyn Source,
        length: usize,
        ancillary: &mut Ancillary,
    ) -> Result<Message> {
        let sender = transfer.blocking.retry(transfer.task, &self.account.queues.writable, || {
            let size = self.options.get().send_buffer;
            self.account.low_water.store(size / 4, SeqCst);
            let state = self.state.lock();
            match self.account.used.load(SeqCst) {
                _ if state.writing_shut => Err(BROKEN),
                used if used >= size => Err(EAGAIN.because("the send buffer is full")),
                _ => Ok(state.name.clone()),
            }
        })?;
        let cost = length + OVERHEAD + ancillary.files.len() * FILE_COST;
        let _charge = transfer.task.charge(cost).map_err(|error| ENOBUFS.because(error.reason))?;
        let mut bytes = vec![0; length];
        expect_whole(source.take(&mut bytes), length)?;
        let parcel = Parcel::pack(transfer.task, core::mem::take(&mut ancillary.files))?;
        let identity = ancillary.identity.unwrap_or_else(|| Identity::real(transfer.task));
        self.account.used.fetch_add(length + OVERHEAD, SeqCst);
        Ok(Message { bytes, consumed: 0, mark: None, sender, identity, parcel, account: self.account.clone(), _charge })
    }

    /// Moves `message` to this socket's queue. On failure the caller keeps it.
    fn deliver(&self, sender: &Self, message: &mut Option<Message>) -> Result<()> {
        let mut state = self.state.lock();
        if state.is_closed && self.kind == Kind::Datagram {
            return Err(ECONNREFUSED.because("the receiver is closed"));
        }
        state.check_accepts(sender)?;
        if state.reading_shut {
            return Err(BROKEN);
        }
        if state.is_full_for(sender) {
            return Err(EAGAIN.because("the receiver's queue is full"));
        }
        let is_urgent = message.as_ref().is_some_and(|message| message.mark.is_some());
        if is_urgent {
            state.expect_urgent();
        }
        state.messages.extend(message.take());
        drop(state);
        if is_urgent {
            self.urgent.notify();
        }
        self.account.queues.readable.notify();
        Ok(())
    }
}
