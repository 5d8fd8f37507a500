//! An instance: the directory that holds one application's settings, files, keys and data.
//!
//! Everything in `build/` follows from `Occlum.json`, `image/` and `keys/`. A build never changes the data in the
//! state directory, which is `run/` unless the operator names another.

use std::env;
use std::fs::{self, File, FileType, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use occlum_fs_tools::atomic::Transaction;

use crate::files::{PathContext, if_exists};
use crate::text::quoted;

pub const SETTINGS_FILE: &str = "Occlum.json";
pub const IMAGE_DIRECTORY: &str = "image";
/// In the image.
pub const RESOLV_CONF: &str = "etc/resolv.conf";
pub const STATE_VARIABLE: &str = "OCCLUM_STATE_DIR";
const OWN_STATE: &str = "run";

/// The value of --state-dir.
pub static STATE_OPTION: OnceLock<PathBuf> = OnceLock::new();

const MAX_SETTINGS: u64 = 1 << 20;
const SETTINGS_TEMPLATE: &str = include_str!("settings/template.json");
pub const IMAGE_SKELETON: [&str; 8] = ["bin", "dev", "etc", "lib", "proc", "root", "sys", "tmp"];
pub const IMAGE_FILES: [(&str, &str); 3] = [
    ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Instance {
    root: PathBuf,
    state: PathBuf,
}

impl Instance {
    /// The instance that holds the current directory.
    pub fn current() -> Result<Self> {
        let directory = env::current_dir().context("cannot find the current directory")?;
        match directory.ancestors().find(|ancestor| ancestor.join(SETTINGS_FILE).exists()) {
            Some(root) => Self::at(root).with_chosen_state()?.checked().inspect(crate::storage::wait_for_mounts),
            None => bail!(
                "not in an instance (no {SETTINGS_FILE} here or above); cd into one, or make one with `occlum new DIR`"
            ),
        }
    }

    fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), state: root.join(OWN_STATE) }
    }

    fn with_chosen_state(self) -> Result<Self> {
        let variable = || env::var_os(STATE_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let Some(chosen) = STATE_OPTION.get().cloned().or_else(variable) else { return Ok(self) };
        let state = path::absolute(&chosen).cannot("use", &chosen)?;
        let existing = state.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
        if !existing.is_dir() {
            bail!("{} is not a directory; choose another state directory", quoted(existing));
        }
        if self.image_directory().canonicalize().is_ok_and(|image| existing.starts_with(image)) {
            bail!("{} lies in {IMAGE_DIRECTORY}/; choose another state directory", quoted(chosen));
        }
        Ok(Self { state, ..self })
    }

    /// Opening a FIFO would wait for ever, and reading a device might never end.
    fn checked(self) -> Result<Self> {
        let own = [self.settings_file(), self.volume_file(), self.packaged_data_file(), self.service_log_file()];
        let keys = [self.verifier_key_file(), self.signing_key_file(), self.image_key_file(), self.default_key_file()];
        let built = [self.image_file(), self.config_file(), self.signature_file(), self.manifest_file()];
        let others = [self.checked_file(), self.key_list_file(), self.simulated_cpu_key_file(), self.volume_log_file()];
        let mut paths = [own, keys, built, others].into_iter().flatten();
        // A log may be sent to /dev/null.
        let is_wrong =
            |path: &Path, kind: FileType| !(kind.is_file() || kind.is_char_device() && path == self.service_log_file());
        match paths.find(|path| path.metadata().is_ok_and(|metadata| is_wrong(path, metadata.file_type()))) {
            Some(path) => bail!("{} is not a regular file; replace or remove it", self.shown(&path)),
            None => Ok(self),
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
        let instance = Self::at(root);
        if instance.settings_file().exists() {
            bail!("this is already an instance; edit {SETTINGS_FILE} and {IMAGE_DIRECTORY}/, then run `occlum build`");
        }
        instance.add_missing_files().cannot("make an instance in", root).map(|()| instance)
    }

    fn add_missing_files(&self) -> io::Result<()> {
        let root = path::absolute(&self.root)?;
        let image = root.join(IMAGE_DIRECTORY);
        let mut transaction = Transaction::default();
        let mut directories: Vec<_> = image.ancestors().map(Path::to_owned).collect();
        directories.reverse();
        for directory in directories.into_iter().chain(IMAGE_SKELETON.map(|name| image.join(name))) {
            if !directory.exists() {
                fs::create_dir_all(transaction.stage(&directory)?)?;
            }
        }
        let own_files =
            [(".gitignore", "/build/\n/keys/\n/run/\n/*.tar.gz\n/*.oci.tar\n"), (SETTINGS_FILE, SETTINGS_TEMPLATE)];
        let image_files = IMAGE_FILES.map(|(name, contents)| (image.join(name), contents));
        for (path, contents) in image_files.into_iter().chain(own_files.map(|(name, text)| (root.join(name), text))) {
            if path.symlink_metadata().is_err() {
                fs::write(transaction.stage(&path)?, contents)?;
            }
        }
        transaction.commit()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// How messages name one of its files.
    pub fn shown(&self, path: &Path) -> String {
        quoted(path.strip_prefix(&self.root).unwrap_or(path))
    }

    /// Holds all that a run writes.
    pub fn state_directory(&self) -> &Path {
        &self.state
    }

    pub fn has_own_state(&self) -> bool {
        self.state == self.root.join(OWN_STATE)
    }

    pub fn settings_file(&self) -> PathBuf {
        self.root.join(SETTINGS_FILE)
    }

    pub fn read_settings(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read =
            File::open(self.settings_file()).and_then(|file| file.take(MAX_SETTINGS + 1).read_to_end(&mut bytes));
        if read.cannot("read", Path::new(SETTINGS_FILE))? as u64 > MAX_SETTINGS {
            bail!("{SETTINGS_FILE} is larger than 1 MiB; move long values into files in the image");
        }
        Ok(bytes)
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
    pub fn image_key_file(&self) -> PathBuf {
        self.root.join("keys/image.key")
    }

    /// The key that an earlier release used in its place, and put in its packages.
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
        self.state.join("volume")
    }

    pub fn has_data(&self) -> bool {
        self.volume_file().metadata().is_ok_and(|metadata| metadata.len() > 0)
    }

    pub fn volume_log_file(&self) -> PathBuf {
        self.volume_file().with_extension("log")
    }

    /// The backup that a package brings. It has a name of its own, so that unpacking it replaces no volume.
    pub fn packaged_data_file(&self) -> PathBuf {
        self.root.join("run/packaged-data")
    }

    pub fn service_log_file(&self) -> PathBuf {
        self.state.join("service.log")
    }

    /// The secret from which the simulator derives the volume's sealing key. It belongs with the volume.
    pub fn simulated_cpu_key_file(&self) -> PathBuf {
        self.state.join("simulated-cpu.key")
    }
}
