//! The files of /proc that describe a process or a thread.

use alloc::format;
use alloc::string::{String, ToString};
use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;

use super::node::{GONE, Subject};
use super::system_files::{cpu_list, line};
use crate::mm::{AddressSpace, Kind, Region, Sizes};
use crate::prelude::*;
use crate::process::Thread;
use crate::process::limits::UNLIMITED;
use crate::process::pidfd::PidFd;
use crate::process::stack::Layout;
use crate::process::usage::CLOCK_TICK;
use crate::sched::{self, charge_caller};
use crate::signal::{Action, Signal};
use crate::vfs::metadata::major_and_minor;
use crate::vfs::mount::{Medium, Mount};
use crate::vfs::{Fd, Metadata, OpenFlags, Whence, inotify, tree};

impl Subject {
    fn id(&self) -> Pid {
        self.thread.as_ref().map_or(self.process.id, |thread| thread.id())
    }

    /// The thread that stands for the subject. A zombie has none.
    fn main_thread(&self) -> Option<Arc<Thread>> {
        self.thread.clone().or_else(|| self.process.state.lock().threads.first().cloned())
    }

    fn name(&self) -> Vec<u8> {
        let padded =
            self.main_thread().map_or_else(|| self.process.state.lock().last_name, |thread| *thread.name.lock());
        padded.into_iter().take_while(|&byte| byte != 0).collect()
    }

    /// A letter, and its meaning.
    fn state(&self) -> (char, &'static str) {
        let is_stopped = self.process.state.lock().stop.is_some();
        match self.main_thread() {
            None => ('Z', "zombie"),
            Some(thread) if !thread.strand.is_parked() => ('R', "running"),
            Some(_) if is_stopped => ('T', "stopped"),
            Some(_) => ('S', "sleeping"),
        }
    }

    fn thread_count(&self) -> usize {
        self.process.state.lock().threads.len().max(1)
    }

    fn sizes(&self) -> Sizes {
        self.process.memory().map(|memory| memory.sizes()).unwrap_or_default()
    }

    /// The signals that are pending for the thread and for the process, blocked, ignored and caught.
    fn signal_sets(&self) -> [u64; 5] {
        let (pending, blocked) =
            self.main_thread().map_or((0, 0), |thread| (thread.signals.pending().0, thread.signals.mask().0));
        let actions = self.process.state.lock().actions.clone();
        let those = |chosen: fn(Action) -> bool| {
            let is_chosen = |bit: &i32| Signal::new(bit + 1).is_ok_and(|signal| chosen(actions.get(signal)));
            (0..64).filter(is_chosen).map(|bit| 1 << bit).sum()
        };
        [pending, self.process.signals.pending().0, blocked, those(Action::is_ignored), those(Action::is_handled)]
    }

    /// What the process now has where `exec` put its arguments, its environment or its auxiliary vector.
    fn strings(&self, pick: fn(Layout) -> Range<u64>) -> Result<Vec<u8>> {
        let Some(loaded) = self.process.loaded() else { return Ok(Vec::new()) };
        let range = pick(loaded.stack);
        let length = (range.end - range.start) as usize;
        let _charge = charge_caller(length)?;
        let mut bytes = vec![0; length];
        Ok(loaded.memory.read(range.start, &mut bytes).map(|()| bytes).unwrap_or_default())
    }
}

pub fn cmdline(subject: &Subject) -> Result<Vec<u8>> {
    subject.strings(|stack| stack.args)
}

pub fn environ(subject: &Subject) -> Result<Vec<u8>> {
    subject.strings(|stack| stack.env)
}

pub fn comm(subject: &Subject) -> Result<Vec<u8>> {
    Ok([&subject.name()[..], b"\n"].concat())
}

pub fn set_comm(writer: &Task, subject: &Subject, name: &[u8]) -> Result<()> {
    let thread = writer.process.thread(subject.id()).ok_or(EINVAL.because("only its own process can name a thread"))?;
    thread.set_name(name);
    Ok(())
}

pub fn oom_score_adj(subject: &Subject) -> Result<Vec<u8>> {
    line(subject.process.attributes.lock().oom_adjustment.value)
}

pub fn set_oom_score_adj(writer: &Task, subject: &Subject, text: &[u8]) -> Result<()> {
    let value = str::from_utf8(text.trim_ascii()).ok().and_then(|text| text.parse().ok());
    let value = value.ok_or(EINVAL.because("the adjustment is not a number between -1000 and 1000"))?;
    // The description may have been opened before the process became another user's.
    if !writer.process.credentials().may_signal(&subject.process.credentials()) {
        return Err(EACCES.because("the process is another user's"));
    }
    let is_privileged = writer.can(Capability::SYS_RESOURCE);
    subject.process.attributes.lock().oom_adjustment.set(value, is_privileged)
}

