//! From what a machine has to the doctor's findings. Those on SGX are the ones that a run on hardware makes too.

use std::fmt;
use std::io::ErrorKind;

use indicatif::BinaryBytes;
use occlum_abi::layout::ENCLAVE_SIZE;
use occlum_abi::pool::MPX_STATE;
use occlum_abi::sgx::XFRM;
use occlum_host::confine::{Layer, Layers};
use occlum_host::sgx::{DEVICE, Problem, Survey};
use occlum_host::xdp;

use super::machine::{FUSE_DEVICE, Machine};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Always,
    Hardware,
    /// Only some commands or programs need it, or a run is merely slower without it.
    Optional,
}

#[derive(Debug)]
pub enum Verdict {
    Fine(String),
    Missing(Problem),
    /// It cannot be checked until what is named here is mended.
    Waits(&'static str),
}

pub struct Finding {
    pub name: &'static str,
    pub need: Need,
    pub verdict: Verdict,
}

impl Finding {
    pub fn new(name: &'static str, need: Need, result: Result<(), Problem>, if_fine: impl Into<String>) -> Self {
        Self { name, need, verdict: result.map_or_else(Verdict::Missing, |()| Verdict::Fine(if_fine.into())) }
    }

    fn after(self, other: &Self) -> Self {
        match other.verdict {
            Verdict::Fine(_) => self,
            Verdict::Missing(_) => Self { verdict: Verdict::Waits(other.name), ..self },
            Verdict::Waits(cause) => Self { verdict: Verdict::Waits(cause), ..self },
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |status: &str, name: &str, text: &str| writeln!(f, "{status:8} {name:13} {text}");
        match &self.verdict {
            Verdict::Fine(text) => line("ok", self.name, text),
            Verdict::Waits(cause) => line("skipped", self.name, &format!("needs the {cause}")),
            Verdict::Missing(Problem { cause, fix }) => {
                line(if self.need == Need::Optional { "note" } else { "missing" }, self.name, cause)?;
                line("", "", &format!("fix: {fix}"))
            }
        }
    }
}

pub fn all(machine: &Machine) -> Vec<Finding> {
    let sgx = &machine.sgx;
    let hardware = |name, result, if_fine: &str| Finding::new(name, Need::Hardware, result, if_fine);
    let memory = BinaryBytes(sgx.cpu.epc_size);
    let cpu = hardware("CPU", sgx.check_cpu(), &format!("SGX with launch control, and {memory} of protected memory"));
    let driver = hardware("driver", sgx.check_driver(), DEVICE).after(&cpu);
    let permissions = hardware("permissions", sgx.check_permissions(), "this user can make enclaves").after(&driver);
    let edmm = hardware("EDMM", sgx.check_dynamic_pages(), "pages can be added to a running enclave").after(&cpu);
    let limit = format!("2^{} bytes are needed, of 2^{}", ENCLAVE_SIZE.ilog2(), sgx.cpu.max_size_log2);
    let size = hardware("enclave size", sgx.check_size(ENCLAVE_SIZE), &limit).after(&cpu);
    let avx = hardware("AVX", sgx.check_extended_state(XFRM), "an enclave can use it").after(&cpu);
    let segments = Finding::new("FSGSBASE", Need::Always, sgx.check_fsgsbase(), "programs can set FS and GS");
    let optional = [io_uring(machine), fuse(machine), mpx(machine), split_locks(machine)];
    [cpu, driver, permissions, edmm, size, avx, segments].into_iter().chain(optional).collect()
}

pub fn xdp(survey: xdp::Survey) -> [Finding; 3] {
    let found = survey.interface.as_ref().map_or(String::new(), |interface| {
        let addresses: Vec<_> = interface.addresses.iter().map(ToString::to_string).collect();
        format!("{} of its queues will serve {}", interface.queues, addresses.join(", "))
    });
    [
        Finding::new("interface", Need::Always, survey.interface.map(drop), found),
        Finding::new("AF_XDP", Need::Always, survey.sockets, "this user can open its sockets and lock their frames"),
        Finding::new("XDP program", Need::Always, survey.program, "this user can load it"),
    ]
}

pub fn confinement(layers: &Layers) -> [Finding; 3] {
    let finding = |name, layer: &Layer, lacking: &str, if_fine| {
        let lack = |it: Problem| Problem::new(format!("{lacking}, as {}", it.cause), it.fix);
        Finding::new(name, Need::Optional, layer.clone().map_err(lack), if_fine)
    };
    [
        finding("Landlock", &layers.landlock, "a run is not kept to its own files", "a run opens only its own files"),
        finding(
            "seccomp",
            &layers.seccomp,
            "a run can make any system call",
            "a run makes only the calls that it needs",
        ),
        finding("PKU", &layers.keys, "a run has no protection keys", "protection keys hide the host from the enclave"),
    ]
}

/// Whether an enclave with a fixed pool can be built. It needs no EDMM and few addresses.
pub fn allows_only_mpx(sgx: &Survey) -> bool {
    let checks = [sgx.check_cpu(), sgx.check_driver(), sgx.check_permissions(), sgx.check_fsgsbase()];
    checks.iter().all(Result::is_ok) && sgx.check_extended_state(XFRM | MPX_STATE).is_ok()
}

fn io_uring(machine: &Machine) -> Finding {
    let result = machine.io_uring.as_ref().copied().map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::PermissionDenied => {
                "run `sudo sysctl kernel.io_uring_disabled=0`, or allow its calls in the container's seccomp profile"
            }
            ErrorKind::OutOfMemory => "raise `ulimit -l`",
            _ => "use Linux 5.19 or later, with CONFIG_IO_URING",
        };
        Problem::new(format!("a virtual CPU will wait for each disk operation, as io_uring fails: {error}"), fix)
    });
    Finding::new("io_uring", Need::Optional, result, "disk operations run in the background")
}

