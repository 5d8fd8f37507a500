//! A TCS and the thread that uses it: entry, exit, asynchronous exit and resumption, as in Intel's manual.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use libc::{REG_EFL, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RIP, REG_RSP, mcontext_t};
use occlum_abi::sgx::{leaf, ssa};
use occlum_abi::{PAGE, inspector};
use sgx_isa::Tcs;

use super::frame::Frame;
use super::model::Model;
use super::signals;
use super::transition::{Transition, read_gs, transition, write_gs};
use crate::backend::{ENCLU, Entry, Exit, Fault};
use crate::confine::keys;
use crate::confine::rule::{BrokenRule, FORGED_STACK, WRONG_ADDRESS, require};
use crate::load::Pages;
use crate::trap::{ALIGNMENT_FLAG, TRAP_FLAG};

pub struct Processor {
    base: u64,
    pub tcs_address: u64,
    tcs: Tcs,
    model: Model,
    busy: AtomicBool,
    /// Whether the thread executed `ENCLU` itself to get in, so that its exits go through a [`Kernel`](super::Kernel).
    pub entered_by_trap: AtomicBool,
    /// CSSA: how many SSA frames are in use.
    frames_used: AtomicU32,
    /// The host's TF at an entry by trap. The CPU clears it inside, and brings it back with any exit.
    host_trap_flag: AtomicI64,
    /// The host's RSP and RBP in [`transition`]. The enclave cannot change this copy.
    host_stack: AtomicU64,
    /// PKRU inside.
    keys: u32,
    /// Whether the last exit kept the host's rules.
    verdict: Mutex<Result<(), BrokenRule>>,
    /// Where an asynchronous exit continues.
    exit_point: AtomicU64,
    /// The cause of the last asynchronous exit, if it was an exception, and the instruction's address.
    exception: Mutex<Option<(Fault, u64)>>,
}

impl Processor {
    pub fn new(base: u64, page: &Pages, model: Model) -> Self {
        Self {
            base,
            tcs_address: base + page.offset,
            tcs: Tcs::try_copy_from(&page.contents).expect("a TCS is one page"),
            model,
            busy: AtomicBool::new(false),
            entered_by_trap: AtomicBool::new(false),
            frames_used: AtomicU32::new(0),
            host_trap_flag: AtomicI64::new(0),
            host_stack: AtomicU64::new(0),
            keys: keys::inside(if page.offset == inspector::TCS { inspector::CPU } else { 0 }),
            verdict: Mutex::new(Ok(())),
            exit_point: AtomicU64::new(0),
            exception: Mutex::new(None),
        }
    }

    fn enclave_fs(&self) -> u64 {
        self.base + self.tcs.ofsbasgx
    }

    fn frame(&self, index: u32) -> Frame {
        Frame((self.base + self.tcs.ossa + u64::from(index) * PAGE) as *mut u8, self.model)
    }

    /// Makes the checks of `EENTER` or `ERESUME`, and returns the frame that holds the host's stack from now on.
    fn admit(&self, entry: Entry) -> io::Result<Frame> {
        let refuse =
            |why: &str| Err(io::Error::other(format!("the simulated CPU refused to enter the enclave: {why}")));
        if self.busy.swap(true, Acquire) {
            return refuse("its TCS is busy");
        }
        let used = self.frames_used.load(Relaxed);
        let result = match entry {
            Entry::Enter(_) if used == self.tcs.nssa => refuse("it has no free SSA frame"),
            Entry::Enter(_) => Ok(self.frame(used)),
            Entry::Resume if used == 0 => refuse("there is nothing to resume"),
            Entry::Resume if !self.frame(used - 1).is_resumable() => refuse("its SSA frame is not valid"),
            Entry::Resume => Ok(self.frame(used - 1)),
        };
        result.inspect_err(|_| self.busy.store(false, Release))
    }

