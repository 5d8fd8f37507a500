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

use std::sync::Mutex;
use std::{io, thread};

use host::Host;
use occlum_abi::call::Call;
use occlum_host::backend::{Entry, Exit};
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
        Ok(crate::meddler::around(simulator, move |cpu, entry| {
            if cpu != 0 {
                loop {
                    thread::park();
                }
            }
            let (host, tactic) = &mut *attack.lock().expect("a panic ends the process");
            let exit = tactic.enter(host, entry)?;
            if is_last_word(exit) && !host.is_interrupted() {
                host.check_that_it_stays_finished()?;
                tactic.report();
            }
            Ok(exit)
        }))
    })
}

fn is_last_word(exit: Exit) -> bool {
    matches!(exit, Exit::Left([call, ..]) if call == Call::Finish as u64)
}
