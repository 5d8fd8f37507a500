//! Reads a certificate of attested TLS, and checks that its quote is over its key. Whether to believe that quote is for
//! a [`Policy`](crate::Policy) to say.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::time::Validity;

use crate::quote::{Fields, Quote, fields};
use crate::signature;
use crate::tagged::Tagged;

const TAGGED: &str = "dice";

/// The extensions that hold a quote, best first. The last two hold nothing else, and it is over the key itself.
const FORMATS: [(&str, ObjectIdentifier); 3] = [
    (TAGGED, ObjectIdentifier::new_unwrap("2.23.133.5.4.9")),
    ("gramine-legacy", ObjectIdentifier::new_unwrap("0.6.9.42.840.113741.1337.6")),
    ("occlum-legacy", ObjectIdentifier::new_unwrap("1.2.840.113741.1")),
];

const OTHER_KEY: &str = "the quote is for another key than the certificate's, so distrust whoever gave it to you";

/// One that is signed by its own key, and whose quote is over that key.
pub struct Certificate {
    pub der: Vec<u8>,
    pub quote: Quote,
    format: &'static str,
    public_key: Vec<u8>,
    validity: Validity,
}

impl Certificate {
    pub fn parse(der: Vec<u8>) -> Result<Self> {
        let certificate = decode(&der)?;
        let contents = certificate.tbs_certificate();
        let public_key = contents.subject_public_key_info().to_der()?;
        let (format, value) = find_evidence(contents.extensions().map_or(&[], Vec::as_slice))?;
        let quote = if format == TAGGED { tagged_quote(value, &public_key)? } else { bare_quote(value, &public_key)? };
        signature::check(&certificate, &der)?;
        Ok(Self { der, quote, format, public_key, validity: *contents.validity() })
    }

    pub(crate) fn check_dates(&self, now: u64) -> Result<()> {
        let (start, end) = (self.validity.not_before, self.validity.not_after);
        if now < start.to_unix_duration().as_secs() {
            bail!("the certificate is not valid before {start}; check the clocks of both machines");
        }
        if now > end.to_unix_duration().as_secs() {
            bail!("the certificate expired at {end}; have the enclave make another, or judge an old one with --at");
        }
        Ok(())
    }

    pub fn fields(&self) -> Fields {
        // In the form that curl's --pinnedpubkey takes.
        let pin = format!("sha256//{}", BASE64_STANDARD.encode(digest(&SHA256, &self.public_key)));
        let mut all = self.quote.fields();
        all.extend(fields([
            ("format", self.format.into()),
            ("key_pin", pin.into()),
            ("not_before", self.validity.not_before.to_string().into()),
            ("not_after", self.validity.not_after.to_string().into()),
        ]));
        all
    }
}

/// The SubjectPublicKeyInfo of any certificate: the bytes that a quote in it has to be over.
pub fn public_key_of(der: &[u8]) -> Result<Vec<u8>> {
    Ok(decode(der)?.tbs_certificate().subject_public_key_info().to_der()?)
}

fn decode(der: &[u8]) -> Result<x509_cert::Certificate> {
    x509_cert::Certificate::from_der(der)
        .map_err(|error| anyhow!("the certificate is malformed or cut short ({error})"))
}

/// Only the best format counts, so one that fails is never saved by an older one.
fn find_evidence(extensions: &[Extension]) -> Result<(&'static str, &[u8])> {
    let mut seen = HashSet::new();
    if let Some(again) = extensions.iter().find(|extension| !seen.insert(extension.extn_id)) {
        bail!("the certificate has the extension {} twice, so clients could disagree on it", again.extn_id);
    }
    let value_of = |id| extensions.iter().find(|extension| extension.extn_id == id).map(|found| &found.extn_value);
    FORMATS
        .into_iter()
        .find_map(|(format, id)| Some((format, value_of(id)?.as_bytes())))
        .context("the certificate carries no quote; make one that does with `occlum-key certificate`, in the enclave")
}

fn tagged_quote(value: &[u8], public_key: &[u8]) -> Result<Quote> {
    let tagged = Tagged::parse(value).context("the certificate's evidence is malformed")?;
    let quote = parse_quote(tagged.quote)?;
    ensure!(
        is_over(&quote, tagged.claims),
        "the certificate's claims are not those that its quote is over, so distrust whoever gave it to you"
    );
    ensure!(tagged.names(public_key), OTHER_KEY);
    Ok(quote)
}

fn bare_quote(value: &[u8], public_key: &[u8]) -> Result<Quote> {
    let quote = parse_quote(value)?;
    ensure!(is_over(&quote, public_key), OTHER_KEY);
    Ok(quote)
}

fn parse_quote(bytes: &[u8]) -> Result<Quote> {
    Quote::parse(bytes.to_vec()).context("what the certificate carries is not an SGX quote")
}

/// The format leaves the second half of the report data free.
fn is_over(quote: &Quote, bytes: &[u8]) -> bool {
    quote.report.reportdata.starts_with(digest(&SHA256, bytes).as_ref())
}
