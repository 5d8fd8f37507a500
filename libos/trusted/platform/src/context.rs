//! A SIP thread's registers while it is not running.
//!
//! With window guards a context never points into a guard, and holds its instruction and stack pointers as offsets. So
//! the kernel may change any public field, or run a copy in a forked window, without a way out of the window opening
//! up. With MPX guards it may change them too, but the thread then runs only if it [may](Context::may_resume).

use alloc::sync::Arc;
use core::arch::asm;

use occlum_abi::sgx::{XFRM, XSAVE_SIZE};

use crate::code::{CodeSpace, Missing};
use crate::cpu::{self, THROUGH_GATE, THROUGH_STRING_GATE, load, store};
use crate::domain::{Domain, ResumePoint, cut};
use crate::exception::Exception;
use crate::fpu::Fpu;
use crate::gate;
use crate::mpx::Snapshot;
use crate::sharing::{StringInstruction, table};
use crate::stop::Stop;

/// The arithmetic flags and DF.
pub(crate) const SIP_FLAGS: u64 = 0xCD5;
/// IF, and the bit that is always set.
const FIXED_FLAGS: u64 = 0x202;

/// The general registers but RSP, in the order of Linux's `sigcontext`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
}

impl Registers {
    pub const ZERO: Self = Self::from_array([0; 15]);

    pub fn to_array(self) -> [u64; 15] {
        // SAFETY: the structure is 15 words, and any bits are valid in both types.
        unsafe { core::mem::transmute(self) }
    }

    pub const fn from_array(words: [u64; 15]) -> Self {
        // SAFETY: as above.
        unsafe { core::mem::transmute(words) }
    }
}

#[derive(Clone)]
#[repr(C, align(32))]
pub struct Context {
    pub(crate) vectors: [[u8; 32]; 16],
    /// False only if the upper half of every vector is zero.
    pub(crate) has_upper_halves: bool,
    pub registers: Registers,
    pub flags: u64,
    pub stack_pointer: u64,
    pub resume_point: ResumePoint,
    pub thread_pointer: u64,
    pub spill: [u64; 4],
    /// With window guards, where it has last run. Holding it keeps the code there while the thread is in it.
    code_space: Option<Arc<CodeSpace>>,
    /// With MPX guards, how the thread was last stopped other than at the gate.
    pub snapshot: Option<Snapshot>,
}

/// Why a thread stopped.
#[derive(Clone, Copy, Debug)]
pub enum Trap {
    /// It entered the gate, and will go on at the label that it named.
    Gate,
    /// It entered the gate without naming a label, and has nowhere to go on.
    GateWithoutLabel,
    Interrupted,
    Exception(Exception),
    /// The host claims a fault of which the CPU has no record, and which the instruction cannot have had.
    UnexplainedFault,
    /// It has nowhere to go on until this page is loaded, and [`Context::settle`] has been given the stop.
    Unsettled(Stop, Missing),
    /// It has come to a string instruction that has touched shared memory before.
    String(StringInstruction),
}

impl Context {
    /// A context in which everything else is zero. This also resets the running fiber's x87 registers and MXCSR.
    pub fn fresh(resume_point: ResumePoint, stack_pointer: u64) -> Self {
        Fpu::INITIAL.load();
        Self {
            vectors: [[0; 32]; 16],
            has_upper_halves: false,
            registers: Registers::ZERO,
            flags: FIXED_FLAGS,
            stack_pointer,
            resume_point,
            thread_pointer: 0,
            spill: [0; 4],
            code_space: None,
            snapshot: None,
        }
    }

