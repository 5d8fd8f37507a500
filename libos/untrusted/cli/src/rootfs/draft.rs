//! Changes to an instance's `image/` that are made in memory, and then written as one transaction.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use occlum_fs_tools::atomic::{self, Transaction};

use super::spool::file_permissions;
use super::{Contents, Kind, Node, Rootfs, Spool};
use crate::accounts::Accounts;
use crate::build::owners::{OWNERS_FILE, Owners};
use crate::build::progress;
use crate::files::PathContext;
use crate::instance::{Access, IMAGE_DIRECTORY, Instance};
use crate::manifest::shown_path;

const OWNERS_HEADING: &str = "# Who owns each path, and all below it, in the enclave. Any other path is root's.\n";

pub struct Draft {
    /// What `image/` is to hold. It starts as what it does hold.
    pub tree: Rootfs,
    pub spool: Spool,
    /// For other changes that go with these.
    pub transaction: Transaction,
    before: Rootfs,
    directory: PathBuf,
}

impl Draft {
    /// Keeps builds out until it is dropped.
    pub fn open(instance: &Instance) -> Result<Self> {
        let (directory, shown) = (instance.image_directory(), Path::new(IMAGE_DIRECTORY));
        let mut transaction = Transaction::default();
        transaction.hold(&instance.lock_build(Access::Write)?)?;
        atomic::clean_up_on_signals()?;
        fs::create_dir_all(&directory).cannot("create", shown)?;
        let before = Rootfs::scan(&directory, false)?;
        let mut tree = before.clone();
        let owners = owners(&tree)?;
        tree.nodes.iter_mut().for_each(|(place, node)| node.owner = owners.of(place));
        Ok(Self { tree, spool: Spool::inside(&directory).cannot("write to", shown)?, transaction, before, directory })
    }

    /// Returns what `image/` now holds.
    pub fn commit(mut self) -> Result<Rootfs> {
        self.record_owners()?;
        let Self { tree, before, directory, mut transaction, spool: _spool } = self;
        for (place, old) in before.nodes() {
            if tree.at(place).is_none_or(|new| new.is_directory() != old.is_directory()) {
                transaction.remove(&directory.join(place)).cannot("remove", &shown_path(place))?;
            }
        }
        let progress = progress::count("Writing", tree.nodes.len());
        let mut remodelled = Vec::new();
        for (place, new) in progress.wrap_iter(tree.nodes()) {
            let path = directory.join(place);
            match before.at(place).filter(|old| old.kind == new.kind) {
                Some(old) if old.is_directory() && old.mode != new.mode => remodelled.push((path, new.mode)),
                Some(_) => {}
                None => transaction.stage(&path).and_then(|it| make(&it, new)).cannot("write", &shown_path(place))?,
            }
        }
        // What another user of the host put in /var/tmp, say, would be signed and built in.
        if tree.nodes().any(|(_, node)| !matches!(node.kind, Kind::Link(_)) && node.mode & 0o002 != 0) {
            let close =
                || fs::set_permissions(&directory, Permissions::from_mode(directory.metadata()?.mode() & 0o7700));
            close().cannot("protect", Path::new(IMAGE_DIRECTORY))?;
        }
        transaction.commit().cannot("write to", Path::new(IMAGE_DIRECTORY))?;
        for (path, mode) in remodelled {
            fs::set_permissions(&path, directory_permissions(mode)).cannot("change the mode of", &path)?;
        }
        Ok(tree)
    }

    /// Only adds lines, so that the user's own stay as they are.
    fn record_owners(&mut self) -> Result<()> {
        let mut owners = owners(&self.tree)?;
        let nodes = self.tree.nodes().filter(|(_, node)| !matches!(node.kind, Kind::Link(_)));
        let lines: String = nodes.filter_map(|(place, node)| owners.set(place, node.owner)).collect();
        if lines.is_empty() {
            return Ok(());
        }
        let old = self.tree.read(OWNERS_FILE)?;
        let old = crate::text::decode(&old).unwrap_or_default();
        let start = if old.is_empty() { OWNERS_HEADING } else { &old };
        self.tree.write(OWNERS_FILE, format!("{}\n{lines}", start.trim_end()))
    }
}

fn owners(tree: &Rootfs) -> Result<Owners> {
    Owners::parse(&tree.read(OWNERS_FILE)?, &Accounts::parse(|path| tree.text(path))?, |path| tree.resolve(path).ok())
}

/// Fails if anything is at `path`, so that it writes through no link even where the host ignores case.
fn make(path: &Path, node: &Node) -> io::Result<()> {
    match &node.kind {
        Kind::Directory => {
            fs::create_dir(path).and_then(|()| fs::set_permissions(path, directory_permissions(node.mode)))
        }
        Kind::Link(target) => symlink(target, path),
        Kind::File(Contents::OnDisk(source)) if fs::hard_link(source, path).is_ok() => Ok(()),
        Kind::File(contents) => {
            let mut file = File::create_new(path)?;
            io::copy(&mut contents.open()?, &mut file)?;
            if let Contents::OnDisk(source) = contents {
                file.set_modified(source.metadata()?.modified()?)?;
            }
            file.set_permissions(file_permissions(node.mode))
        }
    }
}

/// Its owner must be able to fill it and to empty it.
fn directory_permissions(mode: u32) -> Permissions {
    Permissions::from_mode(mode & 0o3777 | 0o700)
}
