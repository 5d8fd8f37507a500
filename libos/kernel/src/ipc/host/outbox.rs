//! Small writes to a pipe of the host's that come in quick succession, as a busy server's log does. They return at
//! once, and go out together. A write that stands alone is never held, so it fails just when it would on Linux.
//!
//! What is held never exceeds `PIPE_BUF`, so each write stays in one piece among those of other host processes.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use occlum_abi::descriptor::CURRENT_OFFSET;
use occlum_platform::clock;

use super::watch::Watch;
use crate::hostio::{self, Buffer, Fd, Op};
use crate::prelude::*;
use crate::vfs::Events;

const PIPE_BUF: usize = 4096;
/// Nanoseconds after one write in which the next may be held.
const BURST_TIME: u64 = 1_000_000;

/// By the pipe's identity, since standard output and error may be the same pipe.
static OUTBOXES: SpinLock<BTreeMap<u64, Arc<Outbox>>> = SpinLock::new(BTreeMap::new());
/// How many of them are busy.
static BUSY: AtomicUsize = AtomicUsize::new(0);
/// Notified when one has made progress.
pub static PROGRESS: WaitQueue = WaitQueue::new();

#[derive(Default)]
struct State {
    /// What follows the write that is in flight.
    held: Vec<u8>,
    is_busy: bool,
    /// How many writes have completed.
    writes: u64,
}

#[derive(Default)]
pub struct Outbox {
    state: SpinLock<State>,
    /// Zero once a write has failed, so that the next is not held and gets the error.
    last_write: AtomicU64,
}

/// Where bytes go, and what keeps that open.
#[derive(Clone)]
pub struct Outlet {
    pub fd: Fd,
    pub _open: Arc<Watch>,
}

impl Outbox {
    pub fn of(identity: u64) -> Arc<Self> {
        let mut outboxes = OUTBOXES.lock();
        outboxes.retain(|_, outbox| Arc::strong_count(outbox) > 1);
        outboxes.entry(identity).or_default().clone()
    }

    pub fn note_write(&self) {
        self.last_write.store(clock::rough(), Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        !self.state.lock().is_busy
    }

    /// Takes all of `bytes`, if they are part of a burst and there is room.
    pub fn hold(self: &Arc<Self>, outlet: &Outlet, bytes: &[u8]) -> bool {
        let (last, now) = (self.last_write.load(Relaxed), clock::rough());
        if last == 0 || now.abs_diff(last) > BURST_TIME {
            return false;
        }
        let mut state = self.state.lock();
        if state.held.len() + bytes.len() > PIPE_BUF {
            return false;
        }
        if state.is_busy {
            state.held.extend_from_slice(bytes);
        } else {
            let Ok(data) = Buffer::new(PIPE_BUF) else { return false };
            state.is_busy = true;
            BUSY.fetch_add(1, Relaxed);
            data.put(0, bytes);
            self.clone().send(outlet.clone(), data, 0..bytes.len());
        }
        self.last_write.store(now, Relaxed);
        true
    }

    fn send(self: Arc<Self>, outlet: Outlet, data: Buffer, range: core::ops::Range<usize>) {
        let fd = outlet.fd;
        let write =
            Op::Write { fd, data: data.clone(), range: range.clone(), offset: CURRENT_OFFSET, background: false };
        hostio::submit(write, move |done| match done.result {
            Ok(count) if count == range.len() => self.send_held(outlet, data),
            Ok(count @ 1..) => self.send(outlet, data, range.start + count..range.end),
            Err(Error { errno: EAGAIN, .. }) => {
                hostio::submit(Op::Poll { fd, events: Events::OUT.bits() }, move |_| self.send(outlet, data, range));
            }
            _ => {
                self.last_write.store(0, Relaxed);
                self.state.lock().held.clear();
                self.send_held(outlet, data);
            }
        });
    }

    fn send_held(self: Arc<Self>, outlet: Outlet, data: Buffer) {
        let mut state = self.state.lock();
        state.writes += 1;
        match state.held.len() {
            0 => {
                state.is_busy = false;
                BUSY.fetch_sub(1, Relaxed);
            }
            length => {
                data.put(0, &state.held);
                state.held.clear();
                self.clone().send(outlet, data, 0..length);
            }
        }
        drop(state);
        PROGRESS.notify();
    }
}

/// Returns a test of whether the bytes that writes to this pipe have taken so far have gone to the host.
pub fn backlog(identity: u64) -> impl Fn() -> bool {
    let outbox = OUTBOXES.lock().get(&identity).cloned();
    // They are in the write in flight, or in the one behind it.
    let goal = outbox.as_ref().map_or(0, |outbox| outbox.state.lock().writes + 2);
    move || outbox.as_ref().is_none_or(|outbox| outbox.is_empty() || outbox.state.lock().writes >= goal)
}

/// Writes what is held, as far as the pipes have room, unless `own` is the only outbox with any.
pub fn push_output(own: Option<&Outbox>) {
    // Once for the write in flight, and once for the one behind it.
    for _ in 0..2 {
        if BUSY.load(Relaxed) > own.is_some_and(|own| !own.is_empty()).into() {
            hostio::flush();
        }
    }
}