pub fn auxv(subject: &Subject) -> Result<Vec<u8>> {
    subject.strings(|stack| stack.auxiliary)
}

/// What reaches the disk is not counted for each process.
pub fn io(subject: &Subject) -> Result<Vec<u8>> {
    let usage = subject.thread.as_ref().map_or_else(|| subject.process.total_usage(), |thread| thread.usage());
    let [read, written, reads, writes] = usage.transfers;
    line(format_args!(
        "rchar: {read}\nwchar: {written}\nsyscr: {reads}\nsyscw: {writes}\nread_bytes: 0\nwrite_bytes: 0\n\
         cancelled_write_bytes: 0"
    ))
}

/// The fields that are zero are addresses, which Linux also hides, and counts that the LibOS does not keep.
pub fn stat(subject: &Subject) -> Result<Vec<u8>> {
    const FIELDS: usize = 52;

    let process = &subject.process;
    let session = process.session();
    let (device, foreground) = process.terminal_status().unwrap_or((0, -1));
    let cpu_time = subject.thread.as_ref().map_or_else(|| process.cpu_time(), |thread| thread.strand.cpu_time());
    let niceness = i64::from(process.attributes.lock().niceness);
    let scheduling = subject.main_thread().map(|thread| *thread.scheduling.lock()).unwrap_or_default();
    let Sizes { mapped, resident } = subject.sizes();
    let [pending, _, blocked, ignored, caught] = subject.signal_sets().map(|set| set as i64 & 0x7FFF_FFFF);

    // By their numbers in proc(5).
    let mut fields = [0; FIELDS + 1];
    for (number, value) in [
        (4, process.parent_id().into()),
        (5, process.group().into()),
        (6, session.map_or(0, |session| session.id).into()),
        (7, device as i64),
        (8, foreground.into()),
        (14, (cpu_time / CLOCK_TICK) as i64),
        (16, (process.children_usage().cpu_time / CLOCK_TICK) as i64),
        (18, if scheduling.priority > 0 { -1 - i64::from(scheduling.priority) } else { 20 + niceness }),
        (19, niceness),
        (20, subject.thread_count() as i64),
        (22, (process.started_at / CLOCK_TICK) as i64),
        (23, mapped as i64),
        (24, (resident / PAGE) as i64),
        (31, pending),
        (32, blocked),
        (33, ignored),
        (34, caught),
        (40, scheduling.priority.into()),
        (41, scheduling.policy.into()),
    ] {
        fields[number] = value;
    }
    let numbers: String = fields[4..].iter().map(|field| format!(" {field}")).collect();
    let (before, after) = (format!("{} (", subject.id()), format!(") {}{numbers}\n", subject.state().0));
    Ok([before.as_bytes(), &subject.name(), after.as_bytes()].concat())
}

pub fn statm(subject: &Subject) -> Result<Vec<u8>> {
    let Sizes { mapped, resident } = subject.sizes();
    let regions = subject.process.memory().map(|memory| memory.regions()).unwrap_or_default();
    let pages_with = |right| -> u64 {
        regions
            .iter()
            .filter(|(_, region)| region.rights.contains(right))
            .map(|(range, _)| (range.end - range.start) / PAGE)
            .sum()
    };
    let (code, data) = (pages_with(Rights::EXECUTE), pages_with(Rights::WRITE));
    Ok(format!("{} {} 0 {code} 0 {data} 0\n", mapped / PAGE, resident / PAGE).into_bytes())
}

