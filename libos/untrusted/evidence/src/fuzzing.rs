//! What the fuzz target runs.

use crate::tagged::Tagged;
use crate::{Certificate, Quote};

/// Tries the bytes at each level, so that a fuzzer with no seeds reaches the inner ones too.
pub fn check(bytes: &[u8]) {
    if let Ok(certificate) = Certificate::parse(bytes.to_vec()) {
        certificate.fields();
    }
    if let Ok(tagged) = Tagged::parse(bytes) {
        assert!(!tagged.names(bytes), "the evidence holds its own digest");
        assert!(Tagged::parse(&bytes[..bytes.len() - 1]).is_err(), "evidence passes when it is cut short");
        assert!(Tagged::parse(&[bytes, &[0]].concat()).is_err(), "evidence passes with a byte after it");
    }
    if let Ok(quote) = Quote::parse(bytes.to_vec()) {
        quote.fields();
    }
}
