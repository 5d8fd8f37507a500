//! Any bytes as a certificate, as its tagged evidence, and as a quote.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    occlum_evidence::fuzzing::check(bytes);
});
