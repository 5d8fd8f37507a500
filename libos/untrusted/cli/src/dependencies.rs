//! Finds the libraries that an ordinary Linux program loads on this machine, by reading files as its linker would.
//!
//! Unlike `ldd`, it runs nothing. A library that is only named to `dlopen` is not found.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use crate::build::headers::Headers;

/// Where glibc's linker looks without a cache, on Debian and then on Fedora.
const GLIBC_PATH: [&str; 6] =
    ["/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib"];
const GLIBC_CONFIGURATION: &str = "/etc/ld.so.conf";
const MUSL_PATH: &str = "/lib:/usr/local/lib:/usr/lib";
const MUSL_CONFIGURATION: &str = "/etc/ld-musl-x86_64.path";
const MAX_INCLUDE_DEPTH: u32 = 4;

/// A file or a directory of the host, and the absolute path that it needs in another root.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placed {
    pub source: PathBuf,
    pub destination: PathBuf,
}

#[derive(Default)]
pub struct Dependencies {
    pub found: BTreeSet<Placed>,
    /// The name of each library that is nowhere, and the file that needs it.
    pub missing: BTreeSet<(PathBuf, PathBuf)>,
}

/// Where a linker looks before an object's `DT_RUNPATH`, and after.
#[derive(Default)]
struct SearchPath {
    early: Vec<Placed>,
    late: Vec<Placed>,
}

impl Dependencies {
    /// Adds what `object` needs, directly or not. Any other kind of file needs nothing.
    pub fn add(&mut self, object: Placed) {
        let Ok(headers) = Headers::read(&object.source) else { return };
        let has_guards = headers.has_note;
        let linker = headers.linux_interpreter.clone().filter(|_| !has_guards);
        let names = || linker.iter().chain(&headers.needed).filter_map(|path| path.file_name()?.to_str());
        let is_musl = names().any(|name| name.contains("musl") || name == "libc.so");
        let search = match () {
            // The build adds the toolchain's libraries, and the host's would not load.
            () if has_guards || headers.needed.is_empty() => SearchPath::default(),
            () if is_musl => musl_search_path(),
            () => glibc_search_path(),
        };
        // The linker answers to its own name, and musl's to the C library's too.
        let mut seen: BTreeSet<_> = linker.iter().filter_map(|path| path.file_name().map(PathBuf::from)).collect();
        seen.extend(["libc.so", "libc.musl-x86_64.so.1"].map(PathBuf::from).into_iter().filter(|_| is_musl));
        match linker.map(|path| Placed { source: path.clone(), destination: normalized(&path) }) {
            Some(linker) if is_library(&linker.source) => drop(self.found.insert(linker)),
            linker => self.missing.extend(linker.map(|linker| (linker.source, object.source.clone()))),
        }

        let mut pending = VecDeque::from([(object, headers, Vec::new())]);
        while let Some((object, headers, inherited)) = pending.pop_front() {
            let own = run_path(&object, &headers.run_path);
            let (run_path, inherited) = match headers.has_run_path && !is_musl && !has_guards {
                true => (own, inherited),
                false => (Vec::new(), [own, inherited].concat()),
            };
            let first = inherited.iter().filter(|_| run_path.is_empty());
            let directories: Vec<_> = first.chain(&search.early).chain(&run_path).chain(&search.late).collect();
            for name in headers.needed.iter().filter(|name| seen.insert(name.to_path_buf())) {
                let place = |directory: &&Placed| Placed {
                    source: directory.source.join(name),
                    destination: normalized(&directory.destination.join(name)),
                };
                let fits = |library: Placed| {
                    let headers = Headers::read(&library.source).ok()?;
                    (headers.is_movable && headers.has_note == has_guards).then_some((library, headers))
                };
                match directories.iter().map(place).filter(|it| it.source.is_file()).find_map(fits) {
                    Some((library, headers)) => {
                        self.found.insert(library.clone());
                        pending.push_back((library, headers, inherited.clone()));
                    }
                    None if has_guards => {}
                    None => drop(self.missing.insert((name.clone(), object.source.clone()))),
                }
            }
        }
    }
}

fn is_library(path: &Path) -> bool {
    path.is_file() && Headers::read(path).is_ok_and(|headers| headers.is_movable)
}

/// `$ORIGIN` is the directory of the file itself, on either side.
fn run_path(object: &Placed, text: &OsStr) -> Vec<Placed> {
    let source = fs::canonicalize(&object.source).unwrap_or_default();
    let place =
        |directory: PathBuf| match ["$ORIGIN", "${ORIGIN}"].iter().find_map(|it| directory.strip_prefix(it).ok()) {
            Some(rest) => Some(Placed {
                source: source.parent()?.join(rest),
                destination: object.destination.parent()?.join(rest),
            }),
            None => directory.is_absolute().then(|| Placed { source: directory.clone(), destination: directory }),
        };
    directories(text).filter_map(place).collect()
}

/// The other root has neither this environment nor this cache, so what they find goes beside the C library.
fn glibc_search_path() -> SearchPath {
    let standard = GLIBC_PATH.map(PathBuf::from);
    let home = standard.iter().find(|directory| is_library(&directory.join("libc.so.6"))).unwrap_or(&standard[0]);
    let place = |source: PathBuf| Placed {
        destination: if standard.contains(&source) { &source } else { home }.clone(),
        source,
    };
    let late = configured(Path::new(GLIBC_CONFIGURATION), 0).into_iter().chain(standard.clone());
    SearchPath { early: from_environment().into_iter().map(place).collect(), late: late.map(place).collect() }
}

fn musl_search_path() -> SearchPath {
    let place = |source| Placed { source, destination: "/lib".into() };
    let text = fs::read_to_string(MUSL_CONFIGURATION).unwrap_or(MUSL_PATH.into());
    SearchPath {
        early: from_environment().into_iter().map(place).collect(),
        late: directories(text.as_ref()).map(place).collect(),
    }
}

fn from_environment() -> Vec<PathBuf> {
    directories(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).collect()
}

/// The directories of an `ld.so.conf`.
fn configured(file: &Path, depth: u32) -> Vec<PathBuf> {
    let directories = |line: &str| match line.split('#').next().unwrap_or_default().trim() {
        line if line.starts_with('/') => vec![line.into()],
        line if let Some(pattern) = line.strip_prefix("include").filter(|_| depth < MAX_INCLUDE_DEPTH) => {
            let files = glob::glob(&file.with_file_name(pattern.trim()).to_string_lossy()).into_iter().flatten();
            files.flatten().flat_map(|file| configured(&file, depth + 1)).collect()
        }
        _ => Vec::new(),
    };
    fs::read_to_string(file).unwrap_or_default().lines().flat_map(directories).collect()
}

fn directories(search_path: &OsStr) -> impl Iterator<Item = PathBuf> {
    let parts = search_path.as_bytes().split(|byte| b":\n".contains(byte)).filter(|part| !part.is_empty());
    parts.map(|part| OsStr::from_bytes(part).into())
}

/// An absolute path with no `..`.
fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => drop(plain.pop()),
            _ => {}
        }
    }
    plain
}
