//! The binary files in `build/`. Each opens with a line that gives its kind and the version of its format.
//! Only their owner can read them, since the configuration holds the default key.

use std::fs;
use std::path::Path;

use anyhow::Result;
use occlum_abi::Config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files::{self, PathContext, if_exists};

pub trait Record: Serialize + DeserializeOwned {
    /// Changes whenever the encoding does.
    const HEADER: &[u8];

    /// Gives `None` for a file that is absent, damaged or of another version: a build replaces any of them.
    fn load(path: &Path) -> Result<Option<Self>> {
        let bytes = if_exists(fs::read(path)).cannot("read", path)?.unwrap_or_default();
        Ok(bytes.strip_prefix(Self::HEADER).and_then(occlum_abi::decode))
    }

    fn store(&self, path: &Path) -> Result<()> {
        files::replace_private(path, &[Self::HEADER, &occlum_abi::encode(self)].concat())
    }
}

impl Record for Config {
    const HEADER: &[u8] = b"occlum-config v3\n";
}
