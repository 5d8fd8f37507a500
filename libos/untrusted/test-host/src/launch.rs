//! Hosts that start the measured enclave in ways that its configuration does not allow.

use std::{fs, io};

use occlum_abi::{Overrides, User};
use occlum_host::sim::Simulator;
use occlum_host::{Blueprint, Finished, Run};
use sgx_isa::{AttributesFlags, Miscselect};

pub fn hostile_environment() -> Vec<Vec<u8>> {
    ["PATH=/host", "TERMINFO=/host", "TERM", "TERM=dumb\0HOME=/host", "TERM=twice"].map(Vec::from).into()
}

/// Changes what an honest client has asked for, or gives nothing for a tactic of another kind.
pub fn forged(tactic: &str, Overrides { user, env }: Overrides) -> Option<Overrides> {
    let as_user = |user| Some(Overrides { user: Some(user), env: env.clone() });
    let setting = |variable: &[u8]| Some(Overrides { user: user.clone(), env: vec![variable.into()] });
    match tactic {
        "other-user" => as_user(User { id: 0, ..user? }),
        "other-group" => as_user(User { group: 0, ..user? }),
        "more-groups" => as_user(User { supplementary: vec![0], ..user? }),
        "other-home" => as_user(User { home: Some("/tmp".into()), ..user? }),
        "other-variable" => setting(b"LD_PRELOAD=/tmp/it"),
        "zero-in-name" => setting(b"APP_\0PATH=/host"),
        "no-value" => setting(b"APP_MODE"),
        "long-name" => setting(&[&vec![1; 3 << 20][..], b"=1"].concat()),
        "zero-in-value" => setting(b"APP_MODE=1\0PATH=/host"),
        _ => None,
    }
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
        _ => run.launch.overrides = forged(tactic, run.launch.overrides).ok_or_else(|| crate::unknown(tactic))?,
    }
    occlum_host::run_on(run, |run, _| Ok(Simulator::start(&blueprint, &run.signature, run.simulated_cpu)?))
}
