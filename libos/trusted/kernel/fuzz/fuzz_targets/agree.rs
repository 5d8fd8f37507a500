//! Any bytes as a program: the loader and the verifier both refuse them, or lay them out alike.

#![no_main]

use std::sync::{LazyLock, Mutex};

use occlum_kernel::fuzzing::Verifier;

static VERIFIER: LazyLock<Mutex<Verifier>> = LazyLock::new(|| Mutex::new(Verifier::start()));

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    VERIFIER.lock().expect("a panic ends the run").check_agreement(file);
});
