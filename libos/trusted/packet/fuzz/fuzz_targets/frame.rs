//! Any bytes as a frame from the host.

#![no_main]

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    occlum_packet::fuzzing::check(frame);
});
