//! The files that the keys shield adds to an image.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memchr::memmem;

use super::private::{self, HANDLE_LABEL, PrivateKey};
use crate::build::headers::Headers;
use crate::files::{PathContext, if_exists};
use crate::installation;
use crate::manifest::shown_path;
use crate::rootfs::{Contents, Kind, Node, Rootfs};
use crate::text::quoted;

pub const TOOL: &str = "usr/bin/occlum-key";
pub const OPENSSL_SETTINGS: &str = "etc/occlum-keys/openssl.cnf";
const SHIELDS: &str = "shields";
const PROGRAM: &str = "shields/keys/program";
const PRIVATE_DIRECTORY: &str = "shields/keys/etc";

pub fn key_path(name: &str) -> String {
    format!("{PRIVATE_DIRECTORY}/{name}.key")
}

pub fn handle_path(name: &str) -> String {
    format!("etc/occlum-keys/{name}.pem")
}

pub fn add_shield(tree: &mut Rootfs) -> Result<()> {
    put(tree, PROGRAM, &shipped("program")?, 0o755)?;
    put(tree, TOOL, &shipped("occlum-key")?, 0o755)?;
    tree.add(format!("{PRIVATE_DIRECTORY}/policy"), Node::file(include_str!("policy")))
}

/// As in shields/keys/client.h.
pub fn add_handle(tree: &mut Rootfs, name: &str) -> Result<()> {
    let block = private::to_pem(HANDLE_LABEL, format!("occlum-key:{name}").as_bytes())?;
    let text = format!("This file names the key {name} of the keys shield, and holds no secret.\n{}", *block);
    put(tree, handle_path(name), text.as_bytes(), 0o644)
}

pub fn add_key(tree: &mut Rootfs, name: &str, key: &PrivateKey, replace: bool) -> Result<()> {
    let path = key_path(name);
    if tree.resolve(&path)? != Path::new(&path) {
        bail!("{} leads through a symbolic link, and so out of the shield; remove the link", shown(path));
    }
    if let Some((copy, _)) = tree.nodes().find(|(place, node)| !place.starts_with(SHIELDS) && holds(node, key)) {
        bail!("{} holds this key, and programs could read it there; move it out of the image first", shown(copy));
    }
    if !replace && tree.find(&path).is_some_and(|old| !holds(old, key)) {
        bail!("the shield has another key {name} already; choose another --name, or add --replace");
    }
    put(tree, path, key.pem.as_bytes(), 0o600)
}

fn holds(node: &Node, key: &PrivateKey) -> bool {
    let Kind::File(Contents::OnDisk(path)) = &node.kind else { return false };
    path.metadata().is_ok_and(|metadata| metadata.len() <= private::MAX_FILE_SIZE as u64)
        && fs::read(path).is_ok_and(|bytes| key.is_in(&bytes))
}

/// Gives each OpenSSL in the image the provider that it can load. Returns whether there was one.
pub fn add_providers(tree: &mut Rootfs) -> Result<bool> {
    let mut modules = Vec::new();
    for (place, node) in tree.nodes().filter(|(place, _)| place.ends_with("libcrypto.so.3")) {
        if let Kind::File(Contents::OnDisk(library)) = &node.kind {
            modules.extend(module_for(library).cannot("read", &shown_path(place))?);
        }
    }
    for (directory, module) in &modules {
        put(tree, directory.join("occlum.so"), &shipped(module)?, 0o644)?;
    }
    if !modules.is_empty() {
        tree.add(OPENSSL_SETTINGS, Node::file(include_str!("openssl.cnf")))?;
    }
    Ok(!modules.is_empty())
}

/// Where this libcrypto looks for modules, and which of ours suits it.
fn module_for(library: &Path) -> std::io::Result<Option<(PathBuf, &'static str)>> {
    const MARK: &[u8] = b"MODULESDIR: \"";
    let headers = Headers::read(library)?;
    let module = match headers.has_note {
        true => "guarded-provider.so",
        false if headers.needed.iter().any(|name| name == Path::new("libc.so.6")) => "glibc-provider.so",
        false => return Ok(None),
    };
    let bytes = fs::read(library)?;
    let directory = memmem::find(&bytes, MARK).and_then(|at| bytes[at + MARK.len()..].split(|it| *it == b'"').next());
    Ok(directory.and_then(|it| str::from_utf8(it).ok()).map(|directory| (directory.into(), module)))
}

/// A file that is right already keeps its time, so that it calls for no new build.
fn put(tree: &mut Rootfs, path: impl AsRef<Path>, bytes: &[u8], mode: u32) -> Result<()> {
    if tree.read(&path)? != bytes {
        tree.put(path, Node { mode, ..Node::file(bytes) })?;
    }
    Ok(())
}

fn shipped(name: &str) -> Result<Vec<u8>> {
    let path = installation::enclave()?.with_file_name("keys").join(name);
    if_exists(fs::read(&path)).cannot("read", &path)?.with_context(|| {
        format!("{} is missing; use the occlum of a whole installation, or run `make` in its checkout", quoted(&path))
    })
}

fn shown(place: impl AsRef<Path>) -> String {
    quoted(shown_path(place.as_ref()))
}
