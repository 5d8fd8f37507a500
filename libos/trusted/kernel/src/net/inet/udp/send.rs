//! Sending datagrams.
//!
//! A send to the host waits for its answer until the socket has a run of successes behind it, and again after any
//! error. Otherwise it is only queued, and its error goes to the socket's next call if the socket is connected.

use core::net::SocketAddr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::MSG_DONTWAIT;

use super::control::Header;
use super::receive::{Datagram, OVERHEAD};
use super::{Endpoint, State, control};
use crate::account::Charge;
use crate::arg::Source;
use crate::hostio::{self, Buffer, Op};
use crate::net::control::{self as messages, Message};
use crate::net::inet::address::encode;
use crate::net::inet::linger::Linger;
use crate::net::inet::ports::{self, Found};
use crate::net::inet::{ALLOWANCE, BROKEN, FULL, NO_URGENT_DATA, Protocol, host, policy};
use crate::net::interfaces::INDEX;
use crate::net::{MessageFlags, Transfer};
use crate::prelude::*;
use crate::process::trace;
use crate::vfs::expect_whole;

const SUCCESSES_BEFORE_QUEUEING: usize = 16;
/// The most memory that a socket's sends in flight take.
const MAX_UNSENT: usize = 256 << 10;
/// The most sends in flight of all sockets, so that they leave most of the shared memory and of the rings to others.
const MAX_QUEUED: usize = 1024;
/// What fits in a packet after the headers.
const MAX_V4_SIZE: usize = 65_507;
const MAX_V6_SIZE: usize = 65_527;
/// As in Linux.
const MAX_SEGMENTS: usize = 128;

const IMPOSSIBLE_FIELD: Error = EINVAL.because("a hop limit or a traffic class is out of range");

static QUEUED: AtomicUsize = AtomicUsize::new(0);

pub struct Outgoing {
    bytes: Vec<u8>,
    /// In canonical form.
    to: SocketAddr,
    control: Vec<u8>,
    segment_size: Option<usize>,
    /// For what is beyond the socket's allowance.
    charge: Charge,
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
        let (control, segment_size) = (control::for_host(messages)?, control::segment_size(messages)?);
        self.wait_for_room(transfer)?;

