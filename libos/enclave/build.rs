//! Links the image as a static PIE with no libc, whose segments share no page.

const LINKER_ARGUMENTS: [&str; 5] = [
    "-nostdlib",
    "-static-pie",
    "-Wl,--entry=occlum_entry",
    "-Wl,-z,separate-loadable-segments,-z,norelro",
    // Debugging data varies with where Cargo keeps its crates, and would reach the measurement through the ELF header.
    "-Wl,--strip-debug",
];

fn main() {
    for argument in LINKER_ARGUMENTS {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
