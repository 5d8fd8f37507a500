//! `eventfd`: a counter that can be waited for.

use linux_raw_sys::general::EFD_SEMAPHORE;

use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::vfs::{Blocking, CreateFlags, Events, File, Io, Queues, Whence, events_if, expect_whole};

const MAX_COUNT: u64 = u64::MAX - 1;

struct EventFd {
    count: SpinLock<u64>,
    is_semaphore: bool,
    queues: Queues,
}

/// Serves the read of a counter: waits until `take` gives a count that is not zero, and stores that.
pub(super) fn read_count(io: &Io, sink: &mut dyn Sink, queue: &WaitQueue, take: impl Fn() -> u64) -> Result<usize> {
    if sink.remaining() < size_of::<u64>() {
        return Err(EINVAL.because("the buffer is smaller than the counter"));
    }
    let attempt = || Some(take()).filter(|&count| count > 0).ok_or(EAGAIN.because("the counter is zero"));
    let count = Blocking::of(io).retry(io.task, queue, attempt)?.to_ne_bytes();
    expect_whole(sink.put(&count), count.len()).map(|()| count.len())
}

impl File for EventFd {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        read_count(io, sink, &self.queues.readable, || {
            let mut count = self.count.lock();
            let taken = if self.is_semaphore { (*count).min(1) } else { *count };
            *count -= taken;
            drop(count);
            if taken > 0 {
                self.queues.writable.notify();
            }
            taken
        })
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        let mut bytes = [0; size_of::<u64>()];
        if source.remaining() != bytes.len() {
            return Err(EINVAL.because("the buffer is not the size of the counter"));
        }
        expect_whole(source.take(&mut bytes), bytes.len())?;
        let added = u64::from_ne_bytes(bytes);
        if added > MAX_COUNT {
            return Err(EINVAL.because("the counter cannot hold that"));
        }
        Blocking::of(io).retry(io.task, &self.queues.writable, || {
            let mut count = self.count.lock();
            if added > MAX_COUNT - *count {
                return Err(EAGAIN.because("the counter would overflow"));
            }
            *count += added;
            Ok(())
        })?;
        self.queues.readable.notify();
        Ok(bytes.len())
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self, _task: &Task) -> Events {
        let count = *self.count.lock();
        events_if(count > 0, Events::IN) | events_if(count < MAX_COUNT, Events::OUT)
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.queues.select(interest)
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[eventfd]".to_vec()
    }
}

pub fn sys_eventfd2(task: &Task, count: u32, flags: CreateFlags) -> Result<usize> {
    flags.check(EFD_SEMAPHORE)?;
    let is_semaphore = flags.bits() & EFD_SEMAPHORE != 0;
    flags.install(task, EventFd { count: SpinLock::new(count.into()), is_semaphore, queues: Queues::default() })
}

pub fn sys_eventfd(task: &Task, count: u32) -> Result<usize> {
    sys_eventfd2(task, count, CreateFlags::empty())
}
