//! Everything that the doctor finds out by looking. The rest of it only reasons, so tests can make machines up.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::process::Command;

use occlum_host::sgx::Survey;

use crate::qemu;

pub const FUSE_DEVICE: &str = "/dev/fuse";

pub struct Machine {
    pub sgx: Survey,
    /// The result of making the rings that a run makes.
    pub io_uring: io::Result<()>,
    /// The result of opening the device.
    pub fuse: io::Result<()>,
    pub has_fusermount: bool,
    pub has_mpx: bool,
    pub has_qemu: bool,
    /// What Linux was booted with.
    pub kernel_parameters: String,
}

impl Machine {
    pub fn examine() -> Self {
        Self {
            sgx: Survey::take(),
            io_uring: occlum_host::ring::try_io_uring(),
            fuse: File::options().read(true).write(true).open(FUSE_DEVICE).map(drop),
            has_fusermount: is_installed("fusermount3"),
            has_mpx: occlum_host::has_mpx(),
            has_qemu: is_installed(qemu::program()),
            kernel_parameters: fs::read_to_string("/proc/cmdline").unwrap_or_default(),
        }
    }
}

fn is_installed(program: impl AsRef<OsStr>) -> bool {
    Command::new(program).arg("--version").output().is_ok_and(|output| output.status.success())
}
