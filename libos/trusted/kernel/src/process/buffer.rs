//! Copies to and from a task's memory: the buffer of a read or a write, in one piece or many.

use crate::account::Charge;
use crate::arg::{IoVec, MAX_TRANSFER, Sink, Source, UserMemory};
use crate::mm::{Cause, Fault};
use crate::prelude::*;
use crate::sched;

const MAX_PIECES: usize = 1024;
/// So many are part of what a thread has paid for.
const FEW_PIECES: usize = 64;
/// A transfer gives way each time it has moved this many bytes.
const STRETCH: usize = 64 << 10;

impl UserMemory for Task {
    #[inline]
    fn read_user(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        Ok(self.memory().read(address, bytes)?)
    }

    #[inline]
    fn write_user(&self, address: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.memory().write(address, bytes)?)
    }
}

pub struct UserBuffer<'a> {
    task: &'a Task,
    current: IoVec,
    later: alloc::vec::IntoIter<IoVec>,
    remaining: usize,
    /// Since it last gave way.
    moved: usize,
    _charge: Option<Charge>,
}

impl<'a> UserBuffer<'a> {
    pub fn new(task: &'a Task, address: u64, length: usize) -> Self {
        Self {
            task,
            current: IoVec { address, length },
            later: Default::default(),
            remaining: length.min(MAX_TRANSFER),
            moved: 0,
            _charge: None,
        }
    }

    pub fn from_iovecs(task: &'a Task, pieces: UserPtr<IoVec>, count: usize) -> Result<Self> {
        if count > MAX_PIECES {
            return Err(EINVAL.because("more than 1,024 pieces"));
        }
        let size = (count > FEW_PIECES).then_some(count * size_of::<IoVec>());
        let _charge = size.map(|size| task.process.account.charge_essential(size)).transpose()?;
        let pieces = pieces.read_vec(task, count)?;
        if pieces.iter().any(|piece| piece.length > isize::MAX as usize) {
            return Err(EINVAL.because("a piece has a negative length"));
        }
        let remaining = pieces.iter().map(|piece| piece.length.min(MAX_TRANSFER)).sum::<usize>().min(MAX_TRANSFER);
        Ok(Self { task, current: IoVec::default(), later: pieces.into_iter(), remaining, moved: 0, _charge })
    }

    /// So every loop that fills or drains a SIP's buffer lets others run, and ends when its thread is killed.
    #[inline]
    fn give_way(&mut self) -> Result<()> {
        if self.moved < STRETCH {
            return Ok(());
        }
        self.moved = 0;
        sched::give_way()
    }

    /// Calls `copy` with each address and the range of the caller's `wanted` bytes that belongs there.
    fn transfer(
        &mut self,
        wanted: usize,
        mut copy: impl FnMut(u64, core::ops::Range<usize>) -> core::result::Result<(), Fault>,
    ) -> Result<usize> {
        let wanted = wanted.min(self.remaining);
        let mut done = 0;
        while done < wanted {
            if self.current.length == 0 {
                self.current = self.later.next().expect("`remaining` counts only what the pieces hold");
                continue;
            }
            let count = self.current.length.min(wanted - done);
            let fault = copy(self.current.address, done..done + count).err();
            let count = fault.map_or(count, |fault| (fault.address - self.current.address) as usize);
            self.current = IoVec { address: self.current.address + count as u64, length: self.current.length - count };
            self.remaining -= count;
            self.moved += count;
            done += count;
            if let Some(fault) = fault {
                return if done == 0 { Err(fault.into()) } else { Ok(done) };
            }
        }
        Ok(done)
    }
}

impl Sink for UserBuffer<'_> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn put(&mut self, bytes: &[u8]) -> Result<usize> {
        self.give_way()?;
        let memory = self.task.memory();
        self.transfer(bytes.len(), |address, part| memory.write(address, &bytes[part]))
    }

    fn try_put(&mut self, bytes: &[u8]) -> usize {
        let memory = self.task.memory();
        let copy = |address, part| match memory.try_write(address, &bytes[part]) {
            true => Ok(()),
            false => Err(Fault { address, cause: Cause::Unmapped }),
        };
        self.transfer(bytes.len(), copy).unwrap_or(0)
    }
}

impl Source for UserBuffer<'_> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result<usize> {
        self.give_way()?;
        let memory = self.task.memory();
        self.transfer(bytes.len(), |address, part| memory.read(address, &mut bytes[part]))
    }
}