    /// Runs the thread in `domain` until it stops.
    #[inline(always)]
    pub fn run(&mut self, domain: &Domain) -> Trap {
        if let Some(placement) = domain.placement() {
            return self.run_within_bounds(domain, placement);
        }
        if self.resume_point.cuts_r11 {
            self.registers.r11 = cut(self.registers.r11);
        }
        self.follow_code_space(domain);
        let point = self.resume_point;
        let offset = if self.code_space().agrees_with(point.code_identity, point.offset) { point.offset } else { 0 };
        // SAFETY: the offset is outside every guard of this space's code, or has no page.
        unsafe { self.enter_window(domain, offset) };
        match load!(cause) as i64 {
            THROUGH_GATE => self.entered_gate(),
            THROUGH_STRING_GATE => self.entered_string_gate(),
            _ => self.stopped(domain),
        }
    }

    /// Runs the thread from this offset in its code space.
    ///
    /// # Safety
    ///
    /// The code must keep to the window from there on, with these registers.
    #[inline(always)]
    pub(crate) unsafe fn enter_window(&mut self, domain: &Domain, offset: u64) {
        let (base, code_base) = (domain.base(), self.code_space().base());
        if load!(window_base) != base {
            // SAFETY: the LibOS does not use GS.
            unsafe { asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags)) };
            store!(window_base, base);
            store!(tables, table::address_for(base));
        }
        store!(code_base, code_base);
        // SAFETY: RSP is in the window, GS is its base, and the context holds the code space.
        self.stack_pointer = cut(unsafe { self.enter(code_base + offset, base + cut(self.stack_pointer)) });
    }

    /// Runs the thread from these addresses, and returns RSP as it has left it.
    ///
    /// # Safety
    ///
    /// The guards of the code at `rip` must hold from there on, with this context and the CPU's segments and bounds.
    #[inline(always)]
    pub(crate) unsafe fn enter(&mut self, rip: u64, rsp: u64) -> u64 {
        store!(sip_rip, rip);
        store!(sip_rsp, rsp);
        store!(thread_pointer, self.thread_pointer);
        cpu::store_spill(&self.spill);
        // SAFETY: by this function's contract.
        unsafe { gate::enter(self) };
        cpu::load_spill(&mut self.spill);
        load!(sip_rsp)
    }

    /// Takes up the code space that the domain has now.
    #[inline(always)]
    pub(crate) fn follow_code_space(&mut self, domain: &Domain) {
        if self.code_space.as_ref().is_none_or(|space| space.identity() != domain.code_identity()) {
            self.code_space = domain.code_space();
        }
    }

    #[inline(always)]
    pub(crate) fn code_space(&self) -> &CodeSpace {
        self.code_space.as_ref().expect("a window is given a code space before a thread runs in it")
    }

    /// The x87, SSE and AVX state in `XSAVE`'s standard format. Part of it is the running fiber's.
    pub fn extended_state(&self) -> [u8; XSAVE_SIZE] {
        let mut state = [0; XSAVE_SIZE];
        state[..Fpu::USED].copy_from_slice(Fpu::current().bytes());
        state[Fpu::SIZE] = XFRM as u8;
        for (index, vector) in self.vectors.iter().enumerate() {
            state[XMM + 16 * index..][..16].copy_from_slice(&vector[..16]);
            state[YMM_UPPER + 16 * index..][..16].copy_from_slice(&vector[16..]);
        }
        state
    }

    /// The inverse of [`Self::extended_state`]. Any bytes are safe.
    pub fn set_extended_state(&mut self, state: &[u8; XSAVE_SIZE]) {
        Fpu::from_bytes(state.first_chunk().expect("the state starts with the x87's")).load();
        for (index, vector) in self.vectors.iter_mut().enumerate() {
            vector[..16].copy_from_slice(&state[XMM + 16 * index..][..16]);
            vector[16..].copy_from_slice(&state[YMM_UPPER + 16 * index..][..16]);
        }
        self.has_upper_halves = true;
    }

    /// Gives the thread the x87, SSE and AVX state that a program starts with.
    pub fn reset_extended_state(&mut self) {
        Fpu::INITIAL.load();
        self.vectors = [[0; 32]; 16];
    }
}

const XMM: usize = Fpu::USED;
const YMM_UPPER: usize = 576;
