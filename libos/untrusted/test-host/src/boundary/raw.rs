//! `ENCLU` with every register in the caller's hands, on the way in and on the way out. Only one thread may use it.

use std::arch::naked_asm;
use std::mem::offset_of;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{REG_RCX, REG_RIP, mcontext_t, siginfo_t, ucontext_t};
use occlum_abi::sgx::{XFRM, XSAVE_SIZE};
use occlum_host::backend::{DEFAULT_MXCSR, Fault};
use occlum_host::sim::Kernel;

#[derive(Clone)]
#[repr(C, align(64))]
pub struct State {
    /// In `XSAVE`'s standard format.
    pub extended: [u8; XSAVE_SIZE],
    /// RAX, RBX, RSP and RBP. RCX is where the enclave is to come back.
    pub leaf: u64,
    pub tcs: u64,
    pub stack: [u64; 2],
    /// RDI, RSI, RDX, R8 and R9.
    pub arguments: [u64; 5],
    /// R10 to R15.
    pub others: [u64; 6],
    pub flags: u64,
}

/// What came with the end of an `ENCLU`, beside the registers.
#[derive(Clone, Copy)]
pub enum Event {
    Refused,
    Faulted(Fault),
}

// With no register to spare, these are found through RIP.
static mut STATE: State =
    State { extended: [0; _], leaf: 0, tcs: 0, stack: [0; 2], arguments: [0; 5], others: [0; 6], flags: 0 };
static mut OWN_RSP: u64 = 0;

pub struct RawKernel {
    event: Mutex<Option<Event>>,
    pub is_stepping: AtomicBool,
}

pub static KERNEL: RawKernel = RawKernel { event: Mutex::new(None), is_stepping: AtomicBool::new(false) };

impl Kernel for RawKernel {
    fn check_entry(&self, _: u64) -> Result<(), Fault> {
        Ok(())
    }

    fn deliver_exception(&self, fault: Fault, context: &mut mcontext_t) {
        let way_out = context.gregs[REG_RCX as usize];
        let was_inside = std::mem::replace(&mut context.gregs[REG_RIP as usize], way_out) == way_out;
        *self.event.lock().expect("a panic ends the process") =
            Some(if was_inside { Event::Faulted(fault) } else { Event::Refused });
    }

    fn deliver_interrupt(&self, _: &mut siginfo_t, _: &mut ucontext_t) {}

    fn is_stepping(&self) -> bool {
        self.is_stepping.load(Relaxed)
    }
}

/// # Safety
///
/// The simulator must have [`KERNEL`], the thread must be attached to it, and no other may be in this function.
pub unsafe fn enclu(state: &State) -> (State, Option<Event>) {
    // SAFETY: by this function's contract.
    let state = unsafe {
        (&raw mut STATE).write(state.clone());
        switch();
        (&raw const STATE).read()
    };
    (state, KERNEL.event.lock().expect("a panic ends the process").take())
}

#[unsafe(naked)]
unsafe extern "C" fn switch() {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "mov [rip + {own_rsp}], rsp",
        "mov eax, {xfrm}",
        "xor edx, edx",
        "xrstor64 [rip + {state}]",
        "push qword ptr [rip + {state} + {flags}]",
        "popfq",
        ".set .Lplace, {leaf}",
        ".irp register, rax, rbx, rsp, rbp, rdi, rsi, rdx, r8, r9, r10, r11, r12, r13, r14, r15",
        "mov \\register, [rip + {state} + .Lplace]",
        ".set .Lplace, .Lplace + 8",
        ".endr",
        "lea rcx, [rip + 2f]",
        "enclu",
        "2:",
        ".set .Lplace, {leaf}",
        ".irp register, rax, rbx, rsp, rbp, rdi, rsi, rdx, r8, r9, r10, r11, r12, r13, r14, r15",
        "mov [rip + {state} + .Lplace], \\register",
        ".set .Lplace, .Lplace + 8",
        ".endr",
        "mov rsp, [rip + {own_rsp}]",
        "pushfq",
        "pop qword ptr [rip + {state} + {flags}]",
        "push 2",
        "popfq",
        "mov eax, {xfrm}",
        "xor edx, edx",
        "xsave64 [rip + {state}]",
        "fninit",
        "push {mxcsr}",
        "ldmxcsr [rsp]",
        "pop rax",
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        "pop \\register",
        ".endr",
        "ret",
        state = sym STATE,
        own_rsp = sym OWN_RSP,
        leaf = const offset_of!(State, leaf),
        flags = const offset_of!(State, flags),
        xfrm = const XFRM,
        mxcsr = const DEFAULT_MXCSR,
    )
}
