"""Builds Rust crates with guards. The user's own rustc stops at LLVM bitcode, and occlum-gcc compiles that."""