fn fuse(machine: &Machine) -> Finding {
    let without = |cause: String, fix: String| {
        Err(Problem::new(format!("`occlum mount` will not work, as {cause}"), format!("{fix}; or use `occlum fs`")))
    };
    let result = match &machine.fuse {
        Err(error) if error.kind() == ErrorKind::NotFound => without(
            format!("there is no {FUSE_DEVICE}"),
            format!("run `sudo modprobe fuse`, or give a container `--device {FUSE_DEVICE}`"),
        ),
        Err(error) => {
            without(format!("{FUSE_DEVICE} cannot be opened: {error}"), format!("run `sudo chmod 666 {FUSE_DEVICE}`"))
        }
        Ok(()) if !machine.has_fusermount => {
            without("fusermount3 is not installed".into(), "run `sudo apt-get install fuse3`".into())
        }
        Ok(()) => Ok(()),
    };
    Finding::new("FUSE", Need::Optional, result, "`occlum mount` can use it")
}

fn mpx(machine: &Machine) -> Finding {
    let lack = Problem::new(
        "programs with MPX guards cannot run, as this CPU has no MPX and QEMU is not installed",
        "run `sudo apt-get install qemu-user`, or keep to window guards, which are the default",
    );
    let how = if machine.has_mpx { "this CPU has it" } else { "QEMU enforces MPX guards, in simulation" };
    Finding::new("MPX", Need::Optional, if machine.has_mpx || machine.has_qemu { Ok(()) } else { Err(lack) }, how)
}

/// A split lock is an atomic operation across two cache lines. Linux goes by the last value that it is given.
fn split_locks(machine: &Machine) -> Finding {
    let policy =
        machine.kernel_parameters.split_whitespace().rev().find_map(|it| it.strip_prefix("split_lock_detect="));
    let fatal = Problem::new(
        "a program that makes an atomic operation across two cache lines gets SIGBUS, as split_lock_detect is fatal",
        "boot Linux with split_lock_detect=off",
    );
    let (result, how) = match policy {
        Some("fatal") => (Err(fatal), ""),
        Some("off") => (Ok(()), "Linux ignores them"),
        _ => (Ok(()), "Linux may slow down a program that makes one, unless it is booted with split_lock_detect=off"),
    };
    Finding::new("split locks", Need::Optional, result, how)
}
