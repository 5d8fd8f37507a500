//! A stand-in for `__vdso_sgx_enter_enclave`, and for what Linux does with exceptions and signals around it.
//!
//! Like the real one it executes `ENCLU`, saves no register but RBX and RBP, finds its frame again through RBP, and
//! resumes by itself after an interrupt. The simulator plays the CPU for that instruction.

use std::arch::global_asm;
use std::mem::{self, offset_of};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use libc::{
    REG_CR2, REG_ERR, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_TRAPNO, c_int, mcontext_t, siginfo_t, ucontext_t,
};
use occlum_abi::layout::per_cpu;
use occlum_abi::sgx::{Rights, leaf, ssa, vector};
use occlum_host::backend::{Fault, INTERRUPT};
use occlum_host::sgx::uapi::EnclaveRun;
use occlum_host::sim::Kernel;

use super::StandIn;

/// One interrupt in this many comes with a page fault that the driver has failed to serve, and another with the
/// record of a split lock that Linux has dealt with.
const LOST_RACE_PERIOD: usize = 8;

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);

/// The process's own handler of [`INTERRUPT`], whose place the simulator's has taken.
static HANDLER: OnceLock<Option<Handler>> = OnceLock::new();

unsafe extern "C" {
    fn stand_in_enter();
    fn stand_in_enclu();
    fn stand_in_after_exception();
}

global_asm!(
    ".globl stand_in_enter, stand_in_enclu, stand_in_after_exception",
    "stand_in_enter:",
    "push rbp",
    "mov rbp, rsp",
    "push rbx",
    "mov eax, ecx",
    "2:",
    "lea ecx, [rax - {eenter}]",
    "cmp ecx, {eresume} - {eenter}",
    "ja 5f",
    "mov rbx, [rbp + 16]",
    "mov ecx, ({size} - {reserved}) / 8",
    "3:",
    "cmp qword ptr [rbx + {reserved} - 8 + 8 * rcx], 0",
    "jne 5f",
    "loop 3b",
    "mov rbx, [rbx + {tcs}]",
    "lea rcx, [rip + stand_in_enclu]",
    "stand_in_enclu:",
    "enclu",
    "mov eax, {eexit}",
    "mov rbx, [rbp + 16]",
    "jmp 4f",
    "stand_in_after_exception:",
    "mov rbx, [rbp + 16]",
    "mov [rbx + {vector}], di",
    "mov [rbx + {error_code}], si",
    "mov [rbx + {address}], rdx",
    "4:",
    "mov [rbx + {function}], eax",
    "mov rax, [rbx + {user_handler}]",
    "test rax, rax",
    "jz 6f",
    // The exit handler runs below whatever the enclave has left on the stack.
    "mov rcx, rsp",
    "and rsp, -16",
    "push rcx",
    "push rbx",
    "cld",
    "call rax",
    "mov rsp, [rsp + 8]",
    "test eax, eax",
    "jg 2b",
    "jmp 6f",
    "5:",
    "mov eax, -{einval}",
    "6:",
    "pop rbx",
    "leave",
    "ret",
    eenter = const leaf::EENTER,
    eresume = const leaf::ERESUME,
    eexit = const leaf::EEXIT,
    einval = const libc::EINVAL,
    size = const size_of::<EnclaveRun>(),
    tcs = const offset_of!(EnclaveRun, tcs),
    function = const offset_of!(EnclaveRun, function),
    vector = const offset_of!(EnclaveRun, exception_vector),
    error_code = const offset_of!(EnclaveRun, exception_error_code),
    address = const offset_of!(EnclaveRun, exception_address),
    user_handler = const offset_of!(EnclaveRun, user_handler),
    reserved = const offset_of!(EnclaveRun, reserved),
);

pub fn address() -> u64 {
    stand_in_enter as *const () as u64
}

/// Notes the handler that the process has installed. This must come before the simulator starts.
pub fn note_handler() {
    HANDLER.get_or_init(|| {
        // SAFETY: zeros are a valid `sigaction`, which the call only fills in. With `SA_SIGINFO` it holds a `Handler`.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(INTERRUPT, ptr::null(), &raw mut action);
            (action.sa_flags & libc::SA_SIGINFO != 0).then(|| mem::transmute::<usize, Handler>(action.sa_sigaction))
        }
    });
}

