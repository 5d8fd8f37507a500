//! `occlum key`: puts the keys shield, and TLS keys for it, into an instance.

mod image;
pub mod private;
mod settings;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail};

use self::private::PrivateKey;
use crate::files::{self, PathContext, if_exists};
use crate::instance::{IMAGE_DIRECTORY, Instance, SETTINGS_FILE};
use crate::rootfs::Draft;
use crate::text::quoted;

/// As in shields/keys/keys.h.
const MAX_NAME: usize = 64;

/// Keep TLS keys in a shield, where the programs that use them cannot read them
#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Put a private key into the keys shield, and make the handle file that programs read in its place
    #[command(after_help = "\
Examples:
  occlum key import ~/site.key       # then, for nginx: ssl_certificate_key /etc/occlum-keys/site.pem;
  openssl pkey -in encrypted.key | occlum key import - --name site")]
    Import {
        /// An RSA, ECDSA or Ed25519 key, in PEM or DER; - is standard input
        #[arg(value_name = "FILE")]
        file: PathBuf,

        /// What to call the key [default: the file's name without its extension]
        #[arg(long, value_parser = parse_name)]
        name: Option<String>,

        /// Replace another key of that name
        #[arg(long)]
        replace: bool,
    },

    /// Install or update the keys shield, for keys that are provisioned or made inside with occlum-key
    #[command(after_help = "\
Example:
  occlum key install --name site && occlum build
  occlum run /usr/bin/occlum-key generate site
  occlum run /usr/bin/occlum-key csr site www.example.org > site.csr")]
    Install {
        /// Also make the handle file for a key of this name; may be given several times
        #[arg(long, value_parser = parse_name)]
        name: Vec<String>,

        /// Let the shield make attested certificates, which takes /dev/attestation from ordinary programs
        #[arg(long)]
        attestation: bool,
    },
}

pub fn execute(instance: &Instance, options: &Options) -> Result<()> {
    match &options.command {
        Command::Import { file, name, replace } => import(instance, file, name.as_deref(), *replace),
        Command::Install { name: names, attestation } => {
            let mut draft = Draft::open(instance)?;
            names.iter().try_for_each(|name| image::add_handle(&mut draft.tree, name))?;
            install(instance, draft, *attestation)?;
            eprintln!("Installed the keys shield, and /{} to manage it from inside.", image::TOOL);
            for name in names {
                eprintln!("Programs name the key {name} as /{}", image::handle_path(name));
            }
            eprintln!("Next, run `occlum build`.");
            Ok(())
        }
    }
}

fn import(instance: &Instance, file: &Path, name: Option<&str>, replace: bool) -> Result<()> {
    let is_input = file == Path::new("-");
    let bytes = match is_input {
        true => files::read_secret_from(io::stdin(), private::MAX_FILE_SIZE + 1),
        false => files::read_secret(file, private::MAX_FILE_SIZE + 1),
    };
    let bytes = bytes.cannot("read", file)?;
    let shown = if is_input { "standard input".into() } else { quoted(file) };
    let key = PrivateKey::parse(&bytes).map_err(|problem| anyhow!("{shown} {problem}"))?;
    let stem = || parse_name(file.file_stem()?.to_str()?).ok();
    let name = name.map(str::to_owned).or_else(stem).context("the key needs a name; add --name, as in --name site")?;

    let mut draft = Draft::open(instance)?;
    image::add_key(&mut draft.tree, &name, &key, replace)?;
    image::add_handle(&mut draft.tree, &name)?;
    keep_keys_from_git(instance, &mut draft)?;
    install(instance, draft, false)?;
    eprintln!("Imported the {} key {name} into the keys shield.", key.kind);
    eprintln!("Give programs its handle file in place of the key, and then run `occlum build`. For nginx:");
    eprintln!("    ssl_certificate_key /{};", image::handle_path(&name));
    Ok(())
}

/// Adds the shield to the draft and to the settings, and commits all of it.
fn install(instance: &Instance, mut draft: Draft, attestation: bool) -> Result<()> {
    image::add_shield(&mut draft.tree)?;
    let has_provider = image::add_providers(&mut draft.tree)?;
    let old = instance.read_settings()?;
    if let Some(new) = settings::edit(&old, attestation, has_provider)? {
        rewrite(&mut draft, &instance.settings_file(), new.as_bytes()).cannot("write", Path::new(SETTINGS_FILE))?;
    }
    draft.commit()?;
    if !has_provider {
        eprintln!(
            "occlum: note: {IMAGE_DIRECTORY}/ has no libcrypto.so.3 that can load the provider; once it has, run \
             `occlum key install`. A static program links libocclum-keys.a instead"
        );
    }
    Ok(())
}

fn keep_keys_from_git(instance: &Instance, draft: &mut Draft) -> Result<()> {
    let (path, pattern) = (instance.root().join(".gitignore"), format!("/{IMAGE_DIRECTORY}/{}", image::key_path("*")));
    let mut lines = if_exists(fs::read(&path)).cannot("read", &path)?.unwrap_or_default();
    if String::from_utf8_lossy(&lines).lines().any(|line| line == pattern) {
        return Ok(());
    }
    if lines.last().is_some_and(|last| *last != b'\n') {
        lines.push(b'\n');
    }
    lines.extend([pattern.as_bytes(), b"\n"].concat());
    rewrite(draft, &path, &lines).cannot("write", &path)
}

/// Keeps the file's mode, and any link that leads to it.
fn rewrite(draft: &mut Draft, path: &Path, contents: &[u8]) -> io::Result<()> {
    let old = if_exists(path.canonicalize())?;
    let staged = draft.transaction.stage(old.as_deref().unwrap_or(path))?;
    if let Some(old) = old {
        fs::copy(old, &staged)?;
    }
    fs::write(staged, contents)
}

fn parse_name(name: &str) -> Result<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_plain || !(1..=MAX_NAME).contains(&name.len()) || name.starts_with(['.', '-']) {
        bail!("use 1 to {MAX_NAME} letters, digits, dots, hyphens and underscores, with no dot or hyphen first");
    }
    Ok(name.into())
}
