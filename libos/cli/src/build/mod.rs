//! `occlum build`: verifies and signs the programs, encrypts the image, and measures and signs the enclave.
//!
//! The same settings, files and keys give the same bytes. The volume is at most read. A build that is refused leaves
//! the last one as it was. The configuration is removed before anything else changes and written last, so an
//! interrupted build never leaves files that do not match.

mod data;
mod guards;
pub mod mode;
pub mod progress;
mod sign;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use occlum_abi::layout::CONFIG_SIZE;
use occlum_abi::{Config, MountKind, Seal};
use occlum_fs_tools::ImageOptions;
use sha2::{Digest as _, Sha256};
use tempfile::TempPath;

use self::data::Data;
use self::mode::{Choice, SgxMode};
use self::sign::{RULES_VERSION, Signer};
use crate::built::KeyFiles;
use crate::files::{PathContext, if_exists};
use crate::instance::{Access, IMAGE_DIRECTORY, Instance, SETTINGS_FILE};
use crate::keys::{self, ImageKey, Key};
use crate::manifest::{Digest, Manifest, Stamp, Tree, shown_path};
use crate::record::Record;
use crate::settings::Settings;
use crate::signature::Enclave;
use crate::text::{counted, quoted};

#[derive(clap::Args)]
pub struct Options {
    /// Encrypt under the owner's key in this file; `occlum run` then needs it too
    #[arg(long, value_name = "FILE")]
    image_key: Option<PathBuf>,

    /// Sign the enclave with this RSA-3072 key, whose exponent is 3 [default: keys/enclave.pem, made on first use]
    #[arg(long, value_name = "FILE")]
    sign_key: Option<PathBuf>,

    /// Build for SGX hardware or for the simulator [default: $SGX_MODE, or else HW if this machine has SGX]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    sgx_mode: Option<SgxMode>,

    /// Verify every program again and rewrite the image, even if nothing has changed
    #[arg(short, long)]
    force: bool,
}

pub fn build(instance: &Instance, options: &Options) -> Result<()> {
    let _lock = instance.lock_build(Access::Write)?;
    if !instance.image_directory().is_dir() {
        bail!(
            "there is no directory {IMAGE_DIRECTORY}/; create it and put programs in {IMAGE_DIRECTORY}/bin, or if this \
             is a package, build where it was made"
        );
    }
    let settings_bytes = fs::read(instance.settings_file()).cannot("read", Path::new(SETTINGS_FILE))?;
    let settings_digest = Sha256::digest(&settings_bytes).into();
    let settings = Settings::parse(&settings_bytes)?;
    let image_key = ImageKey::load(instance, options.image_key.as_deref())?;
    let choice = Choice::new(options.sgx_mode)?;
    let verifier_key = keys::verifier_public_key(&instance.verifier_key_file())?;
    let config = config_without_image(&settings, verifier_key, &image_key, choice.mode)?;
    let data = Data::find(instance, &image_key, options.image_key.as_deref())?;
    data.check_key(&config)?;
    let signing_key = keys::signing_key(instance, options.sign_key.as_deref())?;

    let earlier = if options.force { None } else { Manifest::load(&instance.manifest_file())? };
    if earlier.as_ref().is_none_or(|earlier| earlier.settings != settings_digest) {
        warn_about(instance, &settings);
    }
    let tree = scan(instance, earlier.as_ref())?;
    let signer = Signer::new(instance, verifier_key);
    signer.sign_all(&tree, options.force)?;
    let config = guards::configure(config, settings.pool, &tree, &signer)?;

    let recipe = recipe(&image_key, &verifier_key, &settings);
    let (image_root, new_image) = match earlier {
        Some(earlier) if earlier.recipe == recipe && earlier.tree.is(&tree) && image_is_intact(instance, &earlier) => {
            (earlier.image_root, None)
        }
        _ => write_image(instance, &tree, &signer, &image_key, &settings).map(|(root, file)| (root, Some(file)))?,
    };
    let config = Config { image_root, ..config };
    let enclave = Enclave::read()?;
    let signature = signing_key.sign(enclave.blueprint(&config)?.sigstruct(&config));
    data.check_seal(&Seal::new(&config, signature.enclavehash, signing_key.mrsigner(), Default::default()))?;

    if_exists(fs::remove_file(instance.config_file())).cannot("remove", &instance.config_file())?;
    match new_image {
        Some(file) => install_image(instance, file, &tree, &image_key)?,
        None => eprintln!("The image is up to date"),
    }
    let image_file = Stamp::from(&fs::metadata(instance.image_file()).cannot("read", &instance.image_file())?);
    Manifest { settings: settings_digest, recipe, image_file, image_root, tree }.store(&instance.manifest_file())?;
    KeyFiles::new(options.image_key.iter().chain(&options.sign_key)).store(&instance.key_list_file())?;
    enclave.store_signature(instance, &config, &signature)?;
    config.store(&instance.config_file())?;
    choice.announce(&config);
    Ok(())
}

