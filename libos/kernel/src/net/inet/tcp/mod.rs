//! TCP. A socket's state changes only in [`Endpoint::change`], which then starts whatever operations the new state
//! calls for, and wakes those who wait for it.

mod close;
mod connect;
mod listen;
mod queue;
mod receive;
mod send;
mod socket;

use core::net::SocketAddr;

use listen::Backlog;
use receive::Inbox;
use send::Outbox;
pub use socket::TcpSocket;

use super::host::HostSocket;
use super::loopback::{self, Delivery, Place, Residence};
use crate::hostio::Ticket;
use crate::ipc::{Queues, events_if};
use crate::net::options::Options;
use crate::prelude::*;
use crate::time::Timer;
use crate::vfs::Events;

#[derive(Default)]
enum Phase {
    #[default]
    Unconnected,
    Listening(Backlog),
    /// With the operation that waits for the outcome.
    Connecting(Ticket),
    /// An attempt to connect has failed, and no `connect` has said so yet.
    Refused,
    Connected,
    /// The connection was reset, or timed out.
    Broken,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// What `SO_ERROR` or the next transfer reports, once.
    error: Option<Error>,
    inbox: Inbox,
    outbox: Outbox,
    /// Known for an accepted connection, and otherwise asked for.
    peer: Option<SocketAddr>,
    /// The next `connect` succeeds, since none has reported this connection yet.
    owes_success: bool,
    /// Counts the attempts to connect, so that the outcome of an abandoned one is ignored.
    attempts: u64,
    /// Where the peer is, if it seems to be a socket of this instance.
    twin: Option<Place>,
    residence: Option<Residence>,
    /// No descriptor refers to it any more.
    is_closed: bool,
    orphan_timer: Option<Timer>,
}

impl State {
    fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn place(&self) -> Option<Place> {
        self.residence.as_ref().map(|residence| residence.place)
    }

    fn is_listening(&self) -> bool {
        matches!(self.phase, Phase::Listening(_))
    }

    /// A connection is over once both sides have finished sending.
    fn is_connected(&self) -> bool {
        matches!(self.phase, Phase::Connected) && !(self.inbox.is_finished && self.outbox.is_shut)
    }

    /// Takes over the options that decide when the socket is ready.
    fn follow(&mut self, options: &Options) {
        let values = options.get();
        self.inbox.resize(values.receive_buffer, values.low_water);
        self.outbox.resize(values.send_buffer);
    }

    fn events(&self) -> Events {
        const ENDED: Events = Events::READABLE.union(Events::RDHUP);
        let events = match &self.phase {
            Phase::Unconnected => Events::WRITABLE | Events::HUP,
            Phase::Listening(backlog) => events_if(backlog.is_ready(), Events::READABLE),
            Phase::Connecting(_) => Events::empty(),
            Phase::Refused | Phase::Broken => ENDED | Events::WRITABLE | Events::HUP,
            Phase::Connected => {
                events_if(self.inbox.is_ready(), Events::READABLE)
                    | events_if(self.inbox.has_ended(), ENDED)
                    | events_if(self.outbox.is_shut || self.outbox.is_ready(), Events::WRITABLE)
                    | events_if(self.inbox.has_ended() && self.outbox.is_shut, Events::HUP)
            }
        };
        events | events_if(self.error.is_some(), Events::ERR)
    }

    /// Ends the connection. What has arrived can still be read.
    fn break_off(&mut self, error: Error) {
        // Of a send and a receive in flight, the host gives one the cause, and the other `EPIPE`.
        if matches!(self.phase, Phase::Connected) || self.error.is_some_and(|first| first.errno == EPIPE) {
            self.error = Some(error);
        }
        self.phase = Phase::Broken;
        self.outbox.abandon();
    }
}

/// A socket as its operations in flight see it. It outlives the socket's closing until they have completed.
pub struct Endpoint {
    host: Arc<HostSocket>,
    options: Options,
    state: SpinLock<State>,
    queues: Queues,
}

impl Endpoint {
    fn new(host: Arc<HostSocket>, options: Options, mut state: State) -> Arc<Self> {
        state.follow(&options);
        Arc::new(Self { host, options, state: SpinLock::new(state), queues: Queues::default() })
    }

    /// It does not sleep, and nor may `change`.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.events();
        let result = change(&mut state);
        match state.phase {
            Phase::Listening(_) => self.keep_accepting(&mut state),
            Phase::Connected => {
                self.keep_sending(&mut state);
                self.keep_receiving(&mut state);
            }
            Phase::Broken => self.keep_receiving(&mut state),
            _ => {}
        }
        let news = state.events() - before;
        drop(state);
        if news.intersects(Events::ERR | Events::HUP | Events::RDHUP) {
            self.queues.notify_both();
        } else if news.contains(Events::OUT) {
            self.queues.writable.notify();
        }
        result
    }

    /// Like [`Self::change`], and waits until a peer in this instance has heard of what that sends.
    fn change_and_deliver<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let Some(twin) = self.state.lock().twin else { return self.change(change) };
        let delivery = Delivery::to(Some(twin));
        let result = self.change(change);
        if self.state.lock().outbox.is_holding_back() {
            delivery.call_off();
        }
        loopback::wait_for(|| !self.state.lock().outbox.is_under_way());
        result
    }
}
