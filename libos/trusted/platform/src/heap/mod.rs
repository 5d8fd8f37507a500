//! The LibOS's heap. It starts with the pages that the enclave is built with, and unless it is part of the pool, it
//! grows on demand and shrinks when the kernel says so.

mod holes;

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use holes::Holes;
pub use holes::shrink_towards;
use occlum_abi::layout::{HEAP, HEAP_END};
use talc::DefaultBinning;
use talc::base::Talc;
use talc::source::Manual;

use crate::lock::SpinLock;
use crate::pages::{self, HEAP_USED};
use crate::{backend, cpu};

const GROWTH: u64 = 256 << 10;

/// The most bytes that have been in use since [`take_peak`]. The heap's lock orders the writes.
static PEAK: AtomicU64 = AtomicU64::new(0);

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

/// How many bytes fewer than that are in use now.
#[inline]
pub fn fall_from_peak() -> u64 {
    PEAK.load(Relaxed).saturating_sub(HEAP_USED.load(Relaxed))
}

// SAFETY: `talc` does the allocating, under the lock, from memory that nothing else uses.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut heap = self.0.lock();
        loop {
            // SAFETY: the caller promises that the size is not zero.
            if let Some(block) = unsafe { heap.talc.try_allocate(layout) } {
                count(layout.size(), 0);
                return block.as_ptr();
            }
            if heap.fill_hole().or_else(|| heap.grow(layout.size())).is_none() {
                return ptr::null_mut();
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heap = self.0.lock();
        // SAFETY: the caller promises that the block came from `alloc` with this layout.
        unsafe { heap.talc.deallocate(block, layout) };
        count(0, layout.size());
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the block came from `alloc` with this layout, and that the size is valid.
        unsafe {
            let mut heap = self.0.lock();
            if heap.talc.try_realloc_in_place(block, layout, size) {
                count(size, layout.size());
                return block;
            }
            drop(heap);
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
