//! Kernel stacks.
//!
//! Adding pages is most of the cost of a new thread, and few threads ever go deep. So a stack starts with its top pages
//! only, and the [handler](crate::entry) adds all the others at the first fault on one of them. The whole stack counts
//! against the limit from the start, so that only the host can refuse them, as it can the heap's.

use alloc::vec::Vec;

use occlum_abi::layout::STACK_STRIDE;

use crate::lock::SpinLock;
use crate::pages::{self, OutOfMemory};
use crate::{backend, cpu};

/// The rest of a stride stays unmapped, and Rust probes each page of a large frame, so an overflow faults.
pub const STACK_SIZE: u64 = STACK_STRIDE / 2;
/// Enough for `exec`, and for I/O on the volume. Unit tests have no handler.
const FIRST_SIZE: u64 = if cfg!(feature = "fake") { STACK_SIZE } else { 16 << 10 };

pub(crate) struct Stack {
    pub top: u64,
    /// The stack has pages from here up, and none below. The handler lowers it while the stack's fiber runs.
    pub floor: u64,
}

struct Unused {
    /// These keep their pages, since adding them costs far more than starting a thread.
    warm: Vec<Stack>,
    /// The tops of those that have no pages. Nor do the strides from `count` on.
    empty: Vec<u64>,
    count: u32,
}

static UNUSED: SpinLock<Unused> = SpinLock::new(Unused { warm: Vec::new(), empty: Vec::new(), count: 0 });

impl Stack {
    pub fn take() -> Result<Self, OutOfMemory> {
        let mut stacks = UNUSED.lock();
        if let Some(stack) = stacks.warm.pop() {
            return Ok(stack);
        }
        let top = match stacks.empty.pop() {
            Some(top) => top,
            None => {
                let top = backend::pages().stack_top(stacks.count).ok_or(OutOfMemory)?;
                stacks.count += 1;
                cpu::enclave_base() + top
            }
        };
        drop(stacks);
        if !backend::pages().can_give_back() {
            return Ok(Self { top, floor: top - STACK_SIZE });
        }
        let stack = Self { top, floor: top - FIRST_SIZE };
        let added = pages::charge(stack.missing()).and_then(|()| {
            // SAFETY: this stride has no pages, and is ours alone.
            unsafe { pages::add_zeroed(stack.floor..top) }.inspect_err(|_| pages::refund(stack.missing()))
        });
        added.map(|()| stack).inspect_err(|_| UNUSED.lock().empty.push(top))
    }

    /// # Safety
    ///
    /// The stack must not be used through `self` again, and nothing may refer to what is on it.
    pub unsafe fn give_up(&self) {
        UNUSED.lock().warm.push(Self { ..*self });
    }

    /// The bytes that count against the limit, but have no pages yet.
    fn missing(&self) -> u64 {
        STACK_SIZE - (self.top - self.floor)
    }
}

/// Gives the pages of unused stacks back. Returns whether there were any.
pub fn free_unused_stacks() -> bool {
    if !backend::pages().can_give_back() {
        return false;
    }
    let stacks = core::mem::take(&mut UNUSED.lock().warm);
    for stack in &stacks {
        // SAFETY: the stack has these pages, and no fiber.
        unsafe { pages::remove(stack.floor..stack.top) };
        pages::refund(stack.missing());
    }
    UNUSED.lock().empty.extend(stacks.iter().map(|stack| stack.top));
    !stacks.is_empty()
}
