//! One watched file of an `epoll` instance.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general as linux;

use super::{Instance, Key};
use crate::account::Charge;
use crate::arg::flags;
use crate::prelude::*;
use crate::sched::Observer;
use crate::vfs::{CloseObserver, Events, OpenFile};

flags! {
    /// The bits of an event mask that are not events.
    pub struct Mode {
        const EXCLUSIVE = linux::EPOLLEXCLUSIVE;
        const WAKEUP = linux::EPOLLWAKEUP;
        const ONESHOT = linux::EPOLLONESHOT;
        const EDGE = linux::EPOLLET;
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed)]
pub struct EpollEvent {
    pub mask: u32,
    pub data: u64,
}

/// What a program asks to hear. Changing that makes a new `Interest`.
pub struct Interest {
    pub instance: Arc<Instance>,
    pub key: Key,
    pub file: Weak<OpenFile>,
    pub events: Events,
    pub mode: Mode,
    pub data: u64,
    /// The file is another instance.
    pub is_nested: bool,
    /// It is in the instance's ready list. That list's lock orders the changes.
    pub is_listed: AtomicBool,
    /// Cleared once it is removed, or has had its one shot.
    pub is_active: AtomicBool,
    pub _charge: Charge,
}

impl Interest {
    /// Starts to listen to `file`, and lists this at once if that is ready.
    pub fn attach(self: &Arc<Self>, task: &Task, file: &OpenFile) {
        file.observe_close(Arc::downgrade(self) as Weak<dyn CloseObserver>);
        file.file().wait_queues(self.events).into_iter().flatten().for_each(|queue| queue.add(self.clone()));
        if file.file().poll(task).intersects(self.events) {
            self.clone().notify();
        }
    }

    pub fn detach(&self, file: &OpenFile) {
        self.is_active.store(false, SeqCst);
        file.file().wait_queues(self.events).into_iter().flatten().for_each(|queue| queue.remove(self));
    }

    /// The events to report now.
    pub fn poll(&self, task: &Task) -> Events {
        let file = self.file.upgrade().filter(|_| self.is_active.load(SeqCst));
        file.map_or(Events::empty(), |file| file.file().poll(task) & self.events)
    }
}

impl Observer for Interest {
    fn notify(self: Arc<Self>) {
        if !self.is_active.load(SeqCst) {
            return;
        }
        let is_news = self.instance.list(&self, false);
        // Passing old news up through nested instances would take time for every path, and they multiply.
        if is_news || !self.is_nested {
            self.instance.queue.notify();
        }
    }
}

impl CloseObserver for Interest {
    fn closed(self: Arc<Self>, file: &OpenFile) {
        self.detach(file);
        self.instance.forget(self.key);
    }
}
