//! Confines an enclave that the host does not trust, in three layers. docs/internals/confinement.md describes them.
//!
//! 1. The sandbox: [`files`], [`seccomp`] and [`privileges`], with a [`courier`] outside it.
//! 2. Checked calls: [`grants`] and [`network`], which every call and submission consults.
//! 3. Protection [`keys`], and the checks on [`pages`] without which the enclave could change them.

pub(crate) mod courier;
mod files;
pub(crate) mod grants;
pub(crate) mod keys;
pub(crate) mod network;
pub(crate) mod pages;
mod privileges;
pub(crate) mod rule;
mod seccomp;

use std::sync::LazyLock;
use std::{env, fmt, io};

pub(crate) use files::Places;
pub use network::{Network, Peers, Ports};
use occlum_abi::Config;
pub(crate) use privileges::close_inherited;

use crate::machine::Machine;
use crate::sgx::Problem;

const VARIABLE: &str = "OCCLUM_CONFINE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// All that the machine has.
    Auto,
    /// Every layer, or no run.
    Strict,
    /// All but protection keys.
    Sandbox,
    /// Checked calls alone.
    Off,
}

impl Level {
    pub fn from_environment() -> io::Result<Self> {
        let wanted = env::var_os(VARIABLE).unwrap_or_default();
        match wanted.to_str() {
            Some("" | "auto") => Ok(Self::Auto),
            Some("strict") => Ok(Self::Strict),
            Some("sandbox") => Ok(Self::Sandbox),
            Some("off") => Ok(Self::Off),
            _ => Err(io::Error::other(format!("{VARIABLE} is {wanted:?}; set it to auto, strict, sandbox or off"))),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Confinement {
    pub level: Level,
    /// For someone else's instance, which never runs without the sandbox: all that it gets of the network.
    pub untrusted: Option<Network>,
}

/// A layer is in force, or this is why not.
pub type Layer = Result<(), Problem>;

/// Calls are always checked.
pub struct Layers {
    pub landlock: Layer,
    pub seccomp: Layer,
    pub keys: Layer,
}

impl fmt::Display for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layers = [
            ("Landlock", &self.landlock),
            ("seccomp", &self.seccomp),
            ("checked calls", &Ok(())),
            ("protection keys", &self.keys),
        ];
        let present: Vec<_> = layers.iter().filter(|(_, layer)| layer.is_ok()).map(|(name, _)| *name).collect();
        f.write_str(&present.join(", "))?;
        let mut lacks = layers.iter().filter_map(|(name, layer)| Some((name, layer.as_ref().err()?)));
        lacks.try_for_each(|(name, lack)| write!(f, "; no {name}, as {}", lack.cause))
    }
}

fn turned_off() -> Layer {
    Err(Problem::new(format!("{VARIABLE} says so"), format!("unset {VARIABLE}")))
}

fn insist(demand: &str, name: &str, layer: &Layer) -> io::Result<()> {
    let Err(Problem { cause, fix }) = layer else { return Ok(()) };
    Err(io::Error::other(format!("{demand} needs {name}, but {cause}; {fix}")))
}

impl Confinement {
    pub(crate) fn has_sandbox(&self) -> bool {
        self.level != Level::Off || self.untrusted.is_some()
    }

    /// Must come before anything is mapped for the enclave, and before any other thread starts.
    pub(crate) fn take_keys(&self, config: &Config) -> io::Result<Layer> {
        let is_strict = self.level == Level::Strict;
        let layer = match self.level {
            Level::Sandbox | Level::Off => turned_off(),
            _ if config.pool.is_some() => Err(Problem::new("the instance has MPX guards", "use window guards")),
            _ if !config.simulated && !is_strict => {
                Err(Problem::new("they are untested on SGX hardware", format!("set {VARIABLE}=strict to try them")))
            }
            // Someone else's word is no reason to do without.
            _ if config.spells_wrpkru && self.untrusted.is_none() => {
                Err(Problem::new("a program's code spells wrpkru", "rebuild the one that `occlum build` names"))
            }
            _ => keys::enable(),
        };
        if is_strict {
            insist("OCCLUM_CONFINE=strict", "protection keys", &layer)?;
        }
        Ok(layer)
    }

    /// Must come once all is open that the run needs, and before any other thread starts.
    pub(crate) fn enter_sandbox(&self, machine: &Machine, places: Places, keys: Layer) -> io::Result<Layers> {
        if !self.has_sandbox() {
            return Ok(Layers { landlock: turned_off(), seccomp: turned_off(), keys });
        }
        LazyLock::force(&crate::socket::SEND_BUFFER_LIMIT);
        privileges::drop_capabilities()?;
        let landlock = files::restrict(machine, places, self.untrusted.as_ref());
        let has_network = self.untrusted.as_ref().is_none_or(|network| !network.is_empty());
        let seccomp = seccomp::restrict(machine.backend.addresses(), has_network);
        // Under QEMU there is no seccomp, and the command goes on to use its variables.
        if seccomp.is_ok() {
            privileges::wipe_environment();
        }
        if self.untrusted.is_some() || self.level == Level::Strict {
            let demand = if self.untrusted.is_some() { "--untrusted" } else { "OCCLUM_CONFINE=strict" };
            insist(demand, "Landlock", &landlock).and(insist(demand, "seccomp", &seccomp))?;
        }
        Ok(Layers { landlock, seccomp, keys })
    }
}
