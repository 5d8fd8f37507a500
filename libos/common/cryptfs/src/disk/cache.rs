//! The cache of decrypted file blocks.
//!
//! New enclave memory costs several times as much as decrypting a block again, so the cache starts small, and grows to
//! its limit only for blocks that are read a second time.
//!
//! A page that is read may be shown in its file's [`CacheView`]. It is taken out again before it changes or goes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::store::ALL_BLOCKS;
use crate::{BLOCK_SIZE, CacheView, Ino, Page};

/// An inode, and the number of a block in it.
pub type PageKey = (Ino, u64);

/// This many dirty pages are written out at a time, and at first no more are kept.
pub const SPILL: usize = 128;
/// How many more may be kept for a program that changes the same ones over and over. A commit then still has buffers
/// for them all.
const MAX_KEPT_DIRTY: usize = 640;
/// The size that is reached without any sign of reuse: the dirty pages, one more change, and as many clean ones.
const BASE_PAGES: usize = 256;

/// The views that show any page.
type Views = BTreeMap<Ino, Arc<CacheView>>;

struct Slot {
    /// None while it is unused.
    key: Option<PageKey>,
    page: Arc<Page>,
    dirty: bool,
    shown: bool,
}

impl Slot {
    fn new() -> Self {
        let page = Arc::new(Page { bytes: [0; BLOCK_SIZE], recent: false.into() });
        Self { key: None, page, dirty: false, shown: false }
    }

    fn hide(&mut self, views: &mut Views) {
        if core::mem::take(&mut self.shown)
            && let Some((ino, block)) = self.key
            && views[&ino].hide(block)
        {
            views.remove(&ino);
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut Arc::get_mut(&mut self.page).expect("no view shows the page").bytes
    }
}

#[derive(Default)]
pub struct Cache {
    limit: usize,
    slots: Vec<Slot>,
    index: BTreeMap<PageKey, usize>,
    unused: Vec<usize>,
    views: Views,
    pub dirty: BTreeSet<PageKey>,
    /// The pages that were last written out early, and how many more are kept since such pages were changed again.
    spilled: BTreeSet<PageKey>,
    kept_dirty: usize,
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

    pub fn holds(&self, ino: Ino, blocks: &Range<u64>) -> bool {
        self.index.range((ino, blocks.start)..(ino, blocks.end)).count() as u64 == blocks.end - blocks.start
    }

    pub fn get(&mut self, key: PageKey) -> Option<&[u8]> {
        let is_next = self.slots.get(self.next).is_some_and(|slot| slot.key == Some(key));
        let number = if is_next { self.next } else { *self.index.get(&key)? };
        self.next = number + 1;
        let page = &self.slots[number].page;
        page.recent.store(true, Relaxed);
        Some(&page.bytes)
    }

    /// A cached page, now dirty.
    pub fn modify(&mut self, key: PageKey) -> Option<&mut [u8]> {
        let slot = &mut self.slots[*self.index.get(&key)?];
        if !core::mem::replace(&mut slot.dirty, true) {
            self.dirty.insert(key);
            self.kept_dirty += usize::from(self.spilled.remove(&key));
        }
        slot.hide(&mut self.views);
        Some(slot.bytes_mut())
    }

    pub fn has_too_many_dirty(&self) -> bool {
        self.dirty.len() > SPILL + self.kept_dirty.min(MAX_KEPT_DIRTY).min(self.limit - BASE_PAGES)
    }

    /// The first dirty pages are about to be written out.
    pub fn note_spill(&mut self) {
        if self.spilled.len() > MAX_KEPT_DIRTY {
            self.spilled.clear();
        }
        self.spilled.extend(self.dirty.iter().take(SPILL));
        // A writer that only appends comes back to one of them.
        self.kept_dirty = self.kept_dirty.min(MAX_KEPT_DIRTY).saturating_sub(2);
    }

    pub fn mark_clean(&mut self, key: PageKey) {
        self.dirty.remove(&key);
        self.slots[self.index[&key]].dirty = false;
    }

    /// Shows those of these blocks that are cached, of a file of this size. A file has one view at a time.
    pub fn show(&mut self, ino: Ino, blocks: Range<u64>, size: u64, view: &Arc<CacheView>) {
        if self.views.get(&ino).is_some_and(|known| !Arc::ptr_eq(known, view)) {
            self.clear_view(ino);
        }
        let mut cached = self.index.range((ino, blocks.start)..(ino, blocks.end)).peekable();
        if cached.peek().is_some() {
            let hidden = cached.filter_map(|((_, block), number)| {
                let slot = &mut self.slots[*number];
                (!core::mem::replace(&mut slot.shown, true)).then(|| (*block, slot.page.clone()))
            });
            view.show(size, hidden);
            self.views.entry(ino).or_insert_with(|| view.clone());
        }
    }

    pub fn note_size(&self, ino: Ino, size: u64) {
        if let Some(view) = self.views.get(&ino) {
            view.show(size, []);
        }
    }

    pub fn clear_view(&mut self, ino: Ino) {
        for (_, number) in self.index.range((ino, ALL_BLOCKS.start)..(ino, ALL_BLOCKS.end)) {
            self.slots[*number].hide(&mut self.views);
        }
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
        let is_full = self.slots.len() >= size;
        let reused = self.unused.pop().or_else(|| if is_full { self.evict() } else { None });
        let number = reused.unwrap_or_else(|| {
            self.slots.push(Slot::new());
            self.slots.len() - 1
        });
        self.index.insert(key, number);
        let slot = &mut self.slots[number];
        slot.key = Some(key);
        slot.page.recent.store(false, Relaxed);
        slot.bytes_mut()
    }

    /// Takes the first clean page that was not used since the hand last passed it.
    fn evict(&mut self) -> Option<usize> {
        for step in 0..2 * self.slots.len() {
            self.hand = (self.hand + 1) % self.slots.len();
            // The readers of views could mark every page again, so the second round ignores the marks.
            let is_first_round = step < self.slots.len();
            let slot = &mut self.slots[self.hand];
            if is_first_round && slot.page.recent.load(Relaxed) {
                slot.page.recent.store(false, Relaxed);
            } else if !slot.dirty {
                slot.hide(&mut self.views);
                self.index.remove(&slot.key.take().expect("unused pages are taken first"));
                return Some(self.hand);
            }
        }
        None
    }

    pub fn discard(&mut self, ino: Ino, blocks: Range<u64>) {
        for (key, number) in self.index.extract_if((ino, blocks.start)..(ino, blocks.end), |_, _| true) {
            let slot = &mut self.slots[number];
            if core::mem::take(&mut slot.dirty) {
                self.dirty.remove(&key);
            }
            slot.hide(&mut self.views);
            slot.key = None;
            self.unused.push(number);
        }
    }
}
