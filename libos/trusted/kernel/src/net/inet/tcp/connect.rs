//! Connecting. The host's `connect` never waits, and a poll in flight brings its outcome. A SIP's listener answers at
//! once, unless its backlog is full.

use core::net::SocketAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::AF_UNSPEC;

use super::listen::Caller;
use super::{Endpoint, Link, Phase, State};
use crate::hostio::{self, Completion, Op, Ticket};
use crate::net::inet::address::family_of;
use crate::net::inet::ports::{self, Found};
use crate::net::inet::{Protocol, SOCKET_COST, host, policy};
use crate::prelude::*;
use crate::process::trace;
use crate::sched::{Observer, Timer};
use crate::time::SECOND;
use crate::vfs::{Blocking, Events};

const CONNECTED: Error = EISCONN.because("the socket is connected or listening");
pub const NOT_LISTENING: Error = ECONNREFUSED.because("the SIP that has the port is not listening");
/// After this Linux has sent its last SYN in vain.
const CONNECT_TIME: u64 = 127 * SECOND;

pub struct Attempt {
    /// No two are the same, so that the outcome of an abandoned attempt is ignored. Earlier ones have lower numbers.
    number: u64,
    wait: Wait,
}

enum Wait {
    Host(Ticket),
    Listener {
        listener: Weak<Endpoint>,
        _timer: Timer,
    },
    /// It is about to be refused.
    None,
}

pub fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// Ends the attempt with this number.
struct Expiry(Weak<Endpoint>, u64);

impl Observer for Expiry {
    fn notify(self: Arc<Self>) {
        let too_late = ETIMEDOUT.because("the listener's backlog stayed full");
        self.0.upgrade().inspect(|endpoint| endpoint.fail(self.1, too_late));
    }
}

impl Attempt {
    /// The caller holds no socket's state.
    fn withdraw(self) {
        match self.wait {
            Wait::Host(ticket) => hostio::cancel(ticket),
            Wait::Listener { listener, .. } => listener.upgrade().iter().for_each(|it| it.forget_caller(self.number)),
            Wait::None => {}
        }
    }
}

impl State {
    /// Moves on to `next` if the attempt with this number is still under way, and gives that.
    fn conclude(&mut self, number: u64, next: Phase) -> Option<Attempt> {
        match core::mem::replace(&mut self.phase, next) {
            Phase::Connecting(attempt) if attempt.number == number => Some(attempt),
            other => {
                self.phase = other;
                None
            }
        }
    }
}

impl Endpoint {
    pub(super) fn connect(self: &Arc<Self>, task: &Task, to: &[u8], blocking: Blocking) -> Result<()> {
        let turn = self.common.turn.lock();
        if family_of(to)? == AF_UNSPEC {
            return self.disconnect();
        }
        let is_new = matches!(self.state.lock().phase, Phase::Unconnected);
        if is_new {
            self.start_connecting(task, self.common.resolve(self.common.family.parse(to)?)?)?;
        }
        drop(turn);
        let pending = if is_new { EINPROGRESS } else { EALREADY }.because("the connection is not made yet");
        if is_new && blocking == Blocking::None {
            return Err(pending);
        }
        let result = blocking.retry(task, &self.queues.writable, || {
            let _turn = self.common.turn.lock();
            self.report_outcome()
        });
        result.map_err(|error| if error.errno == EAGAIN { pending } else { error })
    }

    fn start_connecting(self: &Arc<Self>, task: &Task, peer: SocketAddr) -> Result<()> {
        if !peer.ip().is_loopback() {
            return self.call_host(peer);
        }
        let has_borrowed_port = self.common.ensure_port_inside(Arc::downgrade(self) as _)?;
        let local = self.common.address_inside(peer);
        let listener = match ports::find::<Self>(Protocol::Tcp, local, peer) {
            Found::Socket(listener) => Ok(listener),
            Found::Refusal => Err(NOT_LISTENING),
            Found::Nothing if policy::reaches_host(peer.port()) => {
                if has_borrowed_port {
                    self.common.release_port();
                }
                policy::note_reached(peer.port());
                return self.call_host(peer);
            }
            Found::Nothing => {
                trace::note(task, format_args!("{peer} refuses: {}", policy::NOT_REACHED.reason));
                Err(policy::NOT_REACHED)
            }
        };
        // The caller pays for the server's end until that is accepted.
        let call = listener.and_then(|listener| Ok((listener, task.charge(SOCKET_COST)?)));
        let number = next_number();
        self.change(|state| {
            let wait = call.as_ref().map_or(Wait::None, |(listener, _)| {
                let expiry = Arc::new(Expiry(Arc::downgrade(self), number));
                let _timer = Timer::start(Deadline::after(CONNECT_TIME), expiry);
                Wait::Listener { listener: Arc::downgrade(listener), _timer }
            });
            (state.phase, state.link) = (Phase::Connecting(Attempt { number, wait }), Link::Inside(None));
            (state.peer, state.local, state.has_borrowed_port) = (Some(peer), Some(local), has_borrowed_port);
            (state.error, state.owes_success) = (None, true);
        });
        match call {
            Ok((listener, charge)) => {
                listener.hear(number, Caller { client: self.clone(), from: local, to: peer, charge })
            }
            Err(error) => self.fail(number, error),
        }
        Ok(())
    }

