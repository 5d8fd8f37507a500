//! Any bytes as a submission of the enclave's, and its envelope.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    occlum_host::ring::fuzzing::check(bytes);
});
