//! Without a name of its own, the library would be known to a program by the path that it was linked from.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libocclum-attested.so");
    println!("cargo::rerun-if-changed=build.rs");
}
