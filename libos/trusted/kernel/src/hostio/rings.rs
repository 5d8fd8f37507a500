//! The one set of rings that all virtual CPUs share, and when it is worth an exit to have the host look at them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use occlum_abi::PAGE;
use occlum_abi::call::Call;
use occlum_abi::ring::{COMPLETIONS, Layout, MAX_LAYOUT, SUBMISSION_SIZE, SUBMISSIONS};
use occlum_platform::clock;
use occlum_platform::host::{self, HostError};
use occlum_ring::{Completed, Gauge, KernelGauge, Lengths, Ring, Token, Violation};
use spin::Once;

use super::memory::{HostMemory, stop};
use super::op::Held;
use super::{Completion, Op, xdp};
use crate::base::*;
use crate::sched;

/// Nanoseconds for which operations gather while their virtual CPU has other work.
const BATCH_TIME: u64 = 2_000_000;
/// The same for frames. A peer that paces itself by the answers, as QUIC's does, would otherwise stand still.
const FRAME_TIME: u64 = 150_000;
/// Nanoseconds after which a virtual CPU gives up on the host's thread, and makes an exit.
const PATIENCE: u64 = 200_000;

type Callback = Box<dyn FnOnce(Completion) + Send>;

struct Rings {
    ring: SpinLock<Ring<HostMemory, (Held, Callback)>>,
    gauge: Gauge<HostMemory>,
    kernel: Option<KernelGauge<HostMemory>>,
}

static RINGS: Once<Rings> = Once::new();
/// Held while callbacks run, so that they run in order.
static REAPER: SpinLock<()> = SpinLock::new(());
/// Operations that never reached the rings, with the reason.
static REFUSED: SpinLock<Vec<(Callback, Completion)>> = SpinLock::new(Vec::new());
static HAS_REFUSED: AtomicBool = AtomicBool::new(false);
/// Since when an exit has been wanted; zero while none is.
static WANTED_SINCE: AtomicU64 = AtomicU64::new(0);
/// How many sends have not completed.
static SENDS: AtomicUsize = AtomicUsize::new(0);
/// An operation is queued for [`idle`] to hand over, and this many virtual CPUs sleep in the host after doing that.
static LEFT_FOR_IDLE: AtomicBool = AtomicBool::new(false);
static LISTENERS: AtomicUsize = AtomicUsize::new(0);

/// Names an operation, for [`cancel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(Option<Token>);

fn read_layout() -> Option<Layout> {
    let mut bytes = [0; MAX_LAYOUT];
    let length = host::call(Call::OpenRings, [0; 4], MAX_LAYOUT as u64).ok()? as usize;
    host::get(0, &mut bytes[..length]);
    occlum_abi::decode(&bytes[..length])
}

fn open() -> core::result::Result<Rings, Violation> {
    let layout = read_layout().ok_or(Violation("their description is malformed"))?;
    let area = HostMemory::new;
    let control = area(layout.control, layout.control_size.into())?;
    let submissions = area(layout.submissions, u64::from(SUBMISSIONS) * SUBMISSION_SIZE)?;
    let kernel = layout.kernel.map(|view| KernelGauge::new(&view, area(view.address, PAGE)?)).transpose()?;
    let lengths = Lengths { submissions: SUBMISSIONS, completions: COMPLETIONS };
    let ring = Ring::new(&layout, [control, submissions], lengths, 0)?;
    Ok(Rings { gauge: ring.gauge(), ring: SpinLock::new(ring), kernel })
}

/// For frames that have been put into a ring of AF_XDP's.
pub(super) fn announce_frames() {
    if !is_polled() {
        // As if the batch were that much older.
        let since = clock::rough().saturating_sub(BATCH_TIME - FRAME_TIME).max(1);
        let _ = WANTED_SINCE.try_update(Relaxed, Relaxed, |earlier| (earlier == 0 || earlier > since).then_some(since));
    }
}

fn want_exit() {
    if WANTED_SINCE.load(Relaxed) == 0 {
        WANTED_SINCE.store(clock::rough().max(1), Relaxed);
    }
}

