//! Where the other parts of the product are: beside this program, so that the whole tree can be moved.

use std::env;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

/// `occlum-verify`, or the program that OCCLUM_VERIFY names.
pub fn verifier() -> Result<PathBuf> {
    match env::var_os("OCCLUM_VERIFY").filter(|path| !path.is_empty()) {
        Some(path) => Ok(path::absolute(path)?),
        None => Ok(this_program()?.with_file_name("occlum-verify")),
    }
}

/// The program behind `occlum quote` and `occlum provision`.
pub fn quote_tool() -> Result<PathBuf> {
    Ok(this_program()?.with_file_name("occlum-quote"))
}

/// `occlum-translate`, which came with the enclave image.
pub fn translator() -> Result<PathBuf> {
    Ok(enclave()?.with_file_name("../../bin/occlum-translate"))
}

/// The object that starts each translated program.
pub fn translation_runtime() -> Result<PathBuf> {
    Ok(enclave()?.with_file_name("translation-runtime"))
}

/// The enclave image.
pub fn enclave() -> Result<PathBuf> {
    let program = this_program()?;
    Ok(program.ancestors().nth(2).unwrap_or(&program).join("lib/occlum/enclave"))
}

/// The toolchain's libraries with window guards: those of OCCLUM_TOOLCHAIN, or of the `occlum-gcc` that came with the
/// enclave image. A package has no toolchain.
pub fn libraries() -> Option<PathBuf> {
    let toolchain = match env::var_os("OCCLUM_TOOLCHAIN").filter(|path| !path.is_empty()) {
        Some(path) => path::absolute(path).ok()?,
        None => {
            let compiler = enclave().ok()?.parent()?.join("../../bin/occlum-gcc").canonicalize().ok()?;
            compiler.ancestors().nth(2)?.to_owned()
        }
    };
    Some(toolchain.join("sysroot/window/usr/lib"))
}

pub fn this_program() -> Result<PathBuf> {
    env::current_exe().context("cannot find where occlum is installed")
}
