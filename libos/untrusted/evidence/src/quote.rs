//! Reads a quote. Nothing here vouches for what it says.

use anyhow::{Context, Result, bail};
use dcap_qvl::intel;
use occlum_abi::attestation::quote::{REPORT, SIMULATED_VENDOR, VENDOR};
use serde_json::{Map, Value};
use sgx_isa::{AttributesFlags, Report};

/// Named values, in the order in which they are printed.
pub type Fields = Map<String, Value>;

pub fn fields<const N: usize>(pairs: [(&str, Value); N]) -> Fields {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

pub struct Quote {
    pub bytes: Vec<u8>,
    /// Without its key's id and its MAC, which a quote leaves out.
    pub report: Report,
    pub is_simulated: bool,
    /// The model of the machine, by which its collateral is found.
    pub fmspc: Option<String>,
}

impl Quote {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let mut report = bytes.get(REPORT).context("it is too short")?.to_vec();
        report.resize(Report::UNPADDED_SIZE, 0);
        let report = Report::try_copy_from(&report).expect("the size is right");
        if bytes[VENDOR] == SIMULATED_VENDOR {
            return Ok(Self { bytes, report, is_simulated: true, fmspc: None });
        }
        let parsed = dcap_qvl::quote::Quote::parse(&bytes).ok().context("it is malformed or cut short")?;
        if !parsed.report.is_sgx() {
            bail!("it is from a TDX machine");
        }
        // Later versions have the report elsewhere.
        if parsed.header.version != 3 {
            bail!("it has version {}, not 3", parsed.header.version);
        }
        let certificate = intel::extract_cert_chain(&parsed).ok().and_then(|chain| chain.into_iter().next());
        let extension = certificate.and_then(|certificate| intel::parse_pck_extension(&certificate).ok());
        Ok(Self { bytes, report, is_simulated: false, fmspc: extension.map(|found| hex::encode_upper(found.fmspc)) })
    }

    pub fn is_debuggable(&self) -> bool {
        self.report.attributes.flags.contains(AttributesFlags::DEBUG)
    }

    pub fn fields(&self) -> Fields {
        let report = &self.report;
        let mut fields = fields([
            ("kind", if self.is_simulated { "simulated" } else { "dcap" }.into()),
            ("mrenclave", hex::encode(report.mrenclave).into()),
            ("mrsigner", hex::encode(report.mrsigner).into()),
            ("product_id", report.isvprodid.into()),
            ("version", report.isvsvn.into()),
            ("debuggable", self.is_debuggable().into()),
            ("attributes", hex::encode(report.attributes).into()),
            ("miscselect", report.miscselect.bits().into()),
            ("cpusvn", hex::encode(report.cpusvn).into()),
            ("report_data", hex::encode(report.reportdata).into()),
        ]);
        fields.extend(self.fmspc.clone().map(|fmspc| ("fmspc".into(), fmspc.into())));
        fields
    }
}
