//! Fibers: code with a kernel stack of its own, which a scheduler resumes and which suspends itself.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use occlum_abi::layout::STACK_STRIDE;

use crate::cpu::{self, Block, load, store};
use crate::fpu::Fpu;
use crate::lock::SpinLock;
use crate::pages::{self, OutOfMemory};
use crate::{backend, lock};

/// The rest of a stride stays unmapped, and Rust probes each page of a large frame, so an overflow faults.
pub const STACK_SIZE: u64 = STACK_STRIDE / 2;

/// Unused stacks, by their tops.
struct Stacks {
    /// These keep their pages, since adding them costs far more than starting a thread.
    warm: Vec<u64>,
    /// These have no pages, and nor do the strides from `count` on.
    empty: Vec<u64>,
    count: u32,
}

static UNUSED: SpinLock<Stacks> = SpinLock::new(Stacks { warm: Vec::new(), empty: Vec::new(), count: 0 });

fn take_stack() -> Result<u64, OutOfMemory> {
    let warm = UNUSED.lock().warm.pop();
    warm.map_or_else(add_stack, Ok)
}

fn add_stack() -> Result<u64, OutOfMemory> {
    let mut stacks = UNUSED.lock();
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
        return Ok(top);
    }
    // SAFETY: this stride has no pages, and is ours alone.
    let added = unsafe { pages::add_zeroed(top - STACK_SIZE..top) };
    added.map(|()| top).inspect_err(|_| UNUSED.lock().empty.push(top))
}

pub struct StackCounts {
    /// Those that have pages.
    pub all: usize,
    pub unused: usize,
}

pub fn stack_counts() -> StackCounts {
    let stacks = UNUSED.lock();
    StackCounts { all: stacks.count as usize - stacks.empty.len(), unused: stacks.warm.len() }
}

/// Makes a stack for a later fiber.
pub fn add_unused_stack() -> Result<(), OutOfMemory> {
    add_stack().map(|top| UNUSED.lock().warm.push(top))
}

/// Gives the pages of unused stacks back. Returns whether there were any.
pub fn free_unused_stacks() -> bool {
    if !backend::pages().can_give_back() {
        return false;
    }
    let tops = core::mem::take(&mut UNUSED.lock().warm);
    for &top in &tops {
        // SAFETY: the stack has its pages, and no fiber.
        unsafe { pages::remove(top - STACK_SIZE..top) };
    }
    UNUSED.lock().empty.extend(&tops);
    !tops.is_empty()
}

pub struct Fiber {
    stack_top: u64,
    /// Where `switch` left off; its word is the address at which to go on.
    rsp: u64,
    body: Option<Box<dyn FnOnce() + Send>>,
    finished: bool,
    fpu: Fpu,
}

impl Fiber {
    /// A fiber that starts with the caller's x87 registers and MXCSR, as a new thread does.
    pub fn new() -> Result<Self, OutOfMemory> {
        let stack_top = take_stack()?;
        let rsp = stack_top - 8;
        // SAFETY: the stack is ours alone.
        unsafe { (rsp as *mut u64).write(enter as *const () as u64) };
        Ok(Self { stack_top, rsp, body: None, finished: false, fpu: Fpu::current() })
    }

    /// Says what the fiber does when it is first resumed.
    pub fn set_body(&mut self, body: Box<dyn FnOnce() + Send>) {
        self.body = Some(body);
    }

    /// Runs the fiber until it suspends itself or finishes. Only a scheduler may call this, never another fiber.
    pub fn resume(&mut self) {
        assert!(!self.finished && running().is_null());
        let this = &raw mut *self;
        store!(fiber, this as u64);
        // SAFETY: `rsp` is where this fiber stopped, and it reaches itself only through `this` until it switches back.
        unsafe {
            (*this).fpu.switch_in();
            switch(scheduler_rsp(), (*this).rsp);
            (*this).fpu.switch_out();
        }
        store!(fiber, 0);
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // A fiber that stopped half-way may have lent out parts of its stack, which is therefore never reused.
        if self.finished || self.rsp == self.stack_top - 8 {
            UNUSED.lock().warm.push(self.stack_top);
        }
    }
}

/// Returns to the scheduler. The fiber goes on from here when some virtual CPU resumes it.
#[track_caller]
pub fn suspend() {
    lock::might_sleep();
    let (fiber, scheduler) = (running(), load!(scheduler_rsp));
    assert!(!fiber.is_null(), "the scheduler cannot sleep");
    // SAFETY: the scheduler is waiting in `resume`, which has lent us the fiber.
    unsafe { switch(&raw mut (*fiber).rsp, scheduler) };
}

fn running() -> *mut Fiber {
    load!(fiber) as *mut Fiber
}

fn scheduler_rsp() -> *mut u64 {
    let block = load!(return_slot_address) - offset_of!(Block, return_slot) as u64;
    (block + offset_of!(Block, scheduler_rsp) as u64) as *mut u64
}

/// Leaves this stack, noting its pointer in `from`, for the one at `to`.
///
/// # Safety
///
/// `to` must be a pointer that `switch` or `Fiber::new` noted, and that has not been used since.
#[inline(always)]
unsafe fn switch(from: *mut u64, to: u64) {
    // SAFETY: every register is saved or declared clobbered. Jumping keeps the CPU's return predictor in step.
    unsafe {
        asm!(
            "push rbx", "push rbp", "lea rax, [rip + 2f]", "push rax",
            "mov [rdi], rsp", "mov rsp, rsi",
            "pop rax", "jmp rax",
            "2:", "pop rbp", "pop rbx",
            in("rdi") from, in("rsi") to,
            out("rax") _, out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        );
    }
}

#[unsafe(naked)]
extern "C" fn enter() -> ! {
    naked_asm!("xor ebp, ebp", "call {}", sym run_body)
}

extern "C" fn run_body() -> ! {
    // SAFETY: `resume` has lent us the fiber. It may move while suspended, so its address is read afresh each time.
    let body = unsafe { (*running()).body.take() };
    body.expect("a fiber has a body")();
    // SAFETY: as above.
    unsafe { (*running()).finished = true };
    suspend();
    unreachable!("a finished fiber is not resumed")
}