impl Rings {
    /// Hands everything that is queued to the host, with `last` as the last exit.
    fn hand_over(&self, last: Call, arguments: [u64; 2]) {
        loop {
            let mut ring = self.ring.lock();
            WANTED_SINCE.store(0, Relaxed);
            LEFT_FOR_IDLE.store(false, Relaxed);
            ring.publish().unwrap_or_else(stop);
            let is_last = !ring.has_backlog();
            drop(ring);
            let (call, [first, second]) = if is_last { (last, arguments) } else { (Call::Submit, [0; 2]) };
            if (call, first) != (Call::Submit, 0) || !self.is_taken_without_exit() {
                // If the host does nothing, the operations only wait.
                let _ = host::call(call, [first, second, 0, 0], 0);
            }
            if is_last {
                return;
            }
        }
    }

    fn has_untaken(&self) -> bool {
        self.gauge.has_untaken() || xdp::has_unsent()
    }

    /// Waits for the host's thread, if it is awake, to try all that is published.
    fn is_taken_without_exit(&self) -> bool {
        let mut start = None;
        while self.gauge.is_polled() {
            if !self.has_untaken() {
                return true;
            }
            let now = clock::rough();
            if now.abs_diff(*start.get_or_insert(now)) > PATIENCE {
                break;
            }
            core::hint::spin_loop();
        }
        false
    }

    /// Sees to it that the host gets the ring's backlog.
    fn announce(&self, ring: &mut Ring<HostMemory, (Held, Callback)>) {
        if self.gauge.is_polled() {
            ring.publish().unwrap_or_else(stop);
        }
        // The thread clears its flag and then takes a last look, so the flag is read again.
        if ring.has_backlog() || !self.gauge.is_polled() {
            want_exit();
        }
    }

    fn queue<T>(&self, queue: impl FnOnce(&mut Ring<HostMemory, (Held, Callback)>) -> T) -> T {
        let mut ring = self.ring.lock();
        let result = queue(&mut ring);
        self.announce(&mut ring);
        result
    }

    /// Whether an exit would bring more completions.
    #[inline]
    fn holds_back(&self) -> bool {
        let has_some = self.gauge.has_overflowed() || self.kernel.as_ref().is_some_and(KernelGauge::has_completions);
        has_some && !self.gauge.is_polled()
    }

    fn next_completion(&self) -> Option<(Callback, Completion)> {
        let mut ring = self.ring.lock();
        let completed = ring.reap().unwrap_or_else(stop);
        if ring.has_backlog() {
            self.announce(&mut ring);
        }
        drop(ring);
        let Completed { owner: (held, callback), result, buffer } = completed?;
        if held.is_send {
            SENDS.fetch_sub(1, Relaxed);
        }
        let completion =
            held.complete(result.map(|count| count as usize).map_err(|errno| HostError(errno).into()), buffer);
        if buffer.is_some() {
            self.ring.lock().release();
        }
        Some((callback, completion))
    }

    #[inline]
    fn has_completions(&self) -> bool {
        self.gauge.has_completions() || HAS_REFUSED.load(Relaxed)
    }

    /// The caller holds [`REAPER`].
    fn run_callbacks(&self) {
        if HAS_REFUSED.swap(false, SeqCst) {
            let refused = core::mem::take(&mut *REFUSED.lock());
            refused.into_iter().for_each(|(callback, completion)| callback(completion));
        }
        // Callbacks can keep the rings busy for ever, and other work must get its turn.
        let completions = core::iter::from_fn(|| self.next_completion()).take(COMPLETIONS as usize);
        sched::waking_for_io(|| completions.for_each(|(callback, completion)| callback(completion)));
    }
}

/// Starts `op`. It never sleeps and runs no callback, so the caller may hold spin locks.
///
/// `callback` runs with none of the caller's locks held, perhaps in the scheduler itself. It may submit and cancel, but
/// must not sleep, drop anything that does, or [`flush`].
pub fn submit(op: Op, callback: impl FnOnce(Completion) + Send + 'static) -> Ticket {
    let rings = RINGS.call_once(|| open().unwrap_or_else(stop));
    let (mut held, callback) = (Held::default(), Box::new(callback));
    match held.prepare(op) {
        Ok((submission, limit)) => {
            if held.is_send {
                SENDS.fetch_add(1, Relaxed);
            }
            Ticket(Some(rings.queue(|ring| ring.submit(submission, limit, (held, callback)))))
        }
        Err(error) => {
            REFUSED.lock().push((callback, held.complete(Err(error), None)));
            HAS_REFUSED.store(true, SeqCst);
            Ticket(None)
        }
    }
}

