//! Advisory locks: `fcntl`'s record locks, of a process or of a description, and `flock`'s, which ignore those.
//!
//! They are all in one table, since a deadlock can span files.

mod record;
pub mod syscalls;

use alloc::collections::{BTreeMap, BTreeSet};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use self::record::{LOCK_SIZE, Lock, Owner, Records};
use super::inode::FileId;
use super::{OpenFile, OpenFlags};
use crate::account::Charge;
use crate::prelude::*;

struct Table {
    files: BTreeMap<FileId, Records>,
    /// What each waiting thread asks for.
    waiting: BTreeMap<Pid, (FileId, Lock)>,
}

static TABLE: SpinLock<Table> = SpinLock::new(Table { files: BTreeMap::new(), waiting: BTreeMap::new() });
/// Whether any file has a lock, so that `close` rarely has to look.
static IN_USE: AtomicBool = AtomicBool::new(false);
static CHANGED: WaitQueue = WaitQueue::new();

const HELD: Error = EAGAIN.because("someone else holds a conflicting lock");

impl Table {
    fn conflicts<'a>(&'a self, file: FileId, wanted: &'a Lock) -> impl Iterator<Item = &'a Lock> {
        self.files.get(&file).into_iter().flat_map(|records| records.conflicts(wanted))
    }

    fn edit(&mut self, file: FileId, change: impl FnOnce(&mut Records)) {
        let records = self.files.entry(file).or_default();
        change(records);
        if records.is_empty() {
            self.files.remove(&file);
        }
        IN_USE.store(!self.files.is_empty(), SeqCst);
    }

    /// Whether the process that asks for `wanted` would wait for one that, in the end, waits for it.
    fn would_deadlock(&self, file: FileId, wanted: &Lock) -> bool {
        let is_process = |owner: &Owner| matches!(owner, Owner::Process(_));
        let mut seen = BTreeSet::new();
        let mut requests = vec![(file, wanted)];
        while let Some((file, request)) = requests.pop() {
            for holder in self.conflicts(file, request).map(|lock| lock.owner).filter(is_process) {
                if holder == wanted.owner {
                    return true;
                }
                if seen.insert(holder) {
                    let waits = self.waiting.values().filter(|(_, lock)| lock.owner == holder);
                    requests.extend(waits.map(|(file, lock)| (*file, lock)));
                }
            }
        }
        false
    }
}

fn identify(file: &OpenFile) -> FileId {
    file.entry().map(|entry| entry.inode.id()).unwrap_or_else(|| {
        let metadata = file.file().metadata();
        (metadata.device, metadata.attr.ino)
    })
}

/// The first lock that keeps `wanted` from being granted.
fn find_conflict(file: &OpenFile, wanted: &Lock) -> Option<Lock> {
    let file = identify(file);
    TABLE.lock().conflicts(file, wanted).next().cloned()
}

fn acquire(task: &Task, file: &OpenFile, wanted: &Lock, wait: bool) -> Result<()> {
    let (file, thread) = (identify(file), task.thread.id());
    let attempt = || {
        let mut table = TABLE.lock();
        if table.conflicts(file, wanted).next().is_none() {
            table.waiting.remove(&thread);
            let charge = pay_for_lock(task);
            return Some(charge.map(|charge| table.edit(file, |records| records.add(wanted.clone(), charge))));
        }
        if !wait {
            return Some(Err(HELD));
        }
        if table.would_deadlock(file, wanted) {
            return Some(Err(EDEADLK.because("the lock's holder is waiting for the caller")));
        }
        table.waiting.insert(thread, (file, wanted.clone()));
        None
    };
    let result = CHANGED.wait_until(task, Deadline::NEVER, attempt).and_then(|result| result);
    match result {
        // An exclusive lock may have become a shared one.
        Ok(()) => CHANGED.notify(),
        Err(_) => drop(TABLE.lock().waiting.remove(&thread)),
    }
    result
}

/// Gives up the bytes of `lock`.
fn release(task: &Task, file: &OpenFile, lock: &Lock) -> Result<()> {
    let file = identify(file);
    let mut table = TABLE.lock();
    if table.files.get(&file).is_some_and(|records| records.would_split(lock)) {
        pay_for_lock(task)?;
    }
    table.edit(file, |records| records.remove(lock.owner, &lock.bytes));
    drop(table);
    CHANGED.notify();
    Ok(())
}

fn pay_for_lock(task: &Task) -> Result<Charge> {
    task.charge(LOCK_SIZE).map_err(|error| ENOLCK.because(error.reason))
}

fn release_all(file: &OpenFile, owners: &[Owner]) {
    if !IN_USE.load(SeqCst) || file.flags().contains(OpenFlags::O_PATH) {
        return;
    }
    let file = identify(file);
    let mut table = TABLE.lock();
    if table.files.contains_key(&file) {
        table.edit(file, |records| owners.iter().for_each(|&owner| records.remove(owner, &record::WHOLE_FILE)));
        drop(table);
        CHANGED.notify();
    }
}

/// A process loses its locks on a file when it closes any descriptor of it.
pub(super) fn descriptor_closed(file: &OpenFile, pid: Pid) {
    release_all(file, &[Owner::Process(pid)]);
}

pub(super) fn description_closed(file: &OpenFile) {
    release_all(file, &[Owner::description(file), Owner::flock(file)]);
}
