//! Watches, and the reports of changes that the rest of the file system makes to them.
//!
//! A watch names its file by number, and does not keep it alive. Reports never sleep, so they can be made under a file
//! system's lock, which keeps them in the order of the changes.

mod directory;
mod queue;
pub mod syscalls;

use alloc::collections::BTreeMap;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general as linux;
use occlum_fs::Kind;

pub(super) use self::directory::{DirectoryWatch, notify_owner};
pub(super) use self::queue::Inotify;
use self::queue::{Event, Queue};
pub use self::queue::{MAX_EVENTS, MAX_INSTANCES};
use super::entry::Place;
use super::inode::FileId;
use super::{Entry, Inode, OpenFile};
use crate::account::Charge;
use crate::arg::flags;
use crate::prelude::*;

flags! {
    pub struct Mask {
        const IN_ACCESS = linux::IN_ACCESS;
        const IN_MODIFY = linux::IN_MODIFY;
        const IN_ATTRIB = linux::IN_ATTRIB;
        const IN_CLOSE_WRITE = linux::IN_CLOSE_WRITE;
        const IN_CLOSE_NOWRITE = linux::IN_CLOSE_NOWRITE;
        const IN_OPEN = linux::IN_OPEN;
        const IN_MOVED_FROM = linux::IN_MOVED_FROM;
        const IN_MOVED_TO = linux::IN_MOVED_TO;
        const IN_CREATE = linux::IN_CREATE;
        const IN_DELETE = linux::IN_DELETE;
        const IN_DELETE_SELF = linux::IN_DELETE_SELF;
        const IN_MOVE_SELF = linux::IN_MOVE_SELF;
        const IN_UNMOUNT = linux::IN_UNMOUNT;
        const IN_Q_OVERFLOW = linux::IN_Q_OVERFLOW;
        const IN_IGNORED = linux::IN_IGNORED;
        const IN_ONLYDIR = linux::IN_ONLYDIR;
        const IN_DONT_FOLLOW = linux::IN_DONT_FOLLOW;
        const IN_EXCL_UNLINK = linux::IN_EXCL_UNLINK;
        const IN_MASK_CREATE = linux::IN_MASK_CREATE;
        const IN_MASK_ADD = linux::IN_MASK_ADD;
        const IN_ISDIR = linux::IN_ISDIR;
        const IN_ONESHOT = linux::IN_ONESHOT;
    }
}

/// Only `F_NOTIFY` can ask for this event.
const RENAMED_WITHIN: Mask = Mask::from_bits_retain(1 << 12);

impl Mask {
    fn about(self, kind: Kind) -> Self {
        if kind == Kind::Directory { self | Self::IN_ISDIR } else { self }
    }
}

/// About what a watch takes, with its places in the tables.
const WATCH_SIZE: usize = 320;

struct Watch {
    queue: Arc<Queue>,
    descriptor: i32,
    mask: Mask,
    _charge: Charge,
}

impl Watch {
    /// Tells the queue that the watch is gone.
    fn end(&self) {
        self.queue.watched.lock().remove(&self.descriptor);
        if self.queue.messenger.is_none() {
            self.queue.push(Event::new(self.descriptor, Mask::IN_IGNORED, 0, b""));
        }
    }
}

static WATCHES: SpinLock<BTreeMap<FileId, Vec<Watch>>> = SpinLock::new(BTreeMap::new());
/// Whether there is any watch, so that most instances never look.
static IN_USE: AtomicBool = AtomicBool::new(false);

/// Ends those watches on `file` for which `keep` returns false.
fn retain(file: FileId, mut keep: impl FnMut(&Watch) -> bool) {
    if !IN_USE.load(Relaxed) {
        return;
    }
    let mut all = WATCHES.lock();
    let Some(watches) = all.get_mut(&file) else { return };
    watches.extract_if(.., |watch| !keep(watch)).for_each(|watch| watch.end());
    if watches.is_empty() {
        all.remove(&file);
        IN_USE.store(!all.is_empty(), Relaxed);
    }
}