/// Makes the operation end soon, with `ECANCELED` unless it has had its effect. One that has completed is left alone.
pub fn cancel(Ticket(token): Ticket) {
    if let Some((rings, token)) = RINGS.get().zip(token) {
        rings.queue(|ring| ring.cancel(token));
    }
}

/// Runs the callbacks that are due, unless another virtual CPU is doing so. The caller holds no spin lock.
#[inline]
pub fn reap() {
    if let Some(rings) = RINGS.get().filter(|rings| rings.has_completions())
        && let Some(_reaper) = REAPER.try_lock()
    {
        rings.run_callbacks();
    }
}

/// Hands everything to the host now, and runs the callbacks that are then due. The caller holds no spin lock.
pub fn flush() {
    if let Some(rings) = RINGS.get() {
        rings.hand_over(Call::Submit, [0; 2]);
        let _reaper = REAPER.lock();
        rings.run_callbacks();
    }
}

/// Gives the host what sockets have been given so far, as far as it has room. The caller holds no spin lock.
pub fn flush_sends() {
    // A connection has one send in flight and one behind it, and each completion must be seen.
    for _ in 0..3 {
        if SENDS.load(Relaxed) > 0 || xdp::has_unsent() {
            reap();
            flush_if_queued();
        }
    }
}

pub(super) fn flush_if_queued() {
    if has_news_for_host() || RINGS.get().is_some_and(Rings::has_untaken) {
        flush();
    }
}

/// Leaves what is queued to the exit in which the caller's virtual CPU is about to sleep.
pub(super) fn leave_for_idle() {
    LEFT_FOR_IDLE.store(has_news_for_host(), Relaxed);
}

/// For a virtual CPU that has other work: makes an exit if one is overdue, and takes what has completed. It leaves that
/// to one that sleeps for it, or else the strand that it wakes would want this virtual CPU.
#[inline]
pub fn keep_moving() {
    let Some(rings) = RINGS.get() else { return };
    if LISTENERS.load(Relaxed) == 0 {
        reap();
    }
    xdp::keep_moving();
    match WANTED_SINCE.load(Relaxed) {
        0 if rings.holds_back() => want_exit(),
        0 => {}
        since if clock::rough().abs_diff(since) > BATCH_TIME => flush(),
        _ => {}
    }
}

/// Whether a virtual CPU without work should go to the host at once.
pub fn has_news_for_host() -> bool {
    WANTED_SINCE.load(Relaxed) != 0 || RINGS.get().is_some_and(Rings::holds_back)
}

/// Whether completions can come without an exit, so that a virtual CPU without work does well to stay.
pub fn is_polled() -> bool {
    RINGS.get().is_some_and(|rings| rings.gauge.is_polled())
}

/// For a virtual CPU that turns from I/O to computing: hands everything over, and has the host interrupt it for the
/// next arrival. The host's thread does that unasked.
pub fn leave_to_host() {
    if let Some(rings) = RINGS.get() {
        rings.hand_over(Call::Submit, [(!rings.gauge.is_polled()).into(), 0]);
        reap();
    }
}

/// Hands everything to the host, and sleeps there until `deadline`, a wake-up or a completion.
pub fn idle(deadline: u64) {
    let arguments = xdp::end_of_pause().map_or([deadline, 0], |end| [deadline.min(end), 1]);
    match RINGS.get() {
        Some(_) if HAS_REFUSED.load(SeqCst) => {}
        Some(rings) if LEFT_FOR_IDLE.load(Relaxed) => {
            LISTENERS.fetch_add(1, Relaxed);
            rings.hand_over(Call::Idle, arguments);
            LISTENERS.fetch_sub(1, Relaxed);
        }
        Some(rings) => rings.hand_over(Call::Idle, arguments),
        // If the host returns early, the caller only comes back.
        None => drop(host::call(Call::Idle, [deadline, 0, 0, 0], 0)),
    }
}
