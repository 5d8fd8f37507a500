//! Tells the tests of `gcm` whether this machine can run them, since a test cannot skip itself once it has started.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(lacks_vaes)");
    // The enclave is optimised, and its bytes must not depend on the machine that builds it.
    let is_for_tests = std::env::var("PROFILE").is_ok_and(|profile| profile == "debug");
    if is_for_tests && !(is_x86_feature_detected!("vaes") && is_x86_feature_detected!("vpclmulqdq")) {
        println!("cargo::rustc-cfg=lacks_vaes");
    }
}
