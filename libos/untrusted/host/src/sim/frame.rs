//! SSA frames, and their exchange with the context that a signal handler is given.

use std::ptr;

use libc::{REG_EFL, mcontext_t};
use occlum_abi::pool::{MPX_STATE, MPX_STATE_BYTES};
use occlum_abi::sgx::{XSAVE_SIZE, ssa, vector};

use super::model::Model;
use crate::backend::Fault;

/// A signal context's registers, in the order in which an SSA frame holds them.
const SSA_ORDER: [libc::c_int; 18] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9, REG_R10, REG_R11,
        REG_R12, REG_R13, REG_R14, REG_R15, REG_EFL, REG_RIP,
    ]
};

/// Parts of `XSAVE`'s format. Linux keeps its own description of a signal's state between the first two.
const LEGACY_SIZE: usize = 416;
const HEADER: usize = 512;
const AVX: usize = 576;
const MXCSR: usize = 24;
const X87_REGISTERS: std::ops::Range<usize> = 32..160;

/// The arithmetic flags, and RF. DF and AC stay as the enclave had them.
const CLEARED_FLAGS: i64 = 0x1_08D5;
/// The x87's control and status words after an exit for its exception, which is still pending.
const X87_ERROR_PENDING: u32 = 0x8081_037E;

/// Copies the state that the enclave has, and leaves the rest of `to` as it is.
///
/// # Safety
///
/// Both must have room for the state in `xfrm`, which includes AVX's.
unsafe fn copy_state(from: *const u8, to: *mut u8, xfrm: u64) {
    // SAFETY: by this function's contract.
    unsafe {
        ptr::copy_nonoverlapping(from, to, LEGACY_SIZE);
        ptr::copy_nonoverlapping(from.add(AVX), to.add(AVX), XSAVE_SIZE - AVX);
        if xfrm & MPX_STATE != 0 {
            ptr::copy_nonoverlapping(
                from.add(MPX_STATE_BYTES.start),
                to.add(MPX_STATE_BYTES.start),
                MPX_STATE_BYTES.len(),
            );
        }
        to.add(HEADER).write(to.add(HEADER).read() & !xfrm as u8 | from.add(HEADER).read() & xfrm as u8);
    }
}

/// An SSA frame: a writable page of the enclave, which only its TCS's thread uses.
pub struct Frame(pub *mut u8, pub Model);

impl Frame {
    pub fn get(&self, offset: u64) -> u64 {
        // SAFETY: every offset that is used is that of an aligned word in the page.
        unsafe { self.0.add(offset as usize).cast::<u64>().read() }
    }

    pub fn set(&self, offset: u64, value: u64) {
        // SAFETY: as in `get`.
        unsafe { self.0.add(offset as usize).cast::<u64>().write(value) }
    }

    /// Saves `context`, and leaves in it the manual's synthetic state for an exit with this cause.
    pub fn take_from(&self, context: &mut mcontext_t, fault: Option<Fault>) {
        let cause = fault.map(|fault| fault.vector);
        for (index, register) in SSA_ORDER.into_iter().enumerate() {
            self.set(ssa::REGISTERS + 8 * index as u64, context.gregs[register as usize] as u64);
        }
        let state = context.fpregs.cast::<u8>();
        // SAFETY: a signal's state is in `XSAVE`'s standard format, with all that this machine has, and an SSA frame
        // has room for the enclave's.
        unsafe {
            copy_state(state, self.0, self.1.xfrm);
            state.add(HEADER).write(state.add(HEADER).read() & !self.1.xfrm as u8);
            state.add(MXCSR).cast::<u32>().write(if cause == Some(vector::SIMD_ERROR) { 0x1F01 } else { 0x1FB0 });
            if cause == Some(vector::X87_ERROR) {
                state.write_bytes(0, MXCSR);
                state.add(X87_REGISTERS.start).write_bytes(0, X87_REGISTERS.len());
                state.cast::<u32>().write(X87_ERROR_PENDING);
                state.add(HEADER).write(state.add(HEADER).read() | 1);
            }
        }
        let flags = context.gregs[REG_EFL as usize] & !CLEARED_FLAGS;
        SSA_ORDER.into_iter().for_each(|register| context.gregs[register as usize] = 0);
        context.gregs[REG_EFL as usize] = flags;
    }

    pub fn give_to(&self, context: &mut mcontext_t) {
        for (index, register) in SSA_ORDER.into_iter().enumerate() {
            context.gregs[register as usize] = self.get(ssa::REGISTERS + 8 * index as u64) as i64;
        }
        // SAFETY: as in `take_from`.
        unsafe { copy_state(self.0, context.fpregs.cast(), self.1.xfrm) };
    }

    pub fn is_resumable(&self) -> bool {
        let is_canonical = |offset| (self.get(offset) as i64) << 16 >> 16 == self.get(offset) as i64;
        let header = [0, 8, 16].map(|offset| self.get(HEADER as u64 + offset));
        [ssa::RIP, ssa::FS_BASE, ssa::GS_BASE].into_iter().all(is_canonical)
            && self.get(MXCSR as u64) as u32 >> 16 == 0
            && [header[0] & !self.1.xfrm, header[1], header[2]] == [0; 3]
    }

    /// Writes EXITINFO, and EXINFO if `MISCSELECT` asks for it. Other exceptions look like interrupts.
    pub fn record(&self, exception: Option<Fault>) {
        let reported = exception.filter(|exception| match exception.vector {
            13 | 14 => self.1.has_exinfo,
            vector => matches!(vector, 0 | 1 | 3 | 5 | 6 | 16 | 17 | 19),
        });
        let kind = |vector| if vector == 3 { 6 << 8 } else { ssa::EXITINFO_HARDWARE };
        let info = reported.map_or(0, |Fault { vector, .. }| ssa::EXITINFO_VALID | kind(vector) | u32::from(vector));
        self.set(ssa::EXITINFO, info.into());
        if let Some(Fault { vector: vector @ (13 | 14), error_code, address }) = reported {
            self.set(ssa::EXINFO, if vector == 14 { address } else { 0 });
            self.set(ssa::EXINFO + 8, error_code.into());
        }
    }
}
