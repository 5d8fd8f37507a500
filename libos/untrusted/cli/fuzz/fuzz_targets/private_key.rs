//! Reads any bytes as the file that `occlum key import` is given.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| occlum_cli::fuzzing::private_key(bytes));
