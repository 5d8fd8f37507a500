//! Reads any bytes as a response of AESM. What is found survives being encoded again, and a quote is only ever cut.

#![no_main]

#[path = "../../src/attestation/protobuf.rs"]
mod protobuf;

use occlum_abi::attestation::quote;
use protobuf::{Value, encode, find};

fn read(message: &[u8], depth: u32) {
    for field in [1, 2, 15, 17] {
        let Some(value) = find(message, field) else { continue };
        assert_eq!(find(&encode(&[(field, value)]), field), Some(value));
        match value {
            Value::Bytes(body) if depth == 0 => read(body, 1),
            Value::Bytes(padded) => assert!(quote::trim(padded).is_none_or(|quote| padded.starts_with(quote))),
            Value::Number(_) => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|response: &[u8]| read(response, 0));
