//! A process's descriptors.
//!
//! The table's lock is a spin lock, so a description that leaves the table is dropped only after that is released.

use alloc::collections::{BTreeMap, BTreeSet};
use core::fmt::{self, Write};
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use occlum_platform::shared_lock::SharedSpinLock;

use super::file::DESCRIPTION_SIZE;
use super::{OpenFile, OpenFlags, locks};
use crate::account::{Account, Charge};
use crate::arg::{Arg, Line};
use crate::prelude::*;
use crate::process::Resource;
use crate::sched;

/// No `RLIMIT_NOFILE` allows more.
pub const MAX_DESCRIPTORS: usize = 1 << 20;
const FIRST_CAPACITY: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fd(pub i32);

/// The directory at which a relative path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirFd(pub i32);

impl Fd {
    /// A negative descriptor lies beyond every table.
    fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

/// As a system call's result.
impl From<Fd> for usize {
    fn from(fd: Fd) -> Self {
        fd.index()
    }
}

impl DirFd {
    pub const CWD: Self = Self(linux_raw_sys::general::AT_FDCWD);
}

impl Arg for Fd {
    #[inline]
    fn from_register(value: u64) -> Self {
        Self(value as i32)
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        write!(line, "{}", self.0)
    }
}

impl Arg for DirFd {
    #[inline]
    fn from_register(value: u64) -> Self {
        Self(value as i32)
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        if self == Self::CWD { line.write_str("AT_FDCWD") } else { write!(line, "{}", self.0) }
    }
}

#[derive(Clone, Default)]
enum Slot {
    #[default]
    Free,
    /// A call that may still fail is about to put a file here.
    Reserved,
    Open {
        file: Arc<OpenFile>,
        close_on_exec: bool,
    },
}

#[derive(Default)]
struct Slots {
    slots: Vec<Slot>,
    /// No slot below this one is free.
    first_free: usize,
    /// For the slots. `None` until the table has a process.
    charge: Option<Charge>,
}

impl Slots {
    fn grow_to_hold(&mut self, index: usize) -> Result<()> {
        if index >= self.slots.capacity() {
            let capacity = (index + 1).next_power_of_two().max(FIRST_CAPACITY);
            self.charge.as_mut().map_or(Ok(()), |charge| charge.resize(capacity * size_of::<Slot>()))?;
            self.slots.reserve_exact(capacity - self.slots.len());
        }
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, Slot::default);
        }
        Ok(())
    }

    fn free(&mut self, index: usize) -> Slot {
        self.first_free = self.first_free.min(index);
        core::mem::take(&mut self.slots[index])
    }
}

const NOT_OPEN: Error = EBADF.because("the descriptor is not open");

#[derive(Default)]
pub struct FileTable {
    slots: SharedSpinLock<Slots>,
    generation: AtomicU64,
}

/// A descriptor that is set aside, so that a call can report its number, or do what cannot be undone, before the file
/// appears. Dropping it frees the descriptor.
pub struct Reservation<'a> {
    table: &'a FileTable,
    index: usize,
}

impl Reservation<'_> {
    pub fn fd(&self) -> Fd {
        Fd(self.index as i32)
    }

    pub fn install(self, file: Arc<OpenFile>, close_on_exec: bool) -> Fd {
        let fd = self.fd();
        let mut table = self.table.slots.lock();
        if let Some(charge) = &table.charge {
            file.charge_to(charge.account());
        }
        table.slots[self.index] = Slot::Open { file, close_on_exec };
        drop(table);
        core::mem::forget(self);
        fd
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.table.slots.lock().free(self.index);
    }
}

impl FileTable {
    pub fn new() -> Self {
        Self::default()
    }

