//! Looks for each library that an object needs as musl's linker will, and adds those of the toolchain. An ordinary Linux
//! binary brings its own linker, so for that any file of the right name will do.
//!
//! A library that is not found only gets a note: it may come from a mount, or be needed by a plug-in that nothing
//! loads.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::objects::{Object, Objects, Role};
use crate::files::PathContext;
use crate::instance::Instance;
use crate::manifest::{Contents, Tree, shown_path};
use crate::text::{counted, quoted};

const INTERPRETER: &str = "/lib/ld-musl-x86_64.so.1";
/// The toolchain's name for the interpreter.
const LIBC: &str = "libc.so";
/// Every name that starts like this stands for the interpreter.
const PARTS_OF_LIBC: [&str; 7] = ["libc.", "libpthread.", "librt.", "libm.", "libdl.", "libutil.", "libxnet."];
/// Holds a search path that replaces the default one.
const PATH_FILE: &str = "/etc/ld-musl-x86_64.path";
const DEFAULT_PATH: &[u8] = b"/lib:/usr/local/lib:/usr/lib";
const MAX_PATH_FILE_SIZE: u64 = 64 << 10;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    Missing,
    /// An ordinary Linux binary needs it.
    MissingForeign,
    /// It is in this file, which is not signed.
    Unguarded(PathBuf),
    /// It is in this file, where the linker does not look.
    Misplaced(PathBuf),
}

/// Each library that cannot be loaded, with the names of the objects that need it.
#[derive(Default)]
pub struct Unmet(BTreeMap<(PathBuf, Problem), Vec<String>>);

impl Unmet {
    pub fn note(&self) {
        for ((name, problem), needing) in &self.0 {
            let who = match needing.len() - 1 {
                0 => format!("{} needs", needing[0]),
                others => format!("{} and {} need", needing[0], counted(others, "other file")),
            };
            let what = match problem {
                Problem::Missing => "which is nowhere in image/; build it with occlum-gcc and copy it there".into(),
                Problem::MissingForeign => {
                    "which is nowhere in image/; copy it there, or add its package with `occlum add-package`".into()
                }
                Problem::Unguarded(path) => format!(
                    "but {} is not a shared object with guards; rebuild it with occlum-gcc",
                    quoted(shown_path(path))
                ),
                Problem::Misplaced(path) => format!(
                    "but {} is not on the search path; move it to image/lib, link with -Wl,-rpath, or set \
                     LD_LIBRARY_PATH",
                    quoted(shown_path(path))
                ),
            };
            eprintln!("occlum: note: {who} {}, {what}", quoted(name));
        }
    }
}

/// Adds to `objects` what they need from the toolchain. `env` is the programs' environment.
pub fn complete(instance: &Instance, tree: &Tree, env: &[String], objects: &mut Objects) -> Result<Unmet> {
    let env_path = env.iter().find_map(|variable| variable.strip_prefix("LD_LIBRARY_PATH=")).unwrap_or_default();
    let mut pending: Vec<_> = objects.keys().rev().cloned().collect();
    let system_path = system_path(instance, tree)?;
    let mut search = Search { tree, objects, env_path: directories(env_path.as_bytes()), system_path };
    let mut unmet = Unmet::default();
    let file_names: BTreeSet<_> = tree.entries().filter_map(|(path, _)| path.file_name()).collect();
    while let Some(path) = pending.pop() {
        let object @ Object { headers, .. } = &search.objects[&path];
        if !headers.has_note {
            let needed = headers.linux_interpreter.iter().chain(&headers.needed);
            for name in needed.filter(|name| name.file_name().is_some_and(|name| !file_names.contains(name))) {
                unmet.0.entry((name.clone(), Problem::MissingForeign)).or_default().push(object.shown(&path));
            }
            continue;
        }
        let needed = headers.needed.iter().filter(|name| !is_part_of_libc(name));
        let names: BTreeSet<_> = headers.interpreter.iter().chain(needed).cloned().collect();
        for name in names {
            if let Some(problem) = search.provide(&name, &path, &mut pending)? {
                unmet.0.entry((name, problem)).or_default().push(search.objects[&path].shown(&path));
            }
        }
    }
    Ok(unmet)
}

struct Search<'a> {
    tree: &'a Tree,
    objects: &'a mut Objects,
    env_path: Vec<PathBuf>,
    system_path: Vec<PathBuf>,
}

