//! Has the verifier check and sign a copy of each program. The user's files are never written.
//!
//! A signed copy is kept under a name that covers the program's contents, the key and the version of the verifier's
//! rules, so none is verified twice. A copy gets that name only once the verifier has accepted it. The name ends with
//! the copy's own digest, so one that has been damaged since is made again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use occlum_fs_tools::atomic::Scratch;
use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::progress;
use crate::files::PathContext;
use crate::installation;
use crate::instance::Instance;
use crate::keys::Key;
use crate::manifest::{Digest, Tree, shown_path};
use crate::text::{counted, quoted};

/// The version of the verifier's rules that the loader asks for.
pub const RULES_VERSION: u32 = 1;

/// The most files for one run of the verifier, which keeps its command line short.
const BATCH_SIZE: usize = 256;

pub struct Signer<'a> {
    instance: &'a Instance,
    public_key: Key,
    /// The intact signed copies, by the start of their names.
    copies: BTreeMap<String, PathBuf>,
}

/// A line of `occlum-verify --json`.
#[derive(Deserialize)]
struct Verdict {
    file: String,
    signed: bool,
    message: String,
}

/// A program's name in the cache, with its signed copy or the reason for which it was rejected.
type Judged = (String, Result<PathBuf, String>);

impl<'a> Signer<'a> {
    /// Signs each program that has no signed copy yet, or all if `force`. Reports every rejection before it fails.
    pub fn sign_all(instance: &'a Instance, public_key: Key, tree: &Tree, force: bool) -> Result<Self> {
        let mut signer = Self { instance, public_key, copies: BTreeMap::new() };
        let mut programs = BTreeMap::<String, Vec<&Path>>::new();
        for (path, entry) in tree.entries() {
            if let Some(digest) = entry.program() {
                programs.entry(signer.cache_name(digest)).or_default().push(path);
            }
        }
        let cache = instance.signed_directory();
        fs::create_dir_all(&cache).cannot("create", &cache)?;
        if !force {
            signer.copies = intact_copies(&cache, |name| programs.contains_key(name)).cannot("read", &cache)?;
        }
        let total = programs.len();
        programs.retain(|name, _| !signer.copies.contains_key(name));

        let mut rejected = Vec::new();
        for (name, verdict) in signer.verify(&programs)? {
            match verdict {
                Ok(copy) => drop(signer.copies.insert(name, copy)),
                Err(message) => rejected.extend(programs[&name].iter().map(|path| (shown_path(path), message.clone()))),
            }
        }
        if !rejected.is_empty() {
            rejected.sort();
            for (path, message) in &rejected {
                eprintln!("occlum: {}: {message}", quoted(path));
            }
            bail!(
                "the verifier rejected {}; rebuild with occlum-gcc, or `chmod -x` a file that is only data",
                counted(rejected.len(), "program")
            );
        }
        eprintln!("Verified {} ({} unchanged)", counted(total, "program"), total - programs.len());
        Ok(signer)
    }

    /// The signed copy of one of the tree's programs.
    pub fn signed_copy(&self, program: &Digest) -> PathBuf {
        self.copies[&self.cache_name(program)].clone()
    }

    fn cache_name(&self, program: &Digest) -> String {
        let hasher = Sha256::new().chain_update(program).chain_update(self.public_key);
        hex::encode(hasher.chain_update(RULES_VERSION.to_le_bytes()).finalize())
    }

