//! Each virtual CPU keeps some free blocks of small sizes, so that most allocations take no lock.
//!
//! To the heap, and so to the memory limit, a cached block is in use. A cache holds at most [`BUDGET`] bytes.

use core::alloc::Layout;
use core::ptr::NonNull;

/// The heap rounds a block and the word after it up to this unit, so a class that is rounded alike wastes nothing more.
const UNIT: usize = 32;
const TAIL: usize = 8;
/// How many sizes there are. Each has a class with the unit's alignment, and one with a cache line's.
const SIZES: usize = 128;
const LINE: usize = 64;
const BUDGET: usize = 64 << 10;
/// The most blocks of one class. Each may keep a page of the heap from going back to the host.
const MAX_BLOCKS: u8 = 32;
/// How much of a class is fetched at one go.
const BATCH_BYTES: usize = 1024;
const MAX_BATCH: usize = 8;

/// Blocks that can stand in for each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Class(u8);

impl Class {
    #[inline]
    pub fn of(layout: Layout) -> Option<Self> {
        let units = (layout.size() + TAIL - 1) / UNIT;
        (units < SIZES && layout.align() <= LINE).then(|| Self(units as u8 * 2 + u8::from(layout.align() == LINE)))
    }

    #[inline]
    fn size(self) -> usize {
        (usize::from(self.0 / 2) + 1) * UNIT - TAIL
    }

    fn layout(self) -> Layout {
        Layout::from_size_align(self.size(), UNIT << (self.0 % 2)).expect("classes are small")
    }
}

/// Where a cache's blocks come from, locked.
///
/// # Safety
///
/// A block that it gives must fit the layout, and be the caller's alone.
pub(super) unsafe trait Store {
    /// Unless it `may_grow`, it uses only the pages that it has.
    fn allocate(&mut self, layout: Layout, may_grow: bool) -> Option<NonNull<u8>>;

    /// # Safety
    ///
    /// The block came from this store with this layout, and nothing uses it.
    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout);
}

/// A cached block starts with a link to the next of its class.
type Link = Option<NonNull<u8>>;

pub(super) struct Cache {
    first: [Link; 2 * SIZES],
    counts: [u8; 2 * SIZES],
    bytes: usize,
}

impl Cache {
    pub const EMPTY: Self = Self { first: [None; _], counts: [0; _], bytes: 0 };

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn take(&mut self, class: Class) -> Option<NonNull<u8>> {
        let index = usize::from(class.0);
        let block = self.first[index]?;
        // SAFETY: `put` wrote the link, and the block has been the cache's since.
        self.first[index] = unsafe { block.cast::<Link>().read() };
        self.counts[index] -= 1;
        self.bytes -= class.size();
        Some(block)
    }

    /// Returns whether the cache now holds too much, and must be [trimmed](Self::trim).
    ///
    /// # Safety
    ///
    /// The block came from [`Self::take`] or [`Self::fetch`] of any cache over the same store, with this class, and
    /// nothing uses it.
    #[inline]
    pub unsafe fn put(&mut self, class: Class, block: NonNull<u8>) -> bool {
        let index = usize::from(class.0);
        // SAFETY: a block of any class has the room and the alignment for a link.
        unsafe { block.cast::<Link>().write(self.first[index]) };
        self.first[index] = Some(block);
        self.counts[index] += 1;
        self.bytes += class.size();
        self.counts[index] > MAX_BLOCKS || self.bytes > BUDGET
    }

    /// For a class of which it has none: gets a block, and a few more for later. It must always be the same store.
    pub fn fetch(&mut self, class: Class, store: &mut impl Store) -> Option<NonNull<u8>> {
        let block = store.allocate(class.layout(), true)?;
        let spares = (BATCH_BYTES.min(BUDGET - self.bytes) / class.size()).min(MAX_BATCH - 1);
        for spare in (0..spares).map_while(|_| store.allocate(class.layout(), false)) {
            // SAFETY: the block is new, and has the class's layout.
            unsafe { self.put(class, spare) };
        }
        Some(block)
    }

    /// Makes room after a block of `class` was one too many.
    pub fn trim(&mut self, class: Class, store: &mut impl Store) {
        self.cut_to(class, MAX_BLOCKS / 2, store);
        if self.bytes > BUDGET {
            self.empty(store);
        }
    }