    /// The table of a child.
    pub fn duplicate(&self) -> Self {
        let table = self.slots.lock();
        let length = table.slots.iter().rposition(|slot| matches!(slot, Slot::Open { .. })).map_or(0, |last| last + 1);
        let inherit = |slot: &Slot| if matches!(slot, Slot::Reserved) { Slot::Free } else { slot.clone() };
        let slots = Slots { slots: table.slots[..length].iter().map(inherit).collect(), ..Slots::default() };
        Self { slots: SharedSpinLock::new(slots), ..Self::default() }
    }

    /// For a process with one thread: while this stays the same, each open descriptor refers to what it did.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// The most bytes that a duplicate takes.
    pub fn size(&self) -> usize {
        size_of_val(&self.slots.lock().slots[..])
    }

    /// Makes `account` pay for the table, and for the descriptions that are first installed in it.
    pub fn charge_to(&self, account: &Arc<Account>) {
        let mut table = self.slots.lock();
        table.charge = Some(account.record(table.slots.capacity() * size_of::<Slot>()));
    }

    /// The bytes that the descriptors keep in use, whoever has paid for them.
    pub fn memory_held(&self) -> u64 {
        let (mut bytes, mut seen, mut nameless) = (0, BTreeSet::new(), BTreeMap::new());
        // No description is cloned, for the caller may hold a lock that the last `close` takes.
        for slot in &self.slots.lock().slots {
            if let Slot::Open { file, .. } = slot
                && seen.insert(Arc::as_ptr(file))
            {
                bytes += (DESCRIPTION_SIZE + file.file().memory()) as u64;
                let inode = file.entry().map(|entry| &entry.inode).filter(|inode| inode.is_only_in_memory());
                nameless.extend(inode.map(|inode| (inode.id(), inode.clone())));
            }
        }
        bytes + nameless.values().filter_map(|inode| inode.attr().ok()).map(|attr| attr.sectors * 512).sum::<u64>()
    }

    /// The description behind `fd`, which must not be an `O_PATH` one.
    #[inline]
    pub fn get(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        let file = self.get_any(fd)?;
        match file.flags().contains(OpenFlags::O_PATH) {
            true => Err(EBADF.because("the descriptor was opened with O_PATH")),
            false => Ok(file),
        }
    }

    #[inline]
    pub fn get_any(&self, fd: Fd) -> Result<Arc<OpenFile>> {
        match self.slots.read().slots.get(fd.index()) {
            Some(Slot::Open { file, .. }) => Ok(file.clone()),
            _ => Err(NOT_OPEN),
        }
    }

    /// Gives `file` the lowest free descriptor.
    pub fn insert(&self, task: &Task, file: Arc<OpenFile>, close_on_exec: bool) -> Result<Fd> {
        Ok(self.reserve(task)?.install(file, close_on_exec))
    }

