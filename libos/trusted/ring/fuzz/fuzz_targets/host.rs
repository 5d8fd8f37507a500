//! Any bytes as the choices of a host and of the enclave's callers: the rings keep their promises.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/model/mod.rs"]
mod model;

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    model::play(choices);
    model::xsk::play(choices);
});