    pub fn enter(&self, entry: Entry) -> io::Result<Exit> {
        let frame = self.admit(entry)?;
        let (registers, rax) = match entry {
            Entry::Enter(registers) => (registers, self.frames_used.load(Relaxed)),
            Entry::Resume => ([0; 5], leaf::ERESUME),
        };
        self.entered_by_trap.store(false, Relaxed);
        let mut state = Transition {
            registers,
            rax: rax.into(),
            tcs: self.tcs_address,
            entry: self.base + self.tcs.oentry,
            fs: self.enclave_fs(),
            gs: self.base + self.tcs.ogsbasgx,
            keys: self.keys,
            frame_stack: frame.0 as u64 + ssa::HOST_RSP,
            host_stack: self.host_stack.as_ptr(),
            exit_point: self.exit_point.as_ptr(),
        };
        if let Entry::Enter(_) = entry {
            signals::note_entry(self);
        }
        // SAFETY: the signal handler brings the thread back to `transition`, with the host's FS, stack and state.
        unsafe { transition(&mut state) };
        (*self.verdict.lock().expect("a panic ends the process"))?;
        if state.rax == u64::from(leaf::EEXIT) {
            return Ok(Exit::Left(state.registers));
        }
        Ok(self.last_exception().map_or(Exit::Interrupted, |(fault, _)| Exit::Faulted(fault.seen_from_outside())))
    }

    /// The `EENTER` or `ERESUME` that `context` is at. Returns the enclave's FS.
    pub fn enter_by_trap(&self, context: &mut mcontext_t) -> Result<u64, Fault> {
        let [rax, rcx, rip, rsp, rbp] =
            [REG_RAX, REG_RCX, REG_RIP, REG_RSP, REG_RBP].map(|name| context.gregs[name as usize] as u64);
        let entry = match rax as u32 {
            leaf::EENTER => Entry::Enter([0; 5]),
            leaf::ERESUME => Entry::Resume,
            _ => return Err(Fault::GENERAL_PROTECTION),
        };
        let frame = self.admit(entry).map_err(|_| Fault::GENERAL_PROTECTION)?;
        self.host_trap_flag.store(context.gregs[REG_EFL as usize] & TRAP_FLAG, Relaxed);
        context.gregs[REG_EFL as usize] &= !TRAP_FLAG;
        self.entered_by_trap.store(true, Relaxed);
        self.exit_point.store(rcx, Relaxed);
        if let Entry::Resume = entry {
            return Ok(self.resume(context));
        }
        frame.set(ssa::HOST_RSP, rsp);
        frame.set(ssa::HOST_RBP, rbp);
        context.gregs[REG_RAX as usize] = self.frames_used.load(Relaxed).into();
        context.gregs[REG_RCX as usize] = (rip + ENCLU.len() as u64) as i64;
        context.gregs[REG_RIP as usize] = (self.base + self.tcs.oentry) as i64;
        write_gs(self.base + self.tcs.ogsbasgx);
        Ok(self.enclave_fs())
    }

    fn last_exception(&self) -> Option<(Fault, u64)> {
        *self.exception.lock().expect("a panic ends the process")
    }

    pub fn describe_fault(&self) -> String {
        match self.last_exception() {
            Some((fault, rip)) => format!("{} at offset {:#x}", fault.describe(self.base), rip.wrapping_sub(self.base)),
            None => "no exception is on record".to_string(),
        }
    }

    /// Ends a stay. Unless the host has its own way back, that leads to [`transition`], whatever the registers say.
    pub fn come_back(&self, context: &mut mcontext_t, verdict: Result<(), BrokenRule>) {
        let registers = &mut context.gregs;
        registers[REG_EFL as usize] &= !TRAP_FLAG;
        if self.entered_by_trap.load(Relaxed) {
            registers[REG_EFL as usize] |= self.host_trap_flag.load(Relaxed);
        } else {
            registers[REG_EFL as usize] &= !ALIGNMENT_FLAG;
            for (register, word) in
                [(REG_RIP, &self.exit_point), (REG_RSP, &self.host_stack), (REG_RBP, &self.host_stack)]
            {
                registers[register as usize] = word.load(Relaxed) as i64;
            }
            keys::set_in(context, keys::outside());
            *self.verdict.lock().expect("a panic ends the process") = verdict;
        }
        write_gs(0);
        self.busy.store(false, Release);
    }

