//! Where a quote comes from: a file that holds it or a certificate, or a TLS server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use occlum_cli::quoted;
use occlum_evidence::{Certificate, Fields, Policy, Quote, read_file};

use crate::server::Server;

pub const PEM_LABEL: &str = "CERTIFICATE";

/// A SEQUENCE whose length takes a few bytes. No quote and no text starts like that.
fn is_der(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x81..=0x83, ..])
}

#[derive(clap::Args)]
pub struct Input {
    /// A quote, in binary or hexadecimal, or a certificate, in PEM or DER; - is standard input
    #[arg(required_unless_present = "connect", conflicts_with = "connect")]
    file: Option<PathBuf>,

    /// Take the certificate of this TLS server, which must prove that it holds the key
    #[arg(long, value_name = "HOST[:PORT]")]
    connect: Option<Server>,

    /// How long the server may take
    #[arg(long, value_name = "SECONDS", default_value_t = 30, conflicts_with = "file")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub enum Evidence {
    Quote(Quote),
    Certificate(Certificate),
}

impl Input {
    pub fn read(&self) -> Result<Evidence> {
        match (&self.file, &self.connect) {
            (Some(path), _) => read(path),
            (None, Some(server)) => {
                let der = server.certificate(Duration::from_secs(self.timeout.into()))?;
                Certificate::parse(der).map(Evidence::Certificate).with_context(|| server.to_string())
            }
            (None, None) => unreachable!("clap requires one"),
        }
    }
}

fn read(path: &Path) -> Result<Evidence> {
    let bytes = unwrap_text(read_file(path)?).with_context(|| quoted(path))?;
    if is_der(&bytes) {
        return Certificate::parse(bytes).map(Evidence::Certificate).with_context(|| quoted(path));
    }
    Quote::parse(bytes).map(Evidence::Quote).map_err(|error| {
        anyhow!(
            "{} is not an SGX quote: {error}; give one from /dev/attestation/quote, or a certificate in PEM or DER",
            quoted(path)
        )
    })
}

/// Undoes PEM or hexadecimal. Of several certificates the first counts, since that is the server's own in a chain.
fn unwrap_text(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // A quote in binary has Intel's certificates in it, as PEM.
    if text.contains('\0') {
        return Ok(bytes);
    }
    if !text.contains("-----BEGIN") {
        let digits: String = text.split_whitespace().collect();
        return Ok(hex::decode(digits.strip_prefix("0x").unwrap_or(&digits)).unwrap_or(bytes));
    }
    let blocks = pem::parse_many(text.as_bytes()).map_err(|error| anyhow!("the PEM is damaged ({error})"))?;
    match (blocks.iter().find(|block| block.tag() == PEM_LABEL), blocks.first()) {
        (Some(certificate), _) => Ok(certificate.contents().to_vec()),
        (None, Some(other)) => bail!("it holds a {:?}; give the certificate", other.tag()),
        (None, None) => bail!("the PEM is cut short; copy it up to the line -----END {PEM_LABEL}-----"),
    }
}

impl Evidence {
    pub fn quote(&self) -> &Quote {
        match self {
            Self::Quote(quote) => quote,
            Self::Certificate(certificate) => &certificate.quote,
        }
    }

    pub fn fields(&self) -> Fields {
        match self {
            Self::Quote(quote) => quote.fields(),
            Self::Certificate(certificate) => certificate.fields(),
        }
    }

    pub fn check(&self, policy: &Policy) -> Result<Fields> {
        match self {
            Self::Quote(quote) => policy.check(quote),
            Self::Certificate(certificate) => policy.check_certificate(certificate),
        }
    }
}
