//! The observers of one wait queue, in the order of their coming. Any of them can leave quickly, however many there are.

use alloc::collections::{BTreeMap, BTreeSet};

use super::Observer;
use crate::base::*;

/// Up to this many, a search costs less than an index.
const FEW: usize = 32;

#[derive(Default)]
pub(super) struct Observers {
    first: Vec<Arc<dyn Observer>>,
    /// Those that came after all of the first. It is never empty.
    later: Option<Box<Crowd>>,
}

#[derive(Default)]
struct Crowd {
    by_turn: BTreeMap<u64, Arc<dyn Observer>>,
    /// The address and the turn of each. An observer may be in a queue more than once.
    turns: BTreeSet<(usize, u64)>,
}

impl Observers {
    pub const fn new() -> Self {
        Self { first: Vec::new(), later: None }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_empty() && self.later.is_none()
    }

    #[inline]
    pub fn push(&mut self, observer: Arc<dyn Observer>) {
        if self.first.len() < FEW && self.later.is_none() {
            self.first.push(observer)
        } else {
            self.push_later(observer)
        }
    }

    #[cold]
    fn push_later(&mut self, observer: Arc<dyn Observer>) {
        let crowd = self.later.get_or_insert_default();
        let turn = crowd.by_turn.last_key_value().map_or(0, |(last, _)| last + 1);
        crowd.turns.insert((Arc::as_ptr(&observer).addr(), turn));
        crowd.by_turn.insert(turn, observer);
    }

    /// Takes out the newest entry of the observer at `address`.
    #[inline]
    pub fn remove(&mut self, address: usize) -> Option<Arc<dyn Observer>> {
        if self.later.is_some()
            && let Some(removed) = self.remove_later(address)
        {
            return Some(removed);
        }
        let position = self.first.iter().rposition(|observer| Arc::as_ptr(observer).addr() == address)?;
        Some(self.first.remove(position))
    }

    #[cold]
    fn remove_later(&mut self, address: usize) -> Option<Arc<dyn Observer>> {
        let crowd = self.later.as_mut()?;
        let &(_, turn) = crowd.turns.range((address, 0)..=(address, u64::MAX)).next_back()?;
        crowd.turns.remove(&(address, turn));
        let removed = crowd.by_turn.remove(&turn);
        self.later.take_if(|crowd| crowd.by_turn.is_empty());
        removed
    }

    #[inline]
    pub fn notify(&self) {
        self.first.iter().for_each(|observer| observer.clone().notify());
        if let Some(crowd) = &self.later {
            crowd.by_turn.values().for_each(|observer| observer.clone().notify());
        }
    }
}

#[cfg(test)]
mod tests {
    use core::sync::atomic::AtomicUsize;
    use core::sync::atomic::Ordering::Relaxed;

    use super::*;

    /// A hash of a sequence, after one more number.
    fn then(hash: usize, number: usize) -> usize {
        hash.wrapping_mul(1_000_003).wrapping_add(number + 1)
    }

    struct Numbered(usize, Arc<AtomicUsize>);

    impl Observer for Numbered {
        fn notify(self: Arc<Self>) {
            self.1.store(then(self.1.load(Relaxed), self.0), Relaxed);
        }
    }

    #[test]
    fn a_crowd_hears_in_the_order_of_its_coming_and_only_a_few_are_searched() {
        let heard = Arc::new(AtomicUsize::new(0));
        let all: Vec<_> = (0..3 * FEW).map(|number| Arc::new(Numbered(number, heard.clone()))).collect();
        let (mut observers, mut expected) = (Observers::new(), Vec::new());
        // The queue fills, with each observer several times, and then empties.
        for step in 0..2000usize {
            let number = step * step / 7 % all.len();
            if step % 1000 < 400 && step % 3 != 0 {
                observers.push(all[number].clone());
                expected.push(number);
            } else {
                let number = if step % 1000 < 400 { number } else { expected.get(step % 5).copied().unwrap_or(number) };
                let position = expected.iter().rposition(|&other| other == number);
                assert_eq!(observers.remove(Arc::as_ptr(&all[number]).addr()).is_some(), position.is_some());
                position.map(|position| expected.remove(position));
            }
            observers.notify();
            assert_eq!(heard.swap(0, Relaxed), expected.iter().copied().fold(0, then));
            assert_eq!(observers.is_empty(), expected.is_empty());
            assert!(observers.first.len() <= FEW);
        }
    }
}
