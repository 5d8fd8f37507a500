//! `occlum package`: an archive of a built instance, with the command and the LibOS that run it.
//!
//! The archive is made from a fixed list of files, so nothing in `keys/` and no stray file can get into it.

mod archive;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use occlum_abi::{Config, ImageKey, MountKind};
use sha2::{Digest as _, Sha256};

use self::archive::Member;
use crate::built::Built;
use crate::files::{PathContext, if_exists};
use crate::installation;
use crate::instance::{Access, IMAGE_DIRECTORY, Instance};
use crate::manifest::{Contents, Digest, Manifest, shown_path};
use crate::record::Record;
use crate::text::quoted;

const EXTENSION: &str = ".tar.gz";
/// What some commands start, and no plain run needs.
const OPTIONAL_PROGRAMS: [&str; 2] = ["occlum-quote", "occlum-debug"];

/// Make an archive that runs the built instance on another machine, and holds no private key
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  occlum package
  occlum package ~/app-1.2.tar.gz

Then, on the other machine:
  tar xf app.tar.gz && cd app && bin/occlum run /bin/hello")]
pub struct Options {
    /// The archive to write, whose one directory has the same name [default: the instance's name, in the instance]
    #[arg(value_name = "NAME.tar.gz")]
    archive: Option<PathBuf>,

    /// Include the volume, with all that programs have written
    #[arg(long)]
    with_data: bool,

    /// The original Occlum packages a debug enclave only with this.
    #[arg(long, hide = true)]
    debug: bool,
}

pub fn package(instance: &Instance, options: &Options) -> Result<()> {
    let _build = instance.lock_build(Access::Read)?;
    let config = Built::open(instance)?.config;
    check_image_holds_no_key(instance)?;
    let (archive, name) = destination(instance, options.archive.as_deref())?;
    let _volume = options.with_data.then(|| lock_data(instance, &config)).transpose()?;
    let members = members(instance, options.with_data)?;
    let size = archive::write(&archive, &name, members).cannot("write", &archive)?;
    eprintln!(
        "Wrote {} ({}). Unpack it, and use `bin/occlum run` in {}.",
        quoted(&archive),
        BinaryBytes(size),
        quoted(name)
    );
    describe(instance, &config, options.with_data);
    Ok(())
}

/// The programs lie as in an installation, and the rest as in an instance.
fn members(instance: &Instance, with_data: bool) -> Result<Vec<Member>> {
    let occlum = installation::this_program()?;
    let mut members = vec![
        Member::program(Path::new("bin/occlum"), &occlum)?,
        Member::file(Path::new("lib/occlum/enclave"), 0o644, &installation::enclave()?)?,
    ];
    for name in OPTIONAL_PROGRAMS.iter().filter(|name| occlum.with_file_name(name).exists()) {
        members.push(Member::program(&Path::new("bin").join(name), &occlum.with_file_name(name))?);
    }
    let built = [instance.settings_file(), instance.config_file(), instance.signature_file(), instance.image_file()];
    let data = with_data.then(|| (instance.volume_file(), 0o600));
    for (path, mode) in built.map(|path| (path, 0o644)).into_iter().chain(data) {
        members.push(Member::file(path.strip_prefix(instance.root())?, mode, &path)?);
    }
    Ok(members)
}

/// The archive's path, and the name of the directory in it.
fn destination(instance: &Instance, given: Option<&Path>) -> Result<(PathBuf, OsString)> {
    let own_name = instance.root().file_name().unwrap_or(OsStr::new("instance"));
    let is_directory = |path: &Path| path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.file_name().is_none();
    let mut path = match given {
        None if std::env::current_dir().is_ok_and(|current| current == instance.root()) => own_name.into(),
        None => instance.root().join(own_name),
        Some(directory) if is_directory(directory) => directory.join(own_name),
        Some(path) => path.to_owned(),
    };
    if !path.as_os_str().as_encoded_bytes().ends_with(EXTENSION.as_bytes()) {
        path.as_mut_os_string().push(EXTENSION);
    }
    let directory = path::absolute(&path)?.with_file_name("");
    if fs::canonicalize(&directory).cannot("write to", &directory)?.starts_with(instance.image_directory()) {
        bail!("{} would lie in {IMAGE_DIRECTORY}/, and become part of the next build; put it elsewhere", quoted(path));
    }
    let name =
        path.with_extension("").file_stem().filter(|name| !name.as_encoded_bytes().starts_with(b".")).map(Into::into);
    Ok((path, name.unwrap_or_else(|| own_name.to_owned())))
}

/// A copy of the whole instance into its own image is an easy slip, and would ship the keys inside `build/image`.
fn check_image_holds_no_key(instance: &Instance) -> Result<()> {
    let Some(manifest) = Manifest::load(&instance.manifest_file())? else { return Ok(()) };
    for key_file in [instance.verifier_key_file(), instance.signing_key_file(), instance.simulated_cpu_key_file()] {
        let Some(key) = if_exists(fs::read(&key_file)).cannot("read", &key_file)? else { continue };
        let key: Digest = Sha256::digest(key).into();
        for (path, entry) in manifest.tree.entries() {
            if matches!(entry.contents, Contents::File { digest, .. } if digest == key) {
                bail!(
                    "{} is a copy of the private key {}; remove it and run `occlum build`",
                    quoted(shown_path(path)),
                    quoted(key_file.strip_prefix(instance.root())?)
                );
            }
        }
    }
    Ok(())
}

/// Keeps runs away from the volume while the result lives.
fn lock_data(instance: &Instance, config: &Config) -> Result<File> {
    if !config.image_key_opens_volume() {
        bail!("the volume of a production build that has no owner's key opens only on this machine; drop --with-data");
    }
    let volume = instance.volume_file();
    if !volume.exists() {
        bail!("this instance has no data yet; drop --with-data");
    }
    occlum_fs_tools::lock_volume(&volume)
}

/// Says what the archive keeps secret, and what the other machine needs.
fn describe(instance: &Instance, config: &Config, with_data: bool) {
    let contents = if with_data { "the image and the data" } else { "the image" };
    match config.image_key {
        ImageKey::Owner { .. } => eprintln!(
            "It holds no key. The owner's key keeps {contents} secret, but not the settings; a run needs --image-key \
             or --await-key."
        ),
        ImageKey::Default(_) => eprintln!(
            "It holds no signing key, but is not secret: build/config has the default key, with which anyone can read \
             {contents}{}. For secrecy, build with --image-key.",
            if config.image_key_opens_volume() { ", and any volume of this instance that they get" } else { "" }
        ),
    }
    if config.simulated {
        eprintln!("It is built for simulation, which does not hide memory from the host; see --sgx-mode.");
    } else if config.debuggable {
        eprintln!("The host can read a debug enclave's memory: for production, set metadata.debuggable to false.");
    }
    if !with_data && instance.volume_file().exists() {
        eprintln!("It starts with an empty volume; --with-data includes this one.");
    }
    for mount in &config.mounts {
        if let MountKind::Hostfs { source } = &mount.kind
            && Path::new(source) != Path::new(".")
        {
            eprintln!(
                "The other machine needs the directory {}, which is mounted at {}.",
                quoted(source),
                mount.target
            );
        }
    }
}
