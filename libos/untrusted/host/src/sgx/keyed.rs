//! One stay in the enclave under protection keys. The vDSO cannot serve, since it uses the host's stack on both sides of
//! `ENCLU`.
//!
//! The entry sets TF. The CPU hides that inside the enclave, and traps straight after `EEXIT`, before the instruction
//! that the enclave has chosen. So every stay ends in a signal, whose handler takes the thread back from a record that
//! the enclave cannot reach.

use std::arch::{asm, naked_asm};
use std::cell::Cell;
use std::io;
use std::mem::offset_of;

use libc::{
    REG_CR2, REG_EFL, REG_R8, REG_R9, REG_RAX, REG_RBP, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP, REG_TRAPNO, c_int,
    c_void, siginfo_t, ucontext_t,
};
use occlum_abi::PAGE;
use occlum_abi::sgx::{Rights, leaf, vector};

use super::enter::Outcome;
use crate::backend::{DEFAULT_MXCSR, ENCLU, Entry, Fault, Registers};
use crate::confine::keys;
use crate::confine::rule::{BrokenRule, FORGED_STACK, WRONG_ADDRESS, require};
use crate::trap::{self, ALIGNMENT_FLAG, TRAP_FLAG};
use crate::{shared, tick};

unsafe extern "C" {
    fn occlum_keyed_enclu();
    fn occlum_keyed_return();
}

#[repr(C)]
struct Stay {
    registers: Registers,
    leaf: u64,
    tcs: u64,
    keys: u64,
    /// The address of the flags to enter with.
    flags: u64,
    host_stack: u64,
    outcome: Option<Result<Outcome, BrokenRule>>,
}

thread_local! {
    /// Any exit restores FS, so the enclave has no say in this.
    static STAY: Cell<*mut Stay> = const { Cell::new(std::ptr::null_mut()) };
}

pub struct Keyed {
    flags: u64,
}

impl Keyed {
    pub fn new() -> io::Result<Self> {
        trap::install(on_signal)?;
        let flags = shared::map(PAGE)?;
        // SAFETY: the page is new.
        unsafe { (flags as *mut i64).write(TRAP_FLAG) };
        keys::share(flags, PAGE, Rights::READ).map(|flags| Self { flags })
    }

    /// # Safety
    ///
    /// The thread must be [attached](trap::attach_thread), and `tcs` must be that of `cpu` in one of our enclaves.
    pub unsafe fn enter(&self, cpu: u32, tcs: u64, entry: Entry) -> io::Result<Outcome> {
        let (leaf, registers) = match entry {
            Entry::Enter(registers) => (leaf::EENTER.into(), registers),
            Entry::Resume => (leaf::ERESUME.into(), [0; 5]),
        };
        let keys = keys::inside(cpu).into();
        let mut stay = Stay { registers, leaf, tcs, keys, flags: self.flags, host_stack: 0, outcome: None };
        STAY.set(&raw mut stay);
        // SAFETY: by this function's contract.
        unsafe { transition(&raw mut stay) };
        Ok(stay.outcome.expect("only the handler leads back")?)
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the instructions only clear AC. The kernel passes valid pointers, and a stay is on record only while its
    // frame lives.
    let (info, context, stay) = unsafe {
        asm!("pushfq", "btr qword ptr [rsp], 18", "popfq");
        (&*info, &mut *context.cast::<ucontext_t>(), STAY.get().as_mut())
    };
    let error_code = trap::error_code(signal, info, context);
    let get = |name: c_int| context.uc_mcontext.gregs[name as usize] as u64;
    let (enclu, is_tick) = (occlum_keyed_enclu as *const () as u64, signal == tick::INTERRUPT);
    let fault = Fault { vector: get(REG_TRAPNO) as u8, error_code, address: get(REG_CR2) }.seen_from_outside();
    let (is_at_enclu, has_frame) = (get(REG_RIP) == enclu, get(REG_RAX) == leaf::ERESUME.into());
    let is_trap = !is_tick && info.si_code > 0;
    let (stay, outcome) = match stay {
        Some(stay) if is_trap && fault.vector == vector::DEBUG => {
            let kept = require(get(REG_RIP) == enclu + ENCLU.len() as u64, WRONG_ADDRESS)
                .and(require([get(REG_RSP), get(REG_RBP)] == [stay.flags + 8, 0], FORGED_STACK));
            (stay, kept.map(|()| Outcome::Left([REG_RDI, REG_RSI, REG_RDX, REG_R8, REG_R9].map(get))))
        }
        Some(stay) if is_at_enclu && is_tick && has_frame => (stay, Ok(Outcome::Interrupted)),
        Some(stay) if is_at_enclu && is_trap && has_frame => (stay, Ok(Outcome::Faulted(fault))),
        Some(stay) if is_at_enclu && is_trap => (stay, Ok(Outcome::Refused(fault))),
        _ if is_tick => return tick::note_missed(),
        _ => crate::die_of(signal as u8),
    };
    stay.outcome = Some(outcome);
    STAY.set(std::ptr::null_mut());
    let registers = &mut context.uc_mcontext.gregs;
    registers[REG_RIP as usize] = occlum_keyed_return as *const () as i64;
    registers[REG_RSP as usize] = stay.host_stack as i64;
    registers[REG_EFL as usize] &= !(TRAP_FLAG | ALIGNMENT_FLAG);
    keys::set_in(&mut context.uc_mcontext, keys::outside());
}

/// After an interrupt that brings no signal, Linux comes back to the `ENCLU`, which then resumes the enclave.
#[unsafe(naked)]
unsafe extern "C" fn transition(stay: *mut Stay) {
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "mov r10, rdi",
        "mov [r10 + {host_stack}], rsp",
        "mov rdi, [r10]",
        "mov rsi, [r10 + 8]",
        "mov r12, [r10 + 16]",
        "mov r8, [r10 + 24]",
        "mov r9, [r10 + 32]",
        "mov r13, [r10 + {leaf}]",
        "mov rbx, [r10 + {tcs}]",
        "mov rsp, [r10 + {flags}]",
        "mov rax, [r10 + {keys}]",
        "xor ebp, ebp",
        "xor ecx, ecx",
        "xor edx, edx",
        "wrpkru",
        "mov rax, r13",
        "mov rdx, r12",
        "lea rcx, [rip + occlum_keyed_enclu]",
        "popfq",
        ".globl occlum_keyed_enclu, occlum_keyed_return",
        "occlum_keyed_enclu:",
        "enclu",
        "ud2",
        "occlum_keyed_return:",
        "cld",
        "fninit",
        "push {mxcsr}",
        "ldmxcsr [rsp]",
        "pop rax",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
        leaf = const offset_of!(Stay, leaf),
        tcs = const offset_of!(Stay, tcs),
        keys = const offset_of!(Stay, keys),
        flags = const offset_of!(Stay, flags),
        host_stack = const offset_of!(Stay, host_stack),
        mxcsr = const DEFAULT_MXCSR,
    )
}
