//! Has the machine's apt choose and download packages, as if it were to install them in the image.
//!
//! It only reads the machine's sources, keys, preferences and lists, and so needs no root.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, anyhow, bail};

use super::database::Control;
use crate::build::progress;
use crate::files::PathContext;
use crate::text::quoted;

const OPTIONS: [&str; 6] = [
    "APT::Architecture=amd64",
    "APT::Cmd::Pattern-Only=true",
    "Dir::Cache::pkgcache=pkgcache.bin",
    "Dir::Cache::srcpkgcache=",
    "Dir::Log::Planner=",
    "Dir::State::extended_states=/dev/null",
];

/// A package's file.
pub struct Deb {
    pub path: PathBuf,
    pub control: Control,
}

impl Deb {
    pub fn open(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let fields = output(Command::new("dpkg-deb").arg("--field").arg(&path))?;
        Ok(Self { control: Control::new(&fields).with_context(|| format!("{} has no name", quoted(&path)))?, path })
    }

    /// Gives `read` the tar archive that `option` of dpkg-deb prints.
    pub fn unpack(&self, option: &str, read: impl FnOnce(&mut dyn io::Read) -> Result<()>) -> Result<()> {
        let mut command = Command::new("dpkg-deb");
        command.arg(option).arg(&self.path).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().cannot("run", Path::new("dpkg-deb"))?;
        let result = read(&mut io::BufReader::new(child.stdout.take().expect("it is a pipe")));
        let finished = child.wait_with_output()?;
        result.and_then(|()| check(&command, finished).map(drop))
    }
}

pub struct Apt {
    directory: PathBuf,
    /// Those that the user has given, and those that have been downloaded.
    debs: Vec<Deb>,
}

impl Apt {
    /// It works in a new `directory`. `status` is dpkg's record of what the image has.
    pub fn new(directory: PathBuf, status: &str, debs: Vec<Deb>) -> Result<Self> {
        let make = || fs::create_dir(&directory).and_then(|()| fs::write(directory.join("status"), status));
        make().cannot("write to", &directory).map(|()| Self { directory, debs })
    }

    fn command(&self) -> Command {
        let mut command = Command::new("apt-get");
        // A relative path would start in apt's own directories, and its options need not be UTF-8.
        for (option, path) in
            [("Dir::Cache=", self.directory.clone()), ("Dir::State::status=", self.directory.join("status"))]
        {
            let mut value = std::ffi::OsString::from(option);
            value.push(path);
            command.arg("-o").arg(value);
        }
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option])).env("LC_ALL", "C.UTF-8");
        command.current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    /// Gives the packages that `wanted` needs and the image lacks, in the order in which apt would unpack them.
    pub fn fetch(&mut self, wanted: &[std::ffi::OsString]) -> Result<Vec<&Deb>> {
        const STALE: &str = "check the names, and run `sudo apt-get update`";
        let spinner = progress::spinner("Choosing packages");
        let plan = output(
            self.command().args(["install", "--simulate", "--no-install-recommends", "--no-remove"]).args(wanted),
        );
        drop(spinner);
        let plan = plan.map_err(|error| anyhow!("{error:#}; {STALE}"))?;
        let chosen: Vec<_> = plan.lines().filter_map(installed).collect();
        let missing = chosen.iter().filter(|it| self.find(it).is_none());
        let missing: Vec<_> = missing.map(|(name, version)| format!("{name}={version}")).collect();
        if !missing.is_empty() {
            self.download(&missing).map_err(|error| anyhow!("{error:#}; run `sudo apt-get update`, and try again"))?;
        }
        chosen.iter().map(|it| self.find(it).with_context(|| format!("apt-get did not download {}", it.0))).collect()
    }

    fn find(&self, (name, version): &(&str, &str)) -> Option<&Deb> {
        self.debs.iter().find(|deb| deb.control.name == *name && deb.control.field("Version") == *version)
    }

    /// apt checks each file against the signed lists.
    fn download(&mut self, packages: &[String]) -> Result<()> {
        let progress = if io::stderr().is_terminal() { io::stderr().into() } else { Stdio::null() };
        output(self.command().arg("download").args(packages).stdout(progress))?;
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "deb") && self.debs.iter().all(|deb| deb.path != path) {
                self.debs.push(Deb::open(&path)?);
            }
        }
        Ok(())
    }
}

/// The name and the version in a line such as `Inst tar [1.33] (1.34 Debian:12 [amd64])`.
fn installed(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
    Some((name.split(':').next()?, rest.split_once('(')?.1.split(' ').next()?))
}

fn output(command: &mut Command) -> Result<String> {
    match command.output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
            "this machine has no {}; add packages on Debian or Ubuntu, or use `occlum import`",
            quoted(command.get_program())
        ),
        finished => check(command, finished.cannot("run", Path::new(command.get_program()))?),
    }
}

fn check(command: &Command, finished: Output) -> Result<String> {
    let [printed, errors] = [&finished.stdout, &finished.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if finished.status.success() {
        return Ok(printed.into_owned());
    }
    let is_cause = |line: &&str| ["Depends: ", "Conflicts: ", "Breaks: "].iter().any(|word| line.contains(word));
    let lines = printed.lines().filter(is_cause).chain(errors.lines().filter(|line| !line.starts_with("W: ")));
    let lines: Vec<_> = lines.take(4).map(|line| line.trim().trim_start_matches("E: ").trim_end_matches('.')).collect();
    bail!("{} fails: {}", quoted(command.get_program()), lines.join(". "))
}
