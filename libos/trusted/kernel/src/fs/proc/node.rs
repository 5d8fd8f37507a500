//! The files of /proc and /sys. Each is a row of one table, for some process or thread, and its inode number says
//! which.

use alloc::format;
use alloc::string::String;

use occlum_fs::{Ino, Kind, ROOT};

use super::system_files::{cpu_list, line};
use super::{process_files as of_process, system_files as of_system};
use crate::ipc::sysv::{MAX_OBJECTS, messages, segments};
use crate::ipc::{mqueue, pipe};
use crate::net::{self, interfaces};
use crate::prelude::*;
use crate::process::{self, Process, Thread};
use crate::sched;
use crate::system;
use crate::vfs::{Entry, MAX_DESCRIPTORS};

pub const GONE: Error = ENOENT.because("the process or descriptor is gone");

#[derive(Clone, Copy)]
pub enum Content {
    Directory,
    /// Text about the instance, as the reader sees it.
    System(fn(&Task) -> Result<Vec<u8>>),
    /// Text about a process or a thread.
    Process(fn(&Subject) -> Result<Vec<u8>>),
    /// The same, and what a write of at most [`MAX_SETTING`] bytes does.
    Setting(fn(&Subject) -> Result<Vec<u8>>, fn(&Task, &Subject, &[u8]) -> Result<()>),
    /// Text about a CPU, or about one of the reader's descriptors.
    Numbered(fn(&Task, i32) -> Result<Vec<u8>>),
    Fixed(&'static str),
    /// A link to a path that depends on who asks.
    Alias(fn(&Task) -> String),
    /// A link straight to a file of a process's.
    Place(fn(&Process) -> Result<Arc<Entry>>),
    Descriptor,
}

pub const MAX_SETTING: usize = 15;
pub const PROCESS: &str = "/PID";
pub const THREADS: &str = "/PID/task";
pub const DESCRIPTORS: &str = "/PID/fd";
pub const DESCRIPTOR: &str = "/PID/fd/FD";
pub const DESCRIPTIONS: &str = "/PID/fdinfo";
pub const DESCRIPTION: &str = "/PID/fdinfo/FD";
/// The root of /sys, which lies in no directory of /proc.
pub const SYS: &str = "SYS";
pub const CPUS: &str = "SYS/devices/system/cpu";
pub const CPU: &str = "SYS/devices/system/cpu/cpuN";
const PRIVATE: [&str; 9] = [
    "/PID/auxv",
    "/PID/environ",
    "/PID/io",
    "/PID/maps",
    "/PID/smaps",
    DESCRIPTORS,
    DESCRIPTOR,
    DESCRIPTIONS,
    DESCRIPTION,
];

/// The root comes first. A thread's directory has the same rows as its process's.
const ROWS: &[(&str, Content)] = &[
    ("", Content::Directory),
    ("/cmdline", Content::Fixed("\n")),
    ("/cpuinfo", Content::System(of_system::cpuinfo)),
    ("/diskstats", Content::Fixed("")),
    ("/filesystems", Content::System(of_system::filesystems)),
    ("/loadavg", Content::System(of_system::loadavg)),
    ("/meminfo", Content::System(of_system::meminfo)),
    ("/mounts", Content::Alias(|_| "self/mounts".into())),
    ("/net", Content::Directory),
    ("/net/dev", Content::Fixed(of_system::NETWORK_DEVICES)),
    ("/net/if_inet6", Content::Fixed("00000000000000000000000000000001 01 80 10 80       lo\n")),
    ("/net/pnp", Content::System(|_| Ok(net::resolver::settings().into()))),
    (
        "/net/route",
        Content::Fixed("Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"),
    ),
    ("/self", Content::Alias(|task| format!("{}", task.process.id))),
    ("/stat", Content::System(of_system::stat)),
    ("/swaps", Content::Fixed("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n")),
    ("/sys", Content::Directory),
    ("/sys/fs", Content::Directory),
    ("/sys/fs/file-max", Content::System(|_| line(i64::MAX))),
    ("/sys/fs/inotify", Content::Directory),
    ("/sys/fs/inotify/max_queued_events", Content::System(|_| line(crate::vfs::inotify::MAX_EVENTS))),
    ("/sys/fs/inotify/max_user_instances", Content::System(|_| line(crate::vfs::inotify::MAX_INSTANCES))),
    ("/sys/fs/lease-break-time", Content::System(|_| line(crate::vfs::lease::BREAK_TIME))),
    ("/sys/fs/mqueue", Content::Directory),
    ("/sys/fs/mqueue/msg_default", Content::System(|_| line(mqueue::USUAL_SHAPE[0]))),
    ("/sys/fs/mqueue/msg_max", Content::System(|_| line(mqueue::USUAL_SHAPE[0]))),
    ("/sys/fs/mqueue/msgsize_default", Content::System(|_| line(mqueue::USUAL_SHAPE[1]))),
    ("/sys/fs/mqueue/msgsize_max", Content::System(|_| line(mqueue::USUAL_SHAPE[1]))),
    ("/sys/fs/nr_open", Content::System(|_| line(MAX_DESCRIPTORS))),
    ("/sys/fs/pipe-max-size", Content::System(|_| line(pipe::MAX_UNPRIVILEGED_CAPACITY))),
    ("/sys/kernel", Content::Directory),
    ("/sys/kernel/cap_last_cap", Content::System(|_| line(process::capabilities::LAST))),
    ("/sys/kernel/domainname", Content::System(|_| Ok([&system::domain_name()[..], b"\n"].concat()))),
    ("/sys/kernel/hostname", Content::System(|_| Ok([&system::host_name()[..], b"\n"].concat()))),
    ("/sys/kernel/msgmax", Content::System(|_| line(messages::MAX_MESSAGE))),
    ("/sys/kernel/msgmnb", Content::System(|_| line(messages::USUAL_CAPACITY))),
    ("/sys/kernel/msgmni", Content::System(|_| line(MAX_OBJECTS))),
    ("/sys/kernel/ngroups_max", Content::System(|_| line(process::credentials::MAX_GROUPS))),
    ("/sys/kernel/osrelease", Content::System(|_| line(system::RELEASE))),
    ("/sys/kernel/ostype", Content::System(|_| line("Linux"))),
    ("/sys/kernel/pid_max", Content::System(|_| line(process::IDS_END))),
    ("/sys/kernel/random", Content::Directory),
    ("/sys/kernel/random/boot_id", Content::System(of_system::boot_id)),
    ("/sys/kernel/random/entropy_avail", Content::System(|_| line(crate::vfs::devices::ENTROPY_BITS))),
    ("/sys/kernel/random/uuid", Content::System(|_| line(of_system::uuid()))),
    ("/sys/kernel/sem", Content::System(of_system::semaphore_limits)),
    ("/sys/kernel/shmall", Content::System(|_| line(segments::max_total_pages()))),
    ("/sys/kernel/shmmax", Content::System(|_| line(segments::MAX_SIZE))),
    ("/sys/kernel/shmmni", Content::System(|_| line(MAX_OBJECTS))),
    ("/sys/kernel/threads-max", Content::System(|_| line(process::max_threads()))),
    ("/sys/kernel/version", Content::System(|_| line(system::VERSION))),
    ("/sys/net", Content::Directory),
    ("/sys/net/core", Content::Directory),
    ("/sys/net/core/somaxconn", Content::System(|_| line(net::syscalls::MAX_BACKLOG))),
    ("/sys/net/ipv4", Content::Directory),
    ("/sys/net/ipv4/ip_local_port_range", Content::System(of_system::port_range)),
    ("/sys/net/ipv4/ip_unprivileged_port_start", Content::System(|_| line(net::FIRST_UNPRIVILEGED))),
    ("/sys/vm", Content::Directory),
    ("/sys/vm/max_map_count", Content::Fixed("65530\n")),
    ("/sys/vm/overcommit_memory", Content::Fixed("0\n")),
    ("/sysvipc", Content::Directory),
    ("/sysvipc/msg", Content::System(of_system::message_queues)),
    ("/sysvipc/sem", Content::System(of_system::semaphore_sets)),
    ("/sysvipc/shm", Content::System(of_system::shared_segments)),
    ("/thread-self", Content::Alias(|task| format!("{}/task/{}", task.process.id, task.thread.id()))),
    ("/uptime", Content::System(of_system::uptime)),
    ("/version", Content::System(of_system::version)),
    ("/vmstat", Content::System(of_system::vmstat)),
    (PROCESS, Content::Directory),
    ("/PID/auxv", Content::Process(of_process::auxv)),
    ("/PID/cgroup", Content::Fixed("0::/\n")),
    ("/PID/cmdline", Content::Process(of_process::cmdline)),
    ("/PID/comm", Content::Setting(of_process::comm, of_process::set_comm)),
    ("/PID/cwd", Content::Place(|process| process.directories.current())),
    ("/PID/environ", Content::Process(of_process::environ)),
    ("/PID/exe", Content::Place(|process| Ok(process.executable().ok_or(GONE)?.entry().clone()))),
    (DESCRIPTORS, Content::Directory),
    (DESCRIPTOR, Content::Descriptor),
    (DESCRIPTIONS, Content::Directory),
    (DESCRIPTION, Content::Numbered(of_process::fdinfo)),
    ("/PID/io", Content::Process(of_process::io)),
    ("/PID/limits", Content::Process(of_process::limits)),
    ("/PID/maps", Content::Process(of_process::maps)),
    ("/PID/mountinfo", Content::Process(of_process::mountinfo)),
    ("/PID/mounts", Content::Process(of_process::mounts)),
    ("/PID/net", Content::Alias(|_| "/proc/net".into())),
    ("/PID/oom_score_adj", Content::Setting(of_process::oom_score_adj, of_process::set_oom_score_adj)),
    ("/PID/root", Content::Place(|process| process.directories.root())),
    ("/PID/smaps", Content::Process(of_process::smaps)),
    ("/PID/stat", Content::Process(of_process::stat)),
    ("/PID/statm", Content::Process(of_process::statm)),
    ("/PID/status", Content::Process(of_process::status)),
    (THREADS, Content::Directory),
    ("/PID/timerslack_ns", Content::Process(|subject| line(subject.process.attributes.lock().timer_slack))),
    (SYS, Content::Directory),
    ("SYS/block", Content::Directory),
    ("SYS/class", Content::Directory),
    ("SYS/class/net", Content::Directory),
    ("SYS/class/net/lo", Content::Directory),
    ("SYS/class/net/lo/address", Content::Fixed("00:00:00:00:00:00\n")),
    ("SYS/class/net/lo/ifindex", Content::System(|_| line(interfaces::INDEX))),
    ("SYS/class/net/lo/mtu", Content::System(|_| line(net::MTU))),
    ("SYS/class/net/lo/operstate", Content::Fixed("unknown\n")),
    ("SYS/class/net/lo/type", Content::System(|_| line(interfaces::HARDWARE))),
    ("SYS/dev", Content::Directory),
    ("SYS/dev/block", Content::Directory),
    ("SYS/devices", Content::Directory),
    ("SYS/devices/system", Content::Directory),
    (CPUS, Content::Directory),
    (CPU, Content::Directory),
    ("SYS/devices/system/cpu/cpuN/online", Content::Fixed("1\n")),
    ("SYS/devices/system/cpu/cpuN/topology", Content::Directory),
    ("SYS/devices/system/cpu/cpuN/topology/core_cpus_list", Content::Numbered(|_, cpu| line(cpu))),
    ("SYS/devices/system/cpu/cpuN/topology/core_id", Content::Numbered(|_, cpu| line(cpu))),
    ("SYS/devices/system/cpu/cpuN/topology/core_siblings_list", Content::System(|_| line(cpu_list(sched::all_cpus())))),
    ("SYS/devices/system/cpu/cpuN/topology/physical_package_id", Content::Fixed("0\n")),
    ("SYS/devices/system/cpu/cpuN/topology/thread_siblings_list", Content::Numbered(|_, cpu| line(cpu))),
    ("SYS/devices/system/cpu/kernel_max", Content::System(|_| line(occlum_abi::layout::MAX_CPUS - 1))),
    ("SYS/devices/system/cpu/offline", Content::Fixed("\n")),
    ("SYS/devices/system/cpu/online", Content::System(|_| line(cpu_list(sched::all_cpus())))),
    ("SYS/devices/system/cpu/possible", Content::System(|_| line(cpu_list(sched::all_cpus())))),
    ("SYS/devices/system/cpu/present", Content::System(|_| line(cpu_list(sched::all_cpus())))),
    ("SYS/fs", Content::Directory),
    ("SYS/fs/cgroup", Content::Directory),
    ("SYS/kernel", Content::Directory),
    ("SYS/kernel/mm", Content::Directory),
    ("SYS/kernel/mm/transparent_hugepage", Content::Directory),
    ("SYS/kernel/mm/transparent_hugepage/enabled", Content::Fixed("always madvise [never]\n")),
];

/// Whom a file is about.
pub struct Subject {
    pub process: Arc<Process>,
    /// The thread whose directory it is, if it is a thread's.
    pub thread: Option<Arc<Thread>>,
}

#[derive(Clone, Copy)]
pub struct Node {
    row: u8,
    /// Of a process or a thread, or else zero.
    pub id: Pid,
    pub is_thread: bool,
    /// Of a descriptor or a CPU, or else zero.
    pub number: i32,
}

impl Node {
    /// The row at `path`, which the table has.
    pub fn at(path: &str, id: Pid, is_thread: bool) -> Self {
        let row = ROWS.iter().position(|row| row.0 == path).expect("the table has every directory") as u8;
        Self { row, id, is_thread, number: 0 }
    }

