//! The enclave's one entry point, and its exit to the host.
//!
//! On entry only RAX (how many SSA frames are in use), RBX (the TCS), FS and GS can be trusted. With no frame in use
//! the virtual CPU is either starting or returning from a host call, and its own block says which, so the host has no
//! say. With one in use it is entering its handler. That uses no stack and never acts on a saved context unless a SIP
//! was running, so the host gains nothing by interrupting the LibOS at an awkward instruction or by entering twice. The
//! one exception is the trial of an instruction that the CPU may lack, which it ends if the CPU itself has recorded
//! #UD.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicU32;

use occlum_abi::call::handler;
use occlum_abi::layout::{self, per_cpu};
use occlum_abi::pool::{MPX_STATE, MPX_STATE_BYTES};
use occlum_abi::sgx::{XFRM, leaf, ssa, vector};

use crate::cpu::{self, Block};

/// The state that both the LibOS and the host get: everything cleared, with all exceptions masked.
static CLEAN_STATE: CleanState = {
    let mut state = [0; MPX_STATE_BYTES.end];
    // MXCSR. The zero header puts everything else in its initial configuration.
    (state[24], state[25]) = (0xBF, 0x1F);
    CleanState(state)
};

#[repr(C, align(64))]
struct CleanState([u8; MPX_STATE_BYTES.end]);

/// 0 before the image's relocations are applied, 1 meanwhile, and 2 afterwards.
static RELOCATION: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    /// Leaves the enclave, and returns the host's answer.
    pub(crate) safe fn occlum_host_call(call: u64, a: u64, b: u64, c: u64, d: u64) -> u64;
    /// Executes a VAES and a VPCLMULQDQ instruction, and returns whether the CPU has both.
    pub(crate) safe fn occlum_try_vaes() -> bool;
    /// The same for SHA-NI.
    pub(crate) safe fn occlum_try_sha() -> bool;
    /// The same for ADX.
    pub(crate) safe fn occlum_try_adx() -> bool;
    /// The same for GFNI.
    pub(crate) safe fn occlum_try_gfni() -> bool;
}

