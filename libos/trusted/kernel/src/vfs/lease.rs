//! Leases. The holder of one is told when someone else opens or truncates the file, and that call waits for it.

use alloc::collections::BTreeMap;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{F_RDLCK, F_UNLCK, F_WRLCK};

use super::inode::FileId;
use super::owner::Messenger;
use super::permission::Identity;
use super::regular::RegularFile;
use super::{Fd, Inode, OpenFile};
use crate::account::Charge;
use crate::prelude::*;
use crate::time::{self, SECOND};

/// Seconds after which a lease is taken from a holder that has not given it up.
pub const BREAK_TIME: u64 = 45;
/// About what a lease takes, with its place in the table.
const LEASE_SIZE: usize = 320;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    None,
    Read,
    Write,
}

struct Lease {
    /// The address of the description that holds it.
    holder: usize,
    level: Level,
    /// While it is being broken: what it must come down to, and by when on the monotonic clock.
    demand: Option<(Level, u64)>,
    messenger: Messenger,
    _charge: Charge,
}

static LEASES: SpinLock<BTreeMap<FileId, Vec<Lease>>> = SpinLock::new(BTreeMap::new());
/// Whether any file has a lease, so that `open` rarely has to look.
static IN_USE: AtomicBool = AtomicBool::new(false);
static CHANGED: WaitQueue = WaitQueue::new();

fn holder(file: &OpenFile) -> usize {
    core::ptr::from_ref(file).addr()
}

/// Runs `change` on a file's leases, after those whose time has run out have come down.
fn edit<T>(file: FileId, change: impl FnOnce(&mut Vec<Lease>) -> T) -> T {
    let (now, mut all) = (time::monotonic(), LEASES.lock());
    // An opener counts itself and then looks at this, so either it sees a new lease or `change` sees it.
    IN_USE.store(true, SeqCst);
    let leases = all.entry(file).or_default();
    for lease in leases.iter_mut() {
        if let Some((level, _)) = lease.demand.take_if(|(_, end)| *end <= now) {
            lease.level = level;
        }
    }
    leases.retain(|lease| lease.level != Level::None);
    let result = change(leases);
    if leases.is_empty() {
        all.remove(&file);
    }
    IN_USE.store(!all.is_empty(), SeqCst);
    result
}

/// `F_SETLEASE`.
pub(super) fn set(task: &Task, fd: Fd, file: &OpenFile, kind: u32) -> Result<()> {
    let inode = &file.downcast::<RegularFile>().ok_or(EINVAL.because("only a regular file has leases"))?.entry().inode;
    let who = Identity::effective(task);
    if who.uid != inode.attr()?.uid && !who.can(Capability::LEASE) {
        return Err(EACCES.because("a lease on another user's file needs CAP_LEASE"));
    }
    let level = match kind {
        F_RDLCK => Level::Read,
        F_WRLCK => Level::Write,
        F_UNLCK => return release(file).then_some(()).ok_or(EAGAIN.because("the description has no lease")),
        _ => return Err(EINVAL.because("no such kind of lease")),
    };
    let (messenger, _charge) = (file.messenger(task, fd)?, task.charge(LEASE_SIZE)?);
    edit(inode.id(), |leases| {
        let is_contested = match level {
            Level::Write => inode.openers.load(SeqCst) > 1,
            _ => inode.has_writers() || file.flags().is_writable(),
        };
        if is_contested {
            return Err(EAGAIN.because("the file is open in a way that the lease would forbid"));
        }
        let old = leases.extract_if(.., |lease| lease.holder == holder(file)).next();
        let demand = old.and_then(|old| old.demand).filter(|(most, _)| level > *most);
        leases.push(Lease { holder: holder(file), level, demand, messenger, _charge });
        Ok(())
    })?;
    CHANGED.notify();
    Ok(())
}

/// `F_GETLEASE`. As on Linux, one that is being broken shows what it will become.
pub(super) fn get(file: &OpenFile) -> u32 {
    let own = |leases: &mut Vec<Lease>| {
        let lease = leases.iter().find(|lease| lease.holder == holder(file))?;
        Some(lease.demand.map_or(lease.level, |(level, _)| level))
    };
    match file.entry().and_then(|entry| edit(entry.inode.id(), own)) {
        Some(Level::Read) => F_RDLCK,
        Some(Level::Write) => F_WRLCK,
        Some(Level::None) | None => F_UNLCK,
    }
}

/// Returns whether the description had a lease.
pub(super) fn release(file: &OpenFile) -> bool {
    let remove = |leases: &mut Vec<Lease>| leases.extract_if(.., |lease| lease.holder == holder(file)).next();
    let had_one = file.entry().and_then(|entry| edit(entry.inode.id(), remove)).is_some();
    CHANGED.notify();
    had_one
}

/// Has the leases given up that are in the way of a reader or a writer, who counts as one already.
#[inline]
pub(super) fn make_way(task: &Task, inode: &Inode, writes: bool, waits: bool) -> Result<()> {
    if !IN_USE.load(SeqCst) {
        return Ok(());
    }
    let most = if writes { Level::None } else { Level::Read };
    // Gives the time at which the first lease in the way will be taken.
    let insist = |leases: &mut Vec<Lease>| {
        let demand = |lease: &mut Lease| {
            if lease.demand.is_none_or(|(level, _)| level > most) {
                lease.demand = Some((most, time::monotonic() + BREAK_TIME * SECOND));
                lease.messenger.send();
            }
            lease.demand.map(|(_, end)| end)
        };
        leases.iter_mut().filter(|lease| lease.level > most).filter_map(demand).min()
    };
    while let Some(end) = edit(inode.id(), insist) {
        if !waits {
            return Err(EAGAIN.because("the file has a lease, whose holder has been told"));
        }
        let deadline = Deadline::after(end.saturating_sub(time::monotonic()));
        match CHANGED.wait_until(task, deadline, || edit(inode.id(), insist).is_none().then_some(())) {
            Err(error) if error.errno == ETIMEDOUT => {}
            result => return result,
        }
    }
    Ok(())
}