impl Search<'_> {
    /// Makes sure that the object at `needing` finds `name`. The path of a library that it adds goes to `added`.
    fn provide(&mut self, name: &Path, needing: &Path, added: &mut Vec<PathBuf>) -> Result<Option<Problem>> {
        let mut places = self.places(name, needing).into_iter().filter_map(|place| self.tree.resolve(&place));
        if let Some(found) = places.find(|place| self.tree.get(place).is_some() || self.objects.contains_key(place)) {
            let is_loadable =
                self.objects.get(&found).is_some_and(|it| it.headers.is_movable && it.role != Role::Foreign);
            return Ok((!is_loadable).then_some(Problem::Unguarded(found)));
        }
        if let Some((place, library)) = self.in_toolchain(name)? {
            let Some(path) = self.tree.resolve(&place) else {
                bail!(
                    "cannot add {} to the image, since a file or a loop of links in image/ is in its way; remove that",
                    quoted(place)
                );
            };
            self.objects.insert(path.clone(), library);
            added.push(path);
            return Ok(None);
        }
        let mut paths = self.tree.entries().map(|(path, _)| path);
        Ok(match paths.find(|path| path.file_name() == name.file_name()) {
            Some(path) if self.tree.resolve(path).is_none_or(|path| self.tree.get(&path).is_none()) => {
                Some(Problem::Missing)
            }
            // A shared object also has the search paths of whatever loads it, and the libraries loaded before it.
            Some(_) if is_bare(name) && self.objects[needing].headers.is_movable => None,
            Some(path) => Some(Problem::Misplaced(path.to_owned())),
            None => Some(Problem::Missing),
        })
    }

    fn places(&self, name: &Path, needing: &Path) -> Vec<PathBuf> {
        if !is_bare(name) {
            return vec![name.to_owned()];
        }
        let origin = Path::new("/").join(needing.parent().unwrap_or(needing));
        let run_path = directories(self.objects[needing].headers.run_path.as_bytes()).into_iter().map(|directory| {
            let relative = ["$ORIGIN", "${ORIGIN}"].iter().find_map(|word| directory.strip_prefix(word).ok());
            relative.map_or_else(|| directory.clone(), |relative| origin.join(relative))
        });
        let all = self.env_path.iter().cloned().chain(run_path).chain(self.system_path.iter().cloned());
        all.map(|directory| directory.join(name)).collect()
    }

    /// The toolchain's library for `name`, and the place at which the linker finds it.
    fn in_toolchain(&self, name: &Path) -> Result<Option<(PathBuf, Object)>> {
        if name == Path::new(INTERPRETER) {
            let Some(libc) = Object::of_toolchain(Path::new(LIBC))? else {
                bail!(
                    "a dynamic program needs {INTERPRETER}, and no toolchain beside this occlum has {LIBC}; use the \
                     occlum that came with occlum-gcc, or copy its {LIBC} to image{INTERPRETER}"
                );
            };
            return Ok(Some((name.to_owned(), libc)));
        }
        match self.system_path.first() {
            Some(directory) if is_bare(name) => Ok(Object::of_toolchain(name)?.map(|it| (directory.join(name), it))),
            _ => Ok(None),
        }
    }
}

/// Whether the linker searches for it.
fn is_bare(name: &Path) -> bool {
    !name.as_os_str().as_bytes().contains(&b'/')
}

fn is_part_of_libc(name: &Path) -> bool {
    PARTS_OF_LIBC.iter().any(|start| name.as_os_str().as_bytes().starts_with(start.as_bytes()))
}

fn directories(search_path: &[u8]) -> Vec<PathBuf> {
    let parts = search_path.split(|byte| b":\n".contains(byte)).filter(|part| !part.is_empty());
    parts.map(|part| OsStr::from_bytes(part).into()).collect()
}

fn system_path(instance: &Instance, tree: &Tree) -> Result<Vec<PathBuf>> {
    let is_small_file = |path: &PathBuf| {
        tree.get(path).is_some_and(|entry| matches!(entry.contents, Contents::File { size: ..=MAX_PATH_FILE_SIZE, .. }))
    };
    Ok(match tree.resolve(Path::new(PATH_FILE)).filter(is_small_file) {
        Some(path) => {
            directories(&fs::read(instance.image_directory().join(&path)).cannot("read", &shown_path(&path))?)
        }
        None => directories(DEFAULT_PATH),
    })
}
