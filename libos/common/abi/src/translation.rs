//! Where an image keeps the translations of its ordinary Linux binaries.

/// In the root. Each translation is there under its original's inode number and SHA-256, both in hexadecimal.
pub const DIRECTORY: &str = ".occlum";
/// The runtime's name in that directory.
pub const RUNTIME: &str = "runtime";
