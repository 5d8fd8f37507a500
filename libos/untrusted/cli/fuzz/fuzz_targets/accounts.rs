//! Reads any bytes as a maintainer script, and as the lists of an image's users and owners.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| occlum_cli::fuzzing::accounts(bytes));