    fn call_host(self: &Arc<Self>, peer: SocketAddr) -> Result<()> {
        let host = self.common.expose()?;
        match host.connect(self.common.family.express(peer)) {
            Err(error) if error.errno != EINPROGRESS => return Err(error),
            _ => {}
        }
        self.change(|state| {
            let (endpoint, number) = (self.clone(), next_number());
            let op = Op::Poll { fd: host.fd(), events: Events::OUT.bits() };
            let wait = Wait::Host(host::submit(op, move |done| endpoint.decided(number, &done)));
            state.phase = Phase::Connecting(Attempt { number, wait });
            (state.peer, state.error, state.owes_success) = (Some(peer), None, true);
        });
        Ok(())
    }

    fn decided(self: &Arc<Self>, number: u64, done: &Completion) {
        let outcome = done.result.and_then(|events| {
            let has_failed = Events::from_bits_truncate(events as u32).intersects(Events::ERR | Events::HUP);
            if has_failed { self.host().take_error() } else { Ok(()) }
        });
        self.change(|state| {
            // These two can only end a connection that was made, and what arrived on it can still be read.
            let was_made = outcome.err().is_none_or(|error| [ECONNRESET, EPIPE].contains(&error.errno));
            if state.conclude(number, if was_made { Phase::Connected } else { Phase::Refused }).is_some() {
                state.error = outcome.err();
            }
        });
        self.queues.notify_both();
    }

    /// Joins the socket to `server`, unless it has given the attempt up.
    pub(super) fn succeed(self: &Arc<Self>, number: u64, server: &Arc<Self>) -> bool {
        let join = |state: &mut State| {
            state.conclude(number, Phase::Connected)?;
            state.link = Link::Inside(Some(server.clone()));
            state.follow(&self.common.options);
            Some(())
        };
        self.change(join).is_some()
    }

    pub(super) fn fail(self: &Arc<Self>, number: u64, error: Error) {
        let attempt =
            self.change(|state| state.conclude(number, Phase::Refused).inspect(|_| state.error = Some(error)));
        attempt.into_iter().for_each(Attempt::withdraw);
    }

    fn report_outcome(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        match state.phase {
            Phase::Connecting(_) => Err(EAGAIN.because("the connection is not made yet")),
            Phase::Refused | Phase::Unconnected => {
                let error = state.error.take().unwrap_or(ECONNABORTED.because("the attempt to connect has failed"));
                drop(state);
                self.disconnect().and(Err(error))
            }
            _ => core::mem::take(&mut state.owes_success).then_some(()).ok_or(CONNECTED),
        }
    }

    /// Makes a socket that has no connection fit for another attempt.
    pub(super) fn disconnect(self: &Arc<Self>) -> Result<()> {
        let (earlier, link, has_borrowed_port) = self.change(|state| {
            state.error = match state.phase {
                Phase::Connecting(_) => Some(ECONNRESET.because("the attempt to connect was given up")),
                Phase::Unconnected | Phase::Refused => None,
                _ => return Err(EOPNOTSUPP.because("a connection or a listener cannot be dissolved, only closed")),
            };
            (state.peer, state.local, state.owes_success) = (None, None, false);
            let link = core::mem::replace(&mut state.link, Link::Host);
            Ok((core::mem::take(&mut state.phase), link, core::mem::take(&mut state.has_borrowed_port)))
        })?;
        if has_borrowed_port {
            self.common.release_port();
        }
        if let Phase::Connecting(attempt) = earlier {
            attempt.withdraw();
        }
        self.common.host().filter(|_| matches!(link, Link::Host)).map_or(Ok(()), |host| host.disconnect())
    }
}
