//! The test at start that a failed bound check traps. A CPU without MPX takes the checks for no-ops.

use occlum_abi::PAGE;
use occlum_abi::pool::MARGIN;
use occlum_abi::sgx::vector;

use super::MpxGuards;
use crate::Code;
use crate::backend::Guards;
use crate::context::{Context, Trap};
use crate::guards::LABEL;

const BNDCL: u8 = 0xF3;
const BNDCU: u8 = 0xF2;
const JUMP_TO_NEXT: [u8; 2] = [0xEB, 0];
const UD2: [u8; 2] = [0x0F, 0x0B];
const PROBE_SIZE: usize = 16;
const CODE_OFFSET: u64 = 0x2_0000;

/// Whether values below and above each of the three bounds trap, after a branch, in a domain like any SIP's. The CPU's
/// own record of the exception decides, so the host cannot make a failure pass.
pub(super) fn failed_checks_trap(guards: &MpxGuards) -> bool {
    let checks = [0, 1, 2].map(|bound| [(BNDCL, bound, 0), (BNDCU, bound, u64::MAX)]);
    let checks = checks.as_flattened();
    let probe = |&(check, bound, _): &(u8, u8, u64)| {
        let check_rax = [check, 0x0F, 0x1A, 0xC0 | bound << 3];
        [&LABEL[..], &JUMP_TO_NEXT, &check_rax, &UD2].concat()
    };
    // SAFETY: it touches no memory and ends in a trap, so it needs no verifier.
    let code = unsafe { Code::unsigned(CODE_OFFSET, checks.iter().flat_map(probe).collect()) };
    let Ok(domain) = guards.new_domain(&code, CODE_OFFSET + PAGE + MARGIN) else { return false };

    checks.iter().enumerate().all(|(index, &(.., value))| {
        let start = domain.label(domain.fixed_pages().start + (index * PROBE_SIZE) as u64).ok().flatten();
        let mut context = Context::fresh(start.expect("each probe starts with a label"), domain.usable().end);
        context.registers.rax = value;
        loop {
            match context.run(&domain) {
                Trap::Interrupted => {}
                Trap::Exception(exception) => return exception.vector == vector::BOUND,
                _ => return false,
            }
        }
    })
}
