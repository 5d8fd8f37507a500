//! The simulator's signal handler, which plays the CPU. Every trap and interruption of the enclave arrives here.
//!
//! While a thread is in the enclave its FS is the enclave's, which both tells the handler so and means that it must put
//! the host's back before it runs any ordinary code.

use std::{io, mem, ptr};

use libc::{
    REG_EFL, REG_ERR, REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RIP, REG_TRAPNO, c_int, c_void, mcontext_t, siginfo_t,
};
use occlum_abi::sgx::leaf;

use super::epcm::Refusal;
use super::frame::Exception;
use super::processor::Processor;
use super::transition::{read_fs, write_fs};
use super::{SIMULATOR, Simulator, model};
use crate::tick;

const SIGNALS: [c_int; 6] = [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP, tick::INTERRUPT];
const STACK_SIZE: usize = 128 << 10;

const ENCLU: [u8; 3] = [0x0F, 0x01, 0xD7];
const INVALID_OPCODE: u8 = 6;
const GENERAL_PROTECTION: u8 = 13;
const PAGE_FAULT: u8 = 14;
/// A page fault's error code: from user mode, and refused by the EPCM.
const SGX_FAULT: u32 = 1 << 15 | 1 << 2 | 1;
const ZERO_FLAG: i64 = 0x40;
const ARITHMETIC_FLAGS: i64 = 0x8D5;

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn install() -> io::Result<()> {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for.
    unsafe {
        if !model::can_set_segment_bases() {
            return Err(io::Error::other("this machine does not let programs set FS and GS; use Linux 5.9 or later"));
        }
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
    let Some(simulator) = SIMULATOR.get() else { return };
    let fs = read_fs();
    let inside = simulator.processors.iter().find(|processor| processor.enclave_fs() == fs);
    // SAFETY: the kernel passes valid pointers. Nothing here uses thread-local storage, and `dispatch`, which may, is
    // never inlined and runs with the host's FS.
    unsafe {
        if let Some(processor) = inside {
            write_fs(processor.host_fs.load(std::sync::atomic::Ordering::Relaxed));
        }
        let context = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        if let Some(fs) = simulator.dispatch(inside, signal, &*info, context) {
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
        info: &siginfo_t,
        context: &mut mcontext_t,
    ) -> Option<u64> {
        let register = |name: c_int| context.gregs[name as usize] as u64;
        let in_enclave = register(REG_RIP).wrapping_sub(self.base) < self.size;
        if signal == tick::INTERRUPT {
            // The thread may also be just about to jump in.
            let Some(processor) = inside.filter(|_| in_enclave) else {
                tick::note_missed();
                return inside.map(Processor::enclave_fs);
            };
            processor.exit_asynchronously(context, None);
            return None;
        }

        let is_trap = info.si_code > 0;
        // SAFETY: each of these signals has an address.
        let address = unsafe { info.si_addr() } as u64;
        let vector = u8::try_from(register(REG_TRAPNO)).unwrap_or_else(|_| {
            // SAFETY: this is asked only of a trap's instruction, which the CPU has just decoded, as far as that goes.
            model::infer_vector(signal, info.si_code, |index| unsafe { *((register(REG_RIP) + index) as *const u8) })
        });
        let exception = Exception { vector, error_code: register(REG_ERR) as u32, address };
        let is_enclu = is_trap
            && matches!(exception.vector, INVALID_OPCODE | GENERAL_PROTECTION)
            && is_enclu_at(register(REG_RIP));
        match inside {
            Some(processor) if is_enclu && in_enclave => self.emulate(processor, context),
            Some(processor) if is_trap => {
                processor.exit_asynchronously(context, Some(exception));
                None
            }
            None if is_enclu && register(REG_RAX) == leaf::ERESUME.into() => {
                let tcs = register(REG_RBX);
                self.processors
                    .iter()
                    .find(|processor| processor.tcs_address == tcs)
                    .map(|processor| processor.resume(context))
            }
            _ => crate::die_of(signal as u8),
        }
    }

    fn emulate(&self, processor: &Processor, context: &mut mcontext_t) -> Option<u64> {
        let [rax, rbx, rcx, rdx] = [REG_RAX, REG_RBX, REG_RCX, REG_RDX].map(|name| context.gregs[name as usize] as u64);
        if rax as u32 == leaf::EEXIT {
            processor.exit(context);
            return None;
        }
        let exception = match self.execute(rax as u32, rbx, rcx, rdx) {
            Ok(status) => {
                context.gregs[REG_RIP as usize] += ENCLU.len() as i64;
                if let Some(status) = status {
                    context.gregs[REG_RAX as usize] = status as i64;
                    context.gregs[REG_EFL as usize] &= !ARITHMETIC_FLAGS;
                    context.gregs[REG_EFL as usize] |= if status == 0 { 0 } else { ZERO_FLAG };
                }
                return Some(processor.enclave_fs());
            }
            Err(Refusal::PageFault(address)) => Exception { vector: PAGE_FAULT, error_code: SGX_FAULT, address },
            Err(_) => Exception { vector: GENERAL_PROTECTION, error_code: 0, address: 0 },
        };
        processor.exit_asynchronously(context, Some(exception));
        None
    }
}

/// Reads no further than the instruction goes, which may be to the end of the code.
fn is_enclu_at(address: u64) -> bool {
    // SAFETY: the CPU has just decoded the instruction, and each byte that matches shows that it has another.
    (0..).zip(ENCLU).all(|(index, byte)| unsafe { *((address + index) as *const u8) } == byte)
}
