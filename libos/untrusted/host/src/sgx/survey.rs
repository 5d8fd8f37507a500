//! What a machine has for an enclave, and for each thing that it can lack, the cause and the fix.

use std::path::Path;
use std::{fmt, io};

use rustix::fs::{StatVfsMountFlags, fstatvfs};
use sgx_isa::Miscselect;

use super::Cpu;
use super::driver::{self, DEVICE, Linux};
use crate::backend;
use crate::load::Blueprint;

/// The device of Intel's old driver, which has another interface.
const LEGACY_DEVICE: &str = "/dev/isgx";
const SIMULATE: &str = "or simulate with `occlum build --sgx-mode SIM`";
const NEWER_CPU: &str = "use a CPU with SGX2 (Ice Lake or later), or build with MPX guards, which need only SGX1";

/// Bits of `XFRM`.
const AVX: u64 = 1 << 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub cause: String,
    pub fix: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }

    pub(super) fn noexec() -> Self {
        Self::new("/dev is mounted noexec, so no enclave can hold code", "run `sudo mount -o remount,exec /dev`")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.fix)
    }
}

impl From<Problem> for io::Error {
    fn from(problem: Problem) -> Self {
        Self::other(problem.to_string())
    }
}

fn require(holds: bool, cause: impl Into<String>, fix: impl Into<String>) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(cause, fix)) }
}

#[derive(Clone, Copy, Debug)]
pub struct Survey {
    pub cpu: Cpu,
    /// Whether programs may set FS and GS.
    pub has_fsgsbase: bool,
    pub has_legacy_driver: bool,
    /// The errno of opening the device. With one, the fields from here on assume the best.
    pub open_error: Option<i32>,
    pub is_noexec: bool,
    pub has_enter_function: bool,
    pub knows_dynamic_pages: bool,
}

impl Survey {
    /// A machine that has this CPU, and lacks nothing else.
    pub const fn at_best(cpu: Cpu) -> Self {
        Self {
            cpu,
            has_fsgsbase: true,
            has_legacy_driver: false,
            open_error: None,
            is_noexec: false,
            has_enter_function: true,
            knows_dynamic_pages: true,
        }
    }

    pub fn take() -> Self {
        let survey = Self {
            has_fsgsbase: backend::has_fsgsbase(),
            has_legacy_driver: Path::new(LEGACY_DEVICE).exists(),
            ..Self::at_best(Cpu::this_one())
        };
        match Linux::open() {
            Err(error) => Self { open_error: error.raw_os_error(), ..survey },
            Ok(linux) => Self {
                is_noexec: fstatvfs(&linux.device).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)),
                has_enter_function: linux.has_enter_function(),
                knows_dynamic_pages: driver::knows_dynamic_pages(&linux),
                ..survey
            },
        }
    }

    /// The first reason why this enclave cannot run here.
    pub fn check(&self, blueprint: &Blueprint) -> Result<(), Problem> {
        self.check_cpu()?;
        self.check_driver()?;
        self.check_permissions()?;
        self.check_fsgsbase()?;
        if blueprint.dynamic_pages {
            self.check_dynamic_pages()?;
        }
        self.check_size(blueprint.size)?;
        self.check_extended_state(blueprint.attributes.xfrm)
    }

    pub fn check_cpu(&self) -> Result<(), Problem> {
        require(
            self.cpu.has_sgx,
            "this CPU has no SGX, or its firmware or hypervisor hides it",
            format!("use a machine with SGX turned on, {SIMULATE}"),
        )?;
        require(
            self.cpu.is_enabled,
            "SGX is turned off",
            "set it to Enabled, not Software Controlled, in the firmware's settings",
        )?;
        require(
            self.cpu.has_launch_control,
            "this CPU has no Flexible Launch Control, which Linux's SGX driver needs",
            format!("look for it in the firmware's settings, use a newer CPU, {SIMULATE}"),
        )
    }

    pub fn check_driver(&self) -> Result<(), Problem> {
        let is_missing = matches!(self.open_error, Some(libc::ENOENT | libc::ENODEV | libc::ENXIO));
        require(
            !(is_missing && self.has_legacy_driver),
            format!("this machine has only Intel's old driver, {LEGACY_DEVICE}"),
            "remove it and use Linux 6.0 or later, which has a driver of its own",
        )?;
        require(
            !is_missing,
            format!("there is no {DEVICE}"),
            format!(
                "use Linux 6.0 or later with CONFIG_X86_SGX, unlock launch control in the firmware's settings \
                 (see `dmesg | grep -i sgx`), and give a container `--device {DEVICE}`"
            ),
        )?;
        require(
            self.has_enter_function,
            "the kernel's vDSO cannot enter an enclave",
            "use Linux 6.0 or later with its own SGX driver, and do not boot with vdso=0",
        )
    }

    pub fn check_permissions(&self) -> Result<(), Problem> {
        let Some(errno) = self.open_error else {
            return if self.is_noexec { Err(Problem::noexec()) } else { Ok(()) };
        };
        let fix = match errno {
            libc::EACCES => format!("run `sudo usermod -aG \"$(stat -c %G {DEVICE})\" \"$USER\"`, and log in again"),
            _ => format!("in a container, start it with `--device {DEVICE}`"),
        };
        Err(Problem::new(format!("{DEVICE} cannot be opened: {}", io::Error::from_raw_os_error(errno)), fix))
    }

    pub fn check_fsgsbase(&self) -> Result<(), Problem> {
        require(
            self.has_fsgsbase,
            "this kernel does not let programs set FS and GS",
            "use Linux 5.9 or later, and do not boot with nofsgsbase",
        )
    }

    pub fn check_dynamic_pages(&self) -> Result<(), Problem> {
        require(self.cpu.has_sgx2, "this CPU cannot add pages to a running enclave (EDMM)", NEWER_CPU)?;
        let has_exinfo = self.cpu.miscselect & Miscselect::EXINFO.bits() != 0;
        require(has_exinfo, "this CPU does not report page faults to an enclave (EXINFO)", NEWER_CPU)?;
        require(
            self.knows_dynamic_pages,
            "this kernel's SGX driver cannot change a running enclave's pages (EDMM)",
            "use Linux 6.0 or later",
        )
    }

    pub fn check_size(&self, size: u64) -> Result<(), Problem> {
        let (needed, allowed) = (size.ilog2(), self.cpu.max_size_log2);
        let cause =
            format!("the enclave takes 2^{needed} bytes of addresses, and this CPU allows only less than 2^{allowed}");
        require(needed < allowed, cause, NEWER_CPU)
    }

    pub fn check_extended_state(&self, xfrm: u64) -> Result<(), Problem> {
        let missing = xfrm & !self.cpu.xfrm;
        require(
            missing & AVX == 0,
            "an enclave cannot use AVX here",
            "use a CPU that has it, and do not boot with noxsave or gather_data_sampling=force",
        )?;
        require(missing == 0, "an enclave cannot use MPX here", "build with window guards, which are the default")
    }
}
