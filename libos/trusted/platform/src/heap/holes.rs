//! Holes: free parts of the heap whose pages have gone back to the host. A block that stays in use can lie anywhere,
//! so the heap cannot simply be cut short.
//!
//! To the allocator a hole is a block in use, so it never touches one. The block's first page stays and holds a
//! [`Hole`], and none of its other pages exists.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use occlum_abi::PAGE;
use occlum_abi::layout::{HEAP, HEAP_INITIAL_SIZE};

use super::{ALLOCATOR, Heap};
use crate::{backend, cpu, pages};

/// A hole is filled at one go, with the heap locked, so none is large.
const MAX_SIZE: u64 = 2 << 20;
/// The sizes that are looked for, each while there are fewer holes than this. In simulation a hole costs the host two
/// mappings, and the smallest must leave room for better ones.
const SIZES: [(u64, usize); 5] =
    [(MAX_SIZE, 4096), (512 << 10, 4096), (128 << 10, 4096), (32 << 10, 4096), (PAGE, 1024)];

struct Hole {
    /// Bytes in the pages after this one.
    size: u64,
    next: Option<NonNull<Hole>>,
}

pub(super) struct Holes {
    newest: Option<NonNull<Hole>>,
    count: usize,
    pub bytes: u64,
}

impl Holes {
    pub const NONE: Self = Self { newest: None, count: 0, bytes: 0 };
}

fn layout(size: u64) -> Layout {
    Layout::from_size_align((PAGE + size) as usize, PAGE as usize).expect("holes are small")
}

fn absent_pages(block: NonNull<Hole>, size: u64) -> Range<u64> {
    let start = block.as_ptr() as u64 + PAGE;
    start..start + size
}

impl Heap {
    /// Allocates the block for a hole, outside the pages that the enclave was built with.
    fn take_block(&mut self, size: u64) -> Option<NonNull<Hole>> {
        let mut passed_over = None;
        // SAFETY: the size is not zero. Each block has room for a `Hole`, and is freed once, with its layout.
        unsafe {
            let found = loop {
                match self.talc.try_allocate(layout(size)).map(NonNull::cast::<Hole>) {
                    Some(block) if (block.as_ptr() as u64) < cpu::enclave_base() + HEAP + HEAP_INITIAL_SIZE => {
                        block.write(Hole { size, next: passed_over.replace(block) });
                    }
                    found => break found,
                }
            };
            while let Some(block) = passed_over {
                passed_over = block.read().next;
                self.talc.deallocate(block.as_ptr().cast(), layout(size));
            }
            found
        }
    }

    /// Takes a block as above, with all the free pages that follow it, up to `most` bytes. Returns the hole's size too.
    fn take_gap(&mut self, mut size: u64, most: u64) -> Option<(NonNull<Hole>, u64)> {
        let block = self.take_block(size)?;
        for step in (PAGE.ilog2()..MAX_SIZE.ilog2()).rev().map(|shift| 1 << shift) {
            let (start, larger) = (block.as_ptr().cast(), layout(size + step).size());
            // SAFETY: the block has the layout for `size`.
            if size + step <= most && unsafe { self.talc.try_realloc_in_place(start, layout(size), larger) } {
                size += step;
            }
        }
        Some((block, size))
    }

    /// Makes the newest hole free memory again, if there is one and the host has the pages.
    pub(super) fn fill_hole(&mut self) -> Option<()> {
        let block = self.holes.newest?;
        // SAFETY: a block in the list was allocated with the layout for its size, and holds a `Hole`. The pages after
        // that do not exist, and nothing else uses them.
        unsafe {
            let Hole { size, next } = block.read();
            backend::pages().add_zeroed(absent_pages(block, size)).ok()?;
            self.talc.deallocate(block.as_ptr().cast(), layout(size));
            self.holes = Holes { newest: next, count: self.holes.count - 1, bytes: self.holes.bytes - size };
        }
        Some(())
    }
}

/// Gives some free pages back to the host, as long as the heap keeps `kept` bytes of pages. Returns whether it did.
pub fn shrink_towards(kept: u64) -> bool {
    let mut heap = ALLOCATOR.0.lock();
    let excess = heap.size().saturating_sub(kept.max(HEAP_INITIAL_SIZE));
    let most = if backend::pages().can_give_back() { excess.min(MAX_SIZE) } else { 0 };
    let count = heap.holes.count;
    let mut sizes = SIZES.into_iter().filter(|&(size, max_holes)| size <= most && count < max_holes);
    let Some((block, size)) = sizes.find_map(|(size, _)| heap.take_gap(size, most)) else { return false };
    drop(heap);

    // SAFETY: the block is ours alone, and its pages exist, as those of any block that the allocator hands out do.
    unsafe { pages::remove_uncounted(absent_pages(block, size)) };
    let holes = &mut ALLOCATOR.0.lock().holes;
    // SAFETY: the block's first page is still there.
    unsafe { block.write(Hole { size, next: holes.newest }) };
    *holes = Holes { newest: Some(block), count: holes.count + 1, bytes: holes.bytes + size };
    true
}
