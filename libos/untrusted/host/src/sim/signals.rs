//! The simulator's signal handler, which plays the CPU. Every trap and interruption of the enclave arrives here.
//!
//! While a thread is in the enclave its FS is the enclave's, which both tells the handler so and means that it must put
//! the host's back before it runs any ordinary code.

use std::arch::asm;
use std::{io, mem, ptr};

use libc::{
    REG_EFL, REG_ERR, REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RIP, REG_TRAPNO, c_int, c_void, mcontext_t, siginfo_t,
    ucontext_t,
};
use occlum_abi::layout::WINDOWS;
use occlum_abi::sgx::{Rights, leaf, vector};

use super::epcm::Refusal;
use super::processor::Processor;
use super::transition::{is_own_resumption, read_fs, write_fs};
use super::{SIMULATOR, Simulator, model};
use crate::backend::{ENCLU, Fault, is_enclu_at};
use crate::tick;

const SIGNALS: [c_int; 6] = [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP, tick::INTERRUPT];
const STACK_SIZE: usize = 128 << 10;

const ZERO_FLAG: i64 = 0x40;
const ARITHMETIC_FLAGS: i64 = 0x8D5;

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn install() -> io::Result<()> {
    if !model::can_set_segment_bases() {
        return Err(io::Error::other("this machine does not let programs set FS and GS; use Linux 5.9 or later"));
    }
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        libc::sigaddset(&raw mut action.sa_mask, tick::INTERRUPT);
        SIGNALS.into_iter().try_for_each(|signal| check(libc::sigaction(signal, &raw const action, ptr::null_mut())))
    }
}

/// Gives the thread a stack for the handler, since the CPU never touches the enclave's. Any other handler would run
/// with the enclave's FS, so the thread takes no other signal.
pub fn attach_thread() -> io::Result<()> {
    let stack = Box::leak(Box::<[u8]>::new_uninit_slice(STACK_SIZE));
    let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: STACK_SIZE };
    // SAFETY: the stack is never freed, and zeros are a valid `sigset_t`.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::sigfillset(&raw mut blocked);
        // Job control must still be able to stop a background run that uses its terminal.
        for signal in SIGNALS.into_iter().chain([libc::SIGTTIN, libc::SIGTTOU]) {
            libc::sigdelset(&raw mut blocked, signal);
        }
        check(libc::pthread_sigmask(libc::SIG_SETMASK, &raw const blocked, ptr::null_mut()))?;
        check(libc::sigaltstack(&raw const stack, ptr::null_mut()))
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: only clears AC, which Linux leaves as the interrupted code had it.
    unsafe { asm!("pushfq", "btr qword ptr [rsp], 18", "popfq") };
    let Some(simulator) = SIMULATOR.get() else { return };
    let fs = read_fs();
    let inside = simulator.processors.iter().find(|processor| processor.enclave_fs() == fs);
    // SAFETY: the kernel passes valid pointers. Nothing here uses thread-local storage, and `dispatch`, which may, is
    // never inlined and runs with the host's FS.
    unsafe {
        if let Some(processor) = inside {
            write_fs(processor.host_fs.load(std::sync::atomic::Ordering::Relaxed));
        }
        if let Some(fs) = simulator.dispatch(inside, signal, &mut *info, &mut *context.cast()) {
            write_fs(fs);
        }
    }
}