    pub fn empty(&mut self, store: &mut impl Store) {
        (0..=u8::MAX).for_each(|class| self.cut_to(Class(class), 0, store));
    }

    fn cut_to(&mut self, class: Class, count: u8, store: &mut impl Store) {
        while self.counts[usize::from(class.0)] > count
            && let Some(block) = self.take(class)
        {
            // SAFETY: each block of the class came from the store with that layout.
            unsafe { store.free(block, class.layout()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::alloc::{alloc, dealloc};
    use alloc::collections::BTreeMap;
    use alloc::vec::Vec;

    use super::*;

    #[derive(Default)]
    struct Books {
        given: BTreeMap<NonNull<u8>, Layout>,
        visits: usize,
    }

    // SAFETY: the blocks are the test's allocator's.
    unsafe impl Store for Books {
        fn allocate(&mut self, layout: Layout, _: bool) -> Option<NonNull<u8>> {
            // SAFETY: no class is empty.
            NonNull::new(unsafe { alloc(layout) }).inspect(|&block| assert!(self.given.insert(block, layout).is_none()))
        }

        unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
            assert_eq!(self.given.remove(&block), Some(layout));
            // SAFETY: as just checked.
            unsafe { dealloc(block.as_ptr(), layout) };
        }
    }

    impl Books {
        fn get(&mut self, cache: &mut Cache, class: Class) -> NonNull<u8> {
            cache.take(class).unwrap_or_else(|| {
                self.visits += 1;
                cache.fetch(class, self).unwrap()
            })
        }

        fn give(&mut self, cache: &mut Cache, class: Class, block: NonNull<u8>) {
            // SAFETY: the tests give back each block once, with its class.
            if unsafe { cache.put(class, block) } {
                self.visits += 1;
                cache.trim(class, self);
            }
        }
    }

    #[test]
    fn a_class_fits_each_of_its_layouts() {
        for (size, align) in (1..5000).flat_map(|size| (0..9).map(move |shift| (size, 1 << shift))) {
            match Class::of(Layout::from_size_align(size, align).unwrap()).map(Class::layout) {
                Some(class) => assert!((size..size + UNIT).contains(&class.size()) && class.align() >= align),
                None => assert!(size > SIZES * UNIT - TAIL || align > LINE),
            }
        }
    }

    #[test]
    fn no_block_is_lost_or_given_twice_and_caches_stay_small() {
        let (mut random, mut books) = (fastrand::Rng::with_seed(1), Books::default());
        let (mut caches, mut live) = ([Cache::EMPTY; 3], Vec::new());
        for step in 0..200_000 {
            let cache = &mut caches[random.usize(..3)];
            if live.is_empty() || random.u8(..10) < [7, 3][step / 5000 % 2] {
                let class = Class(if random.bool() { random.u8(..6) } else { random.u8(..) });
                let block = books.get(cache, class);
                assert_eq!(books.given[&block], class.layout());
                // SAFETY: the block is ours, and has room for a word.
                unsafe { block.cast().write(step) };
                live.push((class, block, step));
            } else {
                let (class, block, mark) = live.swap_remove(random.usize(..live.len()));
                // SAFETY: as above.
                assert_eq!(unsafe { block.cast::<usize>().read() }, mark);
                books.give(cache, class, block);
            }
            assert!(cache.bytes <= BUDGET && cache.counts.iter().all(|&count| count <= MAX_BLOCKS));
        }
        caches.iter_mut().for_each(|cache| cache.empty(&mut books));
        assert_eq!((books.given.len(), caches.map(|cache| cache.bytes)), (live.len(), [0; 3]));
    }

    #[test]
    fn the_store_is_seldom_needed() {
        let (mut books, [mut first, mut second], class) = (Books::default(), [Cache::EMPTY; 2], Class(2));
        for _ in 0..1000 {
            let block = books.get(&mut first, class);
            books.give(&mut first, class, block);
        }
        assert_eq!(books.visits, 1);
        for _ in 0..1000 {
            let block = books.get(&mut first, class);
            books.give(&mut second, class, block);
        }
        assert!(books.visits < 200, "one allocates and the other frees: {} visits", books.visits);
    }
}
