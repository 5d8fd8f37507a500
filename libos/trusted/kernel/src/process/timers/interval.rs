//! A timer that can repeat, on any clock: what `setitimer`, `timer_create` and `timerfd` all build on.

use occlum_platform::lock::SpinLockGuard;

use super::Clock;
use crate::prelude::*;
use crate::sched::{self, Observer, Timer};
use crate::time::{MAX, Setting};

/// However short the interval, expirations are counted no more often than this many nanoseconds.
const SHORTEST_WAIT: u64 = 20_000;

#[derive(Default)]
struct State {
    /// With an absolute `value`.
    setting: Setting,
    timer: Option<Timer>,
    /// How often it has fired since anyone took notice.
    unheeded: u32,
}

struct Shared {
    clock: Clock,
    state: SpinLock<State>,
    expired: Box<dyn Fn(u64) + Send + Sync>,
}

/// Stops when dropped.
pub struct IntervalTimer(Arc<Shared>);

impl IntervalTimer {
    /// `expired` is given the number of expirations since its last call. It is bound by the rules for an [`Observer`],
    /// and must not use this timer.
    pub fn new(clock: Clock, expired: impl Fn(u64) + Send + Sync + 'static) -> Self {
        let state = SpinLock::default();
        Self(Arc::new(Shared { clock, state, expired: Box::new(expired) }))
    }

    /// The time until the next expiration, and the interval. Any expirations that are overdue are reported first.
    pub fn get(&self) -> Setting {
        self.acknowledge();
        self.0.catch_up(&mut self.0.state.lock())
    }

    /// Someone has taken notice of the expirations so far, and so wants the next one on time.
    pub fn acknowledge(&self) {
        let mut state = self.0.state.lock();
        if core::mem::take(&mut state.unheeded) > 1 {
            self.0.restart(state);
        }
    }

    /// Returns the earlier setting. Expirations of that one are not reported after this returns.
    pub fn set(&self, new: Setting, absolute: bool) -> Setting {
        let mut state = self.0.state.lock();
        let old = self.0.catch_up(&mut state);
        let value = if absolute || new.value == 0 { new.value } else { (self.0.clock.now() + new.value).min(MAX) };
        state.setting = Setting { value, interval: new.interval };
        state.unheeded = 0;
        self.0.restart(state);
        old
    }
}

impl Drop for IntervalTimer {
    fn drop(&mut self) {
        *self.0.state.lock() = State::default();
    }
}

impl Shared {
    /// Reports the expirations that are due, and returns the setting, with the time that is left as its value.
    fn catch_up(&self, state: &mut State) -> Setting {
        let Setting { value, interval } = state.setting;
        if value == 0 {
            return state.setting;
        }
        let now = self.clock.now();
        if let Some(late) = now.checked_sub(value) {
            let count = 1 + late.checked_div(interval).unwrap_or(0);
            state.setting.value = if interval == 0 { 0 } else { value + count * interval };
            (self.expired)(count);
        }
        Setting { value: state.setting.value.saturating_sub(now), interval }
    }

    fn restart(self: &Arc<Self>, mut state: SpinLockGuard<State>) {
        let earliest = sched::next_timer();
        self.arm(&mut state);
        drop(state);
        // The caller goes on running, so only another virtual CPU can fire this sooner than the next tick.
        if sched::next_timer() < earliest {
            sched::wake_one_cpu();
        }
    }

    fn arm(self: &Arc<Self>, state: &mut State) {
        // Timers that nobody heeds share the shortest wait, or enough of them would keep every virtual CPU busy. Their
        // counts stay right.
        let sharers = if state.unheeded > 1 { sched::timer_count() + 1 } else { 1 };
        state.timer = (state.setting.value != 0).then(|| {
            let deadline = self.clock.deadline(state.setting.value).max(Deadline::after(SHORTEST_WAIT * sharers));
            Timer::start(deadline, self.clone())
        });
    }
}

impl Observer for Shared {
    fn notify(self: Arc<Self>) {
        let mut state = self.state.lock();
        let due = state.setting.value;
        self.catch_up(&mut state);
        state.unheeded = state.unheeded.saturating_add((state.setting.value != due).into());
        self.arm(&mut state);
    }
}
