#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| occlum_cryptfs::fuzzing::forged_log(input));