    /// `EEXIT`, by a thread that has this FS. It clears nothing.
    pub fn exit(&self, context: &mut mcontext_t, fs: u64) {
        let [rbx, rsp, rbp] = [REG_RBX, REG_RSP, REG_RBP].map(|name| context.gregs[name as usize] as u64);
        let exit_point = self.exit_point.load(Relaxed);
        context.gregs[REG_RIP as usize] = rbx as i64;
        context.gregs[REG_RCX as usize] = exit_point as i64;
        let verdict = require(rbx == exit_point, WRONG_ADDRESS)
            .and(require([rsp, rbp] == [self.host_stack.load(Relaxed); 2], FORGED_STACK))
            .and(require(fs == self.enclave_fs(), "it left with a forged FS"));
        self.come_back(context, verdict);
    }

    /// An asynchronous exit from `context`: saves it in the SSA, and replaces it with one that says nothing about it.
    pub fn exit_asynchronously(&self, context: &mut mcontext_t, fs: u64, exception: Option<Fault>) {
        let frame = self.frame(self.frames_used.fetch_add(1, Relaxed));
        context.gregs[REG_EFL as usize] &= !TRAP_FLAG;
        frame.take_from(context, exception);
        frame.set(ssa::FS_BASE, fs);
        frame.set(ssa::GS_BASE, read_gs());
        frame.record(exception);
        *self.exception.lock().expect("a panic ends the process") =
            exception.map(|exception| (exception, frame.get(ssa::RIP)));

        let exit_point = self.exit_point.load(Relaxed);
        for (register, value) in [
            (REG_RAX, leaf::ERESUME.into()),
            (REG_RBX, self.tcs_address),
            (REG_RCX, exit_point),
            (REG_RIP, exit_point),
            (REG_RSP, frame.get(ssa::HOST_RSP)),
            (REG_RBP, frame.get(ssa::HOST_RBP)),
        ] {
            context.gregs[register as usize] = value as i64;
        }
        self.come_back(context, Ok(()));
    }

    /// The rest of `ERESUME`, which `admit` has checked. Returns the enclave's FS.
    pub fn resume(&self, context: &mut mcontext_t) -> u64 {
        let frame = self.frame(self.frames_used.fetch_sub(1, Relaxed) - 1);
        frame.give_to(context);
        if !self.entered_by_trap.load(Relaxed) {
            keys::set_in(context, self.keys);
        }
        write_gs(frame.get(ssa::GS_BASE));
        frame.get(ssa::FS_BASE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::PageKind;

    const ENTER: Entry = Entry::Enter([0; 5]);

    /// A TCS with two SSA frames, `used` of which are in use.
    fn processor(used: u32) -> Processor {
        let frames = vec![0u64; 2 * PAGE as usize / 8].leak();
        let contents = AsRef::<[u8]>::as_ref(&Tcs { nssa: 2, ..Tcs::default() }).to_vec().into();
        let page = Pages { offset: 0, size: PAGE, contents, kind: PageKind::Tcs, measured: true };
        let processor = Processor::new(frames.as_mut_ptr() as u64, &page, Model { xfrm: 7, has_exinfo: true });
        processor.frames_used.store(used, Relaxed);
        processor
    }

    #[test]
    fn an_entry_needs_a_free_frame_and_a_resumption_a_used_one() {
        let admitted = |entry| [0, 1, 2].map(|used| processor(used).admit(entry).is_ok());
        assert_eq!(admitted(ENTER), [true, true, false]);
        assert_eq!(admitted(Entry::Resume), [false, true, true]);
    }

    #[test]
    fn a_tcs_admits_one_thread_and_a_refusal_leaves_it_free() {
        let processor = processor(0);
        assert!(processor.admit(Entry::Resume).is_err());
        assert!(processor.admit(ENTER).is_ok());
        assert!(processor.admit(ENTER).is_err());
    }

    #[test]
    fn a_frame_that_the_cpu_could_not_load_is_not_resumed() {
        let (mxcsr, header) = (24, 512);
        let bad = [(ssa::RIP, 1 << 47), (ssa::GS_BASE, 1 << 47), (mxcsr, 1 << 16), (header, 8), (header + 8, 1)];
        for (offset, value) in bad {
            let [bad, good] = [value, value - 1].map(|value| {
                let processor = processor(1);
                processor.frame(0).set(offset, value);
                processor.admit(Entry::Resume).is_ok()
            });
            assert!(good && !bad, "at offset {offset}");
        }
    }
}