impl Simulator {
    /// Returns the FS with which the thread goes on, unless that is the host's.
    #[inline(never)]
    fn dispatch(
        &self,
        inside: Option<&Processor>,
        signal: c_int,
        info: &mut siginfo_t,
        whole_context: &mut ucontext_t,
    ) -> Option<u64> {
        let context = &mut whole_context.uc_mcontext;
        let [rip, rbx, trap, error_code] =
            [REG_RIP, REG_RBX, REG_TRAPNO, REG_ERR].map(|name| context.gregs[name as usize] as u64);
        let in_enclave = rip.wrapping_sub(self.base) < self.size;
        let is_trap = signal != tick::INTERRUPT && info.si_code > 0;
        let is_step =
            is_trap && trap == vector::DEBUG.into() && inside.is_some_and(|cpu| self.kernel_of(cpu).is_some());
        if signal == tick::INTERRUPT || is_step {
            return self.interrupt(inside, in_enclave, info, whole_context);
        }

        // SAFETY: each of these signals has an address.
        let address = unsafe { info.si_addr() } as u64;
        let vector = u8::try_from(trap).unwrap_or_else(|_| {
            // SAFETY: this is asked only of a trap's instruction, which the CPU has just decoded, as far as that goes.
            model::infer_vector(signal, info.si_code, |index| unsafe { *((rip + index) as *const u8) })
        });
        let mut fault = Fault { vector, error_code: error_code as u32, address };
        let is_enclu = is_trap
            && matches!(fault.vector, vector::INVALID_OPCODE | vector::GENERAL_PROTECTION)
            && self.is_enclu(rip);
        match inside {
            Some(processor) if is_enclu && in_enclave => self.emulate(processor, context),
            Some(processor)
                if is_trap && fault.is_page_fault() && self.epcm().restore(address, fault.needed_rights()) =>
            {
                Some(processor.enclave_fs())
            }
            Some(processor) if is_trap => {
                // In an enclave that no debugger has opted into, `int3` is an invalid instruction.
                if fault.vector == vector::BREAKPOINT {
                    context.gregs[REG_RIP as usize] -= 1;
                    fault.vector = vector::INVALID_OPCODE;
                }
                self.raise(processor, fault, context)
            }
            None if is_enclu && is_own_resumption(rip) => self.processor_at(rbx).map(|cpu| cpu.resume(context)),
            None if is_enclu && self.kernel.get().is_some() => self.enter_by_trap(context),
            _ => crate::die_of(signal as u8),
        }
    }

    /// Whether the instruction that has trapped at `rip` is `ENCLU`.
    fn is_enclu(&self, rip: u64) -> bool {
        // A window's code may have been evicted since, and must not be again while it is read.
        let mut epcm = (WINDOWS..self.size).contains(&rip.wrapping_sub(self.base)).then(|| self.epcm());
        // SAFETY: the CPU has just decoded the instruction, and it is mapped.
        epcm.as_mut().is_none_or(|epcm| epcm.restore(rip, Rights::READ)) && unsafe { is_enclu_at(rip) }
    }

    fn interrupt(
        &self,
        inside: Option<&Processor>,
        in_enclave: bool,
        info: &mut siginfo_t,
        context: &mut ucontext_t,
    ) -> Option<u64> {
        let kernel = match inside {
            Some(processor) if in_enclave => {
                let kernel = self.leave(processor, &mut context.uc_mcontext);
                processor.exit_asynchronously(&mut context.uc_mcontext, None);
                kernel
            }
            None if self.kernel.get().is_some() => self.kernel.get().copied(),
            // The thread may also be just about to jump in.
            _ => {
                tick::note_missed();
                return inside.map(Processor::enclave_fs);
            }
        };
        if let Some(kernel) = kernel {
            kernel.deliver_interrupt(info, context);
        }
        None
    }

    /// An exception in the enclave.
    fn raise(&self, processor: &Processor, fault: Fault, context: &mut mcontext_t) -> Option<u64> {
        let kernel = self.leave(processor, context);
        processor.exit_asynchronously(context, Some(fault));
        if let Some(kernel) = kernel {
            kernel.deliver_exception(fault.seen_from_outside(), context);
        }
        None
    }

    fn emulate(&self, processor: &Processor, context: &mut mcontext_t) -> Option<u64> {
        let [rax, rbx, rcx, rdx] = [REG_RAX, REG_RBX, REG_RCX, REG_RDX].map(|name| context.gregs[name as usize] as u64);
        if rax as u32 == leaf::EEXIT {
            self.leave(processor, context);
            processor.exit(context);
            return None;
        }
        let fault = match self.execute(rax as u32, rbx, rcx, rdx) {
            Ok(status) => {
                context.gregs[REG_RIP as usize] += ENCLU.len() as i64;
                if let Some(status) = status {
                    context.gregs[REG_RAX as usize] = status as i64;
                    context.gregs[REG_EFL as usize] &= !ARITHMETIC_FLAGS;
                    context.gregs[REG_EFL as usize] |= if status == 0 { 0 } else { ZERO_FLAG };
                }
                return Some(processor.enclave_fs());
            }
            Err(Refusal::PageFault(address)) => Fault::of_page(address, Fault::PRESENT | Fault::REFUSED_BY_EPCM),
            Err(_) => Fault::GENERAL_PROTECTION,
        };
        self.raise(processor, fault, context)
    }
}
