//! `splice`, `tee` and `vmsplice`. They copy, since a SIP's pages cannot be lent.
//!
//! Bytes leave a pipe only once the other file has taken them, and are read from another file only when the pipe has
//! room, so none are lost. No lock is held while the other file blocks.

use linux_raw_sys::general as linux;

use super::buffer::PAGE_COST;
use super::{BROKEN, End, FULL, Pipe, State};
use crate::account::Charge;
use crate::arg::{IoVec, flags};
use crate::prelude::*;
use crate::process::UserBuffer;
use crate::vfs::{Blocking, Fd, Io, OpenFile, OpenFlags, progress_or, signal_broken_pipe};

/// The most bytes that one call moves.
const MAX_LENGTH: usize = 256 << 10;

flags! {
    pub struct SpliceFlags {
        const MOVE = linux::SPLICE_F_MOVE;
        const NONBLOCK = linux::SPLICE_F_NONBLOCK;
        const MORE = linux::SPLICE_F_MORE;
        const GIFT = linux::SPLICE_F_GIFT;
    }
}

impl SpliceFlags {
    fn check(self) -> Result<()> {
        if Self::all().contains(self) { Ok(()) } else { Err(EINVAL.because("unknown flags")) }
    }

    /// How long to wait for the pipes among `files`.
    fn blocking(self, files: [&OpenFile; 2]) -> Blocking {
        let is_nonblocking_pipe = |file| pipe_of(file).is_some() && file.flags().contains(OpenFlags::O_NONBLOCK);
        Blocking::unless(self.contains(Self::NONBLOCK) || files.into_iter().any(is_nonblocking_pipe))
    }
}

fn pipe_of(file: &OpenFile) -> Option<&Pipe> {
    file.downcast::<End>().map(|end| &*end.pipe)
}

impl State {
    /// A copy of up to `limit` bytes, if a read would not block.
    fn copy_start(&self, task: &Task, limit: usize) -> Result<(Vec<u8>, Charge)> {
        self.check_readable()?;
        let charge = task.charge(limit.min(self.buffer.memory()))?;
        Ok((self.buffer.peek(limit), charge))
    }
}

impl Pipe {
    /// Waits for room, and returns how much there is.
    fn wait_for_room(&self, task: &Task, blocking: Blocking) -> Result<usize> {
        let room = || {
            let state = self.lock();
            match state.buffer.room() {
                _ if state.readers.open == 0 => Err(BROKEN),
                0 => Err(FULL),
                room => Ok(room),
            }
        };
        blocking.retry(task, &self.queues.writable, room).inspect_err(|error| signal_broken_pipe(task, error))
    }

    /// Adds bytes for which there was room, even if another writer has used it since. The caller has been able to pay
    /// for them where they are now, so they are not refused and lost.
    fn append(&self, task: &Task, mut bytes: &[u8]) -> Result<usize> {
        let length = bytes.len();
        let mut state = self.lock();
        let mut result = Ok(());
        while !bytes.is_empty() && result.is_ok() {
            result = state.buffer.push(&mut bytes, false, || Ok(task.process.account.record(PAGE_COST))).map(drop);
        }
        drop(state);
        self.queues.readable.notify();
        progress_or(length - bytes.len(), result)
    }

    /// Waits for bytes and offers up to `limit` to `take`. As many as that returns leave the pipe.
    fn lend(
        &self,
        task: &Task,
        blocking: Blocking,
        limit: usize,
        take: impl FnOnce(&[u8]) -> Result<usize>,
    ) -> Result<usize> {
        let (bytes, _charge) = blocking.retry(task, &self.queues.readable, || {
            let mut state = self.lock();
            state.copy_start(task, limit).inspect(|_| state.lent = true)
        })?;
        let result = if bytes.is_empty() { Ok(0) } else { take(&bytes) };
        let mut state = self.lock();
        state.buffer.discard(result.unwrap_or(0));
        state.lent = false;
        drop(state);
        self.queues.notify_both();
        result
    }
}

/// Looks up both files, and checks what `splice` and `tee` have in common.
fn get_files(task: &Task, from: Fd, to: Fd) -> Result<(Arc<OpenFile>, Arc<OpenFile>)> {
    let (from, to) = (task.files().get(from)?, task.files().get(to)?);
    from.check_readable()?;
    to.check_writable()?;
    match (pipe_of(&from), pipe_of(&to)) {
        (Some(from), Some(to)) if core::ptr::eq(from, to) => Err(EINVAL.because("both ends are of one pipe")),
        _ => Ok((from, to)),
    }
}

