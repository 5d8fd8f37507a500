//! The LibOS's heap. It starts with the pages that the enclave is built with, and unless it is part of the pool, it
//! grows on demand and shrinks when the kernel says so.

mod cache;
mod holes;

use alloc::alloc::handle_alloc_error;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cache::{Cache, Class, Store};
use holes::Holes;
pub use holes::shrink_towards;
use occlum_abi::layout::{HEAP, HEAP_END, MAX_CPUS};
use talc::DefaultBinning;
use talc::base::Talc;
use talc::source::Manual;

use crate::cpu::{load, store};
use crate::lock::SpinLock;
use crate::pages::{self, HEAP_USED};
use crate::{backend, cpu};

const GROWTH: u64 = 256 << 10;

/// The most bytes that have been in use since [`take_peak`]. The heap's lock orders the writes.
static PEAK: AtomicU64 = AtomicU64::new(0);
/// How often the caches have been [recalled](recall_caches).
static RECALLS: AtomicU64 = AtomicU64::new(0);

#[repr(align(128))]
struct Cached(AtomicU64);

/// Bytes in each virtual CPU's cache.
static CACHED: [Cached; MAX_CPUS as usize] = [const { Cached(AtomicU64::new(0)) }; _];

struct Heap {
    talc: Talc<Manual, DefaultBinning>,
    /// The end of the heap's pages, and of the part of them that `talc` manages. `None` until first used.
    end: Option<(u64, NonNull<u8>)>,
    holes: Holes,
}

// SAFETY: the pointers lead into the heap, which belongs to no virtual CPU in particular.
unsafe impl Send for Heap {}

impl Heap {
    /// Bytes in its pages.
    fn size(&self) -> u64 {
        self.end.map_or(0, |(end, _)| end - (cpu::enclave_base() + HEAP) - self.holes.bytes)
    }

    /// Makes room for `size` more bytes.
    fn grow(&mut self, size: usize) -> Option<()> {
        let base = cpu::enclave_base();
        self.end = Some(match self.end {
            None => {
                let size = backend::pages().initial_heap_size();
                // SAFETY: these pages exist from the start, and nothing else uses them.
                let managed = unsafe { self.talc.claim((base + HEAP) as *mut u8, size as usize) }?;
                (base + HEAP + size, managed)
            }
            Some(_) if !backend::pages().can_give_back() => return None,
            Some((end, managed)) => {
                let new_end = end.checked_add((size as u64).checked_next_multiple_of(GROWTH)?)?;
                if new_end > base + HEAP_END {
                    return None;
                }
                // SAFETY: the heap has no pages past `end`, and nothing else uses that range.
                unsafe {
                    backend::pages().add_zeroed(end..new_end).ok()?;
                    (new_end, self.talc.extend(managed, new_end as *mut u8))
                }
            }
        });
        Some(())
    }
}

struct Allocator(SpinLock<Heap>);

#[cfg_attr(feature = "runtime", global_allocator)]
static ALLOCATOR: Allocator = Allocator(SpinLock::new(Heap { talc: Talc::new(Manual), end: None, holes: Holes::NONE }));

/// Called with the lock held, which orders the updates.
fn count(added: usize, removed: usize) {
    let used = HEAP_USED.load(Relaxed) + added as u64 - removed as u64;
    HEAP_USED.store(used, Relaxed);
    if used > PEAK.load(Relaxed) {
        PEAK.store(used, Relaxed);
        pages::note_peak();
    }
}

/// Returns the most bytes that have been in use since the last call.
pub fn take_peak() -> u64 {
    let _heap = ALLOCATOR.0.lock();
    PEAK.swap(HEAP_USED.load(Relaxed), Relaxed)
}

/// Bytes in the heap's pages.
pub fn size() -> u64 {
    ALLOCATOR.0.lock().size()
}

/// How many bytes fewer than that are in use now.
#[inline]
pub fn fall_from_peak() -> u64 {
    PEAK.load(Relaxed).saturating_sub(HEAP_USED.load(Relaxed))
}

