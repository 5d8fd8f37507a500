//! The one list of system calls. Dispatch, the trace and docs/reference/syscalls.md all come from it.
//!
//! A call that falls short of Linux's is marked `partial`, with its limit. One that is not listed gives `ENOSYS`. A
//! shield may make only those that have a [`Class`].

use core::fmt::{self, Write};

use occlum_abi::shield::Allowed;
use syscalls::Sysno;

use super::handler::Handler;
use super::{locking, memory, time};
use crate::arg::Line;
use crate::prelude::*;
use crate::{ipc, net, poll, process, signal, system, vfs};

/// The ABI's own form of `munmap`, which `free` uses.
const RELEASE: u64 = 0x4003;
/// The ABI's call that loads a shared object.
pub(super) const MAP_OBJECT: u64 = 0x4004;
/// The same for an ordinary Linux library.
pub(super) const MAP_TRANSLATION: u64 = 0x4005;
/// The ABI's call of a shield's function.
pub(super) const SHIELD_CALL: u64 = 0x4006;
/// The call with which a shield answers that, and waits for the next.
pub(super) const SHIELD_SERVE: u64 = 0x4007;

/// What a shield must be allowed in order to make a call.
#[derive(Clone, Copy, Debug)]
pub(super) enum Class {
    Basic,
    Files,
    Network,
}

pub(super) fn check_allowed(allowed: Allowed, number: u64) -> Result<()> {
    match identify(number).and_then(class) {
        Some(Class::Files) if !allowed.files => Err(EPERM.because("the shield's \"allow\" lacks \"files\"")),
        Some(Class::Network) if !allowed.network => Err(EPERM.because("the shield's \"allow\" lacks \"network\"")),
        Some(_) => Ok(()),
        None => Err(EPERM.because("no shield may make this call")),
    }
}

pub(super) fn identify(number: u64) -> Option<Sysno> {
    if number == RELEASE { Some(Sysno::munmap) } else { Sysno::new(number as usize) }
}

macro_rules! table {
    ($($name:ident $(: $class:ident)? => $handler:path $(, partial $limit:literal)?;)*) => {
        pub(super) fn call(task: &Task, number: u64, registers: &[u64; 6]) -> Result<usize> {
            match number {
                RELEASE => Handler::call(&memory::sys_release, task, registers),
                MAP_OBJECT => Handler::call(&memory::sys_map_object, task, registers),
                MAP_TRANSLATION => Handler::call(&memory::sys_map_translation, task, registers),
                SHIELD_SERVE => Err(EPERM.because("only a shield serves")),
                $(_ if number == Sysno::$name as u64 => Handler::call(&$handler, task, registers),)*
                _ => Err(ENOSYS.because("this system call is not implemented")),
            }
        }

        pub(super) fn class(call: Sysno) -> Option<Class> {
            match call {
                $($(Sysno::$name => Some(Class::$class),)?)*
                _ => None,
            }
        }

        pub(super) fn trace(line: &mut Line, number: u64, registers: &[u64; 6]) -> fmt::Result {
            match identify(number) {
                $(Some(Sysno::$name) => Handler::trace(&$handler, line, registers),)*
                _ if number == MAP_OBJECT => Handler::trace(&memory::sys_map_object, line, registers),
                _ if number == MAP_TRANSLATION => Handler::trace(&memory::sys_map_translation, line, registers),
                _ => write!(line, "{:#x}, {:#x}, {:#x}, ...", registers[0], registers[1], registers[2]),
            }
        }

        /// Each call, with its limit if it has one.
        #[cfg(test)]
        pub(super) const CALLS: &[(Sysno, &[&str])] = &[$((Sysno::$name, &[$($limit)?])),*];
    };
}

