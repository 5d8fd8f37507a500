//! The files of /proc that describe the instance.

use alloc::format;
use alloc::string::String;
use core::fmt::Display;

use occlum_abi::PAGE;
use occlum_platform::{clock, cpu, pages};
use spin::Once;

use crate::ipc::sysv::{MAX_OBJECTS, Permissions, messages, segments, semaphores};
use crate::prelude::*;
use crate::process::usage::CLOCK_TICK;
use crate::time::{self, SECOND};
use crate::{net, process, random, sched, system, vfs};

pub fn line(value: impl Display) -> Result<Vec<u8>> {
    Ok(format!("{value}\n").into_bytes())
}

/// A set of CPUs as ranges, such as `0-3,6`.
pub fn cpu_list(mut cpus: u64) -> String {
    let mut ranges = Vec::new();
    while cpus != 0 {
        let first = cpus.trailing_zeros();
        let last = first + (cpus >> first).trailing_ones() - 1;
        ranges.push(if first == last { format!("{first}") } else { format!("{first}-{last}") });
        cpus &= u64::MAX << last << 1;
    }
    ranges.join(",")
}

fn hundredths(value: u64) -> String {
    format!("{}.{:02}", value / 100, value % 100)
}

/// The CPU as `cpuid` describes it.
pub fn cpuinfo(_reader: &Task) -> Result<Vec<u8>> {
    const FLAGS: &str = "fpu tsc cx8 cmov mmx fxsr sse sse2 syscall nx rdtscp lm pni pclmulqdq ssse3 fma cx16 sse4_1 \
                         sse4_2 movbe popcnt aes xsave avx f16c rdrand lahf_lm abm bmi1 avx2 bmi2";

    let adx = if cpu::has_adx() { " adx" } else { "" };
    let sha = if cpu::has_sha() { " sha_ni" } else { "" };
    let count = sched::cpu_count();
    let describe = |index| {
        format!(
            "processor\t: {index}\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel name\t: Occlum virtual CPU\n\
             physical id\t: 0\nsiblings\t: {count}\ncore id\t\t: {index}\ncpu cores\t: {count}\n\
             flags\t\t: {FLAGS}{adx}{sha}\n\n"
        )
    };
    Ok((0..count).map(describe).collect::<String>().into_bytes())
}

pub fn filesystems(_reader: &Task) -> Result<Vec<u8>> {
    Ok(vfs::file_system_types().map(|name| format!("nodev\t{name}\n")).concat().into_bytes())
}

/// Whatever the LibOS caches counts as used, and there is no swap.
pub fn meminfo(_reader: &Task) -> Result<Vec<u8>> {
    let (total, free) = (pages::limit(), pages::free());
    let rows = [
        ("MemTotal:", total),
        ("MemFree:", free),
        ("MemAvailable:", free),
        ("Buffers:", 0),
        ("Cached:", 0),
        ("SwapCached:", 0),
        ("Active:", total - free),
        ("Inactive:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", 0),
        ("Shmem:", 0),
        ("Slab:", 0),
        ("SReclaimable:", 0),
    ];
    Ok(rows.map(|(name, bytes)| format!("{name:<16}{:>8} kB\n", bytes >> 10)).concat().into_bytes())
}

pub fn vmstat(_reader: &Task) -> Result<Vec<u8>> {
    let free = pages::free() / PAGE;
    line(format_args!("nr_free_pages {free}\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0\npgfault 0\npgmajfault 0"))
}

fn running_threads() -> usize {
    process::all().iter().flat_map(|process| process.threads()).filter(|thread| !thread.strand.is_parked()).count()
}

/// The clock ticks for which each virtual CPU has been busy, and idle.
fn cpu_ticks() -> impl Iterator<Item = (u64, u64)> {
    let now = time::monotonic() / CLOCK_TICK;
    sched::busy_times().map(|busy| busy / CLOCK_TICK).map(move |busy| (busy, now.saturating_sub(busy)))
}

pub fn stat(_reader: &Task) -> Result<Vec<u8>> {
    let row = |name: &str, (busy, idle)| format!("cpu{name} {busy} 0 0 {idle} 0 0 0 0 0 0\n");
    let total = cpu_ticks().fold((0, 0), |sum, ticks| (sum.0 + ticks.0, sum.1 + ticks.1));
    let each: String = cpu_ticks().enumerate().map(|(index, ticks)| row(&format!("{index}"), ticks)).collect();
    line(format_args!(
        "{}{each}intr 0\nctxt 0\nbtime {}\nprocesses 0\nprocs_running {}\nprocs_blocked 0\nsoftirq 0",
        row(" ", total),
        clock::epoch() / SECOND,
        running_threads()
    ))
}

pub fn uptime(_reader: &Task) -> Result<Vec<u8>> {
    let idle = cpu_ticks().map(|(_, idle)| idle).sum();
    line(format_args!("{} {}", hundredths(time::monotonic() / CLOCK_TICK), hundredths(idle)))
}

