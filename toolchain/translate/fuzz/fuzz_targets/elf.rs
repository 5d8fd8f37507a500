//! Any file gets a translation or a reason, and no panic. Start it from a few small ELF files.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = occlum_translate::translate(file, &[]);
});
