//! Hosts that attack the enclave's entry and exit code, on the simulator. Each runs one virtual CPU.
//!
//! Whatever its tactic, a host fills every register with garbage before each entry, fails the run if an exit leaves
//! anything behind, and tries to get back in after the enclave's last word. It reports on standard error, in lines that
//! start with "host:".

mod exceptions;
mod first_entry;
mod host;
mod raw;
mod stepping;

use std::ops::Range;
use std::sync::Mutex;
use std::{io, thread};

use host::Host;
use occlum_abi::call::Call;
use occlum_abi::sgx::Rights;
use occlum_host::backend::{Backend, Entry, Exit};
use occlum_host::sim::Simulator;
use occlum_host::{Finished, Run};

trait Tactic: Send {
    fn enter(&mut self, host: &mut Host, entry: Entry) -> io::Result<Exit> {
        host.enter(entry)
    }

    /// Says what it has managed to do, so that a test can tell an attack that failed from one that never took place.
    fn report(&self) {}
}

struct GarbageAlone;

impl Tactic for GarbageAlone {}

pub fn run(mut run: Run, name: &str) -> io::Result<Finished> {
    let tactic: Box<dyn Tactic> = match name {
        "garbage" => Box::new(GarbageAlone),
        "environment" => {
            run.launch.env.extend(["TERM=allowed", "OCCLUM=replaced", "LD_PRELOAD=added"].map(Vec::from));
            Box::new(GarbageAlone)
        }
        "false-exceptions" => Box::<exceptions::FalseExceptions>::default(),
        "page-faults" => Box::<exceptions::PageFaults>::default(),
        "every-instruction" => Box::<stepping::EveryInstruction>::default(),
        _ => Box::new(first_entry::FirstEntry::named(name).ok_or_else(|| crate::unknown(name))?),
    };
    occlum_host::run_on(run, |run, blueprint| {
        let simulator = Simulator::start(blueprint, &run.signature, run.simulated_cpu)?;
        let attack = Mutex::new((Host::new(simulator, blueprint.size), tactic));
        Ok(Box::leak(Box::new(Hostile { simulator, attack })))
    })
}

struct Hostile {
    simulator: &'static Simulator,
    attack: Mutex<(Host, Box<dyn Tactic>)>,
}

fn is_last_word(exit: Exit) -> bool {
    matches!(exit, Exit::Left([call, ..]) if call == Call::Finish as u64)
}

impl Backend for Hostile {
    fn attach_thread(&self) -> io::Result<()> {
        self.simulator.attach_thread()
    }

    fn enter(&self, cpu: u32, entry: Entry) -> io::Result<Exit> {
        if cpu != 0 {
            loop {
                thread::park();
            }
        }
        let (host, tactic) = &mut *self.attack.lock().expect("a panic ends the process");
        let exit = tactic.enter(host, entry)?;
        if is_last_word(exit) && !host.is_interrupted() {
            host.check_that_it_stays_finished()?;
            tactic.report();
        }
        Ok(exit)
    }

    fn describe_fault(&self, cpu: u32) -> String {
        self.simulator.describe_fault(cpu)
    }

    fn restrict(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.simulator.restrict(pages, rights)
    }

    fn trim(&self, pages: Range<u64>) -> io::Result<()> {
        self.simulator.trim(pages)
    }

    fn remove(&self, pages: Range<u64>) -> io::Result<()> {
        self.simulator.remove(pages)
    }

    fn protect(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.simulator.protect(pages, rights)
    }

    fn pages_added(&self) -> u64 {
        self.simulator.pages_added()
    }
}
