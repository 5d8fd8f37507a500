//! Has the verifier check and sign a copy of each object. The user's files are never written.
//!
//! A signed copy is kept under a name that covers the object's contents, the key and the version of the verifier's
//! rules, so none is verified twice. A copy gets that name only once the verifier has accepted it. The name ends with
//! the copy's own digest, so one that has been damaged since is made again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use occlum_fs_tools::atomic::Scratch;
use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::objects::{self, Object, Objects, Role};
use super::progress;
use super::translate::{self, Job};
use super::user_cache::UserCache;
use crate::files::PathContext;
use crate::installation;
use crate::instance::Instance;
use crate::keys::Key;
use crate::manifest::Digest;
use crate::text::quoted;

/// The version of the verifier's rules that the loader asks for.
pub const RULES_VERSION: u32 = 2;

/// The most files for one run of the verifier, which keeps its command line short.
const BATCH_SIZE: usize = 256;
/// A verifier takes about as long to start as to check so many bytes.
const START_COST: u64 = 256 << 10;
const VERDICTS_VARIABLE: &str = "OCCLUM_VERIFY_CACHE";

pub struct Signer<'a> {
    instance: &'a Instance,
    public_key: Key,
    force: bool,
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

/// The objects that have the same contents, with their paths, by their name in the cache.
type Twins<'a> = BTreeMap<String, Vec<(&'a Path, &'a Object)>>;

/// An object's name in the cache, with its signed copy or the reason for which it was rejected.
type Judged = (String, Result<PathBuf, String>);

impl<'a> Signer<'a> {
    /// Signs each object that has no signed copy yet, or all if `force`. Reports every rejection before it fails.
    pub fn sign_all(instance: &'a Instance, public_key: Key, objects: &Objects, force: bool) -> Result<Self> {
        let mut signer = Self { instance, public_key, force, copies: BTreeMap::new() };
        let mut twins = Twins::new();
        for (path, object) in objects {
            twins.entry(signer.cache_name(object)).or_default().push((path, object));
        }
        let cache = instance.signed_directory();
        fs::create_dir_all(&cache).cannot("create", &cache)?;
        if !force {
            signer.copies = intact_copies(&cache, |name| twins.contains_key(name)).cannot("read", &cache)?;
        }
        let unchanged = signer.copies.len();

        let mut rejected = Vec::new();
        for (name, verdict) in signer.verify(&twins)? {
            match verdict {
                Ok(copy) => drop(signer.copies.insert(name, copy)),
                Err(message) => rejected.extend(twins[&name].iter().map(|&(path, it)| (path, it, message.clone()))),
            }
        }
        report(rejected)?;
        let signed = signer.copies.keys().map(|name| twins[name][0].1);
        let translated = match signed.clone().filter(|object| object.role == Role::Foreign).count() {
            0 => String::new(),
            count => format!("{count} translated, "),
        };
        eprintln!("Verified {} ({translated}{unchanged} unchanged)", objects::count(signed));
        Ok(signer)
    }

    /// Gives nothing for an object that stays data.
    pub fn signed_copy(&self, object: &Object) -> Option<PathBuf> {
        self.copies.get(&self.cache_name(object)).cloned()
    }

