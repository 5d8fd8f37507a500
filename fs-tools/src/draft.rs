//! The files of an image, opened for editing with the enclave's rules.
//!
//! An image is built from its source directory, so a change made anywhere else would vanish at the next build. Each
//! commit therefore writes what changed back to that directory, all at once, and leaves the rest of it alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use occlum_cryptfs::{Attr, FileSystem, MemoryFs, ROOT};

use crate::exporter::{Exporter, set_mode_and_times};
use crate::paths::below;
use crate::{Mounted, Transfer, import, system_time, walk};

pub struct ImageDraft {
    fs: MemoryFs,
    source_dir: PathBuf,
    /// Each path as it was when the source directory last matched it.
    saved: BTreeMap<PathBuf, Attr>,
}

impl ImageDraft {
    pub fn load(source_dir: &Path, progress: &dyn Fn(u64)) -> Result<Self> {
        let mut fs = MemoryFs::new(Box::new(system_time), None);
        import(&mut fs, &source_dir.join("."), Path::new("/"), Transfer { protection: None, progress })?;
        let saved = list(&mut fs)?;
        Ok(Self { fs, source_dir: source_dir.to_owned(), saved })
    }
}

fn list(fs: &mut MemoryFs) -> Result<BTreeMap<PathBuf, Attr>> {
    walk(fs, ROOT).into_iter().skip(1).map(|(path, attr)| Ok((path, attr?))).collect()
}

/// Whether all that lies below `path`, which is `name` in the image, is among the `known` files.
fn holds_only(known: &BTreeMap<PathBuf, Attr>, path: &Path, name: &Path) -> bool {
    let is_known = |entry: fs::DirEntry| {
        let name = name.join(entry.file_name());
        known.contains_key(&name) && holds_only(known, &entry.path(), &name)
    };
    path.is_symlink() || fs::read_dir(path).into_iter().flatten().flatten().all(is_known)
}

impl Mounted for ImageDraft {
    fn files(&mut self) -> &mut dyn FileSystem {
        &mut self.fs
    }

    fn commit(&mut self) -> Result<()> {
        let present = list(&mut self.fs)?;
        let cannot_save = |path: &Path| format!("cannot save {}", path.display());
        let mut exporter = Exporter::new(&mut self.fs, Transfer::PLAIN);
        for (name, old) in &self.saved {
            let (path, new) = (below(&self.source_dir, name), present.get(name));
            if new.is_some_and(|new| new.is_dir() == old.is_dir()) {
                continue;
            }
            if holds_only(&self.saved, &path, name) {
                exporter.transaction.remove(&path).with_context(|| cannot_save(&path))?;
            } else {
                ensure!(new.is_none(), "{}: files were added to it from outside the mount", cannot_save(&path));
            }
        }
        let changed: Vec<_> = present.iter().filter(|(path, attr)| self.saved.get(*path) != Some(attr)).collect();
        for (path, attr) in &changed {
            let path = below(&self.source_dir, path);
            exporter.copy(attr, &path).with_context(|| cannot_save(&path))?;
        }
        exporter.commit().with_context(|| cannot_save(&self.source_dir))?;
        for (path, attr) in changed.iter().rev().filter(|(_, attr)| attr.is_dir()) {
            let path = below(&self.source_dir, path);
            set_mode_and_times(&path, attr).with_context(|| cannot_save(&path))?;
        }
        if !changed.is_empty() {
            rustix::fs::syncfs(fs::File::open(&self.source_dir)?).with_context(|| cannot_save(&self.source_dir))?;
        }
        self.saved = present;
        Ok(())
    }
}
