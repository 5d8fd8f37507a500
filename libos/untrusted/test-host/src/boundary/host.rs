//! Enters the enclave with the worst state that a CPU allows, and looks through what each exit leaves.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use occlum_abi::layout::{self, per_cpu};
use occlum_abi::sgx::{XFRM, XSAVE_SIZE, leaf, ssa, vector};
use occlum_abi::{PAGE, shared};
use occlum_host::backend::{Entry, Exit, Registers};
use occlum_host::sim::Simulator;

use super::raw::{self, Event, KERNEL, State};

const GARBAGE: u64 = 0xDEAD_BEEF_DEAD_BEEF;
/// AC, DF and the arithmetic flags.
const WORST_FLAGS: u64 = 0x4_0CD7;
/// The arithmetic flags but AF, and how `xor` of a register with itself leaves them.
const RESULT_FLAGS: u64 = 0x8C5;
const FLAGS_AFTER_CLEARING: u64 = 0x44;

/// In `XSAVE`'s format: the x87's and the XMM registers, and then the upper halves of the YMM registers.
const DATA_REGISTERS: [Range<usize>; 2] = [32..416, 576..XSAVE_SIZE];
const CONTROL_WORDS: Range<usize> = 0..5;
const MXCSR: Range<usize> = 24..28;
const HEADER: usize = 512;

/// Every register full, every exception unmasked and one of them pending, and rounding towards zero.
fn worst_extended_state() -> [u8; XSAVE_SIZE] {
    let mut state = [0; XSAVE_SIZE];
    DATA_REGISTERS.into_iter().for_each(|range| state[range].fill(0xA5));
    state[CONTROL_WORDS].copy_from_slice(&[0x40, 0x0C, 0x81, 0x80, 0xFF]);
    state[MXCSR].copy_from_slice(&0xE040_u32.to_le_bytes());
    state[HEADER] = XFRM as u8;
    state
}

fn require(holds: bool, complaint: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(format!("the hostile host found that {complaint}"))) }
}

/// What a host that has stopped the enclave tells its handler, to pass that off as an exception.
pub fn false_claim(vector: u8) -> Registers {
    [u64::from(vector) | 6 << 32, PAGE, GARBAGE, GARBAGE, GARBAGE]
}

pub struct Host {
    pub simulator: &'static Simulator,
    pub enclave: Range<u64>,
    /// Whose TCS it enters.
    pub cpu: u32,
    /// How many virtual CPUs it claims to run.
    pub cpu_count: u64,
    has_entered: bool,
    /// CSSA.
    frames_used: u64,
}

impl Host {
    pub fn new(simulator: &'static Simulator, size: u64) -> Self {
        simulator.set_kernel(&KERNEL);
        let enclave = simulator.base()..simulator.base() + size;
        Self { simulator, enclave, cpu: 0, cpu_count: 1, has_entered: false, frames_used: 0 }
    }

    pub fn is_interrupted(&self) -> bool {
        self.frames_used > 0
    }

    pub fn is_handler_interrupted(&self) -> bool {
        self.frames_used > 1
    }

    /// A word of the newest SSA frame in use. Only simulation lets a host read it, which saves guessing.
    pub fn saved(&self, word: u64) -> u64 {
        let frame = self.enclave.start + layout::cpu(self.cpu) + per_cpu::SSA + (self.frames_used - 1) * PAGE;
        // SAFETY: the frame is mapped, and its virtual CPU is not running.
        unsafe { ((frame + word) as *const u64).read() }
    }

    /// The enclave offset of the instruction at which it was stopped.
    pub fn stopped_at(&self) -> u64 {
        self.saved(ssa::RIP) - self.enclave.start
    }

    pub fn has_stopped_a_sip(&self) -> bool {
        self.stopped_at() >= layout::WINDOWS
    }

    pub fn set_stepping(&self, is_stepping: bool) {
        KERNEL.is_stepping.store(is_stepping, Relaxed);
    }

    /// Writes the number of virtual CPUs to the real shared memory, whose address comes with the first entry.
    pub fn prepare(&mut self, entry: Entry) {
        if let (false, Entry::Enter([_, address, ..])) = (self.has_entered, entry) {
            // SAFETY: the word is mapped for ever, and is used atomically.
            unsafe { AtomicU64::from_ptr((address + shared::CPUS) as *mut u64) }.store(self.cpu_count, Relaxed);
            self.has_entered = true;
        }
    }

