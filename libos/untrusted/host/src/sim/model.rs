//! What differs between the CPUs that the simulator plays, and between those that it runs on.
//!
//! An enclave without dynamic pages gets an SGX1 CPU, as nearly all with MPX are: no page is added or changed once the
//! enclave has started, page faults and protection faults leave no record, and `rdtsc` is invalid. Where this machine
//! has no MPX the whole simulator runs under QEMU, whose signals say less than Linux's.

use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::borrow::Cow;
use std::io;

use libc::c_int;
use occlum_abi::pool::{MAX_ENCLAVE_SIZE, MPX_STATE, READ_TICKS};
use occlum_abi::sgx::Rights;
use sgx_isa::Miscselect;

use crate::backend::has_fsgsbase;
use crate::load::{Blueprint, PageKind, Pages};

const UD2: [u8; 2] = [0x0F, 0x0B];

/// What an asynchronous exit saves.
#[derive(Clone, Copy)]
pub struct Model {
    /// The enclave's extended state, as far as this machine has it.
    pub xfrm: u64,
    pub has_exinfo: bool,
}

impl Model {
    /// Makes the checks of `ECREATE`.
    pub fn of(blueprint: &Blueprint) -> io::Result<Self> {
        let has_exinfo = blueprint.miscselect.contains(Miscselect::EXINFO);
        if !blueprint.dynamic_pages && (has_exinfo || blueprint.size > MAX_ENCLAVE_SIZE) {
            return Err(io::Error::other("the simulated SGX1 CPU has no EXINFO, and no enclave of 64 GiB or more"));
        }
        Ok(Self { xfrm: blueprint.attributes.xfrm & enabled_state(), has_exinfo })
    }
}

fn enabled_state() -> u64 {
    // SAFETY: this program is built for AVX2, which needs the instruction.
    unsafe { _xgetbv(0) }
}

/// Whether bound checks can trap in this process.
pub fn has_mpx() -> bool {
    enabled_state() & MPX_STATE == MPX_STATE
}

/// Whether this process may set FS and GS. QEMU always allows that, but gives no such word of it as Linux does.
pub fn can_set_segment_bases() -> bool {
    let is_qemu = __cpuid_count(0x4000_0000, 0).ebx.to_le_bytes() == *b"TCGT";
    has_fsgsbase() || is_qemu
}

/// `pages` as an SGX1 CPU runs them. Nothing makes `rdtsc` trap for one part of a process, so it becomes `ud2`.
pub fn without_rdtsc<'a>(pages: &'a Pages) -> Pages<'a> {
    let mut contents = Cow::Borrowed(&*pages.contents);
    if pages.kind == PageKind::Regular(Rights::READ_EXECUTE) {
        for (offset, _) in pages.contents.array_windows().enumerate().filter(|(_, bytes)| **bytes == READ_TICKS) {
            contents.to_mut()[offset..][..UD2.len()].copy_from_slice(&UD2);
        }
    }
    Pages { contents, ..*pages }
}

/// The exception that caused a signal for which QEMU gives no vector. `code_byte` reads the instruction.
pub fn infer_vector(signal: c_int, si_code: c_int, code_byte: impl Fn(u64) -> u8) -> u8 {
    const FPE_INTDIV: c_int = 1;

    // Each byte that matches shows that the instruction has another.
    let is_bound_check = || {
        matches!(code_byte(0), 0xF2 | 0xF3) && {
            let opcode = 1 + u64::from(code_byte(1) & 0xF0 == 0x40);
            code_byte(opcode) == 0x0F && code_byte(opcode + 1) == 0x1A
        }
    };
    match (signal, si_code) {
        (libc::SIGFPE, FPE_INTDIV) => 0,
        (libc::SIGTRAP, libc::SI_KERNEL) => 3,
        (libc::SIGTRAP, _) => 1,
        (libc::SIGSEGV, libc::SI_KERNEL) if is_bound_check() => 5,
        (libc::SIGILL, _) => 6,
        (libc::SIGSEGV, libc::SI_KERNEL) => 13,
        (libc::SIGBUS, libc::BUS_ADRALN) => 17,
        (libc::SIGFPE, _) => 19,
        _ => 14,
    }
}

#[cfg(test)]
mod tests {
    use sgx_isa::Attributes;

    use super::*;

    #[test]
    fn an_sgx1_cpu_has_no_large_enclave_and_no_exinfo() {
        let is_made = |size, miscselect, dynamic_pages| {
            let (attributes, pages) = (Attributes::default(), Vec::new());
            Model::of(&Blueprint { size, ssa_frame_pages: 1, attributes, miscselect, dynamic_pages, pages }).is_ok()
        };
        assert!(is_made(1 << 35, Miscselect::empty(), false) && is_made(1 << 36, Miscselect::EXINFO, true));
        assert!(!is_made(1 << 36, Miscselect::empty(), false) && !is_made(1 << 35, Miscselect::EXINFO, false));
    }

    #[test]
    fn rdtsc_becomes_invalid_in_code_alone() {
        let contents = [&[0x90][..], &READ_TICKS].concat();
        let run_as = |rights| {
            let kind = PageKind::Regular(rights);
            let pages = Pages { offset: 0, size: 4096, contents: (&contents).into(), kind, measured: true };
            without_rdtsc(&pages).contents[..4].to_vec()
        };
        assert_eq!(run_as(Rights::READ_EXECUTE), [0x90, 0x0F, 0x0B, 0x48]);
        assert_eq!(run_as(Rights::READ), contents[..4]);
    }
}
