//! A package as a container image: an archive of an OCI layout, which also has the index that older Dockers load.
//!
//! The runtime and the instance are a layer each, so that a registry holds the first once. No time is recorded, so the
//! same build gives the same image.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use occlum_fs_tools::atomic::NewFile;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::archive::Member;
use crate::build::progress;
use crate::built::Built;
use crate::dependencies::{Dependencies, Placed};
use crate::digest::{self, Hashing};
use crate::files::PathContext;
use crate::installation;
use crate::instance::STATE_VARIABLE;
use crate::text::quoted;

/// The package's directory, and the state directory.
const HOME: &str = "/opt/occlum";
pub const STATE: &str = "/var/lib/occlum";
/// The notices of the host's libraries, where it keeps them as Debian does.
const NOTICES: [&str; 4] = [
    "/usr/share/doc/libc6/copyright",
    "/usr/share/doc/libgcc-s1/copyright",
    "/usr/share/common-licenses/GPL-3",
    "/usr/share/common-licenses/LGPL-2.1",
];
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// `NAME:TAG`, checked as registries check it.
pub fn reference(given: Option<&str>, archive_name: &str) -> Result<String> {
    let Some(given) = given else {
        let words = archive_name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-").to_lowercase();
        return Ok(format!("{}:latest", if name.is_empty() { "instance" } else { &name }));
    };
    let (name, tag) = given.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((given, "latest"));
    let is_word = |word: &str, more: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    if !name.split('/').all(|part| is_word(part, "._-:")) || name != name.to_lowercase() || !is_word(tag, "._-") {
        bail!("{} is not the name of an image; write it in lower case, as in app:1.2", quoted(given));
    }
    Ok(format!("{name}:{tag}"))
}

/// Replaces `archive` once the new one is whole, and returns its size.
pub fn write(archive: &Path, reference: &str, built: &Built, [runtime, instance]: [Vec<Member>; 2]) -> Result<u64> {
    let at_home = |members: Vec<Member>| members.into_iter().map(|member| member.inside(Path::new(HOME)));
    let runtime = libraries()?.into_iter().chain(at_home(runtime)).collect();
    let write = || {
        let layers = [layer(archive, runtime, Some(STATE))?, layer(archive, at_home(instance).collect(), None)?];
        write_layout(archive, reference, built, layers)
    };
    write().cannot("write", archive)
}

/// Those of this machine with which the runtime's programs run.
fn libraries() -> Result<Vec<Member>> {
    let (occlum, mut dependencies) = (installation::this_program()?, Dependencies::default());
    for name in super::OPTIONAL_PROGRAMS.map(|name| occlum.with_file_name(name)).into_iter().chain([occlum.clone()]) {
        dependencies.add(Placed { source: name, destination: Path::new(HOME).join("bin/occlum") });
    }
    if let Some((name, needing)) = dependencies.missing.first() {
        bail!("{} needs {}, which is not on this machine; install it", quoted(needing), quoted(name));
    }
    let libraries = dependencies.found.iter().map(|it| Member::file(&it.destination, 0o755, &it.source));
    let notices = NOTICES.map(Path::new).into_iter().filter(|path| path.exists());
    libraries.chain(notices.map(|path| Member::file(path, 0o644, path))).collect()
}

struct Blob {
    digest: String,
    size: u64,
    contents: Box<dyn Read>,
}

impl Blob {
    fn json(value: &Value) -> Self {
        let text = value.to_string();
        Self { digest: digest::of(text.as_bytes()), size: text.len() as u64, contents: Box::new(io::Cursor::new(text)) }
    }

    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }

    fn descriptor(&self, media_type: &str) -> Value {
        json!({"mediaType": media_type, "digest": self.digest, "size": self.size})
    }
}