pub fn status(subject: &Subject) -> Result<Vec<u8>> {
    let process = &subject.process;
    let credentials = process.credentials();
    let (thread, sets) = (subject.main_thread(), credentials.capabilities);
    let file_ids = thread.as_ref().map(|thread| thread.file_ids(&credentials));
    let [users, groups] = [(credentials.user, 0), (credentials.group, 1)].map(|(ids, kind)| {
        format!("{}\t{}\t{}\t{}", ids.real, ids.effective, ids.saved, file_ids.map_or(ids.effective, |it| it[kind]))
    });
    let effective = thread.as_ref().map_or(sets.effective, |thread| thread.capabilities(&credentials));
    let cpus = thread.map_or(0, |thread| thread.strand.affinity());
    let (kibibytes, hex) = (|bytes: u64| format!("{:>8} kB", bytes >> 10), |set: Capability| format!("{set:016x}"));
    let (letter, state) = subject.state();
    let Sizes { mapped, resident } = subject.sizes();
    let [pending, shared, blocked, ignored, caught] = subject.signal_sets().map(|set| format!("{set:016x}"));
    let no_new_privileges = process.attributes.lock().no_new_privileges;
    let rows = [
        ("Umask", format!("{:04o}", process.directories.umask())),
        ("State", format!("{letter} ({state})")),
        ("Tgid", process.id.to_string()),
        ("Pid", subject.id().to_string()),
        ("PPid", process.parent_id().to_string()),
        ("TracerPid", "0".into()),
        ("Uid", users),
        ("Gid", groups),
        ("Groups", credentials.supplementary.iter().map(|group| format!("{group} ")).collect()),
        ("VmSize", kibibytes(mapped)),
        ("VmLck", kibibytes(process.memory().map_or(0, |memory| memory.locked()))),
        ("VmHWM", kibibytes(process.peak_memory().max(resident))),
        ("VmRSS", kibibytes(resident)),
        ("VmSwap", kibibytes(0)),
        ("Threads", subject.thread_count().to_string()),
        ("SigPnd", pending),
        ("ShdPnd", shared),
        ("SigBlk", blocked),
        ("SigIgn", ignored),
        ("SigCgt", caught),
        ("CapInh", hex(sets.inheritable)),
        ("CapPrm", hex(sets.permitted)),
        ("CapEff", hex(effective)),
        ("CapBnd", hex(sets.bounding)),
        ("CapAmb", hex(sets.ambient)),
        ("NoNewPrivs", u8::from(no_new_privileges).to_string()),
        ("Cpus_allowed", format!("{cpus:x}")),
        ("Cpus_allowed_list", cpu_list(cpus)),
        ("voluntary_ctxt_switches", "0".into()),
        ("nonvoluntary_ctxt_switches", "0".into()),
    ];
    let rows = rows.map(|(name, value)| format!("{name}:\t{value}\n")).concat();
    Ok([b"Name:\t", &escape(&subject.name(), b"\n\\")[..], b"\n", rows.as_bytes()].concat())
}

/// Only a process itself may read this.
pub fn fdinfo(reader: &Task, fd: i32) -> Result<Vec<u8>> {
    let file = reader.files().get_any(Fd(fd)).map_err(|_| GONE)?;
    let mut flags = file.flags();
    flags.set(OpenFlags::O_CLOEXEC, reader.files().is_close_on_exec(Fd(fd)) == Ok(true));
    // A file of /proc has its offset locked while its text is made, and it may be this very one.
    let is_in_proc = file.entry().is_some_and(|entry| entry.mount().medium == Medium::Proc);
    let offset = if is_in_proc { 0 } else { file.file().seek(0, Whence::Current).unwrap_or(0) };
    let Metadata { device, attr } = file.metadata()?;
    let mut text =
        format!("pos:\t{offset}\nflags:\t0{flags:o}\nmnt_id:\t{}\nino:\t{}\n", major_and_minor(device).1, attr.ino);
    if let Ok(pidfd) = PidFd::of(&file) {
        text += &format!("Pid:\t{}\n", pidfd.process().map_or(-1, |process| process.id));
    }
    let watches = inotify::watches_of(&file);
    let _charge = reader.charge(watches.len() * 256)?;
    for (descriptor, (device, ino), mask) in watches {
        sched::give_way()?;
        text += &format!("inotify wd:{descriptor:x} ino:{ino:x} sdev:{device:x} mask:{mask:x} ignored_mask:0\n");
    }
    Ok(text.into_bytes())
}

pub fn limits(subject: &Subject) -> Result<Vec<u8>> {
    /// In the order of their numbers.
    const RESOURCES: [(&str, &str); 16] = [
        ("Max cpu time", "seconds"),
        ("Max file size", "bytes"),
        ("Max data size", "bytes"),
        ("Max stack size", "bytes"),
        ("Max core file size", "bytes"),
        ("Max resident set", "bytes"),
        ("Max processes", "processes"),
        ("Max open files", "files"),
        ("Max locked memory", "bytes"),
        ("Max address space", "bytes"),
        ("Max file locks", "locks"),
        ("Max pending signals", "signals"),
        ("Max msgqueue size", "bytes"),
        ("Max nice priority", ""),
        ("Max realtime priority", ""),
        ("Max realtime timeout", "us"),
    ];

    let row = |name: &str, soft: &str, hard: &str, unit: &str| format!("{name:<25} {soft:<20} {hard:<20} {unit:<10}\n");
    let show = |value: u64| if value == UNLIMITED { "unlimited".into() } else { value.to_string() };
    let mut text = row("Limit", "Soft Limit", "Hard Limit", "Units");
    for ((name, unit), limit) in RESOURCES.into_iter().zip(subject.process.limits()) {
        text += &row(name, &show(limit.soft), &show(limit.hard), unit);
    }
    Ok(text.into_bytes())
}

pub fn maps(subject: &Subject) -> Result<Vec<u8>> {
    list_regions(subject, |_, _, _| String::new())
}

