//! The `mount` list of `Occlum.json`.

use std::path::Path;

use anyhow::Result;
use occlum_abi::layout::ENCLAVE_SIZE;
use occlum_abi::{Mount, MountKind, PAGE};

use super::{Settings, absolute_path};
use crate::document::{Node, Object};
use crate::text::nearest;

const KEYS: &[&str] = &["target", "type", "source", "options"];
/// Mounts that the original Occlum lists, and that every instance has here: a type and a target.
const BUILT_IN: [(&str, &str); 4] = [("unionfs", "/"), ("sefs", "/"), ("procfs", "/proc"), ("devfs", "/dev")];
/// The original allows each of these on a mount of any type.
const ORIGINAL_OPTIONS: &[&str] =
    &["layers", "MAC", "integrity_only", "temporary", "cache_size", "disk_size", "autokey_policy", "index"];
const NOT_ON_VOLUME: [&str; 3] = ["/tmp", "/dev", "/proc"];

impl Settings {
    pub(super) fn read_mount(&mut self, node: &Node) -> Result<()> {
        let entry = node.object(KEYS)?;
        let (target_node, type_node) = (entry.require("target")?, entry.require("type")?);
        let target = absolute_path(&target_node)?;
        if let Some(directory) = self.reserved().find(|directory| Path::new(&target).starts_with(directory)) {
            return Err(target_node.error(format_args!(
                "lies in {directory}, which is kept for shields or secrets; choose another target"
            )));
        }
        let (kind, options) = match type_node.string()? {
            "tmpfs" | "ramfs" => self.read_tmpfs(&entry)?,
            "hostfs" => self.read_hostfs(&entry)?,
            name if BUILT_IN.contains(&(name, &target)) => {
                original_options(&entry, target == "/")?;
                self.unused.push(format!("{} ({name})", node.name()));
                return Ok(());
            }
            name @ ("sefs" | "ext2" | "unionfs") => match original_options(&entry, false)? {
                Some(options) if options.flag("temporary")? => (MountKind::Tmpfs { size_limit: None }, None),
                _ => return self.leave_to_volume(node, name, target),
            },
            "procfs" => return Err(target_node.expected("\"/proc\" for procfs")),
            "devfs" => return Err(target_node.expected("\"/dev\" for devfs")),
            name => {
                let known = ["tmpfs", "hostfs", "ramfs", "sefs", "ext2", "unionfs", "procfs", "devfs"];
                return Err(match nearest(name, known) {
                    Some(known) => type_node.error(format_args!("cannot be {name:?}; did you mean {known:?}?")),
                    None => type_node.expected("\"tmpfs\" or \"hostfs\""),
                });
            }
        };
        if target == "/" {
            return Err(target_node.expected("a directory below the root"));
        }
        if self.mounts.iter().any(|mount| mount.target == target) {
            return Err(target_node.error(format_args!("is {target}, like an earlier one; keep one of the two")));
        }
        let read_only = options.map_or(Ok(false), |options| options.flag("read_only"))?;
        self.mounts.push(Mount { target, kind, read_only });
        Ok(())
    }

    /// An encrypted, persistent mount is needless wherever the volume is the same, and must not vanish anywhere else.
    fn leave_to_volume(&mut self, node: &Node, type_name: &str, target: String) -> Result<()> {
        let holds_target = |directory: &&str| Path::new(&target).starts_with(Path::new("/").join(directory));
        if let Some(name) = self.image_only.iter().map(String::as_str).find(holds_target) {
            return Err(node.error(format_args!(
                "lies in /{name}, which is read-only; choose another target, or set image_only to a list without it"
            )));
        }
        let mounted = self.mounts.iter().map(|mount| mount.target.as_str());
        if let Some(directory) = mounted.chain(NOT_ON_VOLUME).find(holds_target) {
            return Err(
                node.error(format_args!("lies in {directory}, which is not on the volume; choose another target"))
            );
        }
        self.unused.push(format!("{} ({type_name}: {target} is on the volume)", node.name()));
        self.on_volume.push(target);
        Ok(())
    }

    fn read_tmpfs<'a>(&mut self, entry: &Object<'a>) -> Result<(MountKind, Option<Object<'a>>)> {
        if let Some(source) = entry.get("source") {
            return Err(source.error("has no meaning for tmpfs; remove it, or use the type \"hostfs\""));
        }
        let options = self.read_options(entry, &["read_only", "size"])?;
        let size = options.as_ref().and_then(|options| options.get("size"));
        Ok((MountKind::Tmpfs { size_limit: size.map(|node| node.size(PAGE, ENCLAVE_SIZE)).transpose()? }, options))
    }

    fn read_hostfs<'a>(&mut self, entry: &Object<'a>) -> Result<(MountKind, Option<Object<'a>>)> {
        let source = entry.require("source")?;
        if source.string()?.is_empty() {
            return Err(source.expected("a directory of the host"));
        }
        let options = self.read_options(entry, &["read_only"])?;
        if let Some(options) = &options
            && options.flag("temporary")?
        {
            return Err(options.require("temporary")?.error("cannot hide or discard the host's files; use \"tmpfs\""));
        }
        Ok((MountKind::Hostfs { source: source.string()?.to_owned() }, options))
    }

    fn read_options<'a>(&mut self, entry: &Object<'a>, keys: &[&str]) -> Result<Option<Object<'a>>> {
        let Some(node) = entry.get("options") else { return Ok(None) };
        original_protection(&node.object(&[keys, ORIGINAL_OPTIONS].concat())?, false)?;
        self.open(&node, keys, ORIGINAL_OPTIONS).map(Some)
    }
}

/// Reads the options of one of the original's own file systems, and checks the keys of its layers.
fn original_options<'a>(entry: &Object<'a>, is_root: bool) -> Result<Option<Object<'a>>> {
    let Some(node) = entry.get("options") else { return Ok(None) };
    let options = node.object(ORIGINAL_OPTIONS)?;
    original_protection(&options, is_root)?;
    Ok(Some(options))
}

/// Refuses the options that ask for a protection which the mount would not have. The root's image is authenticated by
/// its measured digest, and an empty `MAC` is how the original asks for that.
fn original_protection(options: &Object, is_root: bool) -> Result<()> {
    const FIX: &str = "remove it, put those files in image/, and list their directory in image_only";
    if let Some(node) = options.get("MAC").filter(|node| !node.string().is_ok_and(str::is_empty)) {
        return Err(node.error(format_args!("cannot be checked, as no file system of the original is read; {FIX}")));
    }
    if options.flag("integrity_only")? && !is_root {
        return Err(options
            .require("integrity_only")?
            .error(format_args!("would protect nothing on this mount; {FIX}")));
    }
    if let Some(node) = options.get("autokey_policy") {
        return Err(node.error("does not choose the volume's key here; remove it, and set metadata.sealing"));
    }
    options.list("layers", |layer| original_options(&layer.object(KEYS)?, is_root)).map(drop)
}
