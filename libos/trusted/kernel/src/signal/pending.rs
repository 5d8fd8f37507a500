//! Signals that have been sent and not yet taken, and the masks that hold them back.

use alloc::collections::{BTreeMap, VecDeque};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use linux_raw_sys::general::{SI_QUEUE, SI_TKILL};

use super::{Info, Signal, SignalSet};
use crate::account::{Account, Charge};
use crate::prelude::*;

/// So many signals are part of what a thread or a process has paid for.
const FEW: usize = 16;
/// With its entry among the overruns.
const BYTES_EACH: usize = size_of::<Info>() + 16;

#[derive(Default)]
struct Infos {
    list: VecDeque<Info>,
    /// For each timer that has a signal in the list, by that signal and its id: how often it has expired since.
    overruns: BTreeMap<(i32, i32), u32>,
    charge: Option<Charge>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Which signals `infos` holds, for reading without the lock.
    set: AtomicU64,
    infos: SpinLock<Infos>,
}

impl Infos {
    fn make_room(&mut self, account: &Arc<Account>) -> Result<()> {
        if self.list.len() >= FEW && self.list.len() == self.list.capacity() {
            self.charge.get_or_insert_with(|| Charge::none(account)).resize(2 * self.list.len() * BYTES_EACH)?;
        }
        Ok(())
    }

    fn release_room(&mut self) {
        if self.list.is_empty() && self.charge.is_some() {
            *self = Self::default();
        }
    }
}

impl Queue {
    #[inline]
    pub fn set(&self) -> SignalSet {
        SignalSet(self.set.load(SeqCst))
    }

    /// Adds a signal, or merges it with one that is there. The first of each kind is refused only to a program, and
    /// only if none may be queued. Further real-time ones need `room`: the most signals that may be queued, and who
    /// pays for them.
    pub fn push(&self, info: Info, room: Option<(u64, &Arc<Account>)>) -> Result<()> {
        if matches!((room, info.code), (Some((0, _)), SI_QUEUE | SI_TKILL)) {
            return Err(EAGAIN.because("RLIMIT_SIGPENDING is zero"));
        }
        let mut infos = self.infos.lock();
        let timer = info.timer().map(|(id, overruns)| ((info.signal.number(), id), overruns));
        if self.set().contains(info.signal) {
            if let Some((total, overruns)) = timer.and_then(|(key, new)| Some((infos.overruns.get_mut(&key)?, new))) {
                *total = total.saturating_add(1).saturating_add(overruns);
                return Ok(());
            }
            if !info.signal.is_real_time() {
                return Ok(());
            }
            if !room
                .is_some_and(|(limit, account)| (infos.list.len() as u64) < limit && infos.make_room(account).is_ok())
            {
                return Err(EAGAIN.because("too many signals are queued"));
            }
        }
        infos.list.push_back(info);
        infos.overruns.extend(timer);
        self.set.fetch_or(SignalSet::from(info.signal).0, SeqCst);
        Ok(())
    }

    /// Takes the most urgent of the `wanted` signals: a fault, or else the one with the lowest number.
    pub fn take(&self, wanted: SignalSet) -> Option<Info> {
        if (self.set() & wanted).is_empty() {
            return None;
        }
        let mut infos = self.infos.lock();
        let present = self.set() & wanted;
        let signal = (present & SignalSet::FAULTS).lowest().or(present.lowest())?;
        let position = infos.list.iter().position(|info| info.signal == signal)?;
        let mut info = infos.list.remove(position)?;
        if let Some((id, first)) = info.timer()
            && let Some(total) = infos.overruns.remove(&(signal.number(), id)).filter(|&total| total != first)
        {
            info = Info::from_timer(signal, id, total.into(), info.fields[1]);
        }
        if !infos.list.range(position..).any(|info| info.signal == signal) {
            self.set.fetch_and(!SignalSet::from(signal).0, SeqCst);
        }
        infos.release_room();
        Some(info)
    }

    pub fn discard(&self, signals: SignalSet) {
        if !(self.set() & signals).is_empty() {
            let mut infos = self.infos.lock();
            infos.list.retain(|info| !signals.contains(info.signal));
            infos.overruns.retain(|&(number, _), _| Signal::new(number).is_ok_and(|signal| !signals.contains(signal)));
            infos.release_room();
            self.set.fetch_and(!signals.0, SeqCst);
        }
    }
}

/// A process's share of the state of signals. Its actions are with its threads, under one lock.
#[derive(Default)]
pub struct Signals {
    pub(super) queue: Queue,
    /// Whether there is a stop that the threads must join, for reading without the lock.
    pub(super) stopping: AtomicBool,
    /// Notified when a signal becomes pending, for the process or for any of its threads.
    pub arrived: WaitQueue,
}

impl Signals {
    pub fn pending(&self) -> SignalSet {
        self.queue.set()
    }
}

#[derive(Default)]
pub struct ThreadSignals {
    pub(super) queue: Queue,
    /// Only its own thread changes it.
    pub(super) mask: AtomicU64,
}

impl ThreadSignals {
    pub fn new(mask: SignalSet) -> Self {
        Self { queue: Queue::default(), mask: AtomicU64::new(mask.0) }
    }

    #[inline]
    pub fn mask(&self) -> SignalSet {
        SignalSet(self.mask.load(SeqCst))
    }

    pub fn pending(&self) -> SignalSet {
        self.queue.set()
    }
}