/// Whether a page is dirty is not known here, so it counts as that if it can be written. As in `VmRSS`, pages that lie
/// outside the window because they are shared do not count.
pub fn smaps(subject: &Subject) -> Result<Vec<u8>> {
    list_regions(subject, |memory, range, region| {
        let resident = memory.resident_in(range);
        let resident_if = |condition: bool| if condition { resident } else { 0 };
        let (is_shared, is_dirty) = (region.shared_view().is_some(), region.is_writable());
        let rows = [
            ("Size:", range.end - range.start),
            ("KernelPageSize:", PAGE),
            ("MMUPageSize:", PAGE),
            ("Rss:", resident),
            ("Pss:", resident),
            ("Shared_Clean:", resident_if(is_shared && !is_dirty)),
            ("Shared_Dirty:", resident_if(is_shared && is_dirty)),
            ("Private_Clean:", resident_if(!is_shared && !is_dirty)),
            ("Private_Dirty:", resident_if(!is_shared && is_dirty)),
            ("Referenced:", resident),
            ("Anonymous:", resident_if(matches!(region.kind, Kind::Heap | Kind::Stack | Kind::Anonymous))),
            ("Swap:", 0),
            ("Locked:", resident_if(region.is_locked)),
        ];
        rows.map(|(name, bytes)| format!("{name:<16}{:>8} kB\n", bytes >> 10)).concat()
    })
}

/// One line for each region, and then what `details` gives.
fn list_regions(subject: &Subject, details: impl Fn(&AddressSpace, &Range<u64>, &Region) -> String) -> Result<Vec<u8>> {
    const NAME_COLUMN: usize = 73;

    let mut text = Vec::new();
    let Some(loaded) = subject.process.loaded() else { return Ok(text) };
    let regions = loaded.memory.regions();
    let listed = size_of_val(&regions[..]);
    // Only a process itself may read this.
    let mut charge = subject.process.account.charge(listed)?;
    for (range, region) in regions {
        sched::give_way()?;
        let (shared, offset, name) = match &region.kind {
            Kind::Segment(object) => (false, object.offset_of(range.start), object.file.path()),
            Kind::Heap => (false, 0, b"[heap]".into()),
            Kind::Stack => (false, 0, b"[stack]".into()),
            Kind::Anonymous => (false, 0, Vec::new()),
            Kind::File(view) | Kind::SharedAnonymous(view) => {
                (view.shared, view.offset_of(range.start), view.backing.path())
            }
        };
        let rights = [(Rights::READ, 'r'), (Rights::WRITE, 'w'), (Rights::EXECUTE, 'x')];
        let rights: String = rights
            .into_iter()
            .map(|(right, letter)| if region.rights.contains(right) { letter } else { '-' })
            .collect();
        let row = format!(
            "{:08x}-{:08x} {rights}{} {offset:08x} 00:00 0 ",
            range.start,
            range.end,
            if shared { 's' } else { 'p' }
        );
        let width = if name.is_empty() { 0 } else { NAME_COLUMN };
        charge.resize(listed + 3 * text.capacity())?;
        text.extend([format!("{row:width$}").as_bytes(), &escape(&name, b"\n"), b"\n"].concat());
        text.extend(details(&loaded.memory, &range, &region).into_bytes());
    }
    Ok(text)
}

/// One line for each mount that the subject can reach. `describe` gives the text before its path, and after.
fn list_mounts(subject: &Subject, describe: impl Fn(&Mount, &Mount, &str) -> (String, String)) -> Result<Vec<u8>> {
    let root = subject.process.directories.root()?;
    let mut text = Vec::new();
    for top in tree::mounts() {
        if let Ok((path, true)) = top.path_from(&root) {
            let options = if top.mount().read_only { "ro,nosuid,noatime" } else { "rw,nosuid,noatime" };
            let (before, after) = describe(top.mount(), top.parent().as_ref().unwrap_or(top).mount(), options);
            text.extend([before.as_bytes(), &escape(&path, b" \t\n\\"), after.as_bytes()].concat());
        }
    }
    Ok(text)
}

pub fn mounts(subject: &Subject) -> Result<Vec<u8>> {
    list_mounts(subject, |mount, _, options| {
        let kind = mount.kind().0;
        (format!("{kind} "), format!(" {kind} {options} 0 0\n"))
    })
}

pub fn mountinfo(subject: &Subject) -> Result<Vec<u8>> {
    list_mounts(subject, |mount, parent, options| {
        let [id, parent_id] = [mount, parent].map(|mount| major_and_minor(mount.device).1);
        let kind = mount.kind().0;
        (format!("{id} {parent_id} 0:{id} / "), format!(" {options} - {kind} {kind} {}\n", &options[..2]))
    })
}

/// Writes each of the `special` bytes in octal, so that a name cannot pass for a field or a line of its own.
fn escape(name: &[u8], special: &[u8]) -> Vec<u8> {
    name.iter()
        .flat_map(|byte| if special.contains(byte) { format!("\\{byte:03o}").into_bytes() } else { vec![*byte] })
        .collect()
}