table! {
    // Processes and threads
    clone: Basic => process::clone::sys_clone, partial "Only a thread can share descriptors, directories or signal handlers. No namespaces.";
    clone3: Basic => process::clone::sys_clone3, partial "As `clone`, and no choice of the id or the cgroup.";
    unshare => process::clone::sys_unshare, partial "Only descriptors, directories and handlers, in a process with one thread.";
    fork => process::clone::sys_fork;
    vfork => process::clone::sys_vfork;
    execve => process::exec::sys_execve;
    execveat => process::exec::sys_execveat;
    exit: Basic => process::exit::sys_exit;
    exit_group: Basic => process::exit::sys_exit_group;
    wait4 => process::wait::sys_wait4;
    waitid => process::wait::sys_waitid;
    pidfd_open => process::pidfd::sys_pidfd_open;
    pidfd_send_signal => signal::kill::sys_pidfd_send_signal;
    pidfd_getfd => process::pidfd::sys_pidfd_getfd, partial "Needs the other process's [consent](processes.md#other-processes).";
    kcmp => process::peers::sys_kcmp, partial "Needs the same consent as `pidfd_getfd`, and gives no order.";
    process_vm_readv => process::peers::sys_process_vm_readv, partial "Only within the caller's own SIP.";
    process_vm_writev => process::peers::sys_process_vm_writev, partial "Only within the caller's own SIP.";
    membarrier: Basic => process::barrier::sys_membarrier, partial "No `SYNC_CORE` or `RSEQ` commands.";
    personality => process::control::sys_personality, partial "The value is kept and inherited. It changes only what `uname` calls the machine.";
    getpid: Basic => process::ids::sys_getpid;
    getppid => process::ids::sys_getppid;
    gettid: Basic => process::ids::sys_gettid;
    getpgid => process::ids::sys_getpgid;
    getpgrp => process::ids::sys_getpgrp;
    setpgid => process::ids::sys_setpgid;
    getsid => process::ids::sys_getsid;
    setsid => process::ids::sys_setsid;
    set_tid_address: Basic => process::control::sys_set_tid_address;
    arch_prctl: Basic => process::control::sys_arch_prctl, partial "Only FS: GS holds the window's base. `cpuid` cannot be turned off.";
    prctl => process::control::sys_prctl, partial "Names, capabilities, the parent-death signal, subreapers, dumpability, `PR_SET_PTRACER`, `no_new_privs` and timer slack.";
    futex: Basic => process::futex::sys_futex, partial "No requeueing onto a futex with priority inheritance.";
    futex_waitv: Basic => process::futex::sys_futex_waitv;
    set_robust_list: Basic => process::robust::sys_set_robust_list;
    get_robust_list => process::robust::sys_get_robust_list, partial "Only for the calling thread.";

    // Credentials, limits and scheduling
    getuid: Basic => process::credentials::sys_getuid;
    geteuid: Basic => process::credentials::sys_geteuid;
    getgid: Basic => process::credentials::sys_getgid;
    getegid: Basic => process::credentials::sys_getegid;
    getresuid => process::credentials::sys_getresuid;
    getresgid => process::credentials::sys_getresgid;
    getgroups => process::credentials::sys_getgroups;
    setuid => process::credentials::sys_setuid;
    setgid => process::credentials::sys_setgid;
    setreuid => process::credentials::sys_setreuid;
    setregid => process::credentials::sys_setregid;
    setresuid => process::credentials::sys_setresuid;
    setresgid => process::credentials::sys_setresgid;
    setgroups => process::credentials::sys_setgroups;
    setfsuid => process::credentials::sys_setfsuid;
    setfsgid => process::credentials::sys_setfsgid;
    capget => process::capabilities::sys_capget;
    capset => process::capabilities::sys_capset, partial "Capabilities belong to the process, not the thread.";
    getrlimit: Basic => process::limits::sys_getrlimit;
    setrlimit: Basic => process::limits::sys_setrlimit, partial "`AS`, `CPU`, `DATA`, `FSIZE`, `MSGQUEUE`, `NICE`, `NOFILE`, `NPROC`, `RTPRIO`, `SIGPENDING` and `STACK` are enforced; the others are only kept.";
    prlimit64: Basic => process::limits::sys_prlimit64, partial "As `setrlimit`.";
    getrusage: Basic => process::usage::sys_getrusage, partial "CPU time, all of it as user time, and peak memory.";
    times: Basic => process::usage::sys_times, partial "All CPU time is user time.";
    sched_yield: Basic => process::scheduling::sys_sched_yield;
    sched_getaffinity: Basic => process::scheduling::sys_sched_getaffinity;
    sched_setaffinity => process::scheduling::sys_sched_setaffinity;
    getcpu: Basic => process::scheduling::sys_getcpu;
    getpriority => process::scheduling::sys_getpriority;
    setpriority => process::scheduling::sys_setpriority, partial "Niceness belongs to the process, and only decides how many ticks its turns last.";
    sched_getscheduler => process::scheduling::sys_sched_getscheduler;
    sched_setscheduler => process::scheduling::sys_sched_setscheduler, partial "A policy only decides [how long a turn lasts](processes.md#scheduling-and-time). No `SCHED_DEADLINE`.";
    sched_getparam => process::scheduling::sys_sched_getparam;
    sched_setparam => process::scheduling::sys_sched_setparam;
    sched_get_priority_min => process::scheduling::sys_sched_get_priority_min;
    sched_get_priority_max => process::scheduling::sys_sched_get_priority_max;
    sched_getattr => process::scheduling::sys_sched_getattr;
    sched_setattr => process::scheduling::sys_sched_setattr, partial "As `sched_setscheduler`, and no clamps on utilization.";
    sched_rr_get_interval => process::scheduling::sys_sched_rr_get_interval;
    ioprio_get => process::scheduling::sys_ioprio_get;
    ioprio_set => process::scheduling::sys_ioprio_set, partial "The priority is kept and inherited, and changes nothing.";

    // Memory
    brk: Basic => memory::sys_brk;
    mmap: Basic => memory::sys_mmap, partial "Never executable. In an MPX instance, no memory is shared between processes.";
    munmap: Basic => memory::sys_munmap;
    mprotect: Basic => memory::sys_mprotect, partial "Never executable, and not on code.";
    mremap: Basic => memory::sys_mremap, partial "No `MREMAP_DONTUNMAP`.";
    remap_file_pages => memory::sys_remap_file_pages, partial "Only on the mapping of a file.";
    madvise: Basic => memory::sys_madvise, partial "Mere hints are ignored. No merging, guard regions or `MADV_COLLAPSE`.";
    msync: Basic => memory::sys_msync;
    mincore: Basic => memory::sys_mincore;
    mlock: Basic => locking::sys_mlock;
    mlock2: Basic => locking::sys_mlock2;
    munlock: Basic => locking::sys_munlock;
    mlockall: Basic => locking::sys_mlockall;
    munlockall: Basic => locking::sys_munlockall;
    shmget => ipc::sysv::segments::sys_shmget, partial "No huge pages.";
    shmat => ipc::sysv::segments::sys_shmat, partial "Never executable.";
    shmdt => ipc::sysv::segments::sys_shmdt;
    shmctl => ipc::sysv::segments::sys_shmctl;

    // Signals
    rt_sigaction: Basic => signal::syscalls::sys_rt_sigaction;
    rt_sigprocmask: Basic => signal::syscalls::sys_rt_sigprocmask;
    rt_sigpending: Basic => signal::syscalls::sys_rt_sigpending;
    rt_sigsuspend: Basic => signal::syscalls::sys_rt_sigsuspend;
    rt_sigtimedwait: Basic => signal::syscalls::sys_rt_sigtimedwait;
    rt_sigreturn: Basic => signal::frame::sys_rt_sigreturn, partial "Resumes only where the thread was interrupted, or at a label.";
    sigaltstack: Basic => signal::stack::sys_sigaltstack;
    pause: Basic => signal::syscalls::sys_pause;
    kill => signal::kill::sys_kill;
    tkill: Basic => signal::kill::sys_tkill;
    tgkill: Basic => signal::kill::sys_tgkill;
    rt_sigqueueinfo => signal::kill::sys_rt_sigqueueinfo;
    rt_tgsigqueueinfo => signal::kill::sys_rt_tgsigqueueinfo;

    // Time
    clock_gettime: Basic => time::sys_clock_gettime;
    clock_getres: Basic => time::sys_clock_getres;
    gettimeofday: Basic => time::sys_gettimeofday;
    clock_settime => time::sys_clock_settime, partial "Always refused: the clock is the host's.";
    settimeofday => time::sys_settimeofday, partial "As `clock_settime`.";
    time: Basic => time::sys_time;
    nanosleep: Basic => time::sys_nanosleep;
    clock_nanosleep: Basic => time::sys_clock_nanosleep;
    adjtimex => time::sys_adjtimex, partial "Only reads, and calls the clock unsynchronized.";
    clock_adjtime => time::sys_clock_adjtime, partial "As `adjtimex`.";
    alarm: Basic => process::timers::sys_alarm;
    getitimer: Basic => process::timers::sys_getitimer;
    setitimer: Basic => process::timers::sys_setitimer;
    timer_create: Basic => process::timers::sys_timer_create;
    timer_settime: Basic => process::timers::sys_timer_settime;
    timer_gettime: Basic => process::timers::sys_timer_gettime;
    timer_getoverrun: Basic => process::timers::sys_timer_getoverrun;
    timer_delete: Basic => process::timers::sys_timer_delete;

    // The system
    uname => system::sys_uname;
    sethostname => system::sys_sethostname;
    setdomainname => system::sys_setdomainname;
    sysinfo => system::sys_sysinfo, partial "No load averages.";
    getrandom: Basic => system::sys_getrandom;

    // Descriptors and files
    open: Files => vfs::syscalls::sys_open;
    openat: Files => vfs::syscalls::sys_openat;
    openat2: Files => vfs::syscalls::sys_openat2, partial "`RESOLVE_CACHED` may still wait for the disk.";
    creat: Files => vfs::syscalls::sys_creat;
    close: Basic => vfs::syscalls::sys_close;
    close_range => vfs::syscalls::sys_close_range, partial "`CLOSE_RANGE_UNSHARE` only in a process with one thread.";
    dup: Basic => vfs::syscalls::sys_dup;
    dup2: Basic => vfs::syscalls::sys_dup2;
    dup3: Basic => vfs::syscalls::sys_dup3;
    fcntl: Basic => vfs::syscalls::sys_fcntl, partial "`F_NOTIFY` lasts until the description's last `close`. `exec` breaks no lease.";
    ioctl: Basic => vfs::syscalls::sys_ioctl, partial "The generic requests, and those of terminals and sockets.";
    flock: Files => vfs::syscalls::sys_flock;
    read: Basic => vfs::syscalls::sys_read;
    write: Basic => vfs::syscalls::sys_write;
    pread64: Files => vfs::syscalls::sys_pread64;
    pwrite64: Files => vfs::syscalls::sys_pwrite64;
    readv: Basic => vfs::syscalls::sys_readv;
    writev: Basic => vfs::syscalls::sys_writev;
    preadv: Files => vfs::syscalls::sys_preadv;
    pwritev: Files => vfs::syscalls::sys_pwritev;
    preadv2: Files => vfs::syscalls::sys_preadv2;
    pwritev2: Files => vfs::syscalls::sys_pwritev2;
    lseek: Basic => vfs::syscalls::sys_lseek;
    getdents: Files => vfs::syscalls::sys_getdents;
    getdents64: Files => vfs::syscalls::sys_getdents64;
    sendfile: Files => vfs::syscalls::sys_sendfile;
    copy_file_range: Files => vfs::syscalls::sys_copy_file_range;
    stat: Files => vfs::syscalls::sys_stat;
    lstat: Files => vfs::syscalls::sys_lstat;
    fstat: Basic => vfs::syscalls::sys_fstat;
    newfstatat: Files => vfs::syscalls::sys_newfstatat;
    statx: Files => vfs::syscalls::sys_statx, partial "The basic fields.";
    access: Files => vfs::syscalls::sys_access;
    faccessat: Files => vfs::syscalls::sys_faccessat;
    faccessat2: Files => vfs::syscalls::sys_faccessat2;
    readlink: Files => vfs::syscalls::sys_readlink;
    readlinkat: Files => vfs::syscalls::sys_readlinkat;
    statfs: Files => vfs::syscalls::sys_statfs;
    fstatfs: Files => vfs::syscalls::sys_fstatfs;
    ustat => vfs::syscalls::sys_ustat;
    sysfs => vfs::syscalls::sys_sysfs;
    mkdir: Files => vfs::syscalls::sys_mkdir;
    mkdirat: Files => vfs::syscalls::sys_mkdirat;
    mknod => vfs::syscalls::sys_mknod;
    mknodat => vfs::syscalls::sys_mknodat;
    symlink: Files => vfs::syscalls::sys_symlink;
    symlinkat: Files => vfs::syscalls::sys_symlinkat;
    link: Files => vfs::syscalls::sys_link;
    linkat: Files => vfs::syscalls::sys_linkat;
    unlink: Files => vfs::syscalls::sys_unlink;
    unlinkat: Files => vfs::syscalls::sys_unlinkat;
    rmdir: Files => vfs::syscalls::sys_rmdir;
    rename: Files => vfs::syscalls::sys_rename;
    renameat: Files => vfs::syscalls::sys_renameat;
    renameat2: Files => vfs::syscalls::sys_renameat2, partial "No `RENAME_WHITEOUT`.";
    chdir: Files => vfs::syscalls::sys_chdir;
    fchdir: Files => vfs::syscalls::sys_fchdir;
    chroot => vfs::syscalls::sys_chroot;
    getcwd: Files => vfs::syscalls::sys_getcwd;
    umask: Files => vfs::syscalls::sys_umask;
    chmod: Files => vfs::syscalls::sys_chmod;
    fchmod: Files => vfs::syscalls::sys_fchmod;
    fchmodat: Files => vfs::syscalls::sys_fchmodat;
    fchmodat2: Files => vfs::syscalls::sys_fchmodat2;
    chown => vfs::syscalls::sys_chown;
    lchown => vfs::syscalls::sys_lchown;
    fchown => vfs::syscalls::sys_fchown;
    fchownat => vfs::syscalls::sys_fchownat;
    utime: Files => vfs::syscalls::sys_utime;
    utimes: Files => vfs::syscalls::sys_utimes;
    futimesat: Files => vfs::syscalls::sys_futimesat;
    utimensat: Files => vfs::syscalls::sys_utimensat;
    truncate: Files => vfs::syscalls::sys_truncate;
    ftruncate: Files => vfs::syscalls::sys_ftruncate;
    fallocate: Files => vfs::syscalls::sys_fallocate, partial "No `FALLOC_FL_COLLAPSE_RANGE`, `FALLOC_FL_INSERT_RANGE` or `FALLOC_FL_UNSHARE_RANGE`.";
    fsync: Files => vfs::syscalls::sys_fsync;
    fdatasync: Files => vfs::syscalls::sys_fsync;
    syncfs => vfs::syscalls::sys_syncfs;
    sync => vfs::syscalls::sys_sync;
    sync_file_range: Files => vfs::syscalls::sys_sync_file_range;
    fadvise64: Files => vfs::syscalls::sys_fadvise64, partial "The advice is checked and then ignored.";
    readahead => vfs::syscalls::sys_readahead;
    memfd_create => vfs::syscalls::sys_memfd_create, partial "No huge pages.";
    inotify_init => vfs::syscalls::sys_inotify_init;
    inotify_init1 => vfs::syscalls::sys_inotify_init1;
    inotify_add_watch => vfs::syscalls::sys_inotify_add_watch, partial "Changes that the host makes to a `hostfs` mount are not reported.";
    inotify_rm_watch => vfs::syscalls::sys_inotify_rm_watch;
    getxattr => vfs::syscalls::sys_getxattr, partial "Not on a `hostfs` mount.";
    lgetxattr => vfs::syscalls::sys_lgetxattr, partial "Not on a `hostfs` mount.";
    fgetxattr => vfs::syscalls::sys_fgetxattr, partial "Not on a `hostfs` mount.";
    getxattrat => vfs::syscalls::sys_getxattrat, partial "Not on a `hostfs` mount.";
    setxattr => vfs::syscalls::sys_setxattr, partial "Not on a `hostfs` mount.";
    lsetxattr => vfs::syscalls::sys_lsetxattr, partial "Not on a `hostfs` mount.";
    fsetxattr => vfs::syscalls::sys_fsetxattr, partial "Not on a `hostfs` mount.";
    setxattrat => vfs::syscalls::sys_setxattrat, partial "Not on a `hostfs` mount.";
    listxattr => vfs::syscalls::sys_listxattr, partial "Not on a `hostfs` mount.";
    llistxattr => vfs::syscalls::sys_llistxattr, partial "Not on a `hostfs` mount.";
    flistxattr => vfs::syscalls::sys_flistxattr, partial "Not on a `hostfs` mount.";
    listxattrat => vfs::syscalls::sys_listxattrat, partial "Not on a `hostfs` mount.";
    removexattr => vfs::syscalls::sys_removexattr, partial "Not on a `hostfs` mount.";
    lremovexattr => vfs::syscalls::sys_lremovexattr, partial "Not on a `hostfs` mount.";
    fremovexattr => vfs::syscalls::sys_fremovexattr, partial "Not on a `hostfs` mount.";
    removexattrat => vfs::syscalls::sys_removexattrat, partial "Not on a `hostfs` mount.";

    // Pipes, waiting and events
    pipe: Basic => ipc::pipe::sys_pipe;
    pipe2: Basic => ipc::pipe::sys_pipe2;
    splice => ipc::pipe::splice::sys_splice, partial "Copies, and at most 256 KiB a call.";
    tee => ipc::pipe::splice::sys_tee, partial "As `splice`.";
    vmsplice => ipc::pipe::splice::sys_vmsplice, partial "Copies.";
    poll: Basic => poll::sys_poll;
    ppoll: Basic => poll::sys_ppoll;
    select: Basic => poll::select::sys_select;
    pselect6: Basic => poll::select::sys_pselect6;
    epoll_create: Basic => poll::epoll::syscalls::sys_epoll_create;
    epoll_create1: Basic => poll::epoll::syscalls::sys_epoll_create1;
    epoll_ctl: Basic => poll::epoll::syscalls::sys_epoll_ctl, partial "`EPOLLEXCLUSIVE` wakes every instance.";
    epoll_wait: Basic => poll::epoll::syscalls::sys_epoll_wait;
    epoll_pwait: Basic => poll::epoll::syscalls::sys_epoll_pwait;
    epoll_pwait2: Basic => poll::epoll::syscalls::sys_epoll_pwait2;
    eventfd: Basic => ipc::eventfd::sys_eventfd;
    eventfd2: Basic => ipc::eventfd::sys_eventfd2;
    timerfd_create: Basic => ipc::timerfd::sys_timerfd_create, partial "No alarm clocks.";
    timerfd_settime: Basic => ipc::timerfd::sys_timerfd_settime, partial "`TFD_TIMER_CANCEL_ON_SET` does not notice the host's clock being set.";
    timerfd_gettime: Basic => ipc::timerfd::sys_timerfd_gettime;
    signalfd => ipc::signalfd::sys_signalfd;
    signalfd4 => ipc::signalfd::sys_signalfd4;

    // Semaphores and message queues
    semget => ipc::sysv::semaphores::sys_semget;
    semop => ipc::sysv::semaphores::sys_semop;
    semtimedop => ipc::sysv::semaphores::sys_semtimedop;
    semctl => ipc::sysv::semaphores::sys_semctl;
    msgget => ipc::sysv::messages::sys_msgget;
    msgsnd => ipc::sysv::messages::sys_msgsnd;
    msgrcv => ipc::sysv::messages::sys_msgrcv;
    msgctl => ipc::sysv::messages::sys_msgctl;
    mq_open => ipc::mqueue::sys_mq_open;
    mq_unlink => ipc::mqueue::sys_mq_unlink;
    mq_timedsend => ipc::mqueue::sys_mq_timedsend;
    mq_timedreceive => ipc::mqueue::sys_mq_timedreceive;
    mq_notify => ipc::mqueue::sys_mq_notify;
    mq_getsetattr => ipc::mqueue::sys_mq_getsetattr;

    // Sockets
    socket: Network => net::syscalls::sys_socket, partial "Unix sockets, TCP, UDP, and routing netlink's lists of links and addresses.";
    socketpair => net::syscalls::sys_socketpair;
    bind: Network => net::syscalls::sys_bind;
    listen: Network => net::syscalls::sys_listen;
    connect: Network => net::syscalls::sys_connect;
    accept: Network => net::syscalls::sys_accept;
    accept4: Network => net::syscalls::sys_accept4;
    getsockname: Network => net::syscalls::sys_getsockname;
    getpeername: Network => net::syscalls::sys_getpeername;
    shutdown: Network => net::syscalls::sys_shutdown;
    setsockopt: Network => net::options::sys_setsockopt, partial "The [listed options](network.md#options), and `SO_PASSCRED`.";
    getsockopt: Network => net::options::sys_getsockopt, partial "Those of `setsockopt`, and `SO_PEERCRED`.";
    sendto: Network => net::message::sys_sendto, partial "`MSG_OOB` only inside the enclave.";
    recvfrom: Network => net::message::sys_recvfrom, partial "`MSG_OOB` only inside the enclave.";
    sendmsg: Network => net::message::sys_sendmsg, partial "`MSG_OOB` only inside the enclave.";
    recvmsg: Network => net::message::sys_recvmsg, partial "`MSG_OOB` only inside the enclave.";
    sendmmsg: Network => net::message::sys_sendmmsg, partial "`MSG_OOB` only inside the enclave.";
    recvmmsg: Network => net::message::sys_recvmmsg, partial "`MSG_OOB` only inside the enclave.";
}
