//! The queues of AF_XDP, and when they are looked at.
//!
//! A server that answers wants each request at once. A program that only receives does not, and would keep its virtual
//! CPU busy waiting for frames one by one. So while nothing is being sent, frames are left to gather for a moment.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use occlum_abi::call::Call;
use occlum_abi::xdp::{self, ENTRIES, FRAME_SIZE, FRAMES_SIZE, MAX_QUEUES, MAX_REPLY, Request, SENDING_FRAMES};
use occlum_platform::{clock, host};
use occlum_ring::Violation;
use occlum_ring::xsk::{Level, Receiver, Ring, Sender};
use spin::Once;

use super::memory::{HostMemory, stop};
use super::rings;
use crate::base::*;
use crate::sched;

/// The most frames that are taken from a queue at a time, so that a socket's reader can keep up.
pub const BATCH: u32 = 64;
/// Nanoseconds between looks, for a virtual CPU that has other work.
const LOOK_EVERY: u64 = 100_000;
/// Nanoseconds without a send after which the traffic counts as one way, and for which its frames then gather.
const QUIET_TIME: u64 = 1_000_000;
const PAUSE: u64 = 250_000;

pub type Frame = [u8; FRAME_SIZE as usize];

struct Queue {
    frames: HostMemory,
    receiver: SpinLock<Receiver<HostMemory>>,
    sender: SpinLock<Sender<HostMemory>>,
    incoming: Level<HostMemory>,
    outgoing: Level<HostMemory>,
}

pub struct Xdp {
    /// The host's number for the interface.
    pub interface: u32,
    queues: Vec<Queue>,
    deliver: fn(&Xdp, &[u8]),
    looked_at: AtomicU64,
    sent_at: AtomicU64,
    /// Frames since a virtual CPU last went to sleep.
    taken: AtomicU32,
    /// The last look has left frames behind.
    is_behind: AtomicBool,
}

static XDP: Once<Option<Xdp>> = Once::new();

impl Queue {
    fn new(layout: &xdp::Queue) -> core::result::Result<Self, Violation> {
        let ring = |it: &xdp::RingLayout| Ring::new(it, HostMemory::new(it.address, it.size.into())?, ENTRIES, 0);
        let frames = HostMemory::new(layout.frames, FRAMES_SIZE)?;
        let receiver = Receiver::new(ring(&layout.fill)?, ring(&layout.receive)?, 0..ENTRIES)?;
        let sending = ENTRIES..ENTRIES + SENDING_FRAMES;
        let sender = Sender::new(ring(&layout.transmit)?, ring(&layout.completion)?, sending)?;
        let (incoming, outgoing) = (receiver.level(), sender.level());
        Ok(Self { frames, receiver: SpinLock::new(receiver), sender: SpinLock::new(sender), incoming, outgoing })
    }
}

fn are_disjoint(queues: &[xdp::Queue]) -> bool {
    let areas = queues.iter().flat_map(|queue| {
        let rings = [queue.fill, queue.receive, queue.transmit, queue.completion];
        rings.map(|ring| (ring.address, ring.size.into())).into_iter().chain([(queue.frames, FRAMES_SIZE)])
    });
    let mut areas: Vec<(u64, u64)> = areas.collect();
    areas.sort_unstable();
    areas.windows(2).all(|pair| pair[0].1 <= pair[1].0 - pair[0].0)
}

fn accept(reply: &[u8], deliver: fn(&Xdp, &[u8])) -> core::result::Result<Xdp, Violation> {
    let layout = occlum_abi::decode(reply).filter(|it: &xdp::Layout| (1..=MAX_QUEUES).contains(&it.queues.len()));
    let xdp::Layout { interface, queues } = layout.ok_or(Violation("their description is malformed"))?;
    if !are_disjoint(&queues) {
        return Err(Violation("two of their areas overlap"));
    }
    let queues = queues.iter().map(Queue::new).collect::<core::result::Result<_, _>>()?;
    let (looked_at, sent_at, taken, is_behind) = Default::default();
    Ok(Xdp { interface, queues, deliver, looked_at, sent_at, taken, is_behind })
}

