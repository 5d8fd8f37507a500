//! System V's shared memory. Each attachment is a mapping of one anonymous memory object.

use occlum_abi::PAGE;
use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;

use super::{
    IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, MAX_OBJECTS, Object, Permissions, READ, REMOVED, Registry, WRITE, now,
};
use crate::arg::Hex;
use crate::mm::{Address, Anonymous, Backing, Kind, Region, View, page_down, page_up};
use crate::prelude::*;

const SHM_RDONLY: u32 = 0o10000;
const SHM_RND: u32 = 0o20000;
const SHM_REMAP: u32 = 0o40000;
const SHM_EXEC: u32 = 0o100000;
const SHM_HUGETLB: u32 = 0o4000;
/// Bits of a segment's mode.
const SHM_DEST: u32 = 0o1000;
const SHM_LOCKED: u32 = 0o2000;

const SHM_LOCK: u32 = 11;
const SHM_UNLOCK: u32 = 12;
const SHM_STAT: u32 = 13;
const SHM_INFO: u32 = 14;
const SHM_STAT_ANY: u32 = 15;

/// No process could attach a larger one.
pub const MAX_SIZE: u64 = WINDOW_SIZE;

static SEGMENTS: Registry<Segment> = Registry::new();

/// `struct shmid64_ds`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    pub permissions: Permissions,
    pub size: u64,
    pub attached_at: u64,
    pub detached_at: u64,
    pub changed_at: u64,
    pub creator: Pid,
    pub last_user: Pid,
    pub attachments: u64,
    unused: [u64; 2],
}

pub struct Segment {
    backing: Weak<dyn Backing>,
    /// Keeps the memory until the segment is removed. From then on only its mappings do.
    kept: SpinLock<Option<View>>,
    /// Of its permissions, only the mode's extra bits are here.
    status: SpinLock<Status>,
}

impl Object<Segment> {
    fn status(&self) -> Status {
        let attachments = self.body.backing.upgrade().map_or(0, |backing| backing.object().mapping_count() as u64);
        let (status, mut permissions) = (*self.body.status.lock(), self.permissions());
        permissions.mode |= status.permissions.mode;
        Status { permissions, attachments, ..status }
    }

    /// Frees the id of one that has been removed and has lost its last mapping. Returns whether it is still there.
    fn stays(&self) -> bool {
        let stays = self.body.backing.strong_count() > 0;
        if !stays {
            let _ = SEGMENTS.remove(self);
        }
        stays
    }

    fn note(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.body.status.lock());
    }
}

fn live(found: Result<Arc<Object<Segment>>>) -> Result<Arc<Object<Segment>>> {
    found.ok().filter(|segment| segment.stays()).ok_or(EINVAL.because("no segment has that id"))
}

pub fn max_total_pages() -> u64 {
    occlum_platform::pages::limit() / PAGE
}

/// Each one's id and status.
pub fn all() -> impl Iterator<Item = (i32, Status)> {
    SEGMENTS.all().filter(|segment| segment.stays()).map(|segment| (segment.id, segment.status()))
}

pub fn sys_shmget(task: &Task, key: i32, size: u64, flags: u32) -> Result<usize> {
    let suits = |segment: &Segment| match size <= segment.status.lock().size {
        true => Ok(()),
        false => Err(EINVAL.because("the segment is smaller than that")),
    };
    let create = || {
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(EINVAL.because("a segment has from 1 byte to 4 GiB"));
        }
        if flags & SHM_HUGETLB != 0 {
            return Err(ENOMEM.because("an enclave has no huge pages"));
        }
        let charge = task.charge(page_up(size) as usize)?;
        let backing: Arc<dyn Backing> = Arc::new(Anonymous::segment(page_up(size), charge));
        let status = Status { size, changed_at: now(), creator: task.process.id, ..Zeroable::zeroed() };
        let (weak, view) = (Arc::downgrade(&backing), View::promoted(backing)?);
        Ok(Segment { backing: weak, kept: SpinLock::new(Some(view)), status: SpinLock::new(status) })
    };
    let get = || SEGMENTS.get(task, key, flags, suits, create);
    get().or_else(|error| match error.errno == ENOSPC && SEGMENTS.all().filter(|it| !it.stays()).count() > 0 {
        true => get(),
        false => Err(error),
    })
}

