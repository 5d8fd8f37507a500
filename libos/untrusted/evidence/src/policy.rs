//! What a quote must show: a machine that Intel vouches for, and the enclave that is expected.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail};
use chrono::{DateTime, NaiveDate, NaiveTime};
use dcap_qvl::QuoteCollateralV3;
use dcap_qvl::verify::QuoteVerifier;
use occlum_output::quoted;
use sgx_isa::Report;

use crate::certificate::Certificate;
use crate::quote::{Fields, Quote, fields};
use crate::read_file;

/// Intel's verdicts on a machine, apart from `UpToDate`, and `Revoked`, which is never accepted.
const STATUSES: [&str; 5] = [
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
];

/// The options of `occlum quote verify`, which are also those of the C library.
#[derive(clap::Args)]
pub struct Policy {
    #[command(flatten)]
    expected: Expected,

    #[command(flatten)]
    trust: Trust,

    /// Accept a simulated quote, which anyone can forge: for a rehearsal
    #[arg(long, conflicts_with = "collateral")]
    allow_simulated: bool,
}

impl Policy {
    /// Makes every check of a quote. Gives Intel's verdict on the machine.
    pub fn check(&self, quote: &Quote) -> Result<Fields> {
        let verdict = match (quote.is_simulated, self.allow_simulated) {
            (true, true) => fields([("status", "Simulated".into())]),
            _ => self.trust.check(quote)?,
        };
        self.expected.check(&quote.report)?;
        self.require_an_enclave()?;
        Ok(verdict)
    }

    /// The same for the quote in a certificate, which must also be valid now.
    pub fn check_certificate(&self, certificate: &Certificate) -> Result<Fields> {
        certificate.check_dates(self.trust.now()?)?;
        self.check(&certificate.quote)
    }

    pub fn require_an_enclave(&self) -> Result<()> {
        if self.expected.mrenclave.or(self.expected.mrsigner).is_none() {
            bail!(
                "anyone can get a quote for an enclave of their own; say which you expect, with --mrenclave or --mrsigner"
            );
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which machines to trust")]
pub struct Trust {
    /// Intel's signed statements on the machine, as dcap-qvl's JSON
    #[arg(long, value_name = "FILE")]
    collateral: Option<PathBuf>,

    /// Accept a machine that has this status, and not only UpToDate
    #[arg(long, value_name = "STATUS", value_parser = STATUSES, value_delimiter = ',')]
    allow_status: Vec<String>,

    /// Accept a debug enclave, whose memory the host can read
    #[arg(long)]
    allow_debug: bool,

    /// Judge as of this time, such as 2025-07-01 or 2025-07-01T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<u64>,

    /// Trust this root certificate, in DER, in place of Intel's production one
    #[arg(long, value_name = "FILE")]
    root_certificate: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<u64, &'static str> {
    let day = || text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN).and_utc().timestamp());
    let seconds = DateTime::parse_from_rfc3339(text).map(|time| time.timestamp()).or_else(|_| day());
    seconds.ok().and_then(|seconds| seconds.try_into().ok()).ok_or("expected a date such as 2025-07-01")
}

impl Trust {
    /// Checks that a real CPU made the quote, and hides the enclave from its host. Gives Intel's verdict on it.
    pub fn check(&self, quote: &Quote) -> Result<Fields> {
        if quote.is_simulated {
            bail!(
                "the quote is simulated, so it proves nothing; build with --sgx-mode HW and run on SGX, or rehearse \
                 with --allow-simulated"
            );
        }
        let verifier = match &self.root_certificate {
            Some(path) => QuoteVerifier::new(read_file(path)?),
            None => QuoteVerifier::new_prod(),
        };
        let verified = verifier.allow_debug(true).verify(&quote.bytes, &self.collateral(quote)?, self.now()?);
        let verified = verified.map_err(|error| match format!("{error:#}") {
            cause if cause.to_lowercase().contains("expired") => {
                anyhow!("the collateral is out of date ({cause}); download it again, or judge an old quote with --at")
            }
            cause => anyhow!("the quote does not verify ({cause}); check that the collateral is that machine's"),
        })?;
        let (status, advisories) = (verified.status, verified.advisory_ids);
        if status != "UpToDate" && !self.allow_status.contains(&status) {
            bail!(
                "the machine's status is {status} ({}); update it, or accept that with --allow-status {status}",
                advisories.join(", ")
            );
        }
        if quote.is_debuggable() && !self.allow_debug {
            bail!(
                "this is a debug enclave, whose memory the host can read; build a production one, or accept \
                 that with --allow-debug"
            );
        }
        Ok(fields([("status", status.into()), ("advisories", advisories.into())]))
    }

