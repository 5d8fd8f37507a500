//! The cache of decrypted file blocks.
//!
//! New enclave memory costs several times as much as decrypting a block again, so the cache starts small, and grows to
//! its limit only for blocks that are read a second time.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{boxed::Box, vec, vec::Vec};
use core::ops::Range;

use crate::{BLOCK_SIZE, Ino};

/// An inode, and the number of a block in it.
pub type PageKey = (Ino, u64);

/// More dirty pages than this are written out before the next change.
pub const DIRTY_LIMIT: usize = 128;
/// The size that is reached without any sign of reuse: the dirty pages, one more change, and as many clean ones.
const BASE_PAGES: usize = 256;

struct Page {
    /// None while it is unused.
    key: Option<PageKey>,
    data: Box<[u8]>,
    dirty: bool,
    recent: bool,
}

#[derive(Default)]
pub struct Cache {
    limit: usize,
    pages: Vec<Page>,
    index: BTreeMap<PageKey, usize>,
    unused: Vec<usize>,
    pub dirty: BTreeSet<PageKey>,
    /// The page after the one that was last found. A reader in order finds its block there, without the index.
    next: usize,
    /// The next page that eviction looks at.
    hand: usize,
    /// The blocks that were read lately, 64 to an entry, and their number.
    seen: BTreeMap<PageKey, u64>,
    seen_count: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { limit: limit.max(BASE_PAGES), ..Self::default() }
    }

    pub fn contains(&self, key: PageKey) -> bool {
        self.index.contains_key(&key)
    }

    pub fn get(&mut self, key: PageKey) -> Option<&[u8]> {
        let is_next = self.pages.get(self.next).is_some_and(|page| page.key == Some(key));
        let slot = if is_next { self.next } else { *self.index.get(&key)? };
        self.next = slot + 1;
        if is_next && let Some(next) = self.pages.get(self.next) {
            // The CPU looks up that page's address while this one is copied, which makes a long read a tenth faster.
            core::hint::black_box(next.data[BLOCK_SIZE - 1]);
        }
        let page = &mut self.pages[slot];
        page.recent = true;
        Some(&page.data)
    }

    /// A cached page, now dirty.
    pub fn modify(&mut self, key: PageKey) -> Option<&mut [u8]> {
        let page = &mut self.pages[*self.index.get(&key)?];
        if !core::mem::replace(&mut page.dirty, true) {
            self.dirty.insert(key);
        }
        Some(&mut page.data)
    }

    pub fn mark_clean(&mut self, key: PageKey) {
        self.dirty.remove(&key);
        self.pages[self.index[&key]].dirty = false;
    }

    /// Records a read that missed, and says whether the block was also read a short while ago: so short that the cache,
    /// at its limit, would have kept it.
    pub fn seen_before(&mut self, (ino, block): PageKey) -> bool {
        if self.seen_count > self.limit {
            self.seen.clear();
            self.seen_count = 0;
        }
        let word = self.seen.entry((ino, block / 64)).or_default();
        let seen = *word >> (block % 64) & 1 != 0;
        *word |= 1 << (block % 64);
        self.seen_count += usize::from(!seen);
        seen
    }

    /// A clean page, with leftover contents, for a key that is not cached.
    pub fn insert(&mut self, key: PageKey, may_grow: bool) -> &mut [u8] {
        // A read-only volume keeps all that its log changes as dirty pages.
        let size = if may_grow { self.limit } else { BASE_PAGES }.max(self.dirty.len() + BASE_PAGES / 4);
        let is_full = self.pages.len() >= size;
        let reused = self.unused.pop().or_else(|| if is_full { self.evict() } else { None });
        let slot = reused.unwrap_or_else(|| {
            self.pages.push(Page { key: None, data: vec![0; BLOCK_SIZE].into(), dirty: false, recent: false });
            self.pages.len() - 1
        });
        self.index.insert(key, slot);
        let page = &mut self.pages[slot];
        (page.key, page.recent) = (Some(key), false);
        &mut page.data
    }

    /// Takes the first clean page that was not used since the hand last passed it.
    fn evict(&mut self) -> Option<usize> {
        for _ in 0..2 * self.pages.len() {
            self.hand = (self.hand + 1) % self.pages.len();
            let page = &mut self.pages[self.hand];
            if !core::mem::take(&mut page.recent) && !page.dirty {
                self.index.remove(&page.key.take().expect("unused pages are taken first"));
                return Some(self.hand);
            }
        }
        None
    }

    pub fn discard(&mut self, ino: Ino, blocks: Range<u64>) {
        for (key, slot) in self.index.extract_if((ino, blocks.start)..(ino, blocks.end), |_, _| true) {
            if core::mem::take(&mut self.pages[slot].dirty) {
                self.dirty.remove(&key);
            }
            self.pages[slot].key = None;
            self.unused.push(slot);
        }
    }
}