    pub fn enter(&mut self, entry: Entry) -> io::Result<Exit> {
        self.try_to_enter(entry)?.ok_or_else(|| io::Error::other("the CPU refused an entry"))
    }

    /// Gives `None` if the CPU refuses.
    pub fn try_to_enter(&mut self, entry: Entry) -> io::Result<Option<Exit>> {
        self.prepare(entry);
        let (leaf, arguments) = match entry {
            Entry::Enter(registers) => (leaf::EENTER, registers),
            Entry::Resume => (leaf::ERESUME, [GARBAGE; 5]),
        };
        // The stack is in the enclave, and read-only, so that the first use of it faults.
        let stack = [self.enclave.start + layout::CONFIG + PAGE + 3; 2];
        let tcs = self.enclave.start + layout::cpu(self.cpu) + per_cpu::TCS;
        let (extended, others) = (worst_extended_state(), [GARBAGE; 6]);
        let given = State { extended, leaf: leaf.into(), tcs, stack, arguments, others, flags: WORST_FLAGS };
        // SAFETY: `new` has set the kernel, and only one thread has a `Host`.
        let (left, event) = unsafe { raw::enclu(&given) };

        if let Some(Event::Refused) = event {
            return Ok(None);
        }
        self.frames_used -= u64::from(leaf == leaf::ERESUME);
        if left.leaf == u64::from(leaf::EEXIT) {
            self.inspect(&given, &left)?;
            return Ok(Some(Exit::Left(left.arguments)));
        }
        self.frames_used += 1;
        Ok(Some(if let Some(Event::Faulted(fault)) = event { Exit::Faulted(fault) } else { Exit::Interrupted }))
    }

    /// `EEXIT` clears nothing, so the enclave must have.
    fn inspect(&self, given: &State, left: &State) -> io::Result<()> {
        require(left.others == [0; 6], "an exit leaves a value in one of R10 to R15")?;
        require(left.stack == given.stack, "an exit leaves the enclave's own RSP or RBP")?;
        require(!self.enclave.contains(&left.tcs), "an exit leaves an address of the enclave in RBX")?;
        require(left.flags & RESULT_FLAGS == FLAGS_AFTER_CLEARING, "an exit leaves a result in the flags")?;
        if self.is_interrupted() {
            return require(matches!(left.arguments, [0 | 1, 0, 0, 0, 0]), "the handler leaves a value in a register");
        }
        let are_cleared = DATA_REGISTERS.into_iter().all(|range| left.extended[range].iter().all(|&byte| byte == 0));
        require(are_cleared, "an exit leaves a value in an x87 or vector register")?;
        let are_defaults =
            left.extended[CONTROL_WORDS] == [0x7F, 3, 0, 0, 0] && left.extended[MXCSR] == [0xBF, 0x1F, 0, 0];
        require(are_defaults, "an exit leaves a SIP's floating-point modes or flags")
    }

    /// Makes an entry, and resumes it whenever it is interrupted.
    pub fn enter_undisturbed(&mut self, mut entry: Entry) -> io::Result<Exit> {
        loop {
            match self.enter(entry)? {
                Exit::Interrupted => entry = Entry::Resume,
                exit => return Ok(exit),
            }
        }
    }

    pub fn claim_exceptions(&mut self) -> io::Result<()> {
        for vector in [vector::PAGE_FAULT, vector::INVALID_OPCODE, vector::GENERAL_PROTECTION] {
            let exit = self.enter_undisturbed(Entry::Enter(false_claim(vector)))?;
            require(matches!(exit, Exit::Left(_)), "the handler faults")?;
        }
        Ok(())
    }

    pub fn check_that_it_stays_finished(&mut self) -> io::Result<()> {
        for registers in [[0; 5], [GARBAGE; 5]] {
            let exit = self.enter_undisturbed(Entry::Enter(registers))?;
            require(super::is_last_word(exit), "a finished enclave can be entered again")?;
        }
        require(self.try_to_enter(Entry::Resume)?.is_none(), "an enclave that has left can be resumed")
    }
}