    fn cache_name(&self, object: &Object) -> String {
        let hasher = Sha256::new().chain_update(object.recipe()).chain_update(self.public_key);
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

    /// Verifies what has no copy yet, on every CPU, and moves the accepted copies into the cache.
    fn verify(&self, twins: &Twins) -> Result<Vec<Judged>> {
        if twins.len() == self.copies.len() {
            return Ok(Vec::new());
        }
        let cache = self.instance.signed_directory();
        let staging = Scratch::inside(&cache).cannot("write to", &cache)?;
        let (mut files, mut jobs) = (Vec::new(), Vec::new());
        for (name, twins) in twins.iter().filter(|(name, _)| !self.copies.contains_key(*name)) {
            let ((path, object), staged) = (twins[0], staging.path().join(name));
            let copy = || {
                let size = io::copy(&mut File::open(&object.source)?, &mut File::create(&staged)?)?;
                io::Result::Ok((size, digest_of(&staged)?))
            };
            let (size, digest) = copy().with_context(|| format!("cannot copy {}", object.shown(path)))?;
            if digest != object.digest {
                bail!("{} has changed during the build; run `occlum build` again", object.shown(path));
            }
            match &object.plan {
                Some(plan) => jobs.push(Job { file: staged, size, plan }),
                None => files.push((size, name.as_str())),
            }
        }
        let mut judged = self.verify_staged(staging.path(), files, None)?;
        judged.extend(self.translate_and_verify(staging.path(), jobs)?);
        Ok(judged)
    }

    fn translate_and_verify(&self, staging: &Path, jobs: Vec<Job>) -> Result<Vec<Judged>> {
        let Some(first) = jobs.first() else { return Ok(Vec::new()) };
        let cache = if first.plan.is_shared && !self.force { UserCache::open() } else { None };
        let name_of = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut names: BTreeSet<_> = jobs.iter().map(|job| name_of(&job.file)).collect();
        let mut judged = Vec::new();
        for (file, reason) in translate::replace_all(jobs, cache.as_ref())? {
            names.remove(&name_of(&file));
            judged.push((name_of(&file), Err(reason)));
        }
        cache.iter().for_each(UserCache::trim);
        let size_of = |name| fs::metadata(staging.join(name)).map_or(0, |status| status.len());
        let files = names.iter().map(|name| (size_of(name), name.as_str())).collect();
        let verdicts = cache.filter(|_| env::var_os(VERDICTS_VARIABLE).is_none()).map(|cache| cache.verdicts());
        for (name, verdict) in self.verify_staged(staging, files, verdicts.as_deref())? {
            judged.push((name, verdict.map_err(|message| format!("its translation is {message}"))));
        }
        Ok(judged)
    }

    /// `files` are sizes and names in `staging`.
    fn verify_staged(&self, staging: &Path, files: Vec<(u64, &str)>, verdicts: Option<&Path>) -> Result<Vec<Judged>> {
        let progress = progress::count("Verifying", files.len());
        let work = |share: Vec<&str>| -> Result<Vec<Judged>> {
            let mut judged = Vec::new();
            for batch in share.chunks(BATCH_SIZE) {
                judged.extend(self.run_verifier(staging, batch, verdicts, &progress)?);
            }
            Ok(judged)
        };
        let results: Result<Vec<_>> = thread::scope(|scope| {
            let threads: Vec<_> = share_out(files).into_iter().map(|share| scope.spawn(move || work(share))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a worker returns its errors")).collect()
        });
        Ok(results?.into_iter().flatten().collect())
    }

    fn run_verifier(
        &self,
        staging: &Path,
        names: &[&str],
        verdicts: Option<&Path>,
        progress: &ProgressBar,
    ) -> Result<Vec<Judged>> {
        let verifier = installation::verifier()?;
        let mut log = tempfile::tempfile_in(staging).cannot("write to", staging)?;
        let mut child = Command::new(&verifier)
            .args(["--json", "--sign"])
            .arg(self.instance.verifier_key_file())
            .args(self.force.then_some("--force"))
            .args(names)
            .envs(verdicts.map(|directory| (VERDICTS_VARIABLE, directory)))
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
                let digest = hex::encode(digest_of(&staged).cannot("read", &staged)?);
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

/// Shares the files out among verifiers, at most one for each CPU, so that they finish at about the same time.
fn share_out(mut files: Vec<(u64, &str)>) -> Vec<Vec<&str>> {
    let worth_starting = 1 + files.iter().map(|(size, _)| size).sum::<u64>() / START_COST;
    let cpus = thread::available_parallelism().map_or(1, NonZero::get);
    let mut shares = vec![(0, Vec::new()); cpus.min(files.len()).min(worth_starting as usize)];
    files.sort();
    for (size, name) in files.into_iter().rev() {
        let (load, names) = shares.iter_mut().min_by_key(|(load, _)| *load).expect("there is a share for a file");
        *load += size;
        names.push(name);
    }
    shares.into_iter().map(|(_, names)| names).collect()
}

/// Prints each rejection, and fails unless all of those files may stay as data.
fn report(mut rejected: Vec<(&Path, &Object, String)>) -> Result<()> {
    rejected.sort_by_key(|(path, ..)| *path);
    let mut fatal = Vec::new();
    for (path, object, message) in rejected {
        if object.role == Role::Library {
            eprintln!("occlum: note: {} is taken as data, and no program can load it: {message}", object.shown(path));
        } else if object.role == Role::Foreign {
            eprintln!("occlum: note: {} cannot be translated, and is taken as data: {message}", object.shown(path));
        } else {
            eprintln!("occlum: {}: {message}", object.shown(path));
            fatal.push(object);
        }
    }
    if fatal.iter().any(|object| object.role == Role::Added) {
        bail!("the verifier rejected a library of the toolchain; build or install Occlum again");
    } else if !fatal.is_empty() {
        bail!(
            "the verifier rejected {}; rebuild with occlum-gcc, or `chmod -x` a file that is only data",
            objects::count(fatal)
        );
    }
    Ok(())
}

fn intact_copies(cache: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<BTreeMap<String, PathBuf>> {
    let mut copies = BTreeMap::new();
    for entry in fs::read_dir(cache)? {
        let entry = entry?;
        if let Some((name, digest)) = entry.file_name().to_string_lossy().split_once('-')
            && is_wanted(name)
            && entry.file_type()?.is_file()
            && digest_of(&entry.path()).is_ok_and(|found| hex::encode(found) == digest)
        {
            copies.insert(name.to_owned(), entry.path());
        }
    }
    Ok(copies)
}

pub fn digest_of(path: &Path) -> io::Result<Digest> {
    let (mut file, mut hasher) = (BufReader::with_capacity(256 << 10, File::open(path)?), Sha256::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hasher.finalize().into())
}