pub fn sys_shmat(task: &Task, id: i32, Hex(address): Hex, flags: u32) -> Result<usize> {
    let address = match if flags & SHM_RND == 0 { address } else { page_down(address) } {
        0 if address == 0 && flags & SHM_REMAP == 0 => Address::Hint(0),
        start if start == 0 || !start.is_multiple_of(PAGE) => return Err(EINVAL.because("that is no page's address")),
        start if flags & SHM_REMAP == 0 => Address::IfFree(start),
        start => Address::Replacing(start),
    };
    let (segment, is_read_only) = (live(SEGMENTS.find(id))?, flags & SHM_RDONLY != 0);
    segment.check(task, if is_read_only { READ } else { READ | WRITE })?;
    if flags & SHM_EXEC != 0 {
        return Err(EACCES.because("only verified code can be executable"));
    }
    let view = View::promoted(segment.body.backing.upgrade().ok_or(REMOVED)?)?;
    let region = match is_read_only {
        true => Region::new(Rights::READ, Kind::SharedAnonymous(view.read_only())),
        false => Region::new(Rights::READ_WRITE, Kind::SharedAnonymous(view)),
    };
    let size = page_up(segment.body.status.lock().size);
    let mapped = task.memory().map(address, size, region, &task.memory_limits());
    let start = mapped
        .map_err(|error| if matches!(error.errno, EEXIST | EPERM) { EINVAL.because(error.reason) } else { error })?;
    segment.note(|status| (status.attached_at, status.last_user) = (now(), task.process.id));
    Ok(start as usize)
}

pub fn sys_shmdt(task: &Task, Hex(address): Hex) -> Result<usize> {
    let mut found = None;
    let is_segment = |view: &View| {
        found = SEGMENTS.all().find(|it| core::ptr::addr_eq(it.body.backing.as_ptr(), Arc::as_ptr(&view.backing)));
        found.is_some()
    };
    task.memory().unmap_whole(address, is_segment);
    let segment = found.ok_or(EINVAL.because("no segment is attached there"))?;
    segment.note(|status| (status.detached_at, status.last_user) = (now(), task.process.id));
    segment.stays();
    Ok(0)
}

pub fn sys_shmctl(task: &Task, id: i32, command: u32, status: UserPtr<Status>) -> Result<usize> {
    let segment = match command {
        IPC_INFO | SHM_INFO if id >= 0 => return describe_all(task, status.cast(), command == SHM_INFO),
        SHM_STAT | SHM_STAT_ANY => live(SEGMENTS.at_index(id))?,
        _ => live(SEGMENTS.find(id))?,
    };
    match command {
        IPC_STAT | SHM_STAT | SHM_STAT_ANY => {
            segment.check(task, if command == SHM_STAT_ANY { 0 } else { READ })?;
            status.write(task, &segment.status())?;
            return Ok(if command == IPC_STAT { 0 } else { segment.id as usize });
        }
        IPC_SET => {
            let new = status.read(task)?;
            segment.check_owner(task).and_then(|()| segment.set_permissions(&new.permissions))?;
            segment.note(|status| status.changed_at = now());
        }
        IPC_RMID => {
            segment.check_owner(task)?;
            SEGMENTS.forget_key(&segment);
            segment.note(|status| status.permissions.mode |= SHM_DEST);
            let kept = segment.body.kept.lock().take();
            drop(kept);
            segment.stays();
        }
        // Its pages are never given back while it exists, so only the mode changes.
        SHM_LOCK | SHM_UNLOCK => {
            segment.check_owner(task).or_else(|error| task.can(Capability::IPC_LOCK).then_some(()).ok_or(error))?;
            let locked = if command == SHM_LOCK { SHM_LOCKED } else { 0 };
            segment.note(|status| status.permissions.mode = status.permissions.mode & !SHM_LOCKED | locked);
        }
        _ => return Err(EINVAL.because("unknown command")),
    }
    Ok(0)
}

/// Writes a `struct shm_info` of what is `in_use`, or else a `struct shminfo64` of the limits.
fn describe_all(task: &Task, to: UserPtr<u64>, in_use: bool) -> Result<usize> {
    if in_use {
        let (count, pages) = all().fold((0, 0), |(count, pages), (_, it)| (count + 1, pages + it.size.div_ceil(PAGE)));
        to.write_slice(task, &[count, pages, pages, 0, 0, 0])?;
    } else {
        let count = MAX_OBJECTS as u64;
        to.write_slice(task, &[MAX_SIZE, 1, count, count, max_total_pages(), 0, 0, 0, 0])?;
    }
    Ok(SEGMENTS.highest_index())
}
