//! Reads any bytes as the layers of a container image.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| occlum_cli::fuzzing::layers(bytes));
