//! `occlum print`: the built enclave's identity.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use occlum_abi::{Config, ImageKey};
use serde_json::{Value, json};

use crate::built::Built;
use crate::instance::Instance;
use crate::record::Record;
use crate::signature::Enclave;
use crate::text::quoted;
use crate::untrusted;

/// Print the built enclave's identity
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  occlum print mrenclave
  occlum print mrsigner
  occlum print grants
  occlum print config --config app/build/config        # what a package's enclave would do
  occlum print mrenclave --config app/build/config     # its measurement, with this installation's LibOS")]
pub struct Options {
    item: Item,

    /// Work from this build/config alone, with no instance and no key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Item {
    /// The measurement of the LibOS, the settings, the verifier's key and the image
    Mrenclave,
    /// The digest of the key that signed the enclave
    Mrsigner,
    /// The configuration that is measured, as JSON
    Config,
    /// What it asks of the host, and the flags that grant that under --untrusted
    Grants,
    /// All that is measured, in the SGXS format, for other SGX tools
    Sgxs,
}

pub fn print(options: &Options) -> Result<()> {
    let (config, signature) = match &options.config {
        None => Built::open(&Instance::current()?).map(|built| (built.config, Some(built.signature)))?,
        Some(file) => match Config::load(file)? {
            Some(config) => (config, None),
            None => {
                bail!("{} is not a build/config of this version of occlum; use the one that built it", quoted(file))
            }
        },
    };
    match (options.item, signature) {
        (Item::Mrenclave, _) => println!("{}", hex::encode(Enclave::read()?.blueprint(&config)?.measure())),
        (Item::Mrsigner, Some(signature)) => println!("{}", hex::encode(occlum_sign::mrsigner(&signature))),
        (Item::Mrsigner, None) => bail!("a configuration does not name its signer; drop --config"),
        (Item::Config, _) => println!("{:#}", to_json(&config)?),
        (Item::Grants, _) => {
            let root = match &options.config {
                Some(file) => path::absolute(file)?.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned(),
                None => Instance::current()?.root().to_owned(),
            };
            println!("{}", untrusted::describe(&root, &config)?);
        }
        (Item::Sgxs, _) if io::stdout().is_terminal() => bail!("SGXS is binary; add `> enclave.sgxs`"),
        (Item::Sgxs, _) => {
            let mut output = BufWriter::new(io::stdout().lock());
            let written = Enclave::read()?.blueprint(&config)?.write_sgxs(&mut output);
            written.and_then(|()| output.flush()).context("cannot write to standard output")?;
        }
    }
    Ok(())
}

fn to_json(config: &Config) -> Result<Value> {
    let mut value = serde_json::to_value(config)?;
    value["verifier_key"] = hex::encode(config.verifier_key).into();
    value["image_root"] = hex::encode(config.image_root).into();
    value["image_key"] = match config.image_key {
        ImageKey::Secret { id } => json!({ "id": hex::encode(id) }),
        ImageKey::Public { key, owner } => json!({ "public": hex::encode(key), "owner_id": owner.map(hex::encode) }),
    };
    Ok(value)
}
