//! Finds an image among the files of an OCI layout or of `docker save`, and checks the digests of its description.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest;
use crate::rootfs::{Contents, Kind, Node, Rootfs};
use crate::text::quoted;

pub const OCI_INDEX: &str = "index.json";
pub const DOCKER_INDEX: &str = "manifest.json";
const NAME_ANNOTATIONS: [&str; 2] = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
const PLATFORM: &str = "linux/amd64";
const MAX_INDEXES: usize = 64;
const MAX_LAYERS: usize = 1000;

pub struct Image {
    /// The digest of its configuration, which covers all its files.
    pub id: String,
    pub process: Process,
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub contents: Contents,
    /// Of the bytes as they are stored. `docker save` gives none.
    pub digest: Option<String>,
    /// Of the tar archive.
    pub diff_id: String,
}

/// How a container engine would start the image.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Process {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub volumes: Option<BTreeMap<String, serde::de::IgnoredAny>>,
    pub stop_signal: Option<String>,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Process>,
    rootfs: DiffIds,
}

#[derive(Deserialize)]
struct DiffIds {
    diff_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

#[derive(Deserialize)]
struct Index {
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Manifest {
    config: Descriptor,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<PathBuf>>,
}

impl Image {
    /// `tag` chooses among several.
    pub fn find(files: &Rootfs, tag: Option<&str>) -> Result<Self> {
        if files.find(OCI_INDEX).is_some() {
            Self::in_layout(files, tag)
        } else if files.find(DOCKER_INDEX).is_some() {
            Self::in_saved(files, tag)
        } else {
            bail!(
                "it has neither {OCI_INDEX} nor {DOCKER_INDEX}; make it with `docker save` or `skopeo copy`, or if it \
                 is a plain root file system, unpack it in image/ with `tar`"
            )
        }
    }

    fn in_layout(files: &Rootfs, tag: Option<&str>) -> Result<Self> {
        let index: Index = parse(Path::new(OCI_INDEX), &files.read(OCI_INDEX)?)?;
        let named = for_this_platform(index)?.into_iter().map(|entry| (entry.digest.clone(), entry.names(), entry));
        let mut chosen = choose(named.collect(), tag)?;
        for _ in 0..MAX_INDEXES {
            if !(chosen.media_type.contains("image.index") || chosen.media_type.contains("manifest.list")) {
                let manifest: Manifest = blob(files, &chosen.digest)?;
                let layer = |layer: Descriptor| Ok((blob_path(&layer.digest)?, Some(layer.digest)));
                let layers = manifest.layers.unwrap_or_default().into_iter().map(layer).collect::<Result<_>>()?;
                return Self::new(files, &blob_path(&manifest.config.digest)?, manifest.config.digest, layers);
            }
            chosen = for_this_platform(blob(files, &chosen.digest)?)?.swap_remove(0);
        }
        bail!("its indexes are nested more than {MAX_INDEXES} deep")
    }

    fn in_saved(files: &Rootfs, tag: Option<&str>) -> Result<Self> {
        let all: Vec<Saved> = parse(Path::new(DOCKER_INDEX), &files.read(DOCKER_INDEX)?)?;
        let id = |saved: &Saved| {
            let name = saved.config.file_stem().unwrap_or_default().to_string_lossy();
            format!("{}{}", digest::PREFIX, name.trim_start_matches(digest::PREFIX))
        };
        let named = all.into_iter().map(|mut it| (id(&it), it.repo_tags.take().unwrap_or_default(), it));
        let mut saved = choose(named.collect(), tag)?;
        let layers = saved.layers.take().unwrap_or_default().into_iter().map(|path| (path, None)).collect();
        Self::new(files, &saved.config, id(&saved), layers)
    }