/// Gives the host's reply, which is unchecked.
pub fn ask(request: Request, question: &[u8]) -> Option<Vec<u8>> {
    host::put(0, question);
    let length = host::call(Call::Xdp, [request as u64, question.len() as u64, 0, 0], MAX_REPLY as u64).ok()?;
    let mut reply = vec![0; length as usize];
    host::get(0, &mut reply);
    Some(reply)
}

/// Takes up the host's queues, if it has any. `deliver` gets a copy of each frame, under the rules for a callback of
/// [`submit`](super::submit).
pub fn open(deliver: fn(&Xdp, &[u8])) -> Option<&'static Xdp> {
    XDP.call_once(|| ask(Request::Open, &[]).map(|reply| accept(&reply, deliver).unwrap_or_else(stop))).as_ref()
}

#[inline]
pub fn get() -> Option<&'static Xdp> {
    XDP.get()?.as_ref()
}

impl Xdp {
    /// Queues the first `length` bytes, unless the host is too far behind. Frames of one `flow` keep their order. The
    /// caller holds no spin lock.
    pub fn send(&self, flow: usize, frame: &Frame, length: usize) -> bool {
        let queue = &self.queues[flow % self.queues.len()];
        let write = |offset| queue.frames.0.put(offset, &frame[..length]);
        let try_to_send = || queue.sender.lock().send(length as u32, write).unwrap_or_else(stop);
        let is_sent = try_to_send() || {
            rings::flush();
            try_to_send()
        };
        self.sent_at.store(clock::rough(), Relaxed);
        rings::announce_frames();
        is_sent
    }

    fn take(&self, max: u32) {
        let mut most = 0;
        for queue in self.queues.iter().filter(|queue| queue.incoming.has_entries()) {
            let Some(mut receiver) = queue.receiver.try_lock() else { continue };
            let mut frame: Frame = [0; _];
            let read = |bytes: core::ops::Range<u64>| {
                let copy = &mut frame[..(bytes.end - bytes.start) as usize];
                queue.frames.0.get(bytes.start, copy);
                (self.deliver)(self, copy);
            };
            let count = sched::waking_for_io(|| receiver.receive(max, read).unwrap_or_else(stop));
            self.taken.fetch_add(count, Relaxed);
            self.looked_at.store(clock::rough(), Relaxed);
            most = most.max(count);
        }
        self.is_behind.store(most == max, Relaxed);
    }

    fn is_one_way(&self) -> bool {
        let is_quiet = || clock::rough().abs_diff(self.sent_at.load(Relaxed)) > QUIET_TIME;
        self.taken.load(Relaxed) > 0 && !self.is_behind.load(Relaxed) && is_quiet()
    }
}

/// Delivers up to `max` frames of each queue. The caller holds no spin lock.
#[inline]
pub fn take(max: u32) {
    get().into_iter().for_each(|xdp| xdp.take(max));
}

/// For a virtual CPU that has other work.
#[inline]
pub(super) fn keep_moving() {
    if get().is_some_and(|xdp| clock::rough().abs_diff(xdp.looked_at.load(Relaxed)) > LOOK_EVERY) {
        take(BATCH);
    }
}

pub(super) fn has_unsent() -> bool {
    get().is_some_and(|xdp| xdp.queues.iter().any(|queue| queue.outgoing.has_entries()))
}

/// Whether a virtual CPU without work should sleep rather than look for the next frame.
pub fn is_one_way() -> bool {
    get().is_some_and(Xdp::is_one_way) && !rings::is_polled()
}

/// For a virtual CPU that is about to sleep: until when frames are to gather, if they are.
pub(super) fn end_of_pause() -> Option<u64> {
    let xdp = get()?;
    let pauses = is_one_way() && xdp.taken.load(Relaxed) > 1;
    xdp.taken.store(0, Relaxed);
    pauses.then(|| clock::rough() + PAUSE)
}
