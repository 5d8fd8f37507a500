//! The simulator's signal handler, which plays the CPU. Every trap and interruption of the enclave arrives here.
//!
//! While a thread is in the enclave its FS and its protection keys are the enclave's, so the handler puts the host's back
//! before it runs any ordinary code.

use std::arch::asm;
use std::cell::Cell;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use libc::{
    REG_EFL, REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RIP, REG_TRAPNO, c_int, c_void, mcontext_t, siginfo_t, ucontext_t,
};
use occlum_abi::layout::WINDOWS;
use occlum_abi::sgx::{Rights, leaf, vector};

use super::epcm::Refusal;
use super::processor::Processor;
use super::transition::{is_own_resumption, read_fs, write_fs};
use super::{SIMULATOR, Simulator, model};
use crate::backend::{ENCLU, Fault, is_enclu_at};
use crate::confine::keys;
use crate::confine::rule::BrokenRule;
use crate::{tick, trap};

const ZERO_FLAG: i64 = 0x40;
const ARITHMETIC_FLAGS: i64 = 0x8D5;
const SYSCALL_LENGTH: i64 = 2;

/// What the handler knows of a thread, whatever the enclave has done to its registers.
struct Thread {
    host_fs: u64,
    /// The TCS that it is using, or null.
    processor: AtomicPtr<Processor>,
}

thread_local! {
    static THREAD: Cell<Option<&'static Thread>> = const { Cell::new(None) };
}

/// Where a thread goes on after the handler.
enum Next<'a> {
    Same,
    /// With this FS.
    Inside(&'a Processor, u64),
    Outside,
}

pub fn install() -> io::Result<()> {
    if !model::can_set_segment_bases() {
        return Err(io::Error::other("this machine does not let programs set FS and GS; use Linux 5.9 or later"));
    }
    trap::install(on_signal)
}

pub fn attach_thread() -> io::Result<()> {
    let thread: &Thread = Box::leak(Box::new(Thread { host_fs: read_fs(), processor: AtomicPtr::default() }));
    THREAD.set(Some(thread));
    trap::attach_thread(ptr::from_ref(thread).expose_provenance())
}

/// For a thread that is about to jump in.
pub fn note_entry(processor: &Processor) {
    THREAD.get().expect("the thread is attached").processor.store(ptr::from_ref(processor).cast_mut(), Relaxed);
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: only clears AC, which Linux leaves as the interrupted code had it.
    unsafe { asm!("pushfq", "btr qword ptr [rsp], 18", "popfq") };
    keys::take_back();
    let Some(simulator) = SIMULATOR.get() else { return };
    // SAFETY: the kernel passes valid pointers, and threads and processors are never freed. Nothing here uses
    // thread-local storage, and `dispatch`, which may, is never inlined and runs with the host's FS.
    unsafe {
        let (info, context) = (&mut *info, &mut *context.cast());
        let Some(thread) = trap::note_of(context).map(|note| &*ptr::with_exposed_provenance::<Thread>(note)) else {
            simulator.dispatch(None, 0, signal, info, context);
            return;
        };
        let (fs, inside) = (read_fs(), thread.processor.load(Relaxed).as_ref());
        write_fs(thread.host_fs);
        match simulator.dispatch(inside, fs, signal, info, context) {
            Next::Same => write_fs(fs),
            Next::Inside(processor, fs) => {
                thread.processor.store(ptr::from_ref(processor).cast_mut(), Relaxed);
                write_fs(fs);
            }
            Next::Outside => thread.processor.store(ptr::null_mut(), Relaxed),
        }
    }
}

impl Simulator {
    /// `fs` is what the thread had.
    #[inline(never)]
    fn dispatch(
        &self,
        inside: Option<&Processor>,
        fs: u64,
        signal: c_int,
        info: &mut siginfo_t,
        whole_context: &mut ucontext_t,
    ) -> Next<'_> {
        let error_code = trap::error_code(signal, info, whole_context);
        let context = &mut whole_context.uc_mcontext;
        let [rip, rbx, trap] = [REG_RIP, REG_RBX, REG_TRAPNO].map(|name| context.gregs[name as usize] as u64);
        let in_enclave = rip.wrapping_sub(self.base) < self.size;
        let is_trap = signal != tick::INTERRUPT && info.si_code > 0;
        if let (libc::SIGSYS, Some(processor)) = (signal, inside.filter(|_| is_trap)) {
            return self.refuse_system_call(processor, fs, context);
        }
        let is_step =
            is_trap && trap == vector::DEBUG.into() && inside.is_some_and(|cpu| self.kernel_of(cpu).is_some());
        if signal == tick::INTERRUPT || is_step {
            return self.interrupt(inside.filter(|_| in_enclave), inside.is_none(), fs, info, whole_context);
        }