    /// The row at `path` below this directory, for that descriptor or CPU.
    pub fn numbered(self, path: &str, number: i32) -> Self {
        Self { number, ..Self::at(path, self.id, self.is_thread) }
    }

    /// From the lowest bit up: 8 for the row, 1 for `is_thread`, 23 for the id, and the number.
    pub fn ino(self) -> Ino {
        ROOT + (u64::from(self.row)
            | u64::from(self.is_thread) << 8
            | (self.id as u64) << 9
            | (self.number as u64) << 32)
    }

    pub fn from_ino(ino: Ino) -> Self {
        let bits = ino - ROOT;
        Self {
            row: bits as u8,
            is_thread: bits & 0x100 != 0,
            id: (bits as u32 >> 9) as Pid,
            number: (bits >> 32) as i32,
        }
    }

    pub fn path(self) -> &'static str {
        ROWS[usize::from(self.row)].0
    }

    pub fn content(self) -> Content {
        ROWS[usize::from(self.row)].1
    }

    pub fn kind(self) -> Kind {
        match self.content() {
            Content::Directory => Kind::Directory,
            Content::System(_)
            | Content::Process(_)
            | Content::Setting(..)
            | Content::Numbered(_)
            | Content::Fixed(_) => Kind::Regular,
            Content::Alias(_) | Content::Place(_) | Content::Descriptor => Kind::Symlink,
        }
    }

