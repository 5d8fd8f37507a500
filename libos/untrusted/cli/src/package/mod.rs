//! `occlum package`: an archive of a built instance, with the command and the LibOS that run it.
//!
//! The archive is made from a fixed list of files, so nothing in `keys/` and no stray file can get into it.

mod archive;
pub mod data;
mod oci;
mod public;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use occlum_abi::{Config, MountKind};

use self::archive::Member;
use crate::built::Built;
use crate::files::PathContext;
use crate::installation;
use crate::instance::{Access, IMAGE_DIRECTORY, Instance};
use crate::record::Record;
use crate::text::quoted;

const EXTENSION: &str = ".tar.gz";
const OCI_EXTENSION: &str = ".oci.tar";
/// What some commands start, and no plain run needs.
const OPTIONAL_PROGRAMS: [&str; 2] = ["occlum-quote", "occlum-debug"];

/// Make an archive that runs the built instance on another machine, and holds no private key
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  occlum package
  occlum package ~/app-1.2.tar.gz
  occlum package --public
  occlum package --oci --tag app:1.2 && docker load < app.oci.tar

Then, on the other machine:
  tar xf app.tar.gz && cd app && bin/occlum run --await-key 0.0.0.0:7433")]
pub struct Options {
    /// The archive to write, whose one directory has the same name [default: the instance's name, in the instance]
    #[arg(value_name = "NAME.tar.gz")]
    archive: Option<PathBuf>,

    /// Write a container image, NAME.oci.tar, which Docker, Podman and containerd load
    #[arg(long)]
    oci: bool,

    /// The container image's name [default: the archive's, with the tag latest]
    #[arg(long, value_name = "NAME[:TAG]", requires = "oci")]
    tag: Option<String>,

    /// Include the volume, with all that programs have written
    #[arg(long)]
    with_data: bool,

    /// Make a package that needs no key and whose image anyone can read, and print its measurement
    #[arg(long, conflicts_with = "with_data")]
    public: bool,

    /// The key of the volume: the one that opens it for --with-data, or that a run may add to it for --public
    #[arg(long, value_name = "FILE")]
    image_key: Option<PathBuf>,

    /// The key that signed the build [default: keys/enclave.pem]
    #[arg(long, value_name = "FILE", requires = "public")]
    sign_key: Option<PathBuf>,

    /// The original Occlum packages a debug enclave only with this.
    #[arg(long, hide = true)]
    debug: bool,
}

pub fn package(instance: &Instance, options: &Options) -> Result<()> {
    let _build = instance.lock_build(Access::Read)?;
    let mut built = Built::open(instance)?;
    let (archive, name) = destination(instance, options.archive.as_deref(), options.oci)?;
    let reference = oci::reference(options.tag.as_deref(), &name.to_string_lossy())?;
    if options.oci && built.config.command.is_none() && !built.config.allow_exec {
        bail!("a container would have nothing to start; set \"command\" in Occlum.json, and run `occlum build`");
    }
    if options.public {
        built = public::build(instance, built, options.image_key.as_deref(), options.sign_key.as_deref())?;
    }
    let (runtime, mut members) = (runtime()?, members(instance, &built)?);
    if options.with_data {
        let copy = data::copy(instance, &built, options.image_key.as_deref())?;
        members.push(Member::open_file(instance.packaged_data_file().strip_prefix(instance.root())?, 0o600, copy)?);
    }
    let (size, usage) = if options.oci {
        let size = oci::write(&archive, &reference, &built, [runtime, members])?;
        (size, format!("It loads as {reference}, and keeps its data in {}.", oci::STATE))
    } else {
        let size = archive::write(&archive, &name, runtime.into_iter().chain(members).collect());
        (size.cannot("write", &archive)?, format!("Unpack it, and use `bin/occlum run` in {}.", quoted(name)))
    };
    eprintln!("Wrote {} ({}). {usage}", quoted(&archive), BinaryBytes(size));
    describe(instance, &built.config, options.with_data);
    if options.public {
        println!("{}", hex::encode(built.signature.enclavehash));
    }
    Ok(())
}