        // SAFETY: each of these signals has an address.
        let address = unsafe { info.si_addr() } as u64;
        let vector = u8::try_from(trap).unwrap_or_else(|_| {
            // SAFETY: this is asked only of a trap's instruction, which the CPU has just decoded, as far as that goes.
            model::infer_vector(signal, info.si_code, |index| unsafe { *((rip + index) as *const u8) })
        });
        let mut fault = Fault { vector, error_code, address };
        let is_enclu = is_trap
            && matches!(fault.vector, vector::INVALID_OPCODE | vector::GENERAL_PROTECTION)
            && self.is_enclu(rip);
        let may_be_evicted = is_trap && fault.is_page_fault() && error_code & Fault::REFUSED_BY_KEY == 0;
        let entered = match inside {
            Some(processor) if is_enclu && in_enclave => return self.emulate(processor, fs, context),
            Some(_) if may_be_evicted && self.epcm().restore(address, fault.needed_rights()) => return Next::Same,
            Some(processor) if is_trap => {
                // In an enclave that no debugger has opted into, `int3` is an invalid instruction.
                if fault.vector == vector::BREAKPOINT {
                    context.gregs[REG_RIP as usize] -= 1;
                    fault.vector = vector::INVALID_OPCODE;
                }
                return self.raise(processor, fs, fault, context);
            }
            None if is_enclu && is_own_resumption(rip) => self.processor_at(rbx).map(|cpu| (cpu, cpu.resume(context))),
            None if is_enclu && self.kernel.get().is_some() => self.enter_by_trap(context),
            _ => crate::die_of(signal as u8),
        };
        entered.map_or(Next::Outside, |(processor, fs)| Next::Inside(processor, fs))
    }

    /// The sandbox has trapped it. To the CPU it would have been an invalid instruction.
    fn refuse_system_call(&self, processor: &Processor, fs: u64, context: &mut mcontext_t) -> Next<'_> {
        if self.kernel_of(processor).is_none() {
            processor.come_back(context, Err(BrokenRule("it made a system call")));
            return Next::Outside;
        }
        context.gregs[REG_RIP as usize] -= SYSCALL_LENGTH;
        self.raise(processor, fs, Fault { vector: vector::INVALID_OPCODE, error_code: 0, address: 0 }, context)
    }

    /// Whether the instruction that has trapped at `rip` is `ENCLU`.
    fn is_enclu(&self, rip: u64) -> bool {
        // A window's code may have been evicted since, and must not be again while it is read.
        let mut epcm = (WINDOWS..self.size).contains(&rip.wrapping_sub(self.base)).then(|| self.epcm());
        // SAFETY: the CPU has just decoded the instruction, and it is mapped.
        epcm.as_mut().is_none_or(|epcm| epcm.restore(rip, Rights::READ)) && unsafe { is_enclu_at(rip) }
    }

    /// A thread that is neither `running` in the enclave nor outside is just about to jump in.
    fn interrupt(
        &self,
        running: Option<&Processor>,
        is_outside: bool,
        fs: u64,
        info: &mut siginfo_t,
        context: &mut ucontext_t,
    ) -> Next<'_> {
        let kernel = match running {
            Some(processor) => {
                processor.exit_asynchronously(&mut context.uc_mcontext, fs, None);
                self.kernel_of(processor)
            }
            None if is_outside && self.kernel.get().is_some() => self.kernel.get().copied(),
            None => {
                tick::note_missed();
                return Next::Same;
            }
        };
        if let Some(kernel) = kernel {
            kernel.deliver_interrupt(info, context);
        }
        Next::Outside
    }

    /// An exception in the enclave.
    fn raise(&self, processor: &Processor, fs: u64, fault: Fault, context: &mut mcontext_t) -> Next<'_> {
        processor.exit_asynchronously(context, fs, Some(fault));
        if let Some(kernel) = self.kernel_of(processor) {
            kernel.deliver_exception(fault.seen_from_outside(), context);
        }
        Next::Outside
    }

    fn emulate(&self, processor: &Processor, fs: u64, context: &mut mcontext_t) -> Next<'_> {
        let [rax, rbx, rcx, rdx] = [REG_RAX, REG_RBX, REG_RCX, REG_RDX].map(|name| context.gregs[name as usize] as u64);
        if rax as u32 == leaf::EEXIT {
            processor.exit(context, fs);
            let is_stepped = context.gregs[REG_EFL as usize] & trap::TRAP_FLAG != 0;
            if let Some(kernel) = self.kernel_of(processor).filter(|_| is_stepped) {
                kernel.deliver_exception(Fault { vector: vector::DEBUG, error_code: 0, address: 0 }, context);
            }
            return Next::Outside;
        }
        let fault = match self.execute(rax as u32, rbx, rcx, rdx) {
            Ok(status) => {
                context.gregs[REG_RIP as usize] += ENCLU.len() as i64;
                if let Some(status) = status {
                    context.gregs[REG_RAX as usize] = status as i64;
                    context.gregs[REG_EFL as usize] &= !ARITHMETIC_FLAGS;
                    context.gregs[REG_EFL as usize] |= if status == 0 { 0 } else { ZERO_FLAG };
                }
                return Next::Same;
            }
            Err(Refusal::PageFault(address)) => Fault::of_page(address, Fault::PRESENT | Fault::REFUSED_BY_EPCM),
            Err(_) => Fault::GENERAL_PROTECTION,
        };
        self.raise(processor, fs, fault, context)
    }
}
