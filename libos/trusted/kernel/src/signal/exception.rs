//! From the CPU's exceptions to the signals that Linux would send.

use linux_raw_sys::general as linux;
use occlum_abi::sgx::Rights;
use occlum_platform::code::Missing;
use occlum_platform::sharing::StringInstruction;
use occlum_platform::vector::{
    ALIGNMENT, BOUND, BREAKPOINT, DEBUG, DIVIDE, INVALID_OPCODE, PAGE_FAULT, SIMD_ERROR, X87_ERROR,
};
use occlum_platform::{Exception, Stop, Trap};

use super::{Info, Signal};
use crate::mm::{Cause, Fault};
use crate::prelude::*;
use crate::process::trace;

/// Bits of a page fault's error code.
const WRITE: u32 = 1 << 1;
const USER: u32 = 1 << 2;
const FETCH: u32 = 1 << 4;

/// `ud1 %r11d,%r11d`, to which a guard jumps when its target has no label.
const GUARD_TRAP: [u8; 4] = [0x45, 0x0F, 0xB9, 0xDB];

fn signal_for(cause: Cause, address: u64) -> Info {
    match cause {
        Cause::Unmapped => Info::fault(Signal::SEGV, linux::SEGV_MAPERR, address),
        Cause::Forbidden | Cause::NotForSharing => Info::fault(Signal::SEGV, linux::SEGV_ACCERR, address),
        Cause::NoData => Info::fault(Signal::BUS, linux::BUS_ADRERR, address),
        Cause::OutOfMemory => Info::from_kernel(Signal::KILL),
    }
}

impl Task {
    /// Returns how the thread has stopped, if it has run meanwhile.
    pub fn handle_exception(&self, exception: Exception) -> Trap {
        let at = exception.instruction;
        let info = match exception.vector {
            PAGE_FAULT => match self.resolve_page_fault(&exception) {
                Ok(trap) => return trap,
                Err(fault) => self.signal_for_fault(fault),
            },
            BOUND => self.out_of_bounds(exception.address),
            INVALID_OPCODE if self.memory().domain().has_instruction(at, &GUARD_TRAP) => {
                let target = self.memory().domain().pointer(self.context.borrow().registers.r11);
                Info::fault(Signal::SEGV, linux::SEGV_ACCERR, target)
            }
            INVALID_OPCODE => Info::fault(Signal::ILL, linux::ILL_ILLOPN, at),
            DIVIDE => Info::fault(Signal::FPE, linux::FPE_INTDIV, at),
            X87_ERROR | SIMD_ERROR => Info::fault(Signal::FPE, self.floating_point_code(exception.vector), at),
            DEBUG | BREAKPOINT => Info::from_kernel(Signal::TRAP),
            ALIGNMENT => Info::fault(Signal::BUS, linux::BUS_ADRALN, 0),
            _ => Info::from_kernel(Signal::SEGV),
        };
        self.signals.last_exception.set([exception.vector.into(), exception.error_code.into(), info.fields[0]]);
        self.force(info);
        Trap::Interrupted
    }

    pub fn run_string(&self, instruction: &StringInstruction) -> Trap {
        let result = self.memory().run_string(&mut self.context.borrow_mut(), instruction);
        result.unwrap_or_else(|(fault, needed)| {
            let error_code = USER | if needed == Rights::WRITE { WRITE } else { 0 };
            self.signals.last_exception.set([PAGE_FAULT.into(), error_code.into(), fault.address]);
            self.force(self.signal_for_fault(fault));
            Trap::Interrupted
        })
    }

    fn signal_for_fault(&self, Fault { address, cause }: Fault) -> Info {
        if cause == Cause::NotForSharing {
            trace::note(self, format_args!("--- memory that is shared cannot be a stack, as at {address:#x} ---"));
        }
        signal_for(cause, address)
    }

    /// What Linux sends for an access or a jump to `address` that the page tables forbid.
    fn out_of_bounds(&self, address: u64) -> Info {
        trace::note(self, format_args!("--- an MPX bound check failed for {address:#x} ---"));
        let is_canonical = (address as i64) << 16 >> 16 == address as i64;
        match self.memory().resolve(address, Rights::NONE) {
            _ if !is_canonical => Info::from_kernel(Signal::SEGV),
            Ok(()) => Info::fault(Signal::SEGV, linux::SEGV_ACCERR, address),
            Err(_) => Info::fault(Signal::SEGV, linux::SEGV_MAPERR, address),
        }
    }

    fn resolve_page_fault(&self, exception: &Exception) -> core::result::Result<Trap, Fault> {
        let needed = match exception.error_code {
            code if code & FETCH != 0 => Rights::EXECUTE,
            code if code & WRITE != 0 => Rights::WRITE,
            _ => Rights::READ,
        };
        self.memory().handle_fault(&mut self.context.borrow_mut(), exception, needed)
    }

    /// Loads the page that the thread's stop depends on. Without it there is no place to go on, even after a handler.
    #[cold]
    pub fn settle(&self, stop: Stop, missing: Missing) -> Trap {
        let settled = self.memory().settle(&mut self.context.borrow_mut(), stop, missing);
        settled.unwrap_or_else(|cause| {
            self.die_of(signal_for(cause, missing.0));
            Trap::Interrupted
        })
    }

    /// The `si_code` of the most serious exception that is both raised and unmasked.
    fn floating_point_code(&self, vector: u8) -> u32 {
        let state = self.context.borrow().extended_state();
        let word = |offset: usize| u16::from_le_bytes([state[offset], state[offset + 1]]);
        let raised = if vector == X87_ERROR { word(2) & !word(0) } else { word(24) & !(word(24) >> 7) };
        let codes = [
            (0x01, linux::FPE_FLTINV),
            (0x04, linux::FPE_FLTDIV),
            (0x08, linux::FPE_FLTOVF),
            (0x12, linux::FPE_FLTUND),
        ];
        codes.into_iter().find(|(bits, _)| raised & bits != 0).map_or(linux::FPE_FLTRES, |(_, code)| code)
    }
}