    pub fn is_writable(self) -> bool {
        matches!(self.content(), Content::Setting(..))
    }

    pub fn is_private(self) -> bool {
        PRIVATE.contains(&self.path())
    }

    pub fn subject(self) -> Result<Subject> {
        match self.is_thread {
            true => process::find_thread(self.id).map(|(process, thread)| Subject { process, thread: Some(thread) }),
            false => process::find(self.id).map(|process| Subject { process, thread: None }),
        }
        .map_err(|_| GONE)
    }

    /// The files in this directory whose names are not numbers.
    pub fn named_children(self) -> impl Iterator<Item = (&'static str, Self)> {
        ROWS.iter().zip(0..=u8::MAX).filter_map(move |(&(path, _), row)| {
            let (parent, name) = path.rsplit_once('/')?;
            let hidden = [PROCESS, DESCRIPTOR, DESCRIPTION, CPU].contains(&path) || path == THREADS && self.is_thread;
            (parent == self.path() && !hidden).then_some((name, Self { row, ..self }))
        })
    }

    pub fn parent(self) -> Result<Self> {
        Ok(match self.path().rsplit_once('/') {
            _ if self.path() == PROCESS && self.is_thread => Self::at(THREADS, self.subject()?.process.id, false),
            Some(("" | SYS, _)) | None => Self::from_ino(ROOT),
            Some((CPU, _)) => Self { number: self.number, ..Self::at(CPU, 0, false) },
            Some((parent, _)) => Self::at(parent, self.id, self.is_thread),
        })
    }
}

const _: () = assert!(ROWS.len() <= 1 << 8 && process::IDS_END <= 1 << 23);