global_asm!(
    // Unit tests link this code too, and have no enclave to start.
    ".if {is_hosted}",
    ".weak occlum_start",
    ".endif",
    ".globl occlum_entry, occlum_host_call, occlum_try_adx, occlum_try_gfni, occlum_try_sha, occlum_try_vaes",
    "occlum_entry:",
    "test rax, rax",
    "jnz 7f",
    "mov fs:[{host_rip}], rcx",
    "mov fs:[{host_rsp}], rsp",
    "mov fs:[{host_rbp}], rbp",
    "mov qword ptr fs:[{window_base}], 0",
    "mov r8, rdx",
    "mov eax, {xfrm}",
    "xor edx, edx",
    "mov rsp, fs:[{call_rsp}]",
    "test rsp, rsp",
    "jz 2f",
    // Back from a host call, with the result in RSI.
    "push 2",
    "popfq",
    "xrstor64 fs:[{call_state}]",
    "or fs:[{interrupted}], r8",
    "mov rax, rsi",
    ".irp register, r15, r14, r13, r12, rbp, rbx",
    "pop \\register",
    ".endr",
    "ret",
    // The first entry, with the address of the shared memory in RSI.
    "2:",
    "lea rsp, [rbx + {stack_top}]",
    "push 2",
    "popfq",
    "xrstor64 [rip + {clean_state}]",
    "lea r9, [rip + __ehdr_start]",
    "sub rbx, r9",
    "sub rbx, {cpus}",
    "shr rbx, {cpu_shift}",
    "mov fs:[{index}], rbx",
    "xor eax, eax",
    "mov ecx, 1",
    "lock cmpxchg [rip + {relocation}], ecx",
    "jnz 6f",
    // Find DT_RELA (7) and DT_RELASZ (8). Every entry of that table is R_X86_64_RELATIVE.
    "lea rdi, [rip + _DYNAMIC]",
    "xor ecx, ecx",
    "3:",
    "mov rax, [rdi]",
    "cmp rax, 7",
    "cmove rdx, [rdi + 8]",
    "cmp rax, 8",
    "cmove rcx, [rdi + 8]",
    "add rdi, 16",
    "test rax, rax",
    "jnz 3b",
    "add rdx, r9",
    "4:",
    "sub rcx, 24",
    "jb 5f",
    "mov rdi, [rdx + rcx]",
    "mov rax, [rdx + rcx + 16]",
    "add rax, r9",
    "mov [r9 + rdi], rax",
    "jmp 4b",
    "5:",
    "mov dword ptr [rip + {relocation}], 2",
    "6:",
    "pause",
    "cmp dword ptr [rip + {relocation}], 2",
    "jne 6b",
    "mov rdi, rsi",
    "xor ebp, ebp",
    "call occlum_start",
    "ud2",
    // The handler. If a SIP was running, ERESUME continues in the LibOS instead, with the SIP's registers.
    "7:",
    "mov qword ptr fs:[{interrupted}], 1",
    "lea r8, [rbx + {ssa}]",
    "mov r9d, [r8 + {ssa_exitinfo}]",
    "mov dword ptr [r8 + {ssa_exitinfo}], 0",
    "mov rdx, rdi",
    "test dil, dil",
    "setnz dil",
    "movzx edi, dil",
    "mov r10d, r9d",
    "shr r10d, 31",
    "or edi, r10d",
    "mov r10, [r8 + {ssa_rip}]",
    "cmp r9d, {invalid_opcode}",
    "jne 2f",
    "lea r11, [rip + .Ltrial]",
    "cmp r10, r11",
    "jb 2f",
    "lea r11, [rip + .Ltrial_end]",
    "cmp r10, r11",
    "jb 3f",
    "2:",
    "lea r11, [rip + __ehdr_start + {image_end}]",
    "cmp r10, r11",
    "jb 8f",
    "mov fs:[{sip_rip}], r10",
    "mov fs:[{cause}], r9",
    "mov fs:[{claimed_fault}], rdx",
    "mov fs:[{claimed_page}], rsi",
    "mov r10, [r8 + {ssa_exinfo}]",
    "mov fs:[{fault_address}], r10",
    "mov r10d, [r8 + {ssa_exinfo} + 8]",
    "mov fs:[{fault_code}], r10",
    "lea r11, [rip + occlum_save_context]",
    "3:",
    "mov [r8 + {ssa_rip}], r11",
    "mov edi, {handled}",
    "8:",
    "mov rbx, rcx",
    ".irp register, esi, edx, r8d, r9d",
    "xor \\register, \\register",
    ".endr",
    "jmp 9f",
    // A host call. Its arguments move from the C convention's registers to those that the SGX vDSO passes on.
    "occlum_host_call:",
    ".irp register, rbx, rbp, r12, r13, r14, r15",
    "push \\register",
    ".endr",
    "mov fs:[{call_rsp}], rsp",
    "mov r9, r8",
    "mov r8, rcx",
    "mov rcx, rdx",
    "mov eax, {xfrm}",
    "xor edx, edx",
    "xsave64 fs:[{call_state}]",
    "or eax, {mpx_state}",
    "xrstor64 [rip + {clean_state}]",
    "mov rdx, rcx",
    "mov rbx, fs:[{host_rip}]",
    "mov rsp, fs:[{host_rsp}]",
    "mov rbp, fs:[{host_rbp}]",
    "9:",
    ".irp register, ecx, r10d, r11d, r12d, r13d, r14d, r15d",
    "xor \\register, \\register",
    ".endr",
    "mov eax, {eexit}",
    "enclu",
    "ud2",
    "occlum_try_sha:",
    "xor eax, eax",
    ".Ltrial:",
    "sha256msg1 xmm0, xmm0",
    "jmp 2f",
    "occlum_try_adx:",
    "xor eax, eax",
    "adcx ecx, ecx",
    "jmp 2f",
    "occlum_try_gfni:",
    "xor eax, eax",
    "gf2p8mulb xmm0, xmm0",
    "jmp 2f",
    "occlum_try_vaes:",
    "xor eax, eax",
    "vaesenc ymm0, ymm0, ymm0",
    "vpclmulqdq ymm0, ymm0, ymm0, 0",
    "2:",
    "inc eax",
    ".Ltrial_end:",
    "vzeroupper",
    "ret",
    is_hosted = const !cfg!(feature = "runtime") as u8,
    index = const offset_of!(Block, index),
    interrupted = const offset_of!(Block, interrupted),
    window_base = const offset_of!(Block, window_base),
    sip_rip = const offset_of!(Block, sip_rip),
    cause = const offset_of!(Block, cause),
    fault_address = const offset_of!(Block, fault_address),
    fault_code = const offset_of!(Block, fault_code),
    claimed_fault = const offset_of!(Block, claimed_fault),
    claimed_page = const offset_of!(Block, claimed_page),
    host_rip = const offset_of!(Block, host_rip),
    host_rsp = const offset_of!(Block, host_rsp),
    host_rbp = const offset_of!(Block, host_rbp),
    call_rsp = const offset_of!(Block, call_rsp),
    call_state = const offset_of!(Block, call_state),
    stack_top = const per_cpu::STACK.end,
    ssa = const per_cpu::SSA,
    ssa_rip = const ssa::RIP,
    ssa_exitinfo = const ssa::EXITINFO,
    ssa_exinfo = const ssa::EXINFO,
    invalid_opcode = const (ssa::EXITINFO_VALID | ssa::EXITINFO_HARDWARE | vector::INVALID_OPCODE as u32) as i32,
    cpus = const layout::CPUS,
    cpu_shift = const layout::CPU_SIZE.ilog2(),
    image_end = const layout::CONFIG,
    mpx_state = const MPX_STATE,
    xfrm = const XFRM,
    eexit = const leaf::EEXIT,
    handled = const handler::HANDLED,
    clean_state = sym CLEAN_STATE,
    relocation = sym RELOCATION,
);

// The handler reports whether EXITINFO is valid or the host claims a fault.
const _: () = assert!(handler::HANDLED == 0 && handler::LIBOS_FAULT == 1);

/// Sets up this virtual CPU and runs `main` on it. Only [`enclave_main`](crate::enclave_main) calls this.
#[doc(hidden)]
pub fn run_cpu(shared: u64, main: fn() -> !) -> ! {
    let is_admitted = crate::lock::admit_cpu();
    crate::backend::choose(config());
    // At base zero, a stack pointer that a stack guard has just cut to 32 bits could pass for the return slot's.
    if cpu::enclave_base() == 0 || !is_admitted || !crate::host::init(shared) {
        // There is no way to report anything yet.
        loop {
            occlum_host_call(occlum_abi::call::Call::Finish as u64, 0, 0, 0, 0);
        }
    }
    cpu::init();
    main()
}

/// The encoded configuration.
pub fn config() -> &'static [u8] {
    // SAFETY: these pages are measured and read-only.
    unsafe {
        core::slice::from_raw_parts((cpu::enclave_base() + layout::CONFIG) as *const u8, layout::CONFIG_SIZE as usize)
    }
}
