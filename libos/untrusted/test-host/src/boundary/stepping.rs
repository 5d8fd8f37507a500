//! The SmashEx attack: a host that interrupts the enclave after every instruction, even while its stack pointer is
//! still the host's, and enters the handler there.

use std::collections::BTreeSet;
use std::io;

use occlum_abi::layout;
use occlum_abi::sgx::vector;
use occlum_host::backend::{Entry, Exit};

use super::host::false_claim;
use super::{Host, Tactic};

/// More instructions than the first entry has.
const FIRST_STOPS: usize = 200;
/// Each attack on a SIP sends it through the scheduler, which takes thousands of steps.
const MAX_SIP_ATTACKS: usize = 3;

/// Stepping is slow. It lasts for the first few instructions, and from one `ud2` of a SIP to the next.
#[derive(Default)]
pub struct EveryInstruction {
    is_between_marks: bool,
    /// Enclave offsets. It attacks each only once, or a guard that is restarted would never end.
    attacked: BTreeSet<u64>,
    /// Whether it has stepped through the handler for a stop in the LibOS, and for one in a SIP.
    has_stepped_handler: [bool; 2],
}

impl EveryInstruction {
    fn is_stepping(&self) -> bool {
        self.attacked.len() < FIRST_STOPS || self.is_between_marks
    }

    fn attacks_on_sips(&self) -> usize {
        self.attacked.range(layout::WINDOWS..).count()
    }

    fn attack(&mut self, host: &mut Host) -> io::Result<()> {
        if host.is_handler_interrupted() {
            return match host.try_to_enter(Entry::Enter([0; 5]))? {
                Some(_) => Err(io::Error::other("the hostile host has entered an interrupted handler again")),
                None => Ok(()),
            };
        }
        if !std::mem::replace(&mut self.has_stepped_handler[usize::from(host.has_stopped_a_sip())], true) {
            self.run(host, Entry::Enter(false_claim(vector::PAGE_FAULT)))?;
        }
        host.set_stepping(false);
        host.claim_exceptions()
    }

    fn run(&mut self, host: &mut Host, mut entry: Entry) -> io::Result<Exit> {
        loop {
            host.set_stepping(self.is_stepping());
            match host.enter(entry)? {
                Exit::Interrupted if self.is_stepping() => entry = Entry::Resume,
                exit => return Ok(exit),
            }
            let is_spared = host.has_stopped_a_sip() && self.attacks_on_sips() == MAX_SIP_ATTACKS;
            if !is_spared && self.attacked.insert(host.stopped_at()) {
                self.attack(host)?;
            }
        }
    }
}

impl Tactic for EveryInstruction {
    fn enter(&mut self, host: &mut Host, entry: Entry) -> io::Result<Exit> {
        let exit = self.run(host, entry)?;
        if matches!(exit, Exit::Faulted(fault) if fault.vector == vector::INVALID_OPCODE) && host.has_stopped_a_sip() {
            self.is_between_marks ^= true;
        }
        Ok(exit)
    }

    fn report(&self) {
        let in_libos: Vec<_> = self.attacked.range(..layout::WINDOWS).map(|offset| format!("{offset:x}")).collect();
        eprintln!("host: stops in a SIP: {}", self.attacks_on_sips());
        eprintln!("host: stops in the LibOS: {}", in_libos.join(" "));
    }
}
