//! Traffic between two sockets of this instance.
//!
//! On Linux's loopback interface a send has reached its receiver by the time it returns, and programs that hold both
//! ends can count on that. So a socket that seems to talk to another of the instance waits until that one has heard.
//! A wrong guess, which the host can force, changes only timing.

use alloc::collections::BTreeMap;
use core::net::SocketAddr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use super::address::is_loopback;
use super::host::HostSocket;
use crate::prelude::*;
use crate::time::SECOND;
use crate::vfs::Events;
use crate::{hostio, sched};

/// How long a completion takes to show once the host has done the work, and how long the host may take over that.
const GRACE: u64 = SECOND / 5000;
const PATIENCE: u64 = SECOND;

/// A socket, by the port that tells it from others of its kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Listener(u16),
    Client(u16),
    /// The accepted end of the connection from this port.
    Server(u16),
    Datagrams(u16),
}

static SOCKETS: SpinLock<BTreeMap<Place, Vec<Weak<HostSocket>>>> = SpinLock::new(BTreeMap::new());
/// The clients that are connecting to a listener of the instance, and do not know their ports yet.
static UNNAMED_CLIENTS: AtomicUsize = AtomicUsize::new(0);

/// Keeps a socket known at a place until it is dropped.
pub struct Residence {
    pub place: Place,
    socket: Weak<HostSocket>,
}

impl Residence {
    pub fn new(place: Place, socket: &Arc<HostSocket>) -> Self {
        SOCKETS.lock().entry(place).or_default().push(Arc::downgrade(socket));
        Self { place, socket: Arc::downgrade(socket) }
    }
}

impl Drop for Residence {
    fn drop(&mut self) {
        let mut sockets = SOCKETS.lock();
        let Some(here) = sockets.get_mut(&self.place) else { return };
        if let Some(position) = here.iter().position(|socket| socket.ptr_eq(&self.socket)) {
            here.swap_remove(position);
        }
        if here.is_empty() {
            sockets.remove(&self.place);
        }
    }
}

/// The place of `address`, if a socket of the instance seems to be there.
pub fn find(kind: fn(u16) -> Place, address: SocketAddr) -> Option<Place> {
    let place = kind(address.port());
    let may_be_unnamed = matches!(place, Place::Client(_)) && UNNAMED_CLIENTS.load(SeqCst) > 0;
    (is_loopback(address.ip()) && (may_be_unnamed || SOCKETS.lock().contains_key(&place))).then_some(place)
}

/// Runs `connect`, which makes the client's [`Residence`], though the listener may hear of the connection before that.
pub fn as_unnamed_client<T>(connect: impl FnOnce() -> T) -> T {
    UNNAMED_CLIENTS.fetch_add(1, SeqCst);
    let result = connect();
    UNNAMED_CLIENTS.fetch_sub(1, SeqCst);
    result
}

/// Keeps the host working until `is_done`, for a limited time. The caller must hold no spin lock.
pub fn wait_for(is_done: impl Fn() -> bool) {
    if !spin_for(&is_done) {
        sleep_for(is_done);
    }
}

fn spin_for(is_done: impl Fn() -> bool) -> bool {
    if !is_done() {
        hostio::flush();
        let deadline = Deadline::after(GRACE);
        while !is_done() && !deadline.has_passed() {
            hostio::keep_moving();
        }
    }
    is_done()
}

fn sleep_for(is_done: impl Fn() -> bool) {
    let deadline = Deadline::after(PATIENCE);
    while !is_done() && !deadline.has_passed() {
        sched::sleep_until(Deadline::after(GRACE));
        hostio::flush();
    }
    // The caller may be in the middle of another wait, whose notification this one has taken.
    sched::current().unpark();
}

/// Made before something is sent to a place. Dropping it waits until that has arrived, or seems not to be on its way.
#[derive(Default)]
pub struct Delivery(Vec<(Weak<HostSocket>, u64)>);

impl Delivery {
    pub fn to(place: Option<Place>) -> Self {
        let sockets = place.and_then(|place| SOCKETS.lock().get(&place).cloned()).unwrap_or_default();
        let receiving = |socket: Weak<HostSocket>| socket.upgrade()?.arrivals().map(|count| (socket, count));
        Self(sockets.into_iter().filter_map(receiving).collect())
    }

    pub fn call_off(mut self) {
        self.0.clear();
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let has_arrived = || {
            self.0.iter().any(|(socket, count)| socket.upgrade().is_none_or(|socket| socket.arrivals() != Some(*count)))
        };
        if self.0.is_empty() || spin_for(has_arrived) {
            return;
        }
        // The host's thread that must finish the receive may be waiting for a CPU, or be in the midst of it.
        if self.0.iter().filter_map(|(socket, _)| socket.upgrade()).any(|socket| !socket.poll(Events::IN).is_empty()) {
            sleep_for(has_arrived);
        } else {
            spin_for(has_arrived);
        }
    }
}

/// Waits for the cancelled operations of a closed socket, so that dropping `endpoint` closes the host's.
pub fn prepare_to_close<T>(endpoint: &Arc<T>, host: &Arc<HostSocket>) {
    host.close_at_once();
    wait_for(|| Arc::strong_count(endpoint) == 1 && Arc::strong_count(host) == 1);
}