/// Watches `file`, or changes the watch that `queue` has on it.
fn watch(task: &Task, queue: &Arc<Queue>, file: FileId, mask: Mask) -> Result<i32> {
    let _charge = task.charge(WATCH_SIZE).map_err(|error| ENOSPC.because(error.reason))?;
    let mut all = WATCHES.lock();
    if let Some(watch) = all.get_mut(&file).into_iter().flatten().find(|watch| Arc::ptr_eq(&watch.queue, queue)) {
        if mask.contains(Mask::IN_MASK_CREATE) {
            return Err(EEXIST.because("the file is already being watched"));
        }
        // Once `F_NOTIFY` has been asked to repeat, it does.
        let repeats = queue.messenger.is_some() && !(watch.mask & mask).contains(Mask::IN_ONESHOT);
        watch.mask = if mask.contains(Mask::IN_MASK_ADD) { watch.mask | mask } else { mask };
        watch.mask.remove(if repeats { Mask::IN_ONESHOT } else { Mask::empty() });
        return Ok(watch.descriptor);
    }
    let descriptor = queue.next_descriptor()?;
    queue.watched.lock().insert(descriptor, file);
    all.entry(file).or_default().push(Watch { queue: queue.clone(), descriptor, mask, _charge });
    IN_USE.store(true, Relaxed);
    Ok(descriptor)
}

fn unwatch(queue: &Arc<Queue>, descriptor: i32) -> Result<()> {
    let file = *queue.watched.lock().get(&descriptor).ok_or(EINVAL.because("there is no such watch"))?;
    retain(file, |watch| !Arc::ptr_eq(&watch.queue, queue) || watch.descriptor != descriptor);
    Ok(())
}

/// Queues an event for the watches on `file` that want it, and that have none of the flags `unless`.
fn send(file: FileId, event: Mask, cookie: u32, name: &[u8], unless: Mask) {
    retain(file, |watch| {
        let wanted = watch.mask.intersects(event - Mask::IN_ISDIR) && !watch.mask.intersects(unless);
        if wanted {
            watch.queue.push(Event::new(watch.descriptor, event, cookie, name));
        }
        !(wanted && watch.mask.contains(Mask::IN_ONESHOT))
    });
}

/// Something has happened to a file, which its directory hears of too.
#[inline]
pub(super) fn report(file: &Entry, event: Mask) {
    if IN_USE.load(Relaxed) {
        report_with_parent(file, event.about(file.kind()));
    }
}

fn report_with_parent(file: &Entry, event: Mask) {
    let unless =
        if file.is_removed() && !event.contains(Mask::IN_ATTRIB) { Mask::IN_EXCL_UNLINK } else { Mask::empty() };
    if let Place { parent: Some(parent), name } = file.place()
        && parent.mount().is(file.mount())
    {
        send(parent.inode.id(), event, 0, &name, unless);
    }
    send(file.inode.id(), event, 0, b"", unless);
}

pub(super) fn report_on_self(file: &Inode, event: Mask) {
    send(file.id(), event, 0, b"", Mask::empty());
}

/// `dir` has gained or lost `name`, for a file of this kind.
pub(super) fn report_name(dir: &Inode, name: &[u8], kind: Kind, event: Mask, cookie: u32) {
    send(dir.id(), event.about(kind), cookie, name, Mask::empty());
}

/// `file` has moved, and has taken the name of `replaced`.
pub(super) fn report_move(from: (&Inode, &[u8]), to: (&Inode, &[u8]), file: &Inode, replaced: Option<&Inode>) {
    static COOKIE: AtomicU32 = AtomicU32::new(1);

    let cookie = COOKIE.fetch_add(1, Relaxed);
    report_name(from.0, from.1, file.kind, Mask::IN_MOVED_FROM, cookie);
    report_name(to.0, to.1, file.kind, Mask::IN_MOVED_TO, cookie);
    if from.0.id() == to.0.id() {
        report_on_self(from.0, RENAMED_WITHIN);
    }
    if let Some(replaced) = replaced {
        report_on_self(replaced, Mask::IN_ATTRIB.about(replaced.kind));
    }
    report_on_self(file, Mask::IN_MOVE_SELF);
}

/// `file` has lost its last name and its last user.
pub(super) fn file_deleted(file: FileId) {
    send(file, Mask::IN_DELETE_SELF, 0, b"", Mask::empty());
    retain(file, |_| false);
}

/// The descriptor, the file and the mask of each watch that `file` has, if it is an instance.
pub fn watches_of(file: &OpenFile) -> Vec<(i32, FileId, Mask)> {
    let Some(Inotify(queue)) = file.downcast() else { return Vec::new() };
    let watched: Vec<_> = queue.watched.lock().values().copied().collect();
    let find = |file| {
        let all = WATCHES.lock();
        let watch = all.get(&file)?.iter().find(|watch| Arc::ptr_eq(&watch.queue, queue))?;
        Some((
            watch.descriptor,
            file,
            watch.mask - Mask::IN_ONLYDIR - Mask::IN_DONT_FOLLOW - Mask::IN_MASK_ADD - Mask::IN_MASK_CREATE,
        ))
    };
    watched.into_iter().filter_map(find).collect()
}
