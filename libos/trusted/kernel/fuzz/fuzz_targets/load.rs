//! Any bytes as a program: the loader does not panic, and lays out only what a domain can hold.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = occlum_kernel::fuzzing::load(file);
});
