//! The caches that Debian makes on installation, and that programs cannot make in a read-only `/usr` or `/etc`.
//!
//! The host's own tools make them from the packages' files, and programs run without them.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::build::progress;
use crate::rootfs::{Contents, Kind, Node, Rootfs, Spool};

const LD_CACHE: &str = "/etc/ld.so.cache";
/// ldconfig writes it unasked, with the host's inode numbers.
const AUXILIARY_CACHE: &str = "var/cache/ldconfig/aux-cache";

/// The bytecode names its source's hash, since `SOURCE_DATE_EPOCH` can change its time.
const COMPILE: &str = "
import os, py_compile, sys
words = map(os.fsdecode, sys.stdin.buffer.read().split(b'\\0'))
for source, output, name in zip(words, words, words):
    py_compile.compile(source, output, name, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
";

/// Compiles the Python modules among `added`.
pub fn compile_python(tree: &mut Rootfs, spool: &mut Spool, added: &[PathBuf]) -> Result<()> {
    let is_module = |place: &&PathBuf| {
        place.as_os_str().as_bytes().starts_with(b"usr/lib/python3") && place.extension().is_some_and(|it| it == "py")
    };
    let python = tree.resolve("usr/bin/python3").unwrap_or_default();
    let minor = python.to_str().and_then(|path| path.strip_prefix("usr/bin/python3.")?.parse::<u32>().ok());
    let Some(minor) = minor.filter(|_| added.iter().any(|place| is_module(&place))) else { return Ok(()) };

    let list_path = spool.reserve().context("there is no spool")?;
    let (mut list, mut outputs) = (File::create_new(&list_path)?, Vec::new());
    for place in added.iter().filter(is_module) {
        let Some(Node { kind: Kind::File(Contents::OnDisk(source)), .. }) = tree.at(place) else { continue };
        let output = spool.reserve().context("there is no spool")?;
        for path in [source, &output, &Path::new("/").join(place)] {
            list.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())?;
        }
        let name = place.with_extension(format!("cpython-3{minor}.pyc"));
        outputs.push((place.with_file_name("__pycache__").join(name.file_name().unwrap_or_default()), output));
    }
    let spinner = progress::spinner("Compiling Python modules");
    let mut command = Command::new(format!("python3.{minor}"));
    command.args(["-I", "-S", "-W", "ignore", "-c", COMPILE]).stdin(File::open(list_path)?).stderr(Stdio::null());
    let has_run = command.status().is_ok_and(|status| status.success());
    drop(spinner);
    if !has_run {
        eprintln!(
            "occlum: note: python3.{minor} does not run on this machine, so each start compiles its modules anew"
        );
    }
    for (path, output) in outputs.into_iter().filter(|(_, output)| output.exists()) {
        tree.put(path, Node { kind: Kind::File(Contents::OnDisk(output)), ..Node::file("") })?;
    }
    Ok(())
}

/// `tree` is what `image` holds. With `-r`, ldconfig follows links as the enclave would.
pub fn index_libraries(image: &Path, tree: &Rootfs) {
    if tree.find("etc/ld.so.conf").is_none() {
        return;
    }
    let mut command = Command::new("/sbin/ldconfig");
    command.args(["-X", "--ignore-aux-cache", "-C", LD_CACHE, "-r"]).arg(image);
    if !command.output().is_ok_and(|finished| finished.status.success()) {
        eprintln!("occlum: note: ldconfig fails, so libraries are found only in the standard directories");
    }
    if let Ok(place) = tree.resolve(AUXILIARY_CACHE) {
        let _ = fs::remove_file(image.join(place));
    }
}
