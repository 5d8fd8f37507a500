//! Has `occlum-translate` turn ordinary Linux binaries into guarded objects. The verifier then checks those like any
//! other, so nothing here is trusted to keep a program in its window.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, bail};
use occlum_abi::translation::{DIRECTORY, RUNTIME};
use sha2::{Digest as _, Sha256};

use super::objects::{Object, Objects, Role};
use super::progress;
use super::sign::digest_of;
use super::user_cache::UserCache;
use crate::files::PathContext;
use crate::installation;
use crate::manifest::{Digest, Tree, shown_path};
use crate::settings::Settings;
use crate::text::quoted;

/// The translator's exit status for a file that it cannot translate.
const REFUSED: i32 = 1;

/// How a file is to be translated.
pub struct Plan {
    /// The digest of all that the result depends on.
    pub key: Digest,
    /// Whether the result may come from the user's cache.
    pub is_shared: bool,
    extra_entries: Vec<u64>,
}

/// Gives each foreign object its plan, and adds the runtime if there is any.
pub fn plan(tree: &Tree, settings: &Settings, debuggable: bool, objects: &mut Objects) -> Result<()> {
    let mut extra = Vec::new();
    for (file, addresses) in &settings.extra_entries {
        match tree.resolve(Path::new(file)).filter(|path| objects.get(path).is_some_and(|it| it.role == Role::Foreign))
        {
            Some(path) => extra.extend(addresses.iter().map(|&address| (path.clone(), address))),
            None => bail!(
                "translation.entries names {}, which is no ordinary Linux binary in image/; correct or remove it",
                quoted(file)
            ),
        }
    }
    if objects.values().all(|object| object.role != Role::Foreign) {
        return Ok(());
    }
    if tree.get(Path::new(DIRECTORY)).is_some() {
        bail!("{} is where the build puts translations; remove it", quoted(shown_path(Path::new(DIRECTORY))));
    }
    let translator = installation::translator()?;
    let version = digest_of(&translator).cannot("read", &translator)?;
    for (path, object) in objects.iter_mut().filter(|(_, object)| object.role == Role::Foreign) {
        let extra_entries: Vec<_> =
            extra.iter().filter(|(file, _)| file == path).map(|&(_, address)| address).collect();
        let key = Sha256::digest(occlum_abi::encode(&(version, object.digest, &extra_entries, debuggable))).into();
        object.plan = Some(Plan { key, is_shared: debuggable, extra_entries });
    }
    objects.insert(runtime_path(), Object::added(installation::translation_runtime()?)?);
    Ok(())
}

pub fn runtime_path() -> PathBuf {
    Path::new(DIRECTORY).join(RUNTIME)
}

/// A copy of a foreign file.
pub struct Job<'a> {
    pub file: PathBuf,
    pub size: u64,
    pub plan: &'a Plan,
}

/// Replaces each file with its translation, on every CPU. Returns those that have none, each with the reason.
pub fn replace_all(mut jobs: Vec<Job>, cache: Option<&UserCache>) -> Result<Vec<(PathBuf, String)>> {
    let progress = progress::bytes("Translating", jobs.iter().map(|job| job.size).sum());
    let workers = thread::available_parallelism().map_or(1, NonZero::get).min(jobs.len());
    jobs.sort_by_key(|job| job.size);
    let jobs = Mutex::new(jobs);
    let largest = || jobs.lock().expect("no worker panics").pop();
    let work = || -> Result<Vec<_>> {
        let mut refused = Vec::new();
        while let Some(job) = largest() {
            let reason = replace(&job, cache)?;
            progress.inc(job.size);
            refused.extend(reason.map(|reason| (job.file, reason)));
        }
        Ok(refused)
    };
    let results: Result<Vec<_>> = thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a worker returns its errors")).collect()
    });
    Ok(results?.into_iter().flatten().collect())
}

fn replace(Job { file, plan, .. }: &Job, cache: Option<&UserCache>) -> Result<Option<String>> {
    if let Some(translation) = cache.and_then(|cache| cache.translation(&plan.key)) {
        return fs::write(file, translation).cannot("write", file).map(|()| None);
    }
    let translator = installation::translator()?;
    let output = Command::new(&translator)
        .args(plan.extra_entries.iter().map(|address| format!("--entry={address:#x}")))
        .arg("--")
        .args([file, file])
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot start the translator {} (`make` builds it)", quoted(&translator)))?;
    let printed = String::from_utf8_lossy(&output.stderr).trim_end().to_owned();
    match output.status.code() {
        Some(0) => cache.inspect(|cache| cache.keep_translation(&plan.key, file)),
        Some(REFUSED) => return Ok(Some(printed)),
        _ => bail!("the translator failed ({}): {printed}", output.status),
    };
    Ok(None)
}