fn warn_about(instance: &Instance, settings: &Settings) {
    if !settings.unused.is_empty() {
        eprintln!("occlum: note: these settings have no effect here: {}", settings.unused.join(", "));
    }
    for target in settings.on_volume.iter().map(|target| shown_path(Path::new(&target[1..]))) {
        if !instance.root().join(&target).is_dir() {
            eprintln!("occlum: note: create the directory {}, which stands in for a mount", quoted(target));
        }
    }
    for mount in &settings.mounts {
        if let MountKind::Hostfs { source } = &mount.kind
            && !instance.root().join(source).is_dir()
        {
            eprintln!("occlum: note: {} is not a directory; create it before you run", quoted(source));
        }
    }
}

fn scan(instance: &Instance, earlier: Option<&Manifest>) -> Result<Tree> {
    let nothing = Tree::default();
    let earlier = earlier.map_or(&nothing, |manifest| &manifest.tree);
    Tree::scan(&instance.image_directory(), earlier, &progress::bytes_without_total("Reading image/"))
}

/// The digest of all that the image depends on apart from its files.
fn recipe(image_key: &ImageKey, verifier_key: &Key, settings: &Settings) -> Digest {
    let versions = (env!("CARGO_PKG_VERSION"), RULES_VERSION);
    Sha256::digest(occlum_abi::encode(&(versions, image_key.measured(), verifier_key, &settings.image_only))).into()
}

fn image_is_intact(instance: &Instance, manifest: &Manifest) -> bool {
    fs::metadata(instance.image_file()).is_ok_and(|metadata| Stamp::from(&metadata) == manifest.image_file)
}

/// Writes an image beside the last one, and gives its root and its file.
fn write_image(
    instance: &Instance,
    tree: &Tree,
    signer: &Signer,
    image_key: &ImageKey,
    settings: &Settings,
) -> Result<(Digest, TempPath)> {
    let path = instance.image_file().with_extension("new");
    let file = TempPath::try_from_path(&path).cannot("use", &path)?;
    let progress = progress::bytes("Encrypting", tree.size());
    let options = ImageOptions {
        image_only: &settings.image_only,
        contents: &|name| Some(signer.signed_copy(tree.get(name)?.program()?)),
        progress: &|bytes| progress.inc(bytes),
    };
    let source = instance.image_directory();
    let root = occlum_fs_tools::build_image(&source, &file, &image_key.key, options)?;
    progress.finish_and_clear();
    if let Some(change) = tree.first_change(&source)? {
        bail!("{} {} during the build; run `occlum build` again", quoted(change.path), change.how);
    }
    Ok((root, file))
}

fn install_image(instance: &Instance, file: TempPath, tree: &Tree, image_key: &ImageKey) -> Result<()> {
    file.persist(instance.image_file()).map_err(|failure| failure.error).cannot("write", &instance.image_file())?;
    eprintln!(
        "Encrypted {} ({}) under {}",
        counted(tree.entries().len(), "file"),
        BinaryBytes(tree.size()),
        if image_key.is_owners { "the owner's key" } else { "the default key, which lies in keys/" }
    );
    Ok(())
}

/// The configuration, but for the image's root. Settings that do not fit are thus refused before anything is replaced.
pub fn config_without_image(
    settings: &Settings,
    verifier_key: Key,
    image_key: &ImageKey,
    mode: SgxMode,
) -> Result<Config> {
    let config = Config {
        pool: None,
        verifier_key,
        image_root: Digest::default(),
        image_key: image_key.measured(),
        cpus: settings.cpus,
        memory_limit: settings.memory_limit,
        max_threads: settings.max_threads,
        stack_size: settings.stack_size,
        entry_points: settings.entry_points.clone(),
        env: settings.env.clone(),
        untrusted_env: settings.untrusted_env.clone(),
        mounts: settings.mounts.clone(),
        simulated: mode == SgxMode::Simulation,
        product_id: settings.product_id,
        version: settings.version,
        debuggable: settings.debuggable,
        sealing: settings.sealing,
        allow_exec: settings.allow_exec.unwrap_or(settings.debuggable),
        loopback: settings.loopback(settings.debuggable),
    };
    let size = occlum_abi::encode(&config).len() as u64;
    if size > CONFIG_SIZE {
        bail!(
            "{SETTINGS_FILE} holds {} of settings, and the limit is {}; move long values into files in the image",
            BinaryBytes(size),
            BinaryBytes(CONFIG_SIZE)
        );
    }
    Ok(config)
}
