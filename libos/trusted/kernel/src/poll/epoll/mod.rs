//! `epoll`. A file's notification puts its interest in the ready list, and a wait looks only at that list.
//!
//! An interest does not keep its file open. But polling a file takes a reference, which may turn out to be the last, so
//! a file's closing must need no lock that a poll holds.

mod interest;
mod nesting;
pub mod syscalls;

use alloc::collections::{BTreeMap, VecDeque};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use interest::{EpollEvent, Interest, Mode};
use nesting::Link;

use crate::prelude::*;
use crate::sched;
use crate::vfs::{Events, Fd, File, OpenFile, Whence, events_if, progress_or};

const NOT_WATCHED: Error = ENOENT.because("the instance does not watch that file");

/// About what an interest takes, with its places in the lists and queues.
const INTEREST_SIZE: usize = 384;

/// The address of a description, and the descriptor by which it was added.
type Key = (usize, i32);

fn key_of(file: &Arc<OpenFile>, fd: Fd) -> Key {
    (Arc::as_ptr(file).addr(), fd.0)
}

struct Entry {
    interest: Arc<Interest>,
    _link: Option<Link>,
}

#[derive(Default)]
struct Instance {
    /// Held to change what is watched, and to take from the ready list. An outer instance's is taken first.
    control: Mutex<()>,
    entries: SpinLock<BTreeMap<Key, Entry>>,
    /// The interests that may have events. Inactive ones stay until they are next met.
    ready: SpinLock<VecDeque<Arc<Interest>>>,
    queue: WaitQueue,
}

impl Instance {
    /// Puts `interest` in the ready list, unless it is inactive or there already. Returns whether it did.
    fn list(&self, interest: &Arc<Interest>, first: bool) -> bool {
        let mut ready = self.ready.lock();
        if !interest.is_active.load(SeqCst) || interest.is_listed.swap(true, Relaxed) {
            return false;
        }
        if first {
            ready.push_front(interest.clone())
        } else {
            ready.push_back(interest.clone())
        }
        true
    }

    fn take_ready(&self) -> Option<Arc<Interest>> {
        self.ready.lock().pop_front().inspect(|interest| interest.is_listed.store(false, SeqCst))
    }

    fn forget(&self, key: Key) {
        self.entries.lock().remove(&key);
    }

    /// Keeps the ready list in proportion for a program that adds and removes, but never waits.
    fn prune(&self) {
        let watched = self.entries.lock().len();
        let mut ready = self.ready.lock();
        if ready.len() > 2 * watched + 16 {
            ready.retain(|interest| interest.is_active.load(SeqCst));
        }
    }

    fn find(&self, key: Key) -> Result<Arc<Interest>> {
        self.entries.lock().get(&key).map(|entry| entry.interest.clone()).ok_or(NOT_WATCHED)
    }

    /// Starts to watch `file`, in place of any earlier entry for it.
    fn watch(self: &Arc<Self>, task: &Task, file: &Arc<OpenFile>, fd: Fd, event: EpollEvent) -> Result<()> {
        let _charge = task.process.account.record(INTEREST_SIZE);
        let inner = file.downcast::<Epoll>().map(|inner| Arc::as_ptr(&inner.0).addr());
        let link = inner.map(|inner| Link::new(Arc::as_ptr(self).addr(), inner)).transpose()?;
        let interest = Arc::new(Interest {
            instance: self.clone(),
            key: key_of(file, fd),
            file: Arc::downgrade(file),
            events: Events::from_bits_truncate(event.mask) | Events::ERR | Events::HUP,
            mode: Mode::from_bits_truncate(event.mask),
            data: event.data,
            is_nested: link.is_some(),
            is_listed: AtomicBool::new(false),
            is_active: AtomicBool::new(true),
            _charge,
        });
        let earlier = self.entries.lock().insert(interest.key, Entry { interest: interest.clone(), _link: link });
        if let Some(earlier) = earlier {
            earlier.interest.detach(file);
        }
        self.prune();
        interest.attach(task, file);
        Ok(())
    }

    fn add(self: &Arc<Self>, task: &Task, file: &Arc<OpenFile>, fd: Fd, event: EpollEvent) -> Result<()> {
        let _control = self.control.lock();
        if self.find(key_of(file, fd)).is_ok() {
            return Err(EEXIST.because("the instance already watches that file"));
        }
        task.process.account.afford(INTEREST_SIZE)?;
        self.watch(task, file, fd, event)
    }

    fn modify(self: &Arc<Self>, task: &Task, file: &Arc<OpenFile>, fd: Fd, event: EpollEvent) -> Result<()> {
        let _control = self.control.lock();
        if self.find(key_of(file, fd))?.mode.contains(Mode::EXCLUSIVE) {
            return Err(EINVAL.because("an exclusive interest cannot be changed"));
        }
        self.watch(task, file, fd, event)
    }

    fn remove(&self, file: &Arc<OpenFile>, fd: Fd) -> Result<()> {
        let _control = self.control.lock();
        self.find(key_of(file, fd))?.detach(file);
        self.forget(key_of(file, fd));
        Ok(())
    }

    /// Stores up to `limit` events, and returns how many. One that cannot be stored stays ready.
    fn harvest(&self, task: &Task, events: UserPtr<EpollEvent>, limit: usize) -> Result<usize> {
        let _control = self.control.lock();
        // Those that are listed again come after these, so each is reported once and all get their turn.
        let listed = self.ready.lock().len();
        let mut count = 0;
        for interest in core::iter::from_fn(|| self.take_ready()).take(listed) {
            // The interest is out of the list, so even a thread that is being killed goes on.
            let _ = sched::give_way();
            let found = interest.poll(task);
            if found.is_empty() {
                continue;
            }
            if let Err(error) = events.at(count).write(task, &EpollEvent { mask: found.bits(), data: interest.data }) {
                self.list(&interest, true);
                return progress_or(count, Err(error));
            }
            if interest.mode.contains(Mode::ONESHOT) {
                interest.is_active.store(false, SeqCst);
            } else if !interest.mode.contains(Mode::EDGE) {
                self.list(&interest, false);
            }
            count += 1;
            if count == limit {
                break;
            }
        }
        Ok(count)
    }

    fn has_events(&self, task: &Task) -> bool {
        let _control = self.control.lock();
        let listed = self.ready.lock().len();
        let mut candidates = core::iter::from_fn(|| self.take_ready()).take(listed);
        candidates.find(|interest| !interest.poll(task).is_empty()).map(|found| self.list(&found, true)).is_some()
    }
}

#[derive(Default)]
struct Epoll(Arc<Instance>);

impl File for Epoll {
    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self, task: &Task) -> Events {
        events_if(self.0.has_events(task), Events::READABLE)
    }

    fn wait_queues(&self, _interest: Events) -> [Option<&WaitQueue>; 2] {
        [Some(&self.0.queue), None]
    }

    fn memory(&self) -> usize {
        self.0.entries.lock().len() * INTEREST_SIZE
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[eventpoll]".to_vec()
    }
}

impl Drop for Epoll {
    fn drop(&mut self) {
        let entries = core::mem::take(&mut *self.0.entries.lock());
        for Entry { interest, .. } in entries.into_values() {
            interest.is_active.store(false, SeqCst);
            // A file that is being closed detaches its interests itself.
            if let Some(file) = interest.file.upgrade() {
                interest.detach(&file);
            }
            let _ = sched::give_way();
        }
        self.0.ready.lock().clear();
    }
}