    /// Removes all else from the cache. What stays there does no harm.
    pub fn prune(&self) {
        let wanted: BTreeSet<_> = self.copies.values().collect();
        let paths = fs::read_dir(self.instance.signed_directory()).into_iter().flatten().flatten().map(|it| it.path());
        for path in paths.filter(|path| !wanted.contains(path)) {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
    }

    /// Verifies on every CPU, and moves the accepted copies into the cache.
    fn verify(&self, programs: &BTreeMap<String, Vec<&Path>>) -> Result<Vec<Judged>> {
        if programs.is_empty() {
            return Ok(Vec::new());
        }
        let cache = self.instance.signed_directory();
        let staging = Scratch::inside(&cache).cannot("write to", &cache)?;
        let mut copies = Vec::new();
        for (name, paths) in programs {
            let mut source = File::open(self.instance.image_directory().join(paths[0])).cannot("read", paths[0])?;
            let size = File::create(staging.path().join(name)).and_then(|mut copy| io::copy(&mut source, &mut copy));
            copies.push((size.cannot("copy", &shown_path(paths[0]))?, name.as_str()));
        }
        // Dealing the files out by size gives each verifier about the same work.
        copies.sort();
        let workers = thread::available_parallelism().map_or(1, NonZero::get).min(copies.len());
        let progress = progress::count("Verifying", copies.len());
        let work = |worker: usize| -> Result<Vec<Judged>> {
            let share: Vec<_> = copies.iter().rev().skip(worker).step_by(workers).map(|(_, name)| *name).collect();
            let mut judged = Vec::new();
            for batch in share.chunks(BATCH_SIZE) {
                judged.extend(self.run_verifier(staging.path(), batch, &progress)?);
            }
            Ok(judged)
        };
        let results: Result<Vec<_>> = thread::scope(|scope| {
            let threads: Vec<_> = (0..workers).map(|worker| scope.spawn(move || work(worker))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a worker returns its errors")).collect()
        });
        Ok(results?.into_iter().flatten().collect())
    }

    fn run_verifier(&self, staging: &Path, names: &[&str], progress: &ProgressBar) -> Result<Vec<Judged>> {
        let verifier = installation::verifier()?;
        let mut log = tempfile::tempfile_in(staging).cannot("write to", staging)?;
        let mut child = Command::new(&verifier)
            .args(["--json", "--sign"])
            .arg(self.instance.verifier_key_file())
            .args(names)
            .current_dir(staging)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .spawn()
            .with_context(|| format!("cannot start the verifier {} (`make` builds it)", quoted(&verifier)))?;

        let mut pending: BTreeSet<_> = names.iter().copied().collect();
        let mut judged = Vec::new();
        for line in BufReader::new(child.stdout.take().expect("stdout is piped")).lines() {
            let verdict: Verdict = serde_json::from_str(&line?).context("cannot understand the verifier")?;
            if !pending.remove(verdict.file.as_str()) {
                bail!("the verifier reported on {:?}, which it was not given", verdict.file);
            } else if verdict.signed {
                let staged = staging.join(&verdict.file);
                let digest = digest_of(&staged).cannot("read", &staged)?;
                let signed = self.instance.signed_directory().join(format!("{}-{digest}", verdict.file));
                fs::rename(staged, &signed).cannot("write", &signed)?;
                judged.push((verdict.file, Ok(signed)));
            } else {
                judged.push((verdict.file, Err(verdict.message)));
            }
            progress.inc(1);
        }
        let status = child.wait()?;
        if !pending.is_empty() {
            let mut printed = String::new();
            log.rewind().and_then(|()| log.read_to_string(&mut printed))?;
            bail!("the verifier stopped early ({status}): {}", printed.lines().last().unwrap_or("it gave no reason"));
        }
        Ok(judged)
    }
}

fn intact_copies(cache: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<BTreeMap<String, PathBuf>> {
    let mut copies = BTreeMap::new();
    for entry in fs::read_dir(cache)? {
        let entry = entry?;
        if let Some((name, digest)) = entry.file_name().to_string_lossy().split_once('-')
            && is_wanted(name)
            && entry.file_type()?.is_file()
            && digest_of(&entry.path()).is_ok_and(|found| found == digest)
        {
            copies.insert(name.to_owned(), entry.path());
        }
    }
    Ok(copies)
}

fn digest_of(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) = (BufReader::with_capacity(256 << 10, File::open(path)?), Sha256::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}