        let mut state = self.state.lock();
        let (unfinished, peer) = (state.unfinished.take(), state.peer);
        drop(state);
        let mut outgoing = match unfinished {
            Some(outgoing) => outgoing,
            None => {
                let to = to.or(peer).ok_or(EDESTADDRREQ.because("the socket has no peer"))?;
                let charge = Charge::none(&transfer.task.process.account);
                Outgoing { bytes: Vec::new(), to, control, segment_size, charge }
            }
        };
        let (held, length) = (outgoing.bytes.len(), source.remaining());
        if held + length > if outgoing.to.is_ipv4() { MAX_V4_SIZE } else { MAX_V6_SIZE } {
            return Err(EMSGSIZE.because("the datagram does not fit in a packet"));
        }
        outgoing.charge.resize((held + length).saturating_sub(ALLOWANCE)).map_err(|it| ENOBUFS.because(it.reason))?;
        outgoing.bytes.reserve_exact(length);
        outgoing.bytes.resize(held + length, 0);
        expect_whole(source.take(&mut outgoing.bytes[held..]), length)?;
        self.ensure_port(outgoing.to)?;
        if transfer.flags.contains(MessageFlags::MORE) {
            self.state.lock().unfinished = Some(outgoing);
        } else if let Some(size) = outgoing.segment_size.filter(|&size| size < held + length) {
            self.dispatch_segments(transfer.task, &outgoing, size)?;
        } else {
            self.dispatch(transfer.task, outgoing)?;
        }
        Ok(length)
    }

    fn wait_for_room(self: &Arc<Self>, transfer: Transfer) -> Result<()> {
        // Programs do not expect a burst to fill the buffer of a socket whose packets leave at once.
        if self.state.lock().unsent >= MAX_UNSENT {
            hostio::flush();
        }
        transfer.blocking.retry(transfer.task, &self.queues.writable, || {
            self.take_error()?;
            match &*self.state.lock() {
                state if state.writing_shut => Err(BROKEN),
                state if state.unsent >= MAX_UNSENT => Err(FULL),
                _ => Ok(()),
            }
        })
    }

    fn dispatch_segments(self: &Arc<Self>, task: &Task, whole: &Outgoing, size: usize) -> Result<()> {
        if whole.bytes.len() > MAX_SEGMENTS * size {
            return Err(EINVAL.because("a send has too many segments"));
        }
        whole.bytes.chunks(size).try_for_each(|part| {
            let (control, charge) = (whole.control.clone(), Charge::none(&task.process.account));
            self.dispatch(task, Outgoing { bytes: part.to_vec(), to: whole.to, control, segment_size: None, charge })
        })
    }

    fn dispatch(self: &Arc<Self>, task: &Task, outgoing: Outgoing) -> Result<()> {
        let to = outgoing.to;
        let sent = messages::parse(&outgoing.control)?;
        if to.ip().is_loopback() {
            let (mut sender, (chosen, _)) = (self.common.address_inside(to), control::chosen_way(&sent, to.ip()));
            sender.set_ip(chosen.filter(|ip| ip.is_loopback() && ip.is_ipv4() == to.is_ipv4()).unwrap_or(sender.ip()));
            match ports::find::<Self>(Protocol::Udp, sender, to) {
                Found::Socket(receiver) => {
                    let (hop_limit, class) = control::fields(&self.common, &sent, to.ip()).ok_or(IMPOSSIBLE_FIELD)?;
                    let header = || Header { destination: to.ip(), interface: INDEX, hop_limit, class };
                    let messages = control::describe(header, &receiver.common);
                    receiver.deliver(Datagram { bytes: outgoing.bytes, sender, messages }, 0);
                    return Ok(());
                }
                Found::Refusal => {
                    return self.refuse(to, ECONNREFUSED.because("the SIP at that port has another peer"));
                }
                Found::Nothing => {}
            }
        }
        let Some(way) = self.way_out(to) else {
            trace::note(task, format_args!("a datagram for {to} is dropped: {}", policy::NOT_REACHED.reason));
            return self.refuse(to, policy::NOT_REACHED);
        };
        if self.send_fast(way.address, &sent, &outgoing.bytes) {
            return Ok(());
        }
        let mut state = self.state.lock();
        if way.is_reached {
            state.note_asked(to.port());
        }
        let is_proven = state.successes >= SUCCESSES_BEFORE_QUEUEING;
        let needs_address = !(state.is_connected_on_host && state.peer == Some(to));
        drop(state);
        self.transmit(outgoing, needs_address.then_some(way.address), is_proven)
    }

    /// As with an ICMP message, the send succeeds, and only a socket that is connected to `destination` hears more.
    fn refuse(&self, destination: SocketAddr, error: Error) -> Result<()> {
        let mut state = self.state.lock();
        if state.peer == Some(destination) {
            state.error = Some(error);
            drop(state);
            self.queues.notify_both();
        }
        Ok(())
    }

    fn transmit(self: &Arc<Self>, mut outgoing: Outgoing, to: Option<SocketAddr>, is_proven: bool) -> Result<()> {
        let socket = self.expose()?;
        let (data, size) = (Buffer::from_bytes(&outgoing.bytes)?, outgoing.bytes.len() + OVERHEAD);
        let message = |flags| Op::SendMsg {
            fd: socket.fd(),
            data: data.clone(),
            range: 0..data.len(),
            address: to.map(|to| encode(socket.family.express(to))).unwrap_or_default(),
            control: outgoing.control.clone(),
            flags,
        };
        let may_queue = QUEUED.load(Relaxed) < MAX_QUEUED && outgoing.charge.resize(size).is_ok();
        if !(is_proven && may_queue) {
            let result = hostio::run(message(MSG_DONTWAIT)).result.map_err(host::check_error);
            let mut state = self.state.lock();
            state.successes = if result.is_ok() { state.successes + 1 } else { 0 };
            match result {
                Err(Error { errno: EAGAIN, .. }) if may_queue => {}
                Err(Error { errno: EAGAIN, .. }) => return Err(ENOBUFS.because("too many datagrams wait to leave")),
                result => return result.map(drop),
            }
        }
        let (endpoint, op) = (self.clone(), message(0));
        let held = (Linger::new(), outgoing.charge);
        QUEUED.fetch_add(1, Relaxed);
        self.state.lock().unsent += size;
        host::submit(op, move |done| {
            QUEUED.fetch_sub(1, Relaxed);
            endpoint.sent(size, done.result.err());
            drop(held);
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
