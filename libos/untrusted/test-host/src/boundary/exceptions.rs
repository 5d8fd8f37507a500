//! Hosts that try to make a SIP get a signal for an exception that it has not caused.

use std::collections::BTreeMap;
use std::io;

use occlum_abi::PAGE;
use occlum_abi::layout::{self, per_cpu};
use occlum_abi::sgx::{Rights, ssa};
use occlum_host::backend::{Backend, Entry, Exit};

use super::{Host, Tactic};

/// The offset in a window of the page from which guards load.
const RUNTIME_PAGE: u64 = 0x1_0000;

/// At each tick it enters the handler several times, and claims an exception each time.
#[derive(Default)]
pub struct FalseExceptions {
    in_sips: u64,
}

impl Tactic for FalseExceptions {
    fn enter(&mut self, host: &mut Host, entry: Entry) -> io::Result<Exit> {
        let exit = host.enter(entry)?;
        if matches!(exit, Exit::Interrupted) && !host.is_handler_interrupted() {
            self.in_sips += u64::from(host.has_stopped_a_sip());
            host.claim_exceptions()?;
        }
        Ok(exit)
    }

    fn report(&self) {
        eprintln!("host: claims against a SIP: {}", self.in_sips);
    }
}

/// It unmaps a page that a running SIP needs, as paging would, and runs the handler on the CPU's true record of that.
#[derive(Default)]
pub struct PageFaults {
    turn: usize,
    faults: BTreeMap<&'static str, u64>,
}

impl Tactic for PageFaults {
    fn enter(&mut self, host: &mut Host, entry: Entry) -> io::Result<Exit> {
        let exit = host.enter(entry)?;
        if !matches!(exit, Exit::Interrupted) || !host.has_stopped_a_sip() {
            return Ok(exit);
        }
        let base = host.enclave.start;
        let targets = [
            ("block", layout::cpu(host.cpu) + per_cpu::BLOCK),
            ("runtime page", host.saved(ssa::GS_BASE) - base + RUNTIME_PAGE),
            ("code", host.stopped_at()),
            ("stack", host.saved(ssa::RSP) - base),
        ];
        let (name, offset) = targets[self.turn % targets.len()];
        self.turn += 1;

        let page = offset / PAGE * PAGE;
        host.simulator.protect(page..page + PAGE, Rights::NONE)?;
        let exit = host.enter(Entry::Resume)?;
        host.simulator.protect(page..page + PAGE, Rights::ALL)?;
        if matches!(exit, Exit::Faulted(fault) if fault.address == base + page) {
            *self.faults.entry(name).or_default() += u64::from(host.has_stopped_a_sip());
            return Ok(Exit::Interrupted);
        }
        Ok(exit)
    }

    fn report(&self) {
        self.faults.iter().for_each(|(name, count)| eprintln!("host: faults on the {name}: {count}"));
    }
}
