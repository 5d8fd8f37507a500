//! Which pages of a code space have been loaded. Each return from the gate asks, so it is read without a lock.

use alloc::boxed::Box;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use occlum_abi::PAGE;
use spin::Once;

use super::CODE_OFFSETS;

/// Bytes that one word of a leaf stands for, and that a leaf does.
const WORD_SPAN: u64 = 64 * PAGE;
const LEAF_SPAN: u64 = 64 << 20;

type Leaf = [AtomicU64; (LEAF_SPAN / WORD_SPAN) as usize];

/// A bit for each page, which is never cleared.
#[derive(Default)]
pub(super) struct Presence([Once<Box<Leaf>>; (CODE_OFFSETS.end / LEAF_SPAN) as usize]);

impl Presence {
    #[inline]
    pub fn has(&self, offset: u64) -> bool {
        let leaf = self.0.get((offset / LEAF_SPAN) as usize).and_then(Once::get);
        leaf.is_some_and(|leaf| word(leaf, offset).load(Acquire) & bit(offset) != 0)
    }

    pub fn add(&self, offset: u64) {
        let leaf = self.0[(offset / LEAF_SPAN) as usize].call_once(|| Box::new([const { AtomicU64::new(0) }; _]));
        word(leaf, offset).fetch_or(bit(offset), Release);
    }
}

#[inline]
fn word(leaf: &Leaf, offset: u64) -> &AtomicU64 {
    &leaf[(offset % LEAF_SPAN / WORD_SPAN) as usize]
}

#[inline]
fn bit(offset: u64) -> u64 {
    1 << (offset % WORD_SPAN / PAGE)
}
