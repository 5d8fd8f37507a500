//! The files that a build has the verifier sign: the programs and the shared objects.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::headers::Headers;
use super::sign::digest_of;
use super::translate::Plan;
use crate::files::PathContext;
use crate::installation;
use crate::instance::Instance;
use crate::manifest::{Contents, Digest, Tree, shown_path};
use crate::text::{counted, quoted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// An ELF file that someone may execute. It must pass the verifier.
    Executable,
    /// A shared object with guards that nobody may execute. It stays data if it does not pass.
    Library,
    /// A library of the toolchain that the build adds.
    Added,
    /// An ordinary Linux program or library. Its translation is verified, and it stays data if that does not pass.
    Foreign,
}

pub struct Object {
    pub role: Role,
    /// Where it is on the host.
    pub source: PathBuf,
    pub digest: Digest,
    pub headers: Headers,
    /// For a foreign one.
    pub plan: Option<Plan>,
}

impl Object {
    /// The toolchain's shared library of this name, if it has one.
    pub fn of_toolchain(name: &Path) -> Result<Option<Self>> {
        let Some(source) = installation::libraries().map(|directory| directory.join(name)) else { return Ok(None) };
        let is_shared = Headers::read(&source).is_ok_and(|it| it.has_note && it.is_movable);
        is_shared.then(|| Self::added(source)).transpose()
    }

    pub fn added(source: PathBuf) -> Result<Self> {
        let headers = Headers::read(&source).cannot("read", &source)?;
        Ok(Self { role: Role::Added, digest: digest_of(&source).cannot("read", &source)?, source, headers, plan: None })
    }

    /// The digest of all that its signed copy is made from.
    pub fn recipe(&self) -> Digest {
        self.plan.as_ref().map_or(self.digest, |plan| plan.key)
    }

    /// How messages name it, if it is at `path` in the image.
    pub fn shown(&self, path: &Path) -> String {
        if self.role == Role::Added { quoted(&self.source) } else { quoted(shown_path(path)) }
    }
}

/// By path in the image.
pub type Objects = BTreeMap<PathBuf, Object>;

/// The objects in `image/`.
pub fn find(instance: &Instance, tree: &Tree) -> Result<Objects> {
    let mut objects = Objects::new();
    for (path, entry) in tree.entries() {
        let Contents::File { digest, is_elf: true, .. } = entry.contents else { continue };
        let source = instance.image_directory().join(path);
        let headers = Headers::read(&source).cannot("read", &shown_path(path))?;
        let is_library = headers.is_movable && (headers.linux_interpreter.is_none() || is_named_like_a_library(path));
        let role = match headers.has_note {
            false if headers.is_loadable && (entry.is_executable() || is_library) => Role::Foreign,
            _ if entry.is_executable() => Role::Executable,
            true if headers.is_movable => Role::Library,
            _ => continue,
        };
        objects.insert(path.to_owned(), Object { role, source, digest, headers, plan: None });
    }
    Ok(objects)
}

/// An ordinary Linux program is linked at 0 too.
fn is_named_like_a_library(path: &Path) -> bool {
    path.file_name().unwrap_or_default().to_string_lossy().split('.').skip(1).any(|part| part == "so")
}

/// "2 programs", "1 program and 3 shared objects".
pub fn count<'a>(objects: impl IntoIterator<Item = &'a Object>) -> String {
    let is_shared = |Object { headers, source, .. }: &&Object| {
        headers.is_movable && (headers.has_note || is_named_like_a_library(source))
    };
    let (shared, programs): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_shared);
    match (programs.len(), shared.len()) {
        (programs, 0) => counted(programs, "program"),
        (0, shared) => counted(shared, "shared object"),
        (programs, shared) => format!("{} and {}", counted(programs, "program"), counted(shared, "shared object")),
    }
}
