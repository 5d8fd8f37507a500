//! Whether a build is for SGX hardware or for the simulator.

use std::env;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use occlum_abi::{Config, Loopback};
use occlum_host::sgx::DEVICE;

use crate::text::quoted;

const VARIABLE: &str = "SGX_MODE";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SgxMode {
    #[value(name = "HW", alias = "hardware")]
    Hardware,
    #[value(name = "SIM", alias = "simulation")]
    Simulation,
}

pub struct Choice {
    pub mode: SgxMode,
    reason: String,
}

impl Choice {
    /// Goes by the option, or else by the environment, or else by the machine.
    pub fn new(option: Option<SgxMode>) -> Result<Self> {
        let (mode, reason) = match (option, env::var(VARIABLE).ok().filter(|value| !value.is_empty())) {
            (Some(mode), _) => (mode, "--sgx-mode asks for it".into()),
            (None, Some(value)) => {
                let mode = SgxMode::from_str(&value, true);
                let mode = mode.map_err(|_| anyhow!("{VARIABLE} is {value:?}; set it to HW or SIM, or unset it"))?;
                (mode, format!("{VARIABLE} asks for it"))
            }
            _ if Path::new(DEVICE).exists() => (SgxMode::Hardware, format!("this machine has {DEVICE}")),
            _ => (SgxMode::Simulation, format!("this machine has no {DEVICE}")),
        };
        Ok(Self { mode, reason })
    }

    /// Says what was built, and what it does not protect.
    pub fn announce(&self, config: &Config) {
        let (target, caveat) = match self.mode {
            SgxMode::Simulation => ("simulation", " Simulation does not hide memory from the host."),
            SgxMode::Hardware if config.debuggable => (
                "hardware",
                " The host can read a debug enclave's memory: for production, drop --debug and metadata.debuggable.",
            ),
            SgxMode::Hardware => ("hardware", ""),
        };
        let kind = if config.debuggable { "debug" } else { "production" };
        eprintln!("Built a {kind} enclave for {target}: {}.{caveat}", self.reason);
        if !config.debuggable {
            eprintln!("{}", choices_of_host(config));
            let Loopback { accept_host, reach_host } = &config.loopback;
            eprintln!("Loopback ports shared with the host: accept_host {accept_host}, reach_host {reach_host}");
        }
    }
}

fn choices_of_host(config: &Config) -> String {
    let list = |words: &[String], gap| words.iter().map(quoted).collect::<Vec<_>>().join(gap);
    let command = config.command.iter().map(|command| {
        format!("`{}`{}", list(&command.args, " "), if command.allow_arguments { " and more arguments" } else { "" })
    });
    let programs = (!config.entry_points.is_empty())
        .then(|| format!("any program under {} with any arguments", list(&config.entry_points, ", ")));
    let mut text = format!("The host may run {}", command.chain(programs).collect::<Vec<_>>().join(", or "));
    if let Some(users) = config.users.as_ref().filter(|users| !users.is_empty() && !config.entry_points.is_empty()) {
        let names: Vec<_> = users.iter().map(|(name, _)| name.clone()).collect();
        text += &format!(", also as {}", list(&names, " or "));
    }
    if config.allow_exec {
        text += ", side by side";
    }
    if !config.untrusted_env.is_empty() {
        text += &format!(", and set {}", config.untrusted_env.join(", "));
    }
    text
}
