//! seccomp: the system calls that the process can still make. Any other fails with `EPERM`, and one from the enclave's
//! own addresses, which only simulation could make, traps.
//!
//! The filter is assembled here because the libraries for that cannot test an instruction's address.

use std::io;
use std::mem::offset_of;
use std::ops::Range;

use libc::*;

use super::Layer;
use crate::sgx::Problem;
use crate::sgx::uapi::{ModifyTypes, RemovePages, Request, RestrictPermissions};

const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;
const REFUSE: u32 = SECCOMP_RET_ERRNO | EPERM as u32;

/// Allowed with any arguments. The most frequent come first.
#[rustfmt::skip]
const FREE: &[c_long] = &[
    SYS_rt_sigreturn, SYS_mprotect, SYS_epoll_pwait, SYS_epoll_wait, SYS_ppoll, SYS_futex, SYS_io_uring_enter,
    SYS_sendto, SYS_recvfrom, SYS_read, SYS_write, SYS_pwrite64, SYS_pread64, SYS_epoll_ctl, SYS_madvise,
    SYS_sendmsg, SYS_recvmsg, SYS_poll, SYS_sched_yield, SYS_close, SYS_timer_settime, SYS_rt_sigprocmask,
    // Sockets.
    SYS_accept4, SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_listen, SYS_setsockopt,
    SYS_shutdown,
    // Files, as far as Landlock allows. Nothing here changes a mode, an owner, a time or an attribute.
    SYS_chdir, SYS_dup2, SYS_faccessat, SYS_faccessat2, SYS_fallocate, SYS_fdatasync, SYS_fstat, SYS_fstatfs, SYS_fsync,
    SYS_ftruncate, SYS_getcwd, SYS_getdents64, SYS_linkat, SYS_lseek, SYS_lstat, SYS_mkdirat, SYS_newfstatat,
    SYS_readlink, SYS_readlinkat, SYS_renameat, SYS_renameat2, SYS_stat, SYS_statx, SYS_symlinkat, SYS_sync_file_range,
    SYS_syncfs, SYS_unlink, SYS_unlinkat, SYS_writev,
    // Memory.
    SYS_brk, SYS_mincore, SYS_mmap, SYS_mremap, SYS_munmap, SYS_pkey_mprotect,
    // Threads, signals and time.
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_epoll_pwait2, SYS_eventfd2, SYS_exit, SYS_exit_group, SYS_getcpu,
    SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getpgrp, SYS_getpid, SYS_getrandom, SYS_gettid, SYS_getuid, SYS_restart_syscall,
    SYS_rseq, SYS_rt_sigaction, SYS_rt_sigtimedwait, SYS_sched_getaffinity, SYS_sched_getattr, SYS_set_robust_list,
    SYS_setsid, SYS_sigaltstack, SYS_timer_create, SYS_timer_delete, SYS_wait4,
];

/// The low half of an argument, under a mask, must be one of the values.
struct Condition {
    argument: usize,
    mask: u32,
    values: Vec<u32>,
}

fn one_of(argument: usize, values: &[c_int]) -> Condition {
    masked(argument, !0, values)
}

fn masked(argument: usize, mask: u32, values: &[c_int]) -> Condition {
    Condition { argument, mask, values: values.iter().map(|&value| value as u32).collect() }
}

