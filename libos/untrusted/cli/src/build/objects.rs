//! The files that a build has the verifier sign: the programs and the shared objects.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::headers::Headers;
use super::sign::digest_of;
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
}

pub struct Object {
    pub role: Role,
    /// Where it is on the host.
    pub source: PathBuf,
    pub digest: Digest,
    pub headers: Headers,
}

impl Object {
    /// The toolchain's shared library of this name, if it has one.
    pub fn of_toolchain(name: &Path) -> Result<Option<Self>> {
        let Some(source) = installation::libraries().map(|directory| directory.join(name)) else { return Ok(None) };
        let headers = Headers::read(&source).ok().filter(|it| it.has_note && it.is_movable);
        let Some(headers) = headers else { return Ok(None) };
        Ok(Some(Self { role: Role::Added, digest: digest_of(&source).cannot("read", &source)?, source, headers }))
    }

    /// How messages name it, if it is at `path` in the image.
    pub fn shown(&self, path: &Path) -> String {
        if self.role == Role::Added { quoted(&self.source) } else { quoted(shown_path(path)) }
    }
}

/// By path in the image.
pub type Objects = BTreeMap<PathBuf, Object>;

/// The objects in `image/`, and the shared objects there that have no guards and are taken as data.
pub fn find<'a>(instance: &Instance, tree: &'a Tree) -> Result<(Objects, Vec<&'a Path>)> {
    let (mut objects, mut unguarded) = (Objects::new(), Vec::new());
    for (path, entry) in tree.entries() {
        let Contents::File { digest, is_elf: true, .. } = entry.contents else { continue };
        let source = instance.image_directory().join(path);
        let headers = Headers::read(&source).cannot("read", &shown_path(path))?;
        if entry.is_executable() || headers.is_movable && headers.has_note {
            let role = if entry.is_executable() { Role::Executable } else { Role::Library };
            objects.insert(path.to_owned(), Object { role, source, digest, headers });
        } else if headers.is_movable && is_named_like_a_library(path) {
            unguarded.push(path);
        }
    }
    Ok((objects, unguarded))
}

/// An ordinary Linux program is linked at 0 too.
fn is_named_like_a_library(path: &Path) -> bool {
    path.file_name().unwrap_or_default().to_string_lossy().split('.').skip(1).any(|part| part == "so")
}

pub fn note_unguarded(paths: &[&Path]) {
    if let [first, ..] = paths {
        eprintln!(
            "occlum: note: image/ has {} without guards, such as {}, which no program can load; rebuild with occlum-gcc",
            counted(paths.len(), "shared object"),
            quoted(shown_path(first))
        );
    }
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
