//! The doctor on made-up machines.

use std::io::{self, ErrorKind};

use occlum_host::sgx::{Cpu, Survey};

use super::*;

/// An Ice Lake Xeon that lacks nothing.
fn healthy() -> Machine {
    let cpu = Cpu {
        has_sgx: true,
        has_launch_control: true,
        is_enabled: true,
        has_sgx2: true,
        miscselect: 1,
        xfrm: 0x2E7,
        max_size_log2: 56,
        epc_size: 4 << 30,
    };
    Machine {
        sgx: Survey::at_best(cpu),
        io_uring: Ok(()),
        fuse: Ok(()),
        has_fusermount: true,
        has_mpx: false,
        has_qemu: true,
        kernel_parameters: "split_lock_detect=fatal quiet split_lock_detect=warn".into(),
    }
}

fn failing(kind: ErrorKind) -> io::Result<()> {
    Err(kind.into())
}

/// How a machine is spoilt, the one check that finds it, part of the fix, and whether hardware and simulation work.
type Case = (fn(&mut Machine), &'static str, &'static str, [bool; 2]);

const NOT_ON_HARDWARE: [bool; 2] = [false, true];
const EACCES: Option<i32> = Some(13);
const ENOENT: Option<i32> = Some(2);
const EPERM: Option<i32> = Some(1);

#[test]
fn each_lack_is_found_by_one_check_and_has_its_fix() {
    let cases: [Case; _] = [
        (|it| (it.sgx.cpu, it.sgx.open_error) = (Cpu::default(), ENOENT), "CPU", "--sgx-mode SIM", NOT_ON_HARDWARE),
        (|it| it.sgx.cpu.is_enabled = false, "CPU", "Software Controlled", NOT_ON_HARDWARE),
        (|it| it.sgx.cpu.has_launch_control = false, "CPU", "firmware", NOT_ON_HARDWARE),
        (|it| it.sgx.open_error = ENOENT, "driver", "CONFIG_X86_SGX", NOT_ON_HARDWARE),
        (|it| (it.sgx.open_error, it.sgx.has_legacy_driver) = (ENOENT, true), "driver", "remove it", NOT_ON_HARDWARE),
        (|it| it.sgx.has_enter_function = false, "driver", "vdso=0", NOT_ON_HARDWARE),
        (|it| it.sgx.open_error = EACCES, "permissions", "usermod", NOT_ON_HARDWARE),
        (|it| it.sgx.open_error = EPERM, "permissions", "--device /dev/sgx_enclave", NOT_ON_HARDWARE),
        (|it| it.sgx.is_noexec = true, "permissions", "remount,exec", NOT_ON_HARDWARE),
        (|it| it.sgx.cpu.has_sgx2 = false, "EDMM", "Ice Lake", NOT_ON_HARDWARE),
        (|it| it.sgx.cpu.miscselect = 0, "EDMM", "Ice Lake", NOT_ON_HARDWARE),
        (|it| it.sgx.knows_dynamic_pages = false, "EDMM", "Linux 6.0", NOT_ON_HARDWARE),
        (|it| it.sgx.cpu.max_size_log2 = 36, "enclave size", "Ice Lake", NOT_ON_HARDWARE),
        (|it| it.sgx.cpu.xfrm = 3, "AVX", "noxsave", NOT_ON_HARDWARE),
        (|it| it.sgx.has_fsgsbase = false, "FSGSBASE", "Linux 5.9", [false; 2]),
        (|it| it.io_uring = failing(ErrorKind::PermissionDenied), "io_uring", "io_uring_disabled=0", [true; 2]),
        (|it| it.io_uring = failing(ErrorKind::OutOfMemory), "io_uring", "ulimit -l", [true; 2]),
        (|it| it.io_uring = failing(ErrorKind::Unsupported), "io_uring", "Linux 5.19", [true; 2]),
        (|it| it.fuse = failing(ErrorKind::NotFound), "FUSE", "modprobe", [true; 2]),
        (|it| it.fuse = failing(ErrorKind::PermissionDenied), "FUSE", "chmod", [true; 2]),
        (|it| it.has_fusermount = false, "FUSE", "install fuse3", [true; 2]),
        (|it| it.has_qemu = false, "MPX", "install qemu-user", [true; 2]),
        (|it| it.kernel_parameters += " split_lock_detect=fatal", "split locks", "split_lock_detect=off", [true; 2]),
    ];
    assert!(checks::all(&healthy()).iter().all(|finding| matches!(finding.verdict, Verdict::Fine(_))));
    for (spoil, name, fix, modes) in cases {
        let mut machine = healthy();
        spoil(&mut machine);
        let findings = checks::all(&machine);
        let missing: Vec<_> = findings.iter().filter(|it| matches!(it.verdict, Verdict::Missing(_))).collect();
        assert_eq!(missing.iter().map(|finding| finding.name).collect::<Vec<_>>(), [name], "{fix}");
        assert!(missing[0].to_string().split_once("fix: ").unwrap().1.contains(fix), "{}", missing[0]);
        assert_eq!([SgxMode::Hardware, SgxMode::Simulation].map(|mode| allows(&findings, mode)), modes, "{fix}");
    }
}

#[test]
fn a_cpu_with_only_sgx1_is_good_for_mpx_guards_if_it_has_mpx() {
    for (xfrm, verdict) in [(0x1F, "only programs with MPX guards"), (7, "cannot run on SGX hardware")] {
        let mut machine = healthy();
        machine.sgx.cpu = Cpu { has_sgx2: false, miscselect: 0, xfrm, max_size_log2: 36, ..machine.sgx.cpu };
        assert!(conclusion(&machine, &checks::all(&machine), SgxMode::Hardware, false).contains(verdict));
    }
}