/// It is not compressed: most of it is encrypted, and a push to a registry compresses the rest.
fn layer(beside: &Path, members: Vec<Member>, state: Option<&str>) -> io::Result<Blob> {
    let new = NewFile::create(beside, 0o600)?;
    let relative = |path: &Path| path.strip_prefix("/").unwrap_or(path).to_owned();
    let paths = members.iter().map(|member| member.name.as_path()).chain(state.map(Path::new)).map(relative);
    let parents = |path: PathBuf| path.ancestors().skip(1).map(Path::to_owned).collect::<Vec<_>>();
    let directories: BTreeSet<_> = paths.flat_map(parents).filter(|path| path != Path::new("")).collect();
    // A container can run as any user.
    let state = state.map(|path| (relative(Path::new(path)), 0o1777));
    let mut tar = Builder::new(BufWriter::new(new.file()));
    for (path, mode) in directories.into_iter().map(|path| (path, 0o755)).chain(state) {
        tar.append_data(&mut header(EntryType::Directory, mode, 0), path, io::empty())?;
    }
    let progress = progress::bytes_without_total("Packing");
    for Member { name, header: own, contents } in members {
        let mut header = header(EntryType::Regular, own.mode()? | 0o044, own.size()?);
        tar.append_data(&mut header, relative(&name), progress.wrap_read(contents))?;
    }
    let mut file: File = tar.into_inner()?.into_inner()?.try_clone()?;
    file.rewind()?;
    let digest = Hashing::new(&file).finish()?;
    file.rewind()?;
    Ok(Blob { digest, size: file.metadata()?.len(), contents: Box::new(file) })
}

fn write_layout(archive: &Path, reference: &str, built: &Built, layers: [Blob; 2]) -> io::Result<u64> {
    let occlum = format!("{HOME}/bin/occlum");
    let start = if built.config.command.is_some() { ["run", "--service"] } else { ["start", "--foreground"] };
    let config = Blob::json(&json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Entrypoint": [occlum, start[0], start[1]],
            "Env": [format!("PATH={HOME}/bin"), format!("{STATE_VARIABLE}={STATE}")],
            "WorkingDir": HOME,
            "Volumes": {STATE: {}},
            "Labels": {"occlum.mrenclave": hex::encode(built.signature.enclavehash)},
        },
        "rootfs": {"type": "layers", "diff_ids": layers.each_ref().map(|layer| &layer.digest)},
        "history": [{"created_by": "occlum package: the runtime"}, {"created_by": "occlum package: the instance"}],
    }));
    let manifest = Blob::json(&json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": config.descriptor("application/vnd.oci.image.config.v1+json"),
        "layers": layers.each_ref().map(|layer| layer.descriptor("application/vnd.oci.image.layer.v1.tar")),
    }));
    let mut entry = manifest.descriptor(MANIFEST_TYPE);
    entry["annotations"] =
        json!({"org.opencontainers.image.ref.name": reference, "io.containerd.image.name": qualified(reference)});
    let saved =
        json!([{"Config": config.path(), "RepoTags": [reference], "Layers": layers.each_ref().map(Blob::path)}]);
    let indexes = [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [entry]})),
        ("manifest.json", saved),
    ];

    let new = NewFile::create(archive, 0o666)?;
    let mut tar = Builder::new(BufWriter::new(new.file()));
    for path in ["blobs", "blobs/sha256"] {
        tar.append_data(&mut header(EntryType::Directory, 0o755, 0), path, io::empty())?;
    }
    let progress = progress::bytes("Writing", layers.iter().map(|layer| layer.size).sum());
    let blobs = [manifest, config].into_iter().chain(layers).map(|blob| (blob.path(), blob));
    for (path, blob) in indexes.iter().map(|(name, value)| (name.to_string(), Blob::json(value))).chain(blobs) {
        tar.append_data(&mut header(EntryType::Regular, 0o644, blob.size), path, progress.wrap_read(blob.contents))?;
    }
    let size = tar.into_inner()?.into_inner()?.metadata()?.len();
    new.replace().map(|()| size)
}

/// containerd finds an image only under the name that Docker's rules make of a short one.
fn qualified(reference: &str) -> String {
    match reference.split_once('/') {
        None => format!("docker.io/library/{reference}"),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => reference.into(),
        Some(_) => format!("docker.io/{reference}"),
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_mtime(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}
