//! Reads any bytes as `Occlum.json`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| occlum_cli::fuzzing::settings(bytes));
