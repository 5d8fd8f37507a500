//! `occlum build`: verifies and signs the objects, encrypts the image, and measures and signs the enclave.
//!
//! The same settings, files and keys give the same bytes. The results replace the last build's together, so a build
//! that is refused or interrupted leaves that one as it was. The volume is only read, but for its move from a default
//! key.

mod data;
mod guards;
pub mod headers;
mod libraries;
pub mod mode;
mod objects;
pub mod owners;
mod policy;
pub mod progress;
mod secrets;
mod shields;
mod sign;
mod translate;
mod user_cache;
mod wrpkru;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::BinaryBytes;
use occlum_abi::layout::CONFIG_SIZE;
use occlum_abi::{Config, MountKind, Seal};
use occlum_fs_tools::atomic::{self, NewFile, Transaction};
use occlum_fs_tools::{ImageOptions, SourceDateEpoch, Translation};
use sha2::{Digest as _, Sha256};

use self::data::Data;
use self::mode::{Choice, SgxMode};
use self::objects::{Object, Objects, Role};
use self::owners::Owners;
use self::secrets::Secrets;
use self::sign::{RULES_VERSION, Signer};
use crate::built::KeyFiles;
use crate::files::PathContext;
use crate::instance::{Access, IMAGE_DIRECTORY, Instance, RESOLV_CONF, SETTINGS_FILE};
use crate::keys::{self, ImageKey, Key, rekey};
use crate::manifest::{Digest, Manifest, Stamp, Tree, shown_path};
use crate::record::Record;
use crate::settings::{LEAST_STACK, Settings};
use crate::signature::{self, Enclave};
use crate::text::{counted, quoted};

#[derive(clap::Args)]
pub struct Options {
    /// Encrypt under this key, which other commands then need too [default: keys/image.key, made on first use]
    #[arg(long, value_name = "FILE")]
    image_key: Option<PathBuf>,

    /// Sign the enclave with this RSA-3072 key, whose exponent is 3 [default: keys/enclave.pem, made on first use]
    #[arg(long, value_name = "FILE")]
    sign_key: Option<PathBuf>,

    /// Build for SGX hardware or for the simulator [default: $SGX_MODE, or else HW if this machine has SGX]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    sgx_mode: Option<SgxMode>,

    /// Build a debug enclave, whose memory the host can read and which runs any program
    #[arg(long)]
    debug: bool,

    /// Verify every program and shared object again and rewrite the image, even if nothing has changed
    #[arg(short, long)]
    force: bool,
}