fn is_at_enclu(context: &mcontext_t) -> bool {
    context.gregs[REG_RIP as usize] == stand_in_enclu as *const () as i64
}

/// What Linux does with an exception outside the vDSO. The process has one handler for all of these signals.
fn signal(fault: Fault, context: &mut mcontext_t) {
    let handler = HANDLER.wait().expect("the process handles its own exceptions");
    let details = [(REG_TRAPNO, fault.vector.into()), (REG_ERR, fault.error_code.into()), (REG_CR2, fault.address)];
    details.into_iter().for_each(|(register, value)| context.gregs[register as usize] = value as i64);
    let number = if fault.vector == vector::DEBUG { libc::SIGTRAP } else { libc::SIGSEGV };
    // SAFETY: zeros are a valid `siginfo_t`, and the simulator's contexts are those of real signals.
    let (mut info, whole): (siginfo_t, _) =
        unsafe { (mem::zeroed(), ptr::from_mut(context).byte_sub(offset_of!(ucontext_t, uc_mcontext))) };
    info.si_code = libc::SI_KERNEL;
    handler(number, &raw mut info, whole.cast());
}

/// Linux's `fixup_vdso_exception`.
fn report(fault: Fault, context: &mut mcontext_t) {
    if !is_at_enclu(context) {
        return signal(fault, context);
    }
    for (register, value) in [
        (REG_RIP, stand_in_after_exception as *const () as u64),
        (REG_RDI, fault.vector.into()),
        (REG_RSI, fault.error_code.into()),
        (REG_RDX, fault.address),
    ] {
        context.gregs[register as usize] = value as i64;
    }
}

impl StandIn {
    fn mapped_rights(&self, address: u64) -> Rights {
        let state = self.state();
        state.enclave.as_ref().map_or(Rights::NONE, |enclave| state.mappings.rights_at(address, enclave))
    }
}

impl Kernel for StandIn {
    fn check_entry(&self, tcs: u64) -> Result<(), Fault> {
        if self.machine.has_slept {
            Err(Fault::of_page(tcs, Fault::PRESENT | Fault::REFUSED_BY_EPCM))
        } else if !self.mapped_rights(tcs).contains(Rights::READ_WRITE) {
            Err(Fault::of_page(tcs, 0))
        } else {
            Ok(())
        }
    }

    fn deliver_exception(&self, mut fault: Fault, context: &mut mcontext_t) {
        // Where the page tables allow an access, the driver supplies a page, and it is the EPCM that refuses.
        if fault.is_page_fault()
            && self.machine.has_room_to_grow
            && self.mapped_rights(fault.address).contains(fault.needed_rights())
        {
            fault.error_code |= Fault::PRESENT | Fault::REFUSED_BY_EPCM;
        }
        report(fault, context);
    }

    fn deliver_interrupt(&self, info: &mut siginfo_t, context: &mut ucontext_t) {
        let turn = self.interrupts.fetch_add(1, Relaxed) % LOST_RACE_PERIOD;
        let [rax, tcs] = [libc::REG_RAX, libc::REG_RBX].map(|name| context.uc_mcontext.gregs[name as usize] as u64);
        if self.machine.is_awkward && rax == u64::from(leaf::ERESUME) && is_at_enclu(&context.uc_mcontext) {
            match turn {
                0 => report(Fault::of_page(tcs, 0), &mut context.uc_mcontext),
                // SAFETY: the first SSA frame is mapped, and this thread, whose frame it is, is outside the enclave.
                4 => unsafe {
                    let record = (tcs + per_cpu::SSA + ssa::EXITINFO) as *mut u32;
                    if *record == 0 {
                        *record = ssa::EXITINFO_VALID | ssa::EXITINFO_HARDWARE | u32::from(vector::ALIGNMENT);
                    }
                },
                _ => {}
            }
        }
        if let Some(handler) = HANDLER.wait() {
            handler(INTERRUPT, info, context);
        }
    }
}