fn conditional(has_network: bool) -> Vec<(c_long, Vec<Condition>)> {
    #[rustfmt::skip]
    let requests = [
        FIONREAD, TIOCOUTQ, TCGETS, TCSETS, TCSETSW, TCSETSF, TIOCGWINSZ, TIOCSWINSZ, TCSBRK, TCXONC, TCFLSH, TIOCGDEV,
        TIOCGPGRP, RestrictPermissions::NUMBER, ModifyTypes::NUMBER, RemovePages::NUMBER,
    ];
    let families: &[c_int] = if has_network { &[AF_INET, AF_INET6] } else { &[] };
    let kinds = masked(1, !(SOCK_NONBLOCK | SOCK_CLOEXEC) as u32, &[SOCK_STREAM, SOCK_DGRAM]);
    let not_set_id = |argument| masked(argument, S_ISUID | S_ISGID, &[0]);
    vec![
        (SYS_tgkill, vec![one_of(0, &[std::process::id() as c_int])]),
        (SYS_openat, vec![not_set_id(3)]),
        (SYS_mknodat, vec![not_set_id(2)]),
        (SYS_socket, vec![one_of(0, families), kinds, one_of(2, &[0])]),
        (SYS_ioctl, vec![one_of(1, &requests.map(|request| request as c_int))]),
        (SYS_fcntl, vec![one_of(1, &[F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC, F_GETLK])]),
        (SYS_clone, vec![masked(0, CLONE_THREAD as u32, &[CLONE_THREAD])]),
        (SYS_prctl, vec![one_of(0, &[PR_SET_NAME, PR_SET_PDEATHSIG, PR_SET_DUMPABLE])]),
        (SYS_prlimit64, vec![one_of(0, &[0])]),
        (SYS_sched_setaffinity, vec![one_of(0, &[0])]),
        (SYS_sched_setattr, vec![one_of(0, &[0])]),
    ]
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn and(mask: u32) -> sock_filter {
    statement(BPF_ALU | BPF_AND | BPF_K, mask)
}

fn answer(action: u32) -> sock_filter {
    statement(BPF_RET | BPF_K, action)
}

/// Skips that many instructions if the value is there, or is not.
fn compare(value: u32, if_equal: usize, otherwise: usize) -> sock_filter {
    let [jt, jf] = [if_equal, otherwise].map(|distance| u8::try_from(distance).expect("the filter is short"));
    sock_filter { jt, jf, ..statement(BPF_JMP | BPF_JEQ | BPF_K, value) }
}

/// Skips the instruction after these if any of the values is there.
fn skip_if_any(values: &[u32]) -> impl Iterator<Item = sock_filter> {
    values.iter().enumerate().map(|(index, &value)| compare(value, values.len() - index, 0))
}

/// The enclave's size is a power of two, and its base a multiple of that.
fn assemble(enclave: Range<u64>, has_network: bool) -> Vec<sock_filter> {
    let (address, mask) = (offset_of!(seccomp_data, instruction_pointer), !(enclave.end - enclave.start - 1));
    let mut program = vec![
        load(address + 4),
        and((mask >> 32) as u32),
        compare((enclave.start >> 32) as u32, 0, 4),
        load(address),
        and(mask as u32),
        compare(enclave.start as u32, 0, 1),
        answer(SECCOMP_RET_TRAP),
        load(offset_of!(seccomp_data, arch)),
        compare(AUDIT_ARCH_X86_64, 1, 0),
        answer(REFUSE),
        load(offset_of!(seccomp_data, nr)),
    ];
    let mut limited = Vec::new();
    for (call, conditions) in conditional(has_network) {
        let mut tests = Vec::new();
        for Condition { argument, mask, values } in conditions {
            tests.extend([load(offset_of!(seccomp_data, args) + 8 * argument), and(mask)]);
            tests.extend(skip_if_any(&values).chain([answer(REFUSE)]));
        }
        tests.push(answer(SECCOMP_RET_ALLOW));
        limited.push(compare(call as u32, 0, tests.len()));
        limited.extend(tests);
    }
    // Its flags lie in memory. After this answer the C library uses `clone`.
    limited.extend([compare(SYS_clone3 as u32, 0, 1), answer(SECCOMP_RET_ERRNO | ENOSYS as u32), answer(REFUSE)]);

    let free: Vec<_> = FREE.iter().map(|&call| call as u32).collect();
    program.extend(skip_if_any(&free).chain([statement(BPF_JMP | BPF_JA, 1), answer(SECCOMP_RET_ALLOW)]));
    program.extend(limited);
    program
}

pub fn restrict(enclave: Range<u64>, has_network: bool) -> Layer {
    let mut program = assemble(enclave, has_network);
    let program = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // Without the second flag, kernels before 5.16 also turn speculation off, which slows every program.
    let flags = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program.
    let is_set = unsafe {
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &raw const program) == 0
    };
    if is_set {
        return Ok(());
    }
    let cause = format!("the filter was refused ({})", io::Error::last_os_error());
    Err(Problem::new(cause, "use a kernel with CONFIG_SECCOMP_FILTER, and no emulator"))
}