/// The load is the number of busy virtual CPUs. The averages are brought up to date only when they are read.
pub fn loadavg(_reader: &Task) -> Result<Vec<u8>> {
    const MINUTES: [u64; 3] = [1, 5, 15];
    const ONE: u128 = 1_000_000;

    struct Averages {
        time: u64,
        busy: u64,
        loads: [u128; 3],
    }
    static LAST: SpinLock<Option<Averages>> = SpinLock::new(None);

    let start = process::find(process::INIT).map_or(0, |init| init.started_at);
    let mut guard = LAST.lock();
    let last = guard.get_or_insert(Averages { time: start, busy: 0, loads: [0; 3] });
    let (time, busy) = (time::monotonic(), sched::busy_times().fold(0, u64::saturating_add));
    let (elapsed, worked) = (time.saturating_sub(last.time), busy.saturating_sub(last.busy));
    for (load, minutes) in last.loads.iter_mut().zip(MINUTES) {
        let period = u128::from(minutes * 60 * SECOND);
        *load = (*load * period + u128::from(worked) * ONE) / (period + u128::from(elapsed));
    }
    (last.time, last.busy) = (time, busy);
    let loads = last.loads;
    drop(guard);

    let loads = loads.map(|load| hundredths((load * 100 / ONE) as u64)).join(" ");
    let newest = process::all().last().map_or(0, |process| process.id);
    line(format_args!("{loads} {}/{} {newest}", running_threads(), process::thread_count()))
}

pub fn version(_reader: &Task) -> Result<Vec<u8>> {
    line(format_args!("Linux version {} ({})", system::RELEASE, system::VERSION))
}

/// A random one, of version 4.
pub fn uuid() -> String {
    let mut bytes = [0; 16];
    random::fill(&mut bytes);
    bytes[6] = bytes[6] & 0x0F | 0x40;
    bytes[8] = bytes[8] & 0x3F | 0x80;
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-")
}

pub fn boot_id(_reader: &Task) -> Result<Vec<u8>> {
    static ID: Once<String> = Once::new();
    line(ID.call_once(uuid))
}

pub const NETWORK_DEVICES: &str = concat!(
    "Inter-|   Receive                                                |  Transmit\n",
    " face |bytes    packets errs drop fifo frame compressed multicast",
    "|bytes    packets errs drop fifo colls carrier compressed\n",
    "    lo: 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n",
);

pub fn port_range(_reader: &Task) -> Result<Vec<u8>> {
    line(format_args!("{}\t{}", net::EPHEMERAL.start(), net::EPHEMERAL.end()))
}

pub fn semaphore_limits(_reader: &Task) -> Result<Vec<u8>> {
    use semaphores::{MAX_OPERATIONS, MAX_SEMAPHORES};
    line(format_args!("{MAX_SEMAPHORES}\t{}\t{MAX_OPERATIONS}\t{MAX_OBJECTS}", MAX_SEMAPHORES * MAX_OBJECTS))
}

/// A file of /proc/sysvipc. Each row has an id, its permissions, and the columns before and after the owners.
fn list_objects(
    reader: &Task,
    heading: &str,
    rows: impl Iterator<Item = (i32, Permissions, String, String)>,
) -> Result<Vec<u8>> {
    let (mut text, mut charge) = (line(heading)?, reader.charge(0)?);
    for (id, Permissions { key, mode, uid, gid, creator_uid, creator_gid, .. }, before, after) in rows {
        sched::give_way()?;
        charge.resize(3 * text.capacity())?;
        text.extend(line(format_args!(
            "{key:10} {id:10}  {mode:4o} {before} {uid:5} {gid:5} {creator_uid:5} {creator_gid:5} {after}"
        ))?);
    }
    Ok(text)
}

pub fn semaphore_sets(reader: &Task) -> Result<Vec<u8>> {
    let rows = semaphores::list().map(|(id, set)| {
        (id, set.permissions, format!("{:10}", set.length), format!("{:10} {:10}", set.operated_at, set.changed_at))
    });
    list_objects(reader, "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime", rows)
}

pub fn shared_segments(reader: &Task) -> Result<Vec<u8>> {
    const HEADING: &str = "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid      \
                           atime      dtime      ctime                   rss                  swap";
    let rows = segments::all().map(|(id, it)| {
        let state = format!("{:21} {:5} {:5}  {:5}", it.size, it.creator, it.last_user, it.attachments);
        let times = format!("{:10} {:10} {:10}", it.attached_at, it.detached_at, it.changed_at);
        (id, it.permissions, state, format!("{times} {:21} {:21}", it.size.next_multiple_of(PAGE), 0))
    });
    list_objects(reader, HEADING, rows)
}

pub fn message_queues(reader: &Task) -> Result<Vec<u8>> {
    const HEADING: &str = "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid      \
                           stime      rtime      ctime";
    let rows = messages::list().map(|(id, queue)| {
        let state = format!(" {:10} {:10} {:5} {:5}", queue.bytes, queue.count, queue.last_sender, queue.last_receiver);
        (id, queue.permissions, state, format!("{:10} {:10} {:10}", queue.sent_at, queue.received_at, queue.changed_at))
    });
    list_objects(reader, HEADING, rows)
}