    pub fn reserve(&self, task: &Task) -> Result<Reservation<'_>> {
        self.reserve_from(0, descriptor_limit(task))
    }

    /// Sets aside the lowest free descriptor in `lowest..limit`.
    pub fn reserve_from(&self, lowest: usize, limit: usize) -> Result<Reservation<'_>> {
        let mut table = self.slots.lock();
        table.charge.as_ref().map_or(Ok(()), |charge| charge.account().afford(DESCRIPTION_SIZE))?;
        let mut index = lowest.max(table.first_free);
        while table.slots.get(index).is_some_and(|slot| !matches!(slot, Slot::Free)) {
            index += 1;
        }
        if index >= limit {
            return Err(EMFILE.because("the process has as many descriptors as RLIMIT_NOFILE allows"));
        }
        table.grow_to_hold(index)?;
        table.slots[index] = Slot::Reserved;
        if lowest <= table.first_free {
            table.first_free = index + 1;
        }
        Ok(Reservation { table: self, index })
    }

    /// Makes `fd` refer to `file`, and closes what it referred to before.
    pub fn replace(&self, task: &Task, fd: Fd, file: Arc<OpenFile>, close_on_exec: bool) -> Result<()> {
        if fd.index() >= descriptor_limit(task) {
            return Err(EBADF.because("the descriptor is negative, or beyond RLIMIT_NOFILE"));
        }
        let mut table = self.slots.lock();
        table.grow_to_hold(fd.index())?;
        let slot = &mut table.slots[fd.index()];
        if matches!(slot, Slot::Reserved) {
            return Err(EBUSY.because("another thread is opening a file as this descriptor"));
        }
        let old = core::mem::replace(slot, Slot::Open { file, close_on_exec });
        drop(table);
        self.finish_closing(old, task.process.id);
        Ok(())
    }

    /// Has an open descriptor of a child that has not run yet refer to `file`.
    pub fn substitute(&self, fd: Fd, mut file: Arc<OpenFile>) {
        if let Some(Slot::Open { file: old, .. }) = self.slots.lock().slots.get_mut(fd.index()) {
            core::mem::swap(old, &mut file);
        }
    }

    pub fn close(&self, task: &Task, fd: Fd) -> Result<()> {
        let mut table = self.slots.lock();
        let Some(Slot::Open { .. }) = table.slots.get(fd.index()) else { return Err(NOT_OPEN) };
        let old = table.free(fd.index());
        drop(table);
        self.finish_closing(old, task.process.id);
        Ok(())
    }

    pub fn close_range(&self, task: &Task, range: RangeInclusive<usize>) {
        self.close_where(task.process.id, |index, _| range.contains(&index));
    }

    pub fn close_on_exec(&self, task: &Task) {
        self.close_where(task.process.id, |_, close_on_exec| close_on_exec);
    }

    /// For the exit of the process `pid`, whose table this is.
    pub fn close_all(&self, pid: Pid) {
        let table = core::mem::take(&mut *self.slots.lock());
        table.slots.into_iter().for_each(|slot| self.finish_closing(slot, pid));
    }

    fn close_where(&self, pid: Pid, chosen: impl Fn(usize, bool) -> bool) {
        let mut unseen = 0;
        let take_next = || {
            let mut table = self.slots.lock();
            let is_chosen = |&index: &usize| match table.slots[index] {
                Slot::Open { close_on_exec, .. } => chosen(index, close_on_exec),
                _ => false,
            };
            let index = (unseen..table.slots.len()).find(is_chosen)?;
            unseen = index + 1;
            Some(table.free(index))
        };
        core::iter::from_fn(take_next).for_each(|slot| self.finish_closing(slot, pid));
    }

    fn finish_closing(&self, slot: Slot, pid: Pid) {
        self.generation.store(self.generation() + 1, Relaxed);
        if let Slot::Open { file, .. } = slot {
            locks::descriptor_closed(&file, pid);
            file.file().descriptor_closed(pid);
            drop(file);
            // A process can have a million to close, also when it is being killed.
            let _ = sched::give_way();
        }
    }

    pub fn is_close_on_exec(&self, fd: Fd) -> Result<bool> {
        match self.slots.lock().slots.get(fd.index()) {
            Some(Slot::Open { close_on_exec, .. }) => Ok(*close_on_exec),
            _ => Err(NOT_OPEN),
        }
    }

    /// Sets the flag of each open descriptor in `range`.
    pub fn set_close_on_exec(&self, range: RangeInclusive<usize>, value: bool) {
        for slot in self.slots.lock().slots.iter_mut().take(range.end().saturating_add(1)).skip(*range.start()) {
            if let Slot::Open { close_on_exec, .. } = slot {
                *close_on_exec = value;
            }
        }
    }

    /// The lowest open descriptor from `lowest` on.
    pub fn next_open(&self, lowest: usize) -> Option<Fd> {
        let table = self.slots.lock();
        (lowest..table.slots.len())
            .find(|&index| matches!(table.slots[index], Slot::Open { .. }))
            .map(|index| Fd(index as i32))
    }
}

/// One more than the highest descriptor that the caller may open.
pub fn descriptor_limit(task: &Task) -> usize {
    task.process.limit(Resource::NOFILE).min(MAX_DESCRIPTORS as u64) as usize
}
