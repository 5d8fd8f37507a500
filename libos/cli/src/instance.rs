//! An instance: the directory that holds one application's settings, files, keys and data.
//!
//! Everything in `build/` follows from `Occlum.json`, `image/` and `keys/`. A build never writes to `run/`.

use std::env;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::files::{self, PathContext, if_exists};
use crate::text::quoted;

pub const SETTINGS_FILE: &str = "Occlum.json";
pub const IMAGE_DIRECTORY: &str = "image";

const SETTINGS_TEMPLATE: &str = include_str!("settings/template.json");
pub const IMAGE_SKELETON: [&str; 7] = ["bin", "dev", "etc", "lib", "proc", "root", "tmp"];
pub const IMAGE_FILES: [(&str, &str); 3] = [
    ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
    ("etc/group", "root:x:0:\n"),
    ("etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Instance {
    root: PathBuf,
}

impl Instance {
    /// The instance that holds the current directory.
    pub fn current() -> Result<Self> {
        let directory = env::current_dir().context("cannot find the current directory")?;
        match directory.ancestors().find(|ancestor| ancestor.join(SETTINGS_FILE).exists()) {
            Some(root) => {
                let instance = Self { root: root.to_owned() };
                crate::storage::wait_for_mounts(&instance);
                Ok(instance)
            }
            None => bail!(
                "not in an instance (no {SETTINGS_FILE} here or above); cd into one, or make one with `occlum new DIR`"
            ),
        }
    }

    /// Makes an instance in a directory that is new or empty.
    pub fn create(root: &Path) -> Result<Self> {
        if if_exists(fs::read_dir(root)).cannot("use", root)?.is_some_and(|mut entries| entries.next().is_some()) {
            bail!("{} is not empty; choose another name, or run `occlum init` inside it", quoted(root));
        }
        Self::initialise(root)
    }

    /// Makes a directory an instance, and keeps every file that is already there.
    pub fn initialise(root: &Path) -> Result<Self> {
        let instance = Self { root: root.to_owned() };
        if instance.settings_file().exists() {
            bail!("this is already an instance; edit {SETTINGS_FILE} and {IMAGE_DIRECTORY}/, then run `occlum build`");
        }
        for name in IMAGE_SKELETON {
            let directory = instance.image_directory().join(name);
            fs::create_dir_all(&directory).cannot("create", &directory)?;
        }
        let image_files = IMAGE_FILES.map(|(name, contents)| (instance.image_directory().join(name), contents));
        let ignore_file = (root.join(".gitignore"), "/build/\n/keys/\n/run/\n/*.tar.gz\n");
        for (path, contents) in image_files.into_iter().chain([ignore_file]) {
            if path.symlink_metadata().is_err() {
                files::replace(&path, contents.as_bytes())?;
            }
        }
        files::replace(&instance.settings_file(), SETTINGS_TEMPLATE.as_bytes())?;
        Ok(instance)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn settings_file(&self) -> PathBuf {
        self.root.join(SETTINGS_FILE)
    }

    /// The user's files, from which the image is built.
    pub fn image_directory(&self) -> PathBuf {
        self.root.join(IMAGE_DIRECTORY)
    }

    /// The private key with which the verifier signs the programs that it accepts.
    pub fn verifier_key_file(&self) -> PathBuf {
        self.root.join("keys/verifier.pem")
    }

    /// The private key that signs the enclave, unless the build is given another.
    pub fn signing_key_file(&self) -> PathBuf {
        self.root.join("keys/enclave.pem")
    }

    /// The key of the image and the volume, unless the owner gives one.
    pub fn default_key_file(&self) -> PathBuf {
        self.root.join("keys/default-image.key")
    }

    pub fn build_directory(&self) -> PathBuf {
        self.root.join("build")
    }

    /// Keeps builds out of `build/` while the result lives. Waits for a build that is under way.
    pub fn lock_build(&self, access: Access) -> Result<File> {
        let directory = File::open(&self.root).cannot("open", &self.root)?;
        let attempt = if access == Access::Write { directory.try_lock() } else { directory.try_lock_shared() };
        if let Err(TryLockError::WouldBlock) = attempt {
            eprintln!("occlum: waiting for another occlum command in this instance");
        }
        let locked = if access == Access::Write { directory.lock() } else { directory.lock_shared() };
        locked.cannot("lock", &self.root).map(|()| directory)
    }

    /// The encrypted, read-only image.
    pub fn image_file(&self) -> PathBuf {
        self.build_directory().join("image")
    }

    /// The configuration that is measured with the enclave.
    pub fn config_file(&self) -> PathBuf {
        self.build_directory().join("config")
    }

    /// The enclave's `SIGSTRUCT`.
    pub fn signature_file(&self) -> PathBuf {
        self.build_directory().join("signature")
    }

    /// The record that the signature was found to match the enclave.
    pub fn checked_file(&self) -> PathBuf {
        self.build_directory().join("checked")
    }

    /// The record of what the last build was made from.
    pub fn manifest_file(&self) -> PathBuf {
        self.build_directory().join("manifest")
    }

    /// The record of the key files that the last build was given.
    pub fn key_list_file(&self) -> PathBuf {
        self.build_directory().join("key-files")
    }

    /// The cache of signed programs.
    pub fn signed_directory(&self) -> PathBuf {
        self.build_directory().join("signed")
    }

    /// The encrypted, writable volume.
    pub fn volume_file(&self) -> PathBuf {
        self.root.join("run/volume")
    }

    /// The secret from which the simulator derives the volume's sealing key. It belongs with the volume.
    pub fn simulated_cpu_key_file(&self) -> PathBuf {
        self.root.join("run/simulated-cpu.key")
    }
}
