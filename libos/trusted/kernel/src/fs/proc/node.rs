//! The files of /proc. Each is a row of one table, for some process or thread, and its inode number says which.

use alloc::format;
use alloc::string::String;

use occlum_fs::{Ino, Kind, ROOT};

use super::{process_files as of_process, system_files as of_system};
use crate::prelude::*;
use crate::process::{self, Process, Thread};
use crate::vfs::{Entry, Fd, MAX_DESCRIPTORS};

pub const GONE: Error = ENOENT.because("the process or descriptor is gone");

#[derive(Clone, Copy)]
pub enum Content {
    Directory,
    /// Text about the instance, as the reader sees it.
    System(fn(&Task) -> Result<Vec<u8>>),
    /// Text about a process or a thread.
    Process(fn(&Subject) -> Result<Vec<u8>>),
    /// A link to a path that depends on who asks.
    Alias(fn(&Task) -> String),
    /// A link straight to a file of a process's.
    Place(fn(&Process) -> Result<Arc<Entry>>),
    Descriptor,
}

pub const PROCESS: &str = "/PID";
pub const THREADS: &str = "/PID/task";
pub const DESCRIPTORS: &str = "/PID/fd";
pub const DESCRIPTOR: &str = "/PID/fd/FD";
const PRIVATE: [&str; 4] = ["/PID/environ", "/PID/maps", DESCRIPTORS, DESCRIPTOR];

/// The root comes first. A thread's directory has the same rows as its process's.
const ROWS: &[(&str, Content)] = &[
    ("", Content::Directory),
    ("/cpuinfo", Content::System(of_system::cpuinfo)),
    ("/filesystems", Content::System(of_system::filesystems)),
    ("/loadavg", Content::System(of_system::loadavg)),
    ("/meminfo", Content::System(of_system::meminfo)),
    ("/mounts", Content::Alias(|_| "self/mounts".into())),
    ("/self", Content::Alias(|task| format!("{}", task.process.id))),
    ("/stat", Content::System(of_system::stat)),
    ("/sys", Content::Directory),
    ("/sys/fs", Content::Directory),
    ("/sys/fs/inotify", Content::Directory),
    ("/sys/fs/inotify/max_queued_events", Content::System(|_| of_system::line(crate::vfs::inotify::MAX_EVENTS))),
    ("/sys/fs/inotify/max_user_instances", Content::System(|_| of_system::line(crate::vfs::inotify::MAX_INSTANCES))),
    ("/sys/fs/nr_open", Content::System(|_| of_system::line(MAX_DESCRIPTORS))),
    ("/sys/kernel", Content::Directory),
    ("/sys/kernel/hostname", Content::System(|_| Ok([&crate::system::host_name()[..], b"\n"].concat()))),
    ("/sys/kernel/osrelease", Content::System(|_| of_system::line(crate::system::RELEASE))),
    ("/sys/kernel/ostype", Content::System(|_| of_system::line("Linux"))),
    ("/sys/kernel/pid_max", Content::System(|_| of_system::line(process::IDS_END))),
    ("/sys/kernel/random", Content::Directory),
    ("/sys/kernel/random/boot_id", Content::System(of_system::boot_id)),
    ("/sys/kernel/random/uuid", Content::System(|_| of_system::line(of_system::uuid()))),
    ("/thread-self", Content::Alias(|task| format!("{}/task/{}", task.process.id, task.thread.id()))),
    ("/uptime", Content::System(of_system::uptime)),
    ("/version", Content::System(of_system::version)),
    (PROCESS, Content::Directory),
    ("/PID/cmdline", Content::Process(of_process::cmdline)),
    ("/PID/comm", Content::Process(of_process::comm)),
    ("/PID/cwd", Content::Place(|process| process.directories.current())),
    ("/PID/environ", Content::Process(of_process::environ)),
    ("/PID/exe", Content::Place(|process| Ok(process.executable().ok_or(GONE)?.entry().clone()))),
    (DESCRIPTORS, Content::Directory),
    (DESCRIPTOR, Content::Descriptor),
    ("/PID/limits", Content::Process(of_process::limits)),
    ("/PID/maps", Content::Process(of_process::maps)),
    ("/PID/mountinfo", Content::Process(of_process::mountinfo)),
    ("/PID/mounts", Content::Process(of_process::mounts)),
    ("/PID/root", Content::Place(|process| process.directories.root())),
    ("/PID/stat", Content::Process(of_process::stat)),
    ("/PID/statm", Content::Process(of_process::statm)),
    ("/PID/status", Content::Process(of_process::status)),
    (THREADS, Content::Directory),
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
    pub fd: Fd,
}

impl Node {
    /// The row at `path`, which the table has.
    pub fn at(path: &str, id: Pid, is_thread: bool) -> Self {
        let row = ROWS.iter().position(|row| row.0 == path).expect("the table has every directory") as u8;
        Self { row, id, is_thread, fd: Fd(0) }
    }

    /// From the lowest bit up: 7 for the row, 1 for `is_thread`, 24 for the id, and the descriptor.
    pub fn ino(self) -> Ino {
        ROOT + (u64::from(self.row) | u64::from(self.is_thread) << 7 | (self.id as u64) << 8 | (self.fd.0 as u64) << 32)
    }

    pub fn from_ino(ino: Ino) -> Self {
        let bits = ino - ROOT;
        Self {
            row: bits as u8 & 0x7F,
            is_thread: bits & 0x80 != 0,
            id: (bits as u32 >> 8) as Pid,
            fd: Fd((bits >> 32) as i32),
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
            Content::System(_) | Content::Process(_) => Kind::Regular,
            Content::Alias(_) | Content::Place(_) | Content::Descriptor => Kind::Symlink,
        }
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
        ROWS.iter().zip(0..).filter_map(move |(&(path, _), row)| {
            let (parent, name) = path.rsplit_once('/')?;
            let hidden = [PROCESS, DESCRIPTOR].contains(&path) || path == THREADS && self.is_thread;
            (parent == self.path() && !hidden).then_some((name, Self { row, ..self }))
        })
    }

    pub fn parent(self) -> Result<Self> {
        Ok(match self.path().rsplit_once('/') {
            _ if self.path() == PROCESS && self.is_thread => Self::at(THREADS, self.subject()?.process.id, false),
            Some(("", _)) | None => Self::from_ino(ROOT),
            Some((parent, _)) => Self::at(parent, self.id, self.is_thread),
        })
    }
}

const _: () = assert!(ROWS.len() <= 1 << 7 && process::IDS_END <= 1 << 24);