/// Runs `transfer` on the file that is not a pipe, at the offset that `position` holds if it is not null.
fn at_position(
    task: &Task,
    file: &OpenFile,
    position: UserPtr<i64>,
    transfer: impl FnOnce(&Io) -> Result<usize>,
) -> Result<usize> {
    let Some(start) = position.read_optional(task)? else { return transfer(&file.io(task)) };
    if !file.file().is_seekable() || !(0..=i64::MAX - MAX_LENGTH as i64).contains(&start) {
        return Err(EINVAL.because("the file has no such offset"));
    }
    let count = transfer(&Io { offset: Some(start as u64), ..file.io(task) })?;
    position.write(task, &(start + count as i64))?;
    Ok(count)
}

pub fn sys_splice(
    task: &Task,
    from: Fd,
    from_position: UserPtr<i64>,
    to: Fd,
    to_position: UserPtr<i64>,
    length: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    if length == 0 {
        return Ok(0);
    }
    flags.check()?;
    let (from, to) = get_files(task, from, to)?;
    let (length, blocking) = (length.min(MAX_LENGTH), flags.blocking([&from, &to]));
    match (pipe_of(&from), pipe_of(&to)) {
        (Some(_), _) if !from_position.is_null() => Err(ESPIPE.because("a pipe has no offset")),
        (_, Some(_)) if !to_position.is_null() => Err(ESPIPE.because("a pipe has no offset")),
        _ if !from.holds_bytes() || !to.holds_bytes() => Err(EINVAL.because("that kind of file cannot be spliced")),
        (Some(from), Some(to)) => {
            let room = to.wait_for_room(task, blocking)?;
            from.lend(task, blocking, length.min(room), |bytes| to.append(task, bytes))
        }
        (Some(_), None) if to.flags().contains(OpenFlags::O_APPEND) => {
            Err(EINVAL.because("the file is in append mode"))
        }
        (Some(from), None) => at_position(task, &to, to_position, |io| {
            from.lend(task, blocking, length, |mut bytes| to.write(io, &mut bytes))
        }),
        (None, Some(to)) => at_position(task, &from, from_position, |io| {
            let room = to.wait_for_room(task, blocking)?;
            let _charge = task.charge(length.min(room))?;
            let mut bytes = vec![0; length.min(room)];
            let count = from.read(io, &mut bytes.as_mut_slice())?;
            to.append(task, &bytes[..count])
        }),
        (None, None) => Err(EINVAL.because("neither file is a pipe")),
    }
}

pub fn sys_tee(task: &Task, from: Fd, to: Fd, length: usize, flags: SpliceFlags) -> Result<usize> {
    flags.check()?;
    if length == 0 {
        return Ok(0);
    }
    let (from, to) = get_files(task, from, to)?;
    let blocking = flags.blocking([&from, &to]);
    let (from, to) = pipe_of(&from).zip(pipe_of(&to)).ok_or(EINVAL.because("both files must be pipes"))?;
    let limit = to.wait_for_room(task, blocking)?.min(length).min(MAX_LENGTH);
    let (bytes, _charge) = blocking.retry(task, &from.queues.readable, || from.lock().copy_start(task, limit))?;
    to.append(task, &bytes)
}

pub fn sys_vmsplice(task: &Task, fd: Fd, pieces: UserPtr<IoVec>, count: usize, flags: SpliceFlags) -> Result<usize> {
    flags.check()?;
    let file = task.files().get(fd)?;
    let mut buffer = UserBuffer::from_iovecs(task, pieces, count)?;
    let pipe = pipe_of(&file).ok_or(EBADF.because("the file is not a pipe"))?;
    let blocking = Blocking::unless(flags.contains(SpliceFlags::NONBLOCK));
    let io = Io { flags: OpenFlags::O_NONBLOCK, ..file.io(task) };
    match file.flags().is_writable() {
        true => blocking.retry(task, &pipe.queues.writable, || file.write(&io, &mut buffer)),
        false => blocking.retry(task, &pipe.queues.readable, || file.read(&io, &mut buffer)),
    }
}
