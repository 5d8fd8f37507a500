//! The events that an inotify descriptor has yet to give out.

use alloc::collections::{BTreeMap, VecDeque};
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use linux_raw_sys::ioctl::FIONREAD;

use super::{Mask, unwatch};
use crate::account::{Account, Charge};
use crate::arg::Sink;
use crate::prelude::*;
use crate::sched;
use crate::vfs::inode::FileId;
use crate::vfs::owner::Messenger;
use crate::vfs::{Events, File, Io, Whence};

/// Linux's default. One more event then says that others were lost.
pub const MAX_EVENTS: usize = 16384;
/// For each user. Every operation on a file takes time for each instance that watches it.
pub const MAX_INSTANCES: usize = 1024;
const HEADER_SIZE: usize = 16;
/// What an event takes besides its bytes.
const OVERHEAD: usize = 128;

static INSTANCES: SpinLock<BTreeMap<u32, usize>> = SpinLock::new(BTreeMap::new());

/// An `inotify_event`, with its padded name.
#[derive(PartialEq, Eq)]
pub(super) struct Event(Vec<u8>);

impl Event {
    pub fn new(descriptor: i32, mask: Mask, cookie: u32, name: &[u8]) -> Self {
        let name_size = if name.is_empty() { 0 } else { (name.len() + 1).next_multiple_of(HEADER_SIZE) };
        let header = [descriptor as u32, mask.bits(), cookie, name_size as u32];
        let mut bytes = vec![0; HEADER_SIZE + name_size];
        bytes[..HEADER_SIZE].copy_from_slice(bytemuck::cast_slice(&header));
        bytes[HEADER_SIZE..][..name.len()].copy_from_slice(name);
        Self(bytes)
    }
}

pub(super) struct Queue {
    /// That of the process which made the instance. It pays for the events.
    account: Arc<Account>,
    /// If the events are not kept, but each gives a signal.
    pub messenger: Option<Messenger>,
    /// The user for whom it counts as an instance.
    user: u32,
    /// The file of each watch descriptor.
    pub watched: SpinLock<BTreeMap<i32, FileId>>,
    last_descriptor: AtomicI32,
    events: SpinLock<VecDeque<(Event, Charge)>>,
    readers: WaitQueue,
}

impl Queue {
    pub fn new(task: &Task, messenger: Option<Messenger>) -> Result<Arc<Self>> {
        let account = task.process.account.clone();
        let user = account.user();
        match INSTANCES.lock().entry(user).or_default() {
            &mut MAX_INSTANCES => return Err(EMFILE.because("the user has 1,024 inotify instances")),
            count => *count += 1,
        }
        let (watched, last_descriptor, events, readers) = Default::default();
        Ok(Arc::new(Self { account, messenger, user, watched, last_descriptor, events, readers }))
    }

    /// Ends the instance.
    pub fn unwatch_all(self: &Arc<Self>) {
        let descriptors: Vec<i32> = self.watched.lock().keys().copied().collect();
        for descriptor in descriptors {
            // Its file may have been deleted meanwhile.
            let _ = unwatch(self, descriptor);
            let _ = sched::give_way();
        }
        let mut instances = INSTANCES.lock();
        if let Some(count @ 2..) = instances.remove(&self.user) {
            instances.insert(self.user, count - 1);
        }
    }

    pub fn next_descriptor(&self) -> Result<i32> {
        let last = self.last_descriptor.fetch_update(Relaxed, Relaxed, |last| last.checked_add(1));
        last.map(|last| last + 1).map_err(|_| ENOSPC.because("every watch descriptor has been used"))
    }

    /// Adds `event`, unless it only repeats the last one.
    pub fn push(&self, event: Event) {
        if let Some(messenger) = &self.messenger {
            return messenger.send();
        }
        let mut events = self.events.lock();
        let fits = events.len() < MAX_EVENTS && self.account.afford(event.0.len() + OVERHEAD).is_ok();
        let event = if fits { event } else { Event::new(-1, Mask::IN_Q_OVERFLOW, 0, b"") };
        if events.back().is_none_or(|(last, _)| *last != event) {
            let charge = self.account.record(event.0.len() + OVERHEAD);
            events.push_back((event, charge));
            drop(events);
            self.readers.notify();
        }
    }

    /// Takes the next event. It is an error if that has more than `room` bytes.
    fn pop(&self, room: usize) -> Option<Result<Event>> {
        let mut events = self.events.lock();
        if events.front()?.0.0.len() > room {
            return Some(Err(EINVAL.because("the buffer is too small for the next event")));
        }
        let (event, _) = events.pop_front()?;
        // The charges cover only a list that is in proportion.
        if events.capacity() > 4 * (events.len() + 2) {
            let kept = 2 * events.len();
            events.shrink_to(kept);
        }
        Some(Ok(event))
    }
}

pub struct Inotify(pub(super) Arc<Queue>);

impl File for Inotify {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        let queue = &self.0;
        let mut next = Some(match io.is_nonblocking() {
            true => queue.pop(sink.remaining()).ok_or(EAGAIN.because("there is no event"))??,
            false => queue.readers.wait_until(io.task, Deadline::NEVER, || queue.pop(sink.remaining()))??,
        });
        let mut done = 0;
        while let Some(Event(bytes)) = next {
            if sink.put(&bytes)? < bytes.len() {
                return Err(EFAULT.because("the buffer runs into memory that cannot be written"));
            }
            done += bytes.len();
            next = queue.pop(sink.remaining()).and_then(Result::ok);
        }
        Ok(done)
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self, _task: &Task) -> Events {
        if self.0.events.lock().is_empty() { Events::empty() } else { Events::READABLE }
    }

    fn wait_queues(&self, _interest: Events) -> [Option<&WaitQueue>; 2] {
        [Some(&self.0.readers), None]
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        if request != FIONREAD {
            return Err(ENOTTY.because("inotify has no such request"));
        }
        let unread: usize = self.0.events.lock().iter().map(|(event, _)| event.0.len()).sum();
        UserPtr::new(argument).write(task, &(unread as u32)).and(Ok(0))
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:inotify".to_vec()
    }
}

impl Drop for Inotify {
    fn drop(&mut self) {
        self.0.unwatch_all();
    }
}