    fn now(&self) -> Result<u64> {
        Ok(self.at.map_or_else(|| SystemTime::UNIX_EPOCH.elapsed().map(|time| time.as_secs()), Ok)?)
    }

    fn collateral(&self, quote: &Quote) -> Result<QuoteCollateralV3> {
        let fmspc = quote.fmspc.as_deref().unwrap_or("unknown");
        let path = self.collateral.as_ref();
        let path =
            path.with_context(|| format!("pass the collateral of the machine (FMSPC {fmspc}) with --collateral"))?;
        serde_json::from_slice(&read_file(path)?)
            .map_err(|error| anyhow!("{} is not collateral ({error}); use dcap-qvl's JSON", quoted(path)))
    }
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Which enclave to expect")]
pub struct Expected {
    /// Its measurement, from `occlum print mrenclave`
    #[arg(long, value_name = "DIGEST", value_parser = parse_identity)]
    mrenclave: Option<[u8; 32]>,

    /// Its signer, from `occlum print mrsigner`
    #[arg(long, value_name = "DIGEST", value_parser = parse_identity)]
    mrsigner: Option<[u8; 32]>,

    /// Its metadata.product_id
    #[arg(long, value_name = "NUMBER", requires = "mrsigner")]
    product_id: Option<u16>,

    /// The lowest metadata.version_number
    #[arg(long, value_name = "NUMBER", requires = "mrsigner")]
    min_version: Option<u16>,

    /// What it wrote to /dev/attestation/user_report_data; zeros fill the rest of the 64 bytes
    #[arg(long, value_name = "HEX", value_parser = parse_report_data)]
    report_data: Option<[u8; 64]>,
}

fn parse_identity(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text.trim()).map_err(|_| "expected 64 hexadecimal digits")
}

fn parse_report_data(text: &str) -> Result<[u8; 64], &'static str> {
    let mut data = [0; 64];
    let decoded = data.get_mut(..text.len() / 2).and_then(|start| hex::decode_to_slice(text, start).ok());
    decoded.filter(|()| !text.is_empty()).map(|()| data).ok_or("expected 1 to 64 bytes in hexadecimal")
}

impl Expected {
    pub fn measurement(mrenclave: [u8; 32]) -> Self {
        Self { mrenclave: Some(mrenclave), ..Self::default() }
    }

    pub fn check(&self, report: &Report) -> Result<()> {
        let compared = [
            ("mrenclave", self.mrenclave.map(hex::encode), hex::encode(report.mrenclave)),
            ("mrsigner", self.mrsigner.map(hex::encode), hex::encode(report.mrsigner)),
            ("product_id", self.product_id.map(|id| id.to_string()), report.isvprodid.to_string()),
            ("report_data", self.report_data.map(hex::encode), hex::encode(report.reportdata)),
        ];
        for (name, expected, found) in compared {
            if let Some(expected) = expected.filter(|expected| *expected != found) {
                bail!("this is not the expected quote: its {name} is {found}, not {expected}");
            }
        }
        match self.min_version {
            Some(lowest) if report.isvsvn < lowest => {
                bail!("this is not the expected quote: its version is {}, below {lowest}", report.isvsvn)
            }
            _ => Ok(()),
        }
    }
}
