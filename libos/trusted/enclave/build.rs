//! Links the image as a static PIE with no libc, whose segments share no page.

const LINKER_ARGUMENTS: [&str; 7] = [
    "-nostdlib",
    "-static-pie",
    "-Wl,--entry=occlum_entry",
    "-Wl,-z,separate-loadable-segments,-z,norelro",
    // Debugging data varies with where Cargo keeps its crates, and would reach the measurement through the ELF header.
    "-Wl,--strip-debug",
    "-Wl,--no-eh-frame-hdr",
    concat!("-T", env!("CARGO_MANIFEST_DIR"), "/discard.ld"),
];

fn main() {
    for argument in LINKER_ARGUMENTS {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
