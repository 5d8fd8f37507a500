//! `occlum print`: the built enclave's identity.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result, bail};

use crate::built::Built;
use crate::instance::Instance;
use crate::signature::Enclave;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Item {
    /// The measurement of the LibOS, the settings, the verifier's key and the image
    Mrenclave,
    /// The digest of the key that signed the enclave
    Mrsigner,
    /// All that is measured, in the SGXS format, for other SGX tools
    Sgxs,
}

pub fn print(instance: &Instance, item: Item) -> Result<()> {
    let built = Built::open(instance)?;
    let mut output = BufWriter::new(io::stdout().lock());
    let written = match item {
        Item::Mrenclave => writeln!(output, "{}", hex::encode(built.signature.enclavehash)),
        Item::Mrsigner => writeln!(output, "{}", hex::encode(occlum_sign::mrsigner(&built.signature))),
        Item::Sgxs if io::stdout().is_terminal() => bail!("SGXS is binary; add `> enclave.sgxs`"),
        Item::Sgxs => Enclave::read()?.blueprint(&built.config)?.write_sgxs(&mut output),
    };
    written.and_then(|()| output.flush()).context("cannot write to standard output")
}