pub fn build(instance: &Instance, options: &Options) -> Result<()> {
    let lock = instance.lock_build(Access::Write)?;
    if !instance.image_directory().is_dir() {
        bail!(
            "there is no directory {IMAGE_DIRECTORY}/; create it and put programs in {IMAGE_DIRECTORY}/bin, or if this \
             is a package, build where it was made"
        );
    }
    atomic::clean_up_on_signals()?;
    let settings_bytes = instance.read_settings()?;
    let settings_digest = Sha256::digest(&settings_bytes).into();
    let settings = Settings::parse(&settings_bytes)?;
    let choice = Choice::new(options.sgx_mode)?;
    let image_key = ImageKey::choose(instance, options.image_key.as_deref())?;
    let debuggable = options.debug || settings.debuggable.unwrap_or(choice.mode == SgxMode::Simulation);
    let config = Config {
        image_key: occlum_abi::ImageKey::Secret { id: image_key.id() },
        command: policy::command(instance, &settings)?,
        entry_points: policy::entry_points(instance, &settings, debuggable)?,
        users: policy::users(instance, &settings, debuggable)?,
        ..bare_config(&settings, choice.mode, debuggable)
    };
    check_size(&config)?;
    let data = Data::find(instance, &image_key)?;
    data.check_key(config.simulated)?;
    let signing_key = keys::signing_key(instance, options.sign_key.as_deref())?;
    image_key.keep(instance)?;
    let verifier_key = keys::verifier_public_key(instance, &signing_key, &image_key.key)?;

    let earlier = if options.force { None } else { Manifest::load(&instance.manifest_file())? };
    if earlier.as_ref().is_none_or(|earlier| earlier.settings != settings_digest) {
        warn_about(instance, &settings);
    }
    let tree = scan(instance, earlier.as_ref())?;
    let owners = Owners::of_build(instance, &tree)?;
    let mut objects = objects::find(instance, &tree)?;
    let config = shields::configure(config, instance, &settings, &tree, &objects)?;
    let unmet = libraries::complete(instance, &tree, &settings.env, &mut objects)?;
    translate::plan(&tree, &settings, debuggable, &mut objects)?;
    let recipe = recipe(&image_key, &verifier_key, &settings, &objects)?;
    let earlier = earlier.filter(|earlier| earlier.recipe == recipe);
    let has_same_signer =
        signature::read(instance)?.is_some_and(|it| occlum_sign::mrsigner(&it) == signing_key.mrsigner());
    let searched = earlier.as_ref().filter(|_| has_same_signer).map(|earlier| &earlier.tree);
    Secrets::new(instance, &image_key, signing_key.mrsigner(), verifier_key).check(&settings_bytes, &tree, searched)?;
    let signer = Signer::sign_all(instance, verifier_key, &objects, options.force)?;
    let config = guards::configure(config, settings.pool, &objects, &signer)?;
    unmet.note();

    let (image_root, new_image) = match earlier {
        Some(earlier) if earlier.tree.is(&tree) && image_is_intact(instance, &earlier) => (earlier.image_root, None),
        _ => {
            let (root, new) = write_image(instance, &tree, &owners, &objects, &signer, &image_key.key, &settings)?;
            (root, Some(new))
        }
    };
    let spells_wrpkru = config.pool.is_none() && wrpkru::report(&objects, &signer)?;
    let config = Config { verifier_key, image_root, spells_wrpkru, ..config };
    let enclave = Enclave::read()?;
    let signature = enclave.sign(&config, &signing_key)?;
    data.check_seal(&Seal::new(&config, signature.enclavehash, signing_key.mrsigner(), Default::default()))?;

    let (image, summary) = match &new_image {
        Some(new) => {
            let (files, size) = (counted(tree.entries().len(), "file"), BinaryBytes(tree.size()));
            let key = image_key.file.as_ref().map_or("keys/image.key".into(), quoted);
            (new.file().metadata(), format!("Encrypted {files} ({size}) under {key}"))
        }
        None => (fs::metadata(instance.image_file()), "The image is up to date".into()),
    };
    let image_file = Stamp::from(&image.cannot("read", &instance.image_file())?);
    let manifest = Manifest { settings: settings_digest, recipe, image_file, image_root, tree };
    let key_files = KeyFiles::new(options.image_key.iter().chain(&options.sign_key));
    let mut results: Vec<_> =
        new_image.into_iter().chain(enclave.staged_signature(instance, &config, &signature)?).collect();
    results.push(manifest.staged(&instance.manifest_file())?);
    results.push(key_files.staged(&instance.key_list_file())?);
    results.push(config.staged(&instance.config_file())?);

    rekey::retire_default_key(instance, &image_key)?;
    install(&lock, results).cannot("write to", &instance.build_directory())?;
    signer.prune();
    let libraries = added(&objects).filter(|(path, _)| *path != translate::runtime_path());
    let added: Vec<_> = libraries.map(|(path, _)| quoted(Path::new("/").join(path))).collect();
    if !added.is_empty() {
        eprintln!("Added from the toolchain: {}", added.join(", "));
    }
    eprintln!("{summary}");
    choice.announce(&config);
    Ok(())
}

fn install(lock: &File, results: Vec<NewFile>) -> io::Result<()> {
    let mut transaction = Transaction::default();
    transaction.hold(lock)?;
    results.into_iter().try_for_each(|new| transaction.add(new))?;
    transaction.commit()
}

/// Writes the last build's files again, as a public image under `key`. The caller has found that build up to date.
pub fn image_under(instance: &Instance, config: &Config, key: &Key) -> Result<(Digest, NewFile)> {
    let manifest = Manifest::load(&instance.manifest_file())?.context("build/ is damaged; run `occlum build`")?;
    let settings = Settings::parse(&instance.read_settings()?)?;
    shields::check_public(instance, config, &manifest.tree)?;
    let mut objects = objects::find(instance, &manifest.tree)?;
    libraries::complete(instance, &manifest.tree, &settings.env, &mut objects)?;
    translate::plan(&manifest.tree, &settings, config.debuggable, &mut objects)?;
    let signer = Signer::sign_all(instance, config.verifier_key, &objects, false)?;
    write_image(
        instance,
        &manifest.tree,
        &Owners::of_build(instance, &manifest.tree)?,
        &objects,
        &signer,
        key,
        &settings,
    )
}

fn added(objects: &Objects) -> impl Iterator<Item = (&Path, &Object)> {
    objects.iter().filter(|(_, object)| object.role == Role::Added).map(|(path, object)| (path.as_path(), object))
}

/// Gives an image that names no name servers those of the host on which it runs.
fn resolver_link(tree: &Tree) -> Option<(&'static Path, &'static Path)> {
    let path = Path::new(RESOLV_CONF);
    let is_free = tree.resolve(path).is_some_and(|place| place == path) && tree.get(path).is_none();
    is_free.then_some((path, Path::new("/proc/net/pnp")))
}