/// They lie as in an installation.
fn runtime() -> Result<Vec<Member>> {
    let occlum = installation::this_program()?;
    let enclave = installation::enclave()?;
    let mut members = vec![
        Member::program(Path::new("bin/occlum"), &occlum)?,
        Member::file(Path::new("lib/occlum/enclave"), 0o644, &enclave)?,
        Member::file(Path::new("lib/occlum/NOTICES"), 0o644, &enclave.with_file_name("NOTICES"))?,
    ];
    for name in OPTIONAL_PROGRAMS.iter().filter(|name| occlum.with_file_name(name).exists()) {
        members.push(Member::program(&Path::new("bin").join(name), &occlum.with_file_name(name))?);
    }
    Ok(members)
}

/// They lie as in an instance.
fn members(instance: &Instance, built: &Built) -> Result<Vec<Member>> {
    let of_instance = |path: PathBuf| Member::file(path.strip_prefix(instance.root())?, 0o644, &path);
    Ok(vec![
        of_instance(instance.settings_file())?,
        of_instance(instance.config_file())?.holding(built.config.to_bytes()),
        of_instance(instance.signature_file())?.holding(AsRef::<[u8]>::as_ref(&*built.signature).to_vec()),
        Member::open_file(instance.image_file().strip_prefix(instance.root())?, 0o644, built.image.try_clone()?)?,
    ])
}

/// The archive's path, and the name of the directory in it.
fn destination(instance: &Instance, given: Option<&Path>, is_oci: bool) -> Result<(PathBuf, OsString)> {
    let own_name = instance.root().file_name().unwrap_or(OsStr::new("instance"));
    let is_directory = |path: &Path| path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.file_name().is_none();
    let mut path = match given {
        None if std::env::current_dir().is_ok_and(|current| current == instance.root()) => own_name.into(),
        None => instance.root().join(own_name),
        Some(directory) if is_directory(directory) => directory.join(own_name),
        Some(path) => path.to_owned(),
    };
    let (ending, extension) = if is_oci { (".tar", OCI_EXTENSION) } else { (EXTENSION, EXTENSION) };
    if !path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()) {
        path.as_mut_os_string().push(extension);
    }
    let directory = path::absolute(&path)?.with_file_name("");
    if fs::canonicalize(&directory).cannot("write to", &directory)?.starts_with(instance.image_directory()) {
        bail!("{} would lie in {IMAGE_DIRECTORY}/, and become part of the next build; put it elsewhere", quoted(path));
    }
    let stem = path.with_extension("");
    let name =
        if is_oci && stem.extension().is_none_or(|it| it != "oci") { stem.file_name() } else { stem.file_stem() };
    let name = name.filter(|name| !name.as_encoded_bytes().starts_with(b".")).map(Into::into);
    Ok((path, name.unwrap_or_else(|| own_name.to_owned())))
}

/// Says what the archive keeps secret, and what the other machine needs.
fn describe(instance: &Instance, config: &Config, with_data: bool) {
    let contents = if with_data { "the image and the data" } else { "the image" };
    match (config.is_public(), config.key_id()) {
        (false, _) => eprintln!(
            "It holds no key, and keeps {contents} secret, but not the settings. A run needs --image-key or --await-key."
        ),
        (true, Some(_)) => eprintln!(
            "It needs no key, so anyone can read its image. Its volume is sealed to the CPU: give one run the key, with \
             --image-key or --await-key, and that opens it too."
        ),
        (true, None) => eprintln!(
            "It needs no key, so anyone can read its image. Its volume lasts only as long as the CPU and this package; \
             --image-key names a key that a run may add to it."
        ),
    }
    if config.simulated {
        eprintln!("It is built for simulation, which does not hide memory from the host; see --sgx-mode.");
    } else if config.debuggable {
        eprintln!("The host can read a debug enclave's memory: for production, drop --debug and metadata.debuggable.");
    }
    if !with_data && !config.is_public() && instance.has_data() {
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
