//! The user's own store of translations, and of the verifier's verdicts on them, which all instances share.
//!
//! Whoever can write to it can have any code signed. So it must be the user's alone, and only debug builds use it. It
//! only saves time: whatever goes wrong with it is a miss.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest as _, Sha256};

use crate::manifest::Digest;

/// Beyond this the translations that were used longest ago are removed.
const MAX_BYTES: u64 = 4 << 30;

pub struct UserCache(PathBuf);

impl UserCache {
    pub fn open() -> Option<Self> {
        let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
        let directory = base.join("occlum/translations");
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).ok()?;
        let status = fs::metadata(&directory).ok()?;
        (status.uid() == rustix::process::geteuid().as_raw() && status.mode() & 0o077 == 0).then_some(Self(directory))
    }

    /// For `OCCLUM_VERIFY_CACHE`.
    pub fn verdicts(&self) -> PathBuf {
        self.0.join("verdicts")
    }

    /// A file holds a translation and then its digest, so one that a crash has cut short is made again.
    pub fn translation(&self, key: &Digest) -> Option<Vec<u8>> {
        let path = self.0.join(hex::encode(key));
        let mut bytes = fs::read(&path).ok()?;
        let digest = bytes.split_off(bytes.len().checked_sub(size_of::<Digest>())?);
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (Sha256::digest(&bytes)[..] == digest).then_some(bytes)
    }

    pub fn keep_translation(&self, key: &Digest, translation: &Path) {
        let keep = || -> io::Result<()> {
            let (bytes, mut new) = (fs::read(translation)?, tempfile::NamedTempFile::new_in(&self.0)?);
            new.write_all(&bytes)?;
            new.write_all(&Sha256::digest(&bytes))?;
            new.persist(self.0.join(hex::encode(key)))?;
            Ok(())
        };
        let _ = keep();
    }

    pub fn trim(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let described =
            entries.filter_map(|entry| Some((entry.metadata().ok().filter(|it| it.is_file())?, entry.path())));
        let mut files: Vec<_> = described.collect();
        files.sort_by_key(|(status, _)| status.mtime());
        let mut total = 0;
        for (status, path) in files.into_iter().rev() {
            total += status.len();
            if total > MAX_BYTES {
                let _ = fs::remove_file(path);
            }
        }
    }
}