/// Asks each virtual CPU to empty its cache, which it does in its next [`tidy`].
pub fn recall_caches() {
    RECALLS.fetch_add(1, Relaxed);
}

/// Empties this virtual CPU's cache, if that has been asked for.
#[inline]
pub fn tidy() {
    let recalls = RECALLS.load(Relaxed);
    if load!(heap_recalls) != recalls {
        store!(heap_recalls, recalls);
        empty_cache();
    }
}

#[cold]
fn empty_cache() {
    if load!(heap_cache) != 0 {
        with_cache(|cache| cache.empty(&mut *ALLOCATOR.0.lock()));
    }
}

/// Runs `work`, which must not allocate, on this virtual CPU's cache.
#[inline(always)]
fn with_cache<T>(work: impl FnOnce(&mut Cache) -> T) -> T {
    let mut cache = NonNull::new(load!(heap_cache) as *mut Cache).unwrap_or_else(new_cache);
    // SAFETY: only this virtual CPU has the address, and nothing that interrupts it allocates.
    let cache = unsafe { cache.as_mut() };
    let result = work(cache);
    CACHED[cpu::index() as usize].0.store(cache.bytes() as u64, Relaxed);
    result
}

/// Bytes in all the caches.
pub(crate) fn cached() -> u64 {
    CACHED.iter().map(|cached| cached.0.load(Relaxed)).sum()
}

#[cold]
fn new_cache() -> NonNull<Cache> {
    let layout = Layout::new::<Cache>();
    let block = ALLOCATOR.0.lock().allocate(layout, true);
    let cache = block.unwrap_or_else(|| handle_alloc_error(layout)).cast();
    // SAFETY: the block is new, and has that layout.
    unsafe { cache.write(Cache::EMPTY) };
    store!(heap_cache, cache.as_ptr() as u64);
    cache
}

// SAFETY: `talc` does the allocating, from memory that nothing else uses.
unsafe impl Store for Heap {
    fn allocate(&mut self, layout: Layout, may_grow: bool) -> Option<NonNull<u8>> {
        assert!(layout.size() != 0);
        loop {
            // SAFETY: the size is not zero.
            if let Some(block) = unsafe { self.talc.try_allocate(layout) } {
                count(layout.size(), 0);
                return Some(block);
            }
            may_grow.then(|| self.fill_hole().or_else(|| self.grow(layout.size())))??;
        }
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: by this function's contract.
        unsafe { self.talc.deallocate(block.as_ptr(), layout) };
        count(0, layout.size());
    }
}

/// For what the cache does not have.
#[inline(never)]
fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    let attempt = || match Class::of(layout) {
        Some(class) => with_cache(|cache| cache.fetch(class, &mut *ALLOCATOR.0.lock())),
        None => ALLOCATOR.0.lock().allocate(layout, true),
    };
    attempt().or_else(|| {
        empty_cache();
        attempt()
    })
}

#[cold]
fn trim(cache: &mut Cache, class: Class) {
    cache.trim(class, &mut *ALLOCATOR.0.lock());
}

// SAFETY: a block whose layout has a class is always allocated and freed as one of that class, which fits the layout.
unsafe impl GlobalAlloc for Allocator {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let cached = Class::of(layout).and_then(|class| with_cache(|cache| cache.take(class)));
        cached.or_else(|| allocate(layout)).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that the block came from `alloc` with this layout.
        unsafe {
            let block = NonNull::new_unchecked(block);
            match Class::of(layout) {
                Some(class) => with_cache(|cache| {
                    if cache.put(class, block) {
                        trim(cache, class);
                    }
                }),
                None => self.0.lock().free(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the block came from `alloc` with this layout, and that the size is valid.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(size, layout.align());
            match (Class::of(layout), Class::of(new_layout)) {
                (Some(old), Some(new)) if old == new => return block,
                (None, None) => {
                    let mut heap = self.0.lock();
                    if heap.talc.try_realloc_in_place(block, layout, size) {
                        count(size, layout.size());
                        return block;
                    }
                }
                _ => {}
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
