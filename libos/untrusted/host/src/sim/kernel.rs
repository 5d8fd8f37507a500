//! Entry for code that executes `EENTER` and `ERESUME` itself, as it would on hardware. The simulator's own back end
//! jumps in instead, which saves a trap, so only tests use this.

use std::sync::atomic::Ordering::Relaxed;

use libc::{REG_EFL, REG_RBX, mcontext_t, siginfo_t, ucontext_t};

use super::Simulator;
use super::processor::Processor;
use crate::backend::Fault;
use crate::trap::TRAP_FLAG;

/// What the operating system does around such an entry. It is called in a signal handler, outside the enclave.
pub trait Kernel: Send + Sync {
    /// Whether its page tables let the CPU use this TCS.
    fn check_entry(&self, tcs: u64) -> Result<(), Fault>;

    /// `context` is that of a refused `ENCLU`, or what an asynchronous exit leaves, or an `EEXIT` with TF set.
    fn deliver_exception(&self, fault: Fault, context: &mut mcontext_t);

    /// `context` is wherever the thread was in the host, or what an asynchronous exit leaves.
    fn deliver_interrupt(&self, info: &mut siginfo_t, context: &mut ucontext_t);

    /// Whether it has timed an interrupt to come after one instruction of the enclave's, as a hostile one can.
    fn is_stepping(&self) -> bool {
        false
    }
}

impl Simulator {
    pub fn set_kernel(&self, kernel: &'static dyn Kernel) {
        assert!(self.kernel.set(kernel).is_ok(), "the simulator has a kernel already");
    }

    pub(super) fn processor_at(&self, tcs: u64) -> Option<&Processor> {
        self.processors.iter().find(|processor| processor.tcs_address == tcs)
    }

    /// The kernel that is to see this thread's exit, if there is one.
    pub(super) fn kernel_of(&self, processor: &Processor) -> Option<&'static dyn Kernel> {
        self.kernel.get().copied().filter(|_| processor.entered_by_trap.load(Relaxed))
    }

    /// Returns the TCS and the enclave's FS, unless the entry is refused.
    pub(super) fn enter_by_trap(&self, context: &mut mcontext_t) -> Option<(&Processor, u64)> {
        let (kernel, tcs) = (self.kernel.get()?, context.gregs[REG_RBX as usize] as u64);
        let not_a_tcs = Fault::of_page(tcs, Fault::PRESENT | Fault::REFUSED_BY_EPCM);
        let entered = kernel.check_entry(tcs).and_then(|()| self.processor_at(tcs).ok_or(not_a_tcs));
        let entered = entered.and_then(|processor| Ok((processor, processor.enter_by_trap(context)?)));
        match entered {
            Ok(_) if kernel.is_stepping() => context.gregs[REG_EFL as usize] |= TRAP_FLAG,
            Ok(_) => {}
            Err(fault) => kernel.deliver_exception(fault, context),
        }
        entered.ok()
    }
}
