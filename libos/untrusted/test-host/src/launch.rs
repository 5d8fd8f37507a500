//! Hosts that start the measured enclave in ways that its configuration does not allow.

use std::{fs, io};

use occlum_host::sim::Simulator;
use occlum_host::{Blueprint, Finished, Run};
use sgx_isa::{AttributesFlags, Miscselect};

pub fn hostile_environment() -> Vec<Vec<u8>> {
    ["PATH=/host", "TERMINFO=/host", "TERM", "TERM=dumb\0HOME=/host", "TERM=twice"].map(Vec::from).into()
}

pub fn run(mut run: Run, tactic: &str) -> io::Result<Finished> {
    let elf = fs::read(&run.enclave)?;
    let mut blueprint = Blueprint::new(&elf, &run.config)?;
    match tactic {
        "environment" => run.launch.env = hostile_environment(),
        // The rest are open to a host that signs the same measurement with a key of its own.
        "debug" => blueprint.attributes.flags.toggle(AttributesFlags::DEBUG),
        "attribute" => blueprint.attributes.flags.insert(AttributesFlags::KSS),
        "exinfo" => blueprint.miscselect.toggle(Miscselect::EXINFO),
        "version" => run.signature.isvsvn += 1,
        _ => return Err(crate::unknown(tactic)),
    }
    occlum_host::run_on(run, |run, _| Ok(Simulator::start(&blueprint, &run.signature, run.simulated_cpu)?))
}
