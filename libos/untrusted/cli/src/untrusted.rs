//! `--untrusted`: someone else's instance gets only what the operator grants by flag.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use occlum_abi::{Config, Mount, MountKind};
use occlum_host::confine::{Confinement, Level, Network, Peers, Ports};

use crate::files::{PathContext, if_exists};
use crate::instance::Instance;
use crate::text::quoted;

#[derive(clap::Args)]
#[group(id = "grants")]
pub struct Options {
    /// Someone else made this instance: give it no directory, port or variable of this host's unless a flag grants it
    #[arg(long, conflicts_with = "xdp")]
    pub untrusted: bool,

    /// Let it mount this directory, or any in it; with :ro, only for reading
    #[arg(long, value_name = "DIR[:ro]", requires = "untrusted")]
    allow_mount: Vec<PathBuf>,

    /// Let it serve these TCP and UDP ports, as in 443 or 80,8000-8099
    #[arg(long, value_name = "PORTS", requires = "untrusted")]
    allow_listen: Vec<Ports>,

    /// Let it reach these peers, as in 192.0.2.1, 10.0.0.0/8:5432 or [::/0]:443
    #[arg(long, value_name = "CIDR[:PORTS]", requires = "untrusted")]
    allow_connect: Vec<Peers>,
}

impl Options {
    pub fn may_look_up_names(&self) -> bool {
        !self.untrusted || !self.allow_connect.is_empty()
    }

    /// Fails unless the instance asks for no more than it is granted.
    pub fn confinement(&self, instance: &Instance, config: &Config) -> Result<Confinement> {
        if self.untrusted {
            self.check_mounts(instance, config)?;
        }
        let network = Network { listen: self.allow_listen.clone(), connect: self.allow_connect.clone() };
        Ok(Confinement { level: Level::from_environment()?, untrusted: self.untrusted.then_some(network) })
    }

    /// The host follows links in the instance's own directories, so they could lead it to any of the operator's files.
    pub fn check_links(&self, instance: &Instance) -> Result<()> {
        if !self.untrusted {
            return Ok(());
        }
        let mut paths = vec![instance.settings_file(), instance.image_directory()];
        for directory in ["build", "keys", "run"].map(|name| instance.root().join(name)) {
            let entries = if_exists(fs::read_dir(&directory)).cannot("read", &directory)?;
            paths.push(directory);
            paths.extend(entries.into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        match paths.iter().find(|path| path.is_symlink()) {
            Some(link) => {
                bail!("{} is a symbolic link, which --untrusted does not follow; remove it", instance.shown(link))
            }
            None => Ok(()),
        }
    }

    fn check_mounts(&self, instance: &Instance, config: &Config) -> Result<()> {
        let grant = |given: &PathBuf| -> Result<_> {
            let read_only = given.to_str().and_then(|text| text.strip_suffix(":ro")).map(Path::new);
            let path = read_only.unwrap_or(given);
            Ok((path.canonicalize().cannot("find", path).context("--allow-mount is wrong")?, read_only.is_some()))
        };
        let granted = self.allow_mount.iter().map(grant).collect::<Result<Vec<_>>>()?;
        for (source, mount) in host_mounts(instance.root(), config) {
            if !granted.iter().any(|(path, read_only)| source.starts_with(path) && (mount.read_only || !read_only)) {
                bail!(
                    "this instance asks to {} {}; to grant that, pass {}, and see `occlum print grants` for the rest",
                    if mount.read_only { "read" } else { "change" },
                    quoted(&source),
                    flag_for(&source, mount)
                );
            }
        }
        Ok(())
    }
}

/// Each with the directory to which its source leads.
fn host_mounts<'a>(root: &'a Path, config: &'a Config) -> impl Iterator<Item = (PathBuf, &'a Mount)> {
    config.mounts.iter().filter_map(|mount| {
        let MountKind::Hostfs { source } = &mount.kind else { return None };
        let source = root.join(source);
        Some((source.canonicalize().unwrap_or(source), mount))
    })
}

fn flag_for(source: &Path, mount: &Mount) -> String {
    format!("--allow-mount {}{}", quoted(source), if mount.read_only { ":ro" } else { "" })
}

/// For `occlum print grants`: what the instance in `root` asks for, and what grants it.
pub fn describe(root: &Path, config: &Config) -> Result<String> {
    let mut text = String::new();
    for (source, mount) in host_mounts(root, config) {
        let how = if mount.read_only { "reads" } else { "reads and changes" };
        writeln!(text, "It {how} {}, at {}:\n  {}", quoted(&source), quoted(&mount.target), flag_for(&source, mount))?;
    }
    if !config.untrusted_env.is_empty() {
        let names: Vec<_> = config.untrusted_env.iter().map(quoted).collect();
        writeln!(text, "It takes these variables from the host: {}\n  -e NAME=VALUE", names.join(", "))?;
    }
    if config.loopback.reach_host != occlum_abi::Ports::Listed(Vec::new()) {
        let ports = &config.loopback.reach_host;
        writeln!(text, "It may reach these ports of the host's loopback: {ports}\n  --allow-connect 127.0.0.1:PORTS")?;
    }
    text +=
        "It does not say which ports and peers its programs use:\n  --allow-listen PORTS, --allow-connect CIDR:PORTS";
    Ok(text)
}