fn warn_about(instance: &Instance, settings: &Settings) {
    if !settings.unused.is_empty() {
        eprintln!("occlum: note: these settings have no effect here: {}", settings.unused.join(", "));
    }
    if !settings.raised.is_empty() {
        eprintln!(
            "occlum: note: as in the original Occlum, these are raised to 16 GiB and 4096 threads: {}; they hold as \
             written once its other keys are gone from resource_limits",
            settings.raised.join(", ")
        );
    }
    if settings.stack_size < LEAST_STACK {
        eprintln!("occlum: note: process.default_stack_size is raised to {}, the least", BinaryBytes(LEAST_STACK));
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

/// The digest of all that the image depends on apart from the files of `image/`.
fn recipe(image_key: &ImageKey, verifier_key: &Key, settings: &Settings, objects: &Objects) -> Result<Digest> {
    let versions = (env!("CARGO_PKG_VERSION"), Config::HEADER, RULES_VERSION);
    let SourceDateEpoch(latest) = SourceDateEpoch::from_environment()?;
    let made = objects.iter().filter(|(_, object)| matches!(object.role, Role::Added | Role::Foreign));
    let added: Vec<_> = made.map(|(path, object)| (path.as_os_str(), object.recipe())).collect();
    let inputs = (versions, image_key.id(), verifier_key, &settings.image_only, latest, added);
    Ok(Sha256::digest(occlum_abi::encode(&inputs)).into())
}

fn image_is_intact(instance: &Instance, manifest: &Manifest) -> bool {
    fs::metadata(instance.image_file())
        .is_ok_and(|metadata| Stamp::from(&metadata).has_same_contents(&manifest.image_file))
}

/// Writes an image that has no name yet, and gives its root and its file.
fn write_image(
    instance: &Instance,
    tree: &Tree,
    owners: &Owners,
    objects: &Objects,
    signer: &Signer,
    key: &Key,
    settings: &Settings,
) -> Result<(Digest, NewFile)> {
    let new = NewFile::create(&instance.image_file(), 0o666).cannot("write", &instance.image_file())?;
    let foreign = objects.iter().filter(|(_, object)| object.role == Role::Foreign);
    let translations: Vec<_> = foreign
        .filter_map(|(original, object)| {
            Some(Translation { original, digest: object.digest, contents: signer.signed_copy(object)? })
        })
        .collect();
    let translated = translations.iter().filter_map(|it| fs::metadata(&it.contents).ok()).map(|status| status.len());
    let progress = progress::bytes("Encrypting", tree.size() + translated.sum::<u64>());
    let added: Vec<_> = added(objects).filter_map(|(path, object)| Some((path, signer.signed_copy(object)?))).collect();
    let link = resolver_link(tree);
    let options = ImageOptions {
        image_only: &settings.image_only,
        contents: &|name| signer.signed_copy(objects.get(name).filter(|object| object.role != Role::Foreign)?),
        added: &added,
        translations: &translations,
        links: link.as_slice(),
        owner: &|name| owners.of(name),
        progress: &|bytes| progress.inc(bytes),
    };
    let source = instance.image_directory();
    let root = occlum_fs_tools::write_image(&source, new.file(), key, options)?;
    progress.finish_and_clear();
    if let Some(change) = tree.first_change(&source)? {
        bail!("{} {} during the build; run `occlum build` again", quoted(change.path), change.how);
    }
    Ok((root, new))
}

/// The configuration of an enclave that has no image and no keys, and runs nothing.
pub fn bare_config(settings: &Settings, mode: SgxMode, debuggable: bool) -> Config {
    Config {
        pool: None,
        verifier_key: Key::default(),
        image_root: Digest::default(),
        image_key: occlum_abi::ImageKey::Secret { id: Key::default() },
        cpus: settings.cpus,
        memory_limit: settings.memory_limit,
        max_threads: settings.max_threads,
        stack_size: settings.stack_size,
        command: None,
        entry_points: Vec::new(),
        env: settings.env.clone(),
        untrusted_env: settings.untrusted_env.clone(),
        mounts: settings.mounts.clone(),
        simulated: mode == SgxMode::Simulation,
        product_id: settings.product_id,
        version: settings.version,
        debuggable,
        sealing: settings.sealing,
        allow_exec: settings.allow_exec.unwrap_or(debuggable),
        users: Some(Vec::new()),
        loopback: settings.loopback(debuggable),
        spells_wrpkru: false,
        shields: Vec::new(),
        secrets: Vec::new(),
    }
}

fn check_size(config: &Config) -> Result<()> {
    let size = occlum_abi::encode(config).len() as u64;
    if size > CONFIG_SIZE {
        bail!(
            "{SETTINGS_FILE} holds {} of settings, and the limit is {}; move long values into files in the image",
            BinaryBytes(size),
            BinaryBytes(CONFIG_SIZE)
        );
    }
    Ok(())
}
