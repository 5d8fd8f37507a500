//! The block at which FS points: one for each virtual CPU, in measured pages that start as zeros.

use core::mem::offset_of;
use core::ops::Range;

use occlum_abi::layout::{self, per_cpu};
use occlum_abi::sgx::XSAVE_SIZE;

/// Only its own virtual CPU touches a block, and only through FS, because the handler may write to it between any two
/// instructions. The words up to `code_base` are part of the binary ABI.
#[repr(C, align(64))]
pub(crate) struct Block {
    pub thread_pointer: u64,
    pub return_slot_address: u64,
    pub spill: [u64; 4],
    pub code_base: u64,
    pub return_slot: u64,

    /// For [stubs](crate::sharing::stub): their two registers, the window's tables, and a way into the LibOS.
    pub saved_first: u64,
    pub saved_second: u64,
    pub tables: u64,
    pub string_gate: u64,
    /// Whether this virtual CPU has its pages for a [step](crate::Context::step).
    pub has_bounce: u64,

    pub index: u64,
    /// Set by the handler, and by a return from the host during which a tick was due.
    pub interrupted: u64,
    /// The base in GS, or the identity of the domain whose bounds are loaded. Zero after each return from the host.
    pub window_base: u64,

    /// The `Context` of the running SIP thread, and where the LibOS continues when that stops.
    pub context: u64,
    pub kernel_rsp: u64,
    pub kernel_rip: u64,
    pub sip_rip: u64,
    pub sip_rsp: u64,
    /// Why the SIP stopped: `THROUGH_GATE`, `THROUGH_STRING_GATE`, or the SSA's EXITINFO, with EXINFO in the next two
    /// words.
    pub cause: u64,
    pub fault_address: u64,
    pub fault_code: u64,
    /// What the host [told](occlum_abi::call::handler) the handler.
    pub claimed_fault: u64,
    pub claimed_page: u64,

    /// The running `Fiber`, and the stack pointer of the scheduler that resumed it.
    pub fiber: u64,
    pub scheduler_rsp: u64,
    /// Between fibers: whether the last one left the x87 as a program starts with it, and the MXCSR that it left.
    pub x87_is_initial: u64,
    pub mxcsr: u64,
    /// How many spin locks this virtual CPU holds.
    pub spin_locks: u64,
    /// The address of its cache of the heap's blocks, and how many recalls of caches it has seen.
    pub heap_cache: u64,
    pub heap_recalls: u64,
    /// How many of its accesses have had to search a page map.
    pub page_searches: u64,

    pub host_rip: u64,
    pub host_rsp: u64,
    pub host_rbp: u64,
    /// The stack pointer of the host call in progress; zero before the first entry.
    pub call_rsp: u64,
    pub call_state: ExtendedState,
}

#[repr(C, align(64))]
pub(crate) struct ExtendedState(pub [u8; XSAVE_SIZE]);

/// No EXITINFO has these values, which need more than 32 bits.
pub(crate) const THROUGH_GATE: i64 = -1;
pub(crate) const THROUGH_STRING_GATE: i64 = -2;

const _: () = assert!(offset_of!(Block, return_slot_address) == 8 && offset_of!(Block, spill) == 16);
const _: () = assert!(offset_of!(Block, code_base) == 48);

#[inline(always)]
pub(crate) fn store_spill(words: &[u64; 4]) {
    // SAFETY: FS points at this virtual CPU's block, which has the words there.
    unsafe {
        core::arch::asm!("vmovups {0}, [{1}]", "vmovups fs:[16], {0}", "vmovups {0}, [{1} + 16]", "vmovups fs:[32], {0}",
            out(xmm_reg) _, in(reg) words, options(nostack, preserves_flags));
    }
}

#[inline(always)]
pub(crate) fn load_spill(words: &mut [u64; 4]) {
    // SAFETY: as above.
    unsafe {
        core::arch::asm!("vmovups {0}, fs:[16]", "vmovups [{1}], {0}", "vmovups {0}, fs:[32]", "vmovups [{1} + 16], {0}",
            out(xmm_reg) _, in(reg) words, options(nostack, preserves_flags));
    }
}

/// Reads a word of this virtual CPU's block.
#[cfg(not(feature = "fake"))]
macro_rules! load {
    ($field:ident) => {{
        let value: u64;
        // SAFETY: FS points at this virtual CPU's block, which holds this word.
        unsafe {
            core::arch::asm!("mov {}, fs:[{}]", out(reg) value, const core::mem::offset_of!($crate::cpu::Block, $field),
                options(nostack, preserves_flags))
        };
        value
    }};
}

/// Writes a word of this virtual CPU's block.
#[cfg(not(feature = "fake"))]
macro_rules! store {
    ($field:ident, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: as in `load`.
        unsafe {
            core::arch::asm!("mov fs:[{}], {}", const core::mem::offset_of!($crate::cpu::Block, $field), in(reg) value,
                options(nostack, preserves_flags))
        };
    }};
}

#[cfg(not(feature = "fake"))]
pub(crate) use {load, store};

#[cfg(feature = "fake")]
pub(crate) use crate::fake::{enclave_base, load, store};

/// The enclave's base address.
#[cfg(not(feature = "fake"))]
#[inline]
pub(crate) fn enclave_base() -> u64 {
    let base: u64;
    // SAFETY: only computes the address of the image, with which the enclave starts.
    unsafe {
        core::arch::asm!("lea {}, [rip + __ehdr_start]", out(reg) base, options(pure, nomem, nostack, preserves_flags))
    };
    base
}

pub(crate) fn addresses(offsets: Range<u64>) -> Range<u64> {
    enclave_base() + offsets.start..enclave_base() + offsets.end
}

pub(crate) fn init() {
    let block = enclave_base() + layout::cpu(index()) + per_cpu::BLOCK;
    store!(return_slot_address, block + offset_of!(Block, return_slot) as u64);
    store!(string_gate, crate::gate::occlum_string_gate as *const () as u64);
}

/// The number of the virtual CPU that runs the caller. It can change whenever a fiber is suspended.
#[inline]
pub fn index() -> u32 {
    load!(index) as u32
}

/// Whether the CPU has VAES and VPCLMULQDQ. An enclave cannot execute `cpuid`, and does not ask the host: it tries
/// them.
pub fn has_vaes() -> bool {
    static ANSWER: spin::Once<bool> = spin::Once::new();
    *ANSWER.call_once(|| crate::entry::occlum_try_vaes())
}

/// Whether the CPU has `adcx` and `adox`, by trial.
pub fn has_adx() -> bool {
    static ANSWER: spin::Once<bool> = spin::Once::new();
    *ANSWER.call_once(|| crate::entry::occlum_try_adx())
}

/// Whether the CPU has SHA-NI, as [`choose_instructions`] has found.
pub fn has_sha() -> bool {
    cpufeatures::has_sha()
}

/// Finds out by trial how this CPU hashes and copies fastest.
pub fn choose_instructions() {
    cpufeatures::set_sha(crate::entry::occlum_try_sha());
    has_adx();
    // GFNI stands for the CPU's age: Ice Lake and Zen 5 have it, and Zen 3 does not.
    crate::copy::HAS_FAST_STRINGS.store(crate::entry::occlum_try_gfni(), core::sync::atomic::Ordering::Relaxed);
}

/// Whether the host has interrupted this virtual CPU since the last call. It is only a hint: the host decides when.
#[inline]
pub fn take_interruption() -> bool {
    let interrupted = load!(interrupted) != 0;
    if interrupted {
        store!(interrupted, 0);
    }
    interrupted
}
