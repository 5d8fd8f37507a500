//! `occlum doctor`: says what this machine lacks, and how to mend each thing.

mod checks;
mod machine;
#[cfg(test)]
mod tests;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use occlum_host::xdp;

use self::checks::{Finding, Need, Verdict};
use self::machine::Machine;
use crate::build::mode::{Choice, SgxMode};
use crate::run::Host;

#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 0 if an enclave starts in that mode and can have the AF_XDP that is asked for, and 1 if not.

Examples:
  occlum doctor
  occlum doctor --sgx-mode HW
  occlum doctor --xdp eth0")]
pub struct Options {
    /// The mode that must work [default: the one that `occlum build` would choose]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    sgx_mode: Option<SgxMode>,

    /// Also check what `occlum run --xdp` needs for this interface
    #[arg(long, value_name = "IFACE[:QUEUES]")]
    xdp: Option<xdp::Wish>,
}

pub fn doctor(options: &Options, host: Host) -> Result<ExitCode> {
    let mode = Choice::new(options.sgx_mode)?.mode;
    let machine = Machine::examine();
    let findings = checks::all(&machine);
    findings.iter().for_each(|finding| print!("{finding}"));

    // The trial leaves this process in the sandbox.
    let for_xdp = options.xdp.as_ref().map(|wish| checks::xdp(xdp::Survey::take(wish)));
    let mut starts = allows(&findings, mode);
    if starts {
        let (trial, layers) = trial::start_an_enclave(mode, host);
        starts = matches!(trial.verdict, Verdict::Fine(_));
        [trial].iter().chain(&layers).for_each(|finding| print!("{finding}"));
    }
    for_xdp.iter().flatten().for_each(|finding| print!("{finding}"));
    println!("\n{}", conclusion(&machine, &findings, mode, starts));
    let has_xdp = for_xdp.map(|findings| allows(&findings, mode));
    match has_xdp {
        Some(true) => println!("`occlum run --xdp` has all that it needs."),
        Some(false) => println!("`occlum run --xdp` cannot work: see what is missing above."),
        None => {}
    }
    Ok(if starts && has_xdp != Some(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether nothing is missing that an enclave with window guards needs in this mode.
fn allows(findings: &[Finding], mode: SgxMode) -> bool {
    let is_needed = |need| need == Need::Always || (need == Need::Hardware && mode == SgxMode::Hardware);
    findings.iter().all(|finding| !is_needed(finding.need) || matches!(finding.verdict, Verdict::Fine(_)))
}

fn conclusion(machine: &Machine, findings: &[Finding], mode: SgxMode, starts: bool) -> &'static str {
    match (mode, starts) {
        (SgxMode::Hardware, true) => "Enclaves run on this machine's SGX hardware.",
        (SgxMode::Simulation, true) if allows(findings, SgxMode::Hardware) => {
            "Enclaves run here in simulation. To try the hardware too, run `occlum doctor --sgx-mode HW`."
        }
        (SgxMode::Simulation, true) => "Enclaves run here in simulation, which does not hide memory from the host.",
        (SgxMode::Hardware, false) if !allows(findings, mode) && checks::allows_only_mpx(&machine.sgx) => {
            "This machine's SGX hardware can run only programs with MPX guards (`occlum-gcc --guards=mpx`)."
        }
        (SgxMode::Hardware, false) => "Enclaves cannot run on SGX hardware here: see what is missing above.",
        (SgxMode::Simulation, false) => "Enclaves cannot run here, even in simulation: see what is missing above.",
    }
}
