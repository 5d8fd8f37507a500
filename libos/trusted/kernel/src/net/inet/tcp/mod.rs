//! TCP. A socket's state changes only in [`Endpoint::change`], which then starts whatever operations the new state
//! calls for, and wakes those who wait for it.

mod close;
mod connect;
mod inside;
mod listen;
mod queue;
mod receive;
mod send;
mod socket;
mod transmit;

use core::net::SocketAddr;

use connect::Attempt;
use linux_raw_sys::net::SO_OOBINLINE;
use listen::Backlog;
use receive::Inbox;
use send::Outbox;
pub use socket::TcpSocket;

use super::host::HostSocket;
use super::{ALLOWANCE, Common, SOCKET_COST};
use crate::account::Charge;
use crate::net::options::Options;
use crate::prelude::*;
use crate::sched::Timer;
use crate::vfs::{Events, Queues, events_if};

#[derive(Default)]
enum Phase {
    #[default]
    Unconnected,
    Listening(Backlog),
    Connecting(Attempt),
    /// An attempt to connect has failed, and no `connect` has said so yet.
    Refused,
    Connected,
    /// The connection was reset, or timed out.
    Broken,
}

/// Who carries a connection's bytes.
enum Link {
    Host,
    /// With the other end, for as long as anything can pass between them.
    Inside(Option<Arc<Endpoint>>),
}

struct State {
    phase: Phase,
    link: Link,
    /// For the socket and its queues. Whoever last accepted it or wrote to it pays.
    charge: Charge,
    /// What `SO_ERROR` or the next transfer reports, once.
    error: Option<Error>,
    inbox: Inbox,
    outbox: Outbox,
    /// Both are canonical. The host is asked for the local address of a connection that it carries.
    peer: Option<SocketAddr>,
    local: Option<SocketAddr>,
    /// It has its port only for the present attempt to connect, or its connection.
    has_borrowed_port: bool,
    /// The next `connect` succeeds, since none has reported this connection yet.
    owes_success: bool,
    /// No descriptor refers to it any more.
    is_closed: bool,
    /// The peer is to see a reset rather than an orderly end.
    must_reset: bool,
    orphan_timer: Option<Timer>,
}

impl State {
    fn new(charge: Charge) -> Self {
        Self {
            phase: Phase::Unconnected,
            link: Link::Host,
            charge,
            error: None,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            peer: None,
            local: None,
            has_borrowed_port: false,
            owes_success: false,
            is_closed: false,
            must_reset: false,
            orphan_timer: None,
        }
    }

    fn is_inside(&self) -> bool {
        matches!(self.link, Link::Inside(_))
    }

    fn bill(&mut self, task: &Task) {
        if !Arc::ptr_eq(self.charge.account(), &task.process.account) {
            self.charge.move_to(&task.process.account);
        }
    }

    /// Makes the charge follow the queues, which grow only by what their payer was found able to afford.
    fn update_charge(&mut self) {
        let extra = [self.inbox.footprint(), self.outbox.footprint()].map(|bytes| bytes.saturating_sub(ALLOWANCE));
        let is_spent = self.is_closed && self.outbox.len() == 0;
        self.charge.record(if is_spent { 0 } else { SOCKET_COST + extra[0] + extra[1] });
    }

    fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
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
        self.inbox.has_urgent_in_line = values.is_on(SO_OOBINLINE);
        self.outbox.resize(values.send_buffer, self.is_inside());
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
                    | events_if(self.inbox.mark.is_some_and(|mark| mark.byte.is_some()), Events::PRI)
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
    common: Common,
    state: SpinLock<State>,
    queues: Queues,
    /// Notified when an out-of-band byte arrives.
    urgent: WaitQueue,
}

impl Endpoint {
    fn new(common: Common, mut state: State) -> Arc<Self> {
        state.follow(&common.options);
        Arc::new(Self { common, state: SpinLock::new(state), queues: Queues::default(), urgent: WaitQueue::new() })
    }

    /// For a socket that has begun to connect or listen through the host.
    fn host(&self) -> &Arc<HostSocket> {
        self.common.host().expect("the host's socket is open")
    }

    /// It does not sleep, and nor may `change`.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.events();
        let result = change(&mut state);
        let mut other_end = None;
        match (&state.phase, &state.link) {
            (Phase::Listening(_), _) => self.keep_accepting(&mut state),
            (Phase::Connected, Link::Host) => {
                self.keep_sending(&mut state);
                self.keep_receiving(&mut state);
            }
            (Phase::Broken, Link::Host) => self.keep_receiving(&mut state),
            (Phase::Connected, Link::Inside(_)) => other_end = self.other_end_if_due(&mut state),
            _ => {}
        }
        state.update_charge();
        let news = state.events() - before;
        drop(state);
        self.announce(news);
        if let Some(other_end) = other_end {
            self.exchange(&other_end);
        }
        result
    }

    fn announce(&self, news: Events) {
        if news.intersects(Events::ERR | Events::HUP | Events::RDHUP) {
            return self.queues.notify_both();
        }
        if news.contains(Events::IN) {
            self.queues.readable.notify();
        }
        if news.contains(Events::OUT) {
            self.queues.writable.notify();
        }
    }
}
