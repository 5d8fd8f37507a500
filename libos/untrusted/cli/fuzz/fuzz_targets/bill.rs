//! Reads any bytes as a bill of materials.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| occlum_cli::fuzzing::bill(bytes));
