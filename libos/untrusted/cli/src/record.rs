//! The binary files in `build/`. Each opens with a line that gives its kind and the version of its format.
//! Only their owner can read them, since some name the image's files or the user's own.

use std::fs;
use std::path::Path;

use anyhow::Result;
use occlum_abi::Config;
use occlum_abi::layout::CONFIG_SIZE;
use occlum_fs_tools::atomic::NewFile;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files::{self, PathContext, if_exists};

pub trait Record: Serialize + DeserializeOwned {
    /// Changes whenever the encoding does.
    const HEADER: &[u8];

    /// No file that a build has written is larger.
    const MAX_SIZE: u64 = 512 << 20;

    /// Gives `None` for a file that is absent, damaged or of another version: a build replaces any of them.
    fn load(path: &Path) -> Result<Option<Self>> {
        let metadata = if_exists(path.metadata()).cannot("read", path)?;
        if !metadata.is_some_and(|metadata| metadata.is_file() && metadata.len() <= Self::MAX_SIZE) {
            return Ok(None);
        }
        Ok(fs::read(path).cannot("read", path)?.strip_prefix(Self::HEADER).and_then(occlum_abi::decode))
    }

    fn to_bytes(&self) -> Vec<u8> {
        [Self::HEADER, &occlum_abi::encode(self)].concat()
    }

    /// The file, not yet in place.
    fn staged(&self, path: &Path) -> Result<NewFile> {
        files::staged(path, &self.to_bytes(), 0o600).cannot("write", path)
    }
}

impl Record for Config {
    const HEADER: &[u8] = b"occlum-config v6\n";
    const MAX_SIZE: u64 = 2 * CONFIG_SIZE;
}