    fn new(files: &Rootfs, path: &Path, id: String, layers: Vec<(PathBuf, Option<String>)>) -> Result<Self> {
        let Configuration { platform, config, rootfs } = checked(files, path, &id)?;
        if platform.name() != PLATFORM {
            bail!("it is for {}; get the image for {PLATFORM}", quoted(platform.name()));
        }
        let diff_ids = rootfs.diff_ids.unwrap_or_default();
        if diff_ids.len() != layers.len() {
            bail!("it has {} layers, but its configuration lists {}; get it again", layers.len(), diff_ids.len());
        } else if layers.len() > MAX_LAYERS {
            bail!("it has more than {MAX_LAYERS} layers; squash them");
        }
        let layer =
            |((path, digest), diff_id): ((PathBuf, _), _)| Ok(Layer { contents: file(files, &path)?, digest, diff_id });
        let layers = layers.into_iter().zip(diff_ids).map(layer).collect::<Result<_>>()?;
        Ok(Self { id, process: config.unwrap_or_default(), layers })
    }
}

impl Platform {
    fn name(&self) -> String {
        format!("{}/{}", self.os, self.architecture)
    }
}

impl Descriptor {
    fn names(&self) -> Vec<String> {
        NAME_ANNOTATIONS.iter().filter_map(|key| self.annotations.as_ref()?.get(*key).cloned()).collect()
    }
}

/// Gives at least one.
fn for_this_platform(index: Index) -> Result<Vec<Descriptor>> {
    let fits = |entry: &Descriptor| entry.platform.as_ref().is_none_or(|platform| platform.name() == PLATFORM);
    let (fitting, others): (Vec<_>, Vec<_>) = index.manifests.unwrap_or_default().into_iter().partition(fits);
    match others.iter().find_map(|entry| entry.platform.as_ref()) {
        _ if !fitting.is_empty() => Ok(fitting),
        Some(other) => bail!("it is for {}; get the image for {PLATFORM}", quoted(other.name())),
        None => bail!("it holds no image"),
    }
}

/// Each candidate has a digest and its names.
fn choose<T>(mut candidates: Vec<(String, Vec<String>, T)>, tag: Option<&str>) -> Result<T> {
    let all = candidates.iter().flat_map(|(digest, names, _)| names.last().or(Some(digest)));
    let all = all.take(20).map(quoted).collect::<Vec<_>>().join(", ");
    if let Some(tag) = tag {
        let is_it =
            |name: &String| name.strip_suffix(tag).is_some_and(|start| start.is_empty() || start.ends_with(['/', ':']));
        candidates.retain(|(digest, names, _)| digest == tag || names.iter().any(is_it));
    }
    match (candidates.iter().map(|(digest, ..)| digest).collect::<HashSet<_>>().len(), tag) {
        (1, _) => Ok(candidates.swap_remove(0).2),
        (0, None) => bail!("it holds no image"),
        (0, Some(tag)) => bail!("it has no image called {}; give --tag one of {all}", quoted(tag)),
        _ => bail!("it holds several images; give --tag one of {all}"),
    }
}

fn blob_path(digest: &str) -> Result<PathBuf> {
    let digits = digest.strip_prefix(digest::PREFIX).filter(|digits| crate::parse_digest(digits).is_ok());
    Ok(Path::new("blobs/sha256").join(digits.with_context(|| format!("{} is not a SHA-256 digest", quoted(digest)))?))
}

fn blob<T: DeserializeOwned>(files: &Rootfs, digest: &str) -> Result<T> {
    checked(files, &blob_path(digest)?, digest)
}

fn checked<T: DeserializeOwned>(files: &Rootfs, path: &Path, expected: &str) -> Result<T> {
    let bytes = file(files, path)?.read().with_context(|| format!("cannot read {}", quoted(path)))?;
    if digest::of(&bytes) != expected {
        bail!("{} does not match its digest; get the image again", quoted(path));
    }
    parse(path, &bytes)
}

fn file(files: &Rootfs, path: &Path) -> Result<Contents> {
    match files.find(path) {
        Some(Node { kind: Kind::File(contents), .. }) => Ok(contents.clone()),
        _ => bail!("it lacks {}; get the whole image for {PLATFORM}", quoted(path)),
    }
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| anyhow!("{} is malformed ({error}); get the image again", quoted(path)))
}
