//! Sending datagrams.
//!
//! A send waits for the host's answer until the socket has a run of successes behind it, and again after any error.
//! Otherwise it is only queued, and its error goes to the socket's next call if the socket is connected.

use core::net::SocketAddr;

use linux_raw_sys::net::{MSG_DONTWAIT, MSG_NOSIGNAL};

use super::receive::OVERHEAD;
use super::{Endpoint, State, control};
use crate::hostio::{self, Buffer, Op};
use crate::ipc::expect_whole;
use crate::mm::{self, Source};
use crate::net::control::Message;
use crate::net::inet::address::{encode, is_loopback};
use crate::net::inet::departure::Departure;
use crate::net::inet::loopback::{self, Delivery, Place};
use crate::net::inet::{BROKEN, FULL, NO_URGENT_DATA, host};
use crate::net::{MessageFlags, Transfer};
use crate::prelude::*;

const SUCCESSES_BEFORE_QUEUEING: usize = 16;
/// The most memory that a socket's sends in flight take.
const MAX_UNSENT: usize = 256 << 10;
/// What fits in a packet after the headers.
const MAX_V4_SIZE: usize = 65_507;
const MAX_V6_SIZE: usize = 65_527;

pub struct Outgoing {
    bytes: Vec<u8>,
    /// As the call names it.
    to: Option<SocketAddr>,
    control: Vec<u8>,
}

impl State {
    pub fn is_writable(&self) -> bool {
        self.unsent < MAX_UNSENT / 2
    }
}

impl Endpoint {
    pub(super) fn send(
        self: &Arc<Self>,
        transfer: Transfer,
        source: &mut dyn Source,
        to: &[u8],
        messages: &[Message],
    ) -> Result<usize> {
        if transfer.flags.contains(MessageFlags::OOB) {
            return Err(NO_URGENT_DATA);
        }
        let to = (!to.is_empty()).then(|| self.parse_destination(to)).transpose()?;
        if to.is_some_and(|to| to.port() == 0) {
            return Err(EINVAL.because("nothing can be sent to port 0"));
        }
        let control = control::for_host(messages)?;
        self.wait_for_room(transfer)?;

        let mut state = self.state.lock();
        let mut outgoing = state.unfinished.take().unwrap_or(Outgoing { bytes: Vec::new(), to, control });
        let destination = outgoing.to.or(state.peer).ok_or(EDESTADDRREQ.because("the socket has no peer"))?;
        drop(state);
        let (held, length) = (outgoing.bytes.len(), source.remaining());
        if held + length > if destination.ip().to_canonical().is_ipv4() { MAX_V4_SIZE } else { MAX_V6_SIZE } {
            return Err(EMSGSIZE.because("the datagram does not fit in a packet"));
        }
        mm::ensure_available(held + length)?;
        outgoing.bytes.resize(held + length, 0);
        expect_whole(source.take(&mut outgoing.bytes[held..]), length)?;
        if transfer.flags.contains(MessageFlags::MORE) {
            self.state.lock().unfinished = Some(outgoing);
        } else {
            self.transmit(&outgoing, destination)?;
        }
        Ok(length)
    }

    fn wait_for_room(self: &Arc<Self>, transfer: Transfer) -> Result<()> {
        // Programs do not expect a burst to fill the buffer of a socket whose packets leave at once.
        if self.state.lock().unsent >= MAX_UNSENT {
            hostio::flush();
        }
        transfer.patience.retry(transfer.task, &self.queues.writable, || {
            self.take_error()?;
            match &*self.state.lock() {
                state if state.writing_shut => Err(BROKEN),
                state if state.unsent >= MAX_UNSENT => Err(FULL),
                _ => Ok(()),
            }
        })
    }

    fn message(&self, outgoing: &Outgoing, flags: u32) -> Result<Op> {
        Ok(Op::SendMsg {
            fd: self.host.fd(),
            data: Buffer::from_bytes(&outgoing.bytes)?,
            range: 0..outgoing.bytes.len(),
            address: outgoing.to.map(encode).unwrap_or_default(),
            control: outgoing.control.clone(),
            flags: flags | MSG_NOSIGNAL,
        })
    }

    fn transmit(self: &Arc<Self>, outgoing: &Outgoing, destination: SocketAddr) -> Result<()> {
        let receiver = loopback::find(Place::Datagrams, destination);
        let state = self.state.lock();
        let is_proven = state.successes >= SUCCESSES_BEFORE_QUEUEING;
        // If nothing has the port, it is this socket that hears of the datagram.
        let refused = state.place().filter(|_| state.peer.is_some() && is_loopback(destination.ip()));
        drop(state);
        if is_proven && receiver.is_none() {
            return self.queue(outgoing);
        }
        let _delivery = Delivery::to(receiver.or(refused));
        let result = hostio::run(self.message(outgoing, MSG_DONTWAIT)?).result.map_err(host::check_error);
        let mut state = self.state.lock();
        state.successes = if result.is_ok() { state.successes + 1 } else { 0 };
        let has_port = state.residence.is_some();
        drop(state);
        if !has_port {
            self.note_port()?;
        }
        match result {
            Err(error) if error.errno == EAGAIN => self.queue(outgoing),
            result => result.map(drop),
        }
    }

    fn queue(self: &Arc<Self>, outgoing: &Outgoing) -> Result<()> {
        let op = self.message(outgoing, 0)?;
        let (endpoint, departure, size) = (self.clone(), Departure::new(), outgoing.bytes.len() + OVERHEAD);
        self.state.lock().unsent += size;
        host::submit(op, move |done| {
            endpoint.sent(size, done.result.err());
            drop(departure);
        });
        Ok(())
    }

    fn sent(&self, size: usize, error: Option<Error>) {
        let mut state = self.state.lock();
        let was_writable = state.is_writable();
        state.unsent -= size;
        if error.is_some() {
            state.successes = 0;
        }
        let error = error.filter(|_| state.peer.is_some());
        state.error = error.or(state.error);
        let is_writable = state.is_writable();
        drop(state);
        if error.is_some() {
            self.queues.notify_both();
        } else if is_writable && !was_writable {
            self.queues.writable.notify();
        }
    }
}
