//! The last check: it builds the real LibOS into an enclave, enters it, and lets it add pages and make host calls.

use std::env;

use anyhow::{Result, bail};
use occlum_abi::{Launch, Outcome, StartError};
use occlum_host::confine::{Confinement, Layers, Level};
use occlum_host::sgx::Problem;
use occlum_host::{Run, SimulatedCpu};
use occlum_sign::SigningKey;

use super::checks::{self, Finding, Need};
use crate::build::bare_config;
use crate::build::mode::SgxMode;
use crate::installation;
use crate::run::Host;
use crate::settings::Settings;
use crate::signature::Enclave;

/// Also gives a finding for each layer of confinement. This process stays confined.
pub fn start_an_enclave(mode: SgxMode, host: Host) -> (Finding, Vec<Finding>) {
    let result = try_to_start(mode, host).map_err(|error| {
        let message = format!("{error:#}");
        let (cause, fix) = message.rsplit_once("; ").unwrap_or((&message, "run `make` again"));
        Problem::new(cause, fix)
    });
    let layers = result.as_ref().map_or(Vec::new(), |layers| checks::confinement(layers).into());
    (Finding::new("trial", Need::Always, result.map(drop), "an enclave starts and answers"), layers)
}

/// The enclave is given no program, so the right answer is a refusal.
fn try_to_start(mode: SgxMode, host: Host) -> Result<Layers> {
    let config = bare_config(&Settings::default(), mode, true);
    let signature = Enclave::read()?.sign(&config, &SigningKey::generate())?;
    let finished = host(Run {
        xdp: None,
        confinement: Confinement { level: Level::from_environment()?, untrusted: None },
        enclave: installation::enclave()?,
        config,
        signature,
        launch: Launch::default(),
        image: tempfile::tempfile()?,
        volume: tempfile::tempfile()?,
        volume_log: None,
        key_files: Vec::new(),
        instance_dir: env::temp_dir(),
        state_dir: env::temp_dir(),
        key_listener: None,
        service: None,
        simulated_cpu: SimulatedCpu { secret: Default::default(), version: 0 },
    })?;
    match finished.report.outcome {
        Outcome::NotStarted(StartError::NotAnEntryPoint) => Ok(finished.layers),
        Outcome::Failed(reason) => bail!(reason),
        other => bail!("the enclave gave the wrong answer, {other:?}"),
    }
}
