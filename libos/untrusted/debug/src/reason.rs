//! Says in words why a held thread has got its signal.

use occlum_abi::Guards;
use occlum_abi::debug::SignalInfo;
use occlum_abi::sgx::vector;

use crate::code::Transfer;
use crate::enclave::{R11, RSP};
use crate::instruction::cut;
use crate::unwind::Unwinder;

// Linux's numbers, which the LibOS uses.
pub const SIGILL: i32 = 4;
const SIGTRAP: i32 = 5;
const SIGABRT: i32 = 6;
pub const SIGBUS: i32 = 7;
const SIGFPE: i32 = 8;
const SIGSEGV: i32 = 11;
const SIGXCPU: i32 = 24;
const SIGXFSZ: i32 = 25;
pub const SIGSYS: i32 = 31;
const SI_KERNEL: i32 = 0x80;
const SEGV_MAPERR: i32 = 1;
const BUS_ADRALN: i32 = 1;
const FPE_INTDIV: i32 = 1;

/// Bits of a page fault's error code.
const WRITE: u32 = 1 << 1;
const FETCH: u32 = 1 << 4;
/// How far below RSP a function may reach.
const RED_ZONE: u64 = 128;

/// For the signals that dump core.
pub fn signal_name(number: i32) -> &'static str {
    match number {
        SIGILL => "SIGILL",
        SIGTRAP => "SIGTRAP",
        SIGABRT => "SIGABRT",
        SIGBUS => "SIGBUS",
        SIGFPE => "SIGFPE",
        SIGSEGV => "SIGSEGV",
        SIGXCPU => "SIGXCPU",
        SIGXFSZ => "SIGXFSZ",
        SIGSYS => "SIGSYS",
        _ => "SIGQUIT",
    }
}

pub fn explain(unwinder: &Unwinder, signal: &SignalInfo) -> String {
    let is_sent = signal.code <= 0;
    let sender = signal.detail as i32;
    match signal.number {
        SIGXCPU => "the limit on CPU time was reached".into(),
        SIGXFSZ => "the limit on a file's size was reached".into(),
        SIGABRT if is_sent && sender == unwinder.held.process => "the program aborted".into(),
        _ if is_sent && sender == unwinder.held.process => "the program sent itself the signal".into(),
        _ if is_sent && sender != 0 => format!("process {sender} sent the signal"),
        SIGSEGV if signal.code == SI_KERNEL => "a protection fault: a misaligned vector operand, an impossible \
            address, or a signal frame that does not fit the stack or is corrupt"
            .into(),
        SIGSEGV if !is_sent => refused_transfer(unwinder, signal).unwrap_or_else(|| bad_access(unwinder, signal)),
        SIGBUS if signal.code == BUS_ADRALN => "a misaligned access".into(),
        SIGBUS if !is_sent => format!("{} {:#x}, where the mapped file has no data", access(signal), signal.detail),
        SIGFPE if signal.code == FPE_INTDIV => "an integer division by zero, or one that overflows".into(),
        SIGFPE if !is_sent => "a floating-point exception".into(),
        SIGILL if !is_sent => "an invalid instruction, such as __builtin_trap's".into(),
        SIGTRAP if !is_sent => "a breakpoint instruction".into(),
        _ => "the signal came from the host or a terminal".into(),
    }
}

fn refused_transfer(unwinder: &Unwinder, signal: &SignalInfo) -> Option<String> {
    let (code, pc) = (&unwinder.program.code, unwinder.innermost().pc);
    let r11 = unwinder.held.registers.general[R11];
    let (transfer, target) = match unwinder.program.guards {
        Guards::Mpx if !code.is_trap(pc) => (code.mpx_transfer(pc)?, r11),
        _ if code.is_return_guard(pc) => (Transfer::Return, unwinder.machine().return_address()?),
        _ if code.is_return_guards_trap(pc) => (Transfer::Return, cut(r11)),
        _ if code.is_trap(pc) && code.guards_leading_to(pc).next().is_none() => {
            return Some("the program stopped itself with `hlt`, as libc does on finding its data corrupt".into());
        }
        _ if code.is_trap(pc) => (Transfer::Jump, signal.detail),
        _ => (code.cfi_guard(pc)?.transfer, cut(r11)),
    };
    Some(match transfer {
        Transfer::Call => format!("a guard refused a call to {target:#x}, which is not a function"),
        Transfer::Jump => format!("a guard refused a jump to {target:#x}, which has no label"),
        Transfer::Return => format!("a guard refused a return to {target:#x}: the stack has been overwritten"),
    })
}

fn access(signal: &SignalInfo) -> &'static str {
    match signal.error_code {
        _ if signal.vector != vector::PAGE_FAULT => "an access to",
        code if code & FETCH != 0 => "an attempt to execute",
        code if code & WRITE != 0 => "a write to",
        _ => "a read of",
    }
}

fn bad_access(unwinder: &Unwinder, signal: &SignalInfo) -> String {
    let address = signal.detail;
    let frame = unwinder.innermost();
    let is_own_frame = unwinder.caller(&frame).is_some_and(|caller| {
        (frame.registers[RSP].saturating_sub(RED_ZONE + 8)..caller.registers[RSP]).contains(&address)
    });
    let what = format!("{} {address:#x}", access(signal));
    match signal.code {
        _ if is_own_frame => format!("a stack overflow: {what}, past the end of the thread's stack"),
        _ if signal.vector == vector::BOUND => format!("a guard refused {what}, outside the program's data"),
        SEGV_MAPERR => format!("{what}, which is not mapped"),
        _ => format!("{what}, which the mapping does not allow"),
    }
}
