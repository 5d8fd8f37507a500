//! The x87 registers and MXCSR. The LibOS does no floating-point arithmetic, so a thread's stay in the CPU for as long
//! as its fiber runs.

use core::arch::asm;

use crate::cpu::{load, store};

/// Where MXCSR and its mask lie.
const MXCSR: core::ops::Range<usize> = 24..32;

/// `FXSAVE`'s format. Its XMM registers mean nothing here: a SIP's are in its `Context`.
#[derive(Clone)]
#[repr(C, align(16))]
pub(crate) struct Fpu([u8; Self::SIZE]);

impl Fpu {
    pub const SIZE: usize = 512;
    /// The bytes before the XMM registers.
    pub const USED: usize = 160;

    /// What a program starts with.
    pub const INITIAL: Self = {
        let mut state = [0; Self::SIZE];
        (state[0], state[1]) = (0x7F, 0x03);
        (state[24], state[25]) = (0x80, 0x1F);
        Self(state)
    };

    /// Drops the reserved bits of MXCSR, which would make `load` fault.
    pub fn from_bytes(bytes: &[u8; Self::USED]) -> Self {
        let mut state = [0; Self::SIZE];
        state[..Self::USED].copy_from_slice(bytes);
        state[26..28].fill(0);
        Self(state)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[..Self::USED]
    }

    pub fn current() -> Self {
        let mut state = Self::INITIAL;
        state.save();
        state
    }

    #[inline]
    fn save(&mut self) {
        // SAFETY: writes 512 aligned bytes.
        unsafe { asm!("fxsave64 [{}]", in(reg) self, options(nostack, preserves_flags)) };
    }

    /// Saves the state of a fiber that has stopped running.
    #[inline]
    pub fn switch_out(&mut self) {
        self.save();
        store!(x87_is_initial, self.has_initial_x87().into());
        store!(mxcsr, self.mxcsr().into());
    }

    /// Loads the state of a fiber that is about to run. Few programs use the x87 or change MXCSR, and both are slow
    /// to load.
    #[inline]
    pub fn switch_in(&self) {
        if load!(x87_is_initial) == 0 || !self.has_initial_x87() {
            self.load();
        } else if load!(mxcsr) != u64::from(self.mxcsr()) {
            // SAFETY: as in `load`.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &self.0[MXCSR.start], options(nostack, preserves_flags)) };
        }
    }

    #[inline]
    fn mxcsr(&self) -> u32 {
        u32::from_ne_bytes(*self.0[MXCSR.start..].first_chunk().expect("it is in range"))
    }

    /// Whether all but MXCSR is as a program starts with it, down to the contents of empty registers.
    #[inline]
    fn has_initial_x87(&self) -> bool {
        let word = |state: &Self, at: usize| u64::from_ne_bytes(*state.0[at..].first_chunk().expect("it is in range"));
        let places = (0..Self::USED).step_by(8).filter(|at| !MXCSR.contains(at));
        places.fold(0, |differences, at| differences | word(self, at) ^ word(&Self::INITIAL, at)) == 0
    }

    #[inline]
    pub fn load(&self) {
        // SAFETY: MXCSR has no reserved bit set, and nothing in the LibOS depends on rounding modes or exception masks.
        unsafe { asm!("fxrstor64 [{}]", in(reg) self, clobber_abi("C"), options(nostack, preserves_flags)) };
    }
}

/// All that a function call keeps of the x87 and MXCSR: the control word, and MXCSR itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FpuControls {
    mxcsr: u32,
    x87: u16,
}

impl FpuControls {
    #[inline(always)]
    pub fn current() -> Self {
        let mut controls = Self { mxcsr: 0, x87: 0 };
        // SAFETY: writes the two fields.
        unsafe { asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) &mut controls, options(nostack, preserves_flags)) };
        controls
    }

    /// For a fiber that turns from one SIP to another. It loads these controls, and overwrites the rest: the status word,
    /// the registers, and the addresses of the last instruction and operand.
    #[inline(always)]
    pub fn load_and_wipe(&self) {
        static ZERO: f32 = 0.0;

        // SAFETY: no exception is pending once the status word is zero, and loading zero on an empty stack raises
        // none. The controls have come from the CPU, so they have no reserved bit set.
        unsafe {
            asm!(
                "fnstsw ax", "test ax, ax", "jz 2f", "fninit", "2:",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "pxor mm\\n, mm\\n", ".endr", "emms",
                "fld dword ptr [rip + {zero}]", "fstp st(0)",
                "ldmxcsr [{controls}]", "fldcw [{controls} + 4]",
                zero = sym ZERO, controls = in(reg) self, out("ax") _, options(nostack),
            );
        }
    }
}
