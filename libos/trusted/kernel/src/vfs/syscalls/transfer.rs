//! Calls that copy from one file to another without passing through the SIP.

use occlum_fs::Kind;

use super::unsigned;
use crate::arg::MAX_TRANSFER;
use crate::prelude::*;
use crate::vfs::bounce::{Bounce, Step, in_steps};
use crate::vfs::contents::check_range;
use crate::vfs::regular::RegularFile;
use crate::vfs::{Events, Fd, Io, OpenFile, OpenFlags, Whence};

/// A file that is read or written from an offset: the caller's, or else the description's.
struct Cursor<'a> {
    file: &'a OpenFile,
    given: UserPtr<i64>,
    start: u64,
}

impl<'a> Cursor<'a> {
    fn new(task: &Task, file: &'a OpenFile, given: UserPtr<i64>) -> Result<Self> {
        let start = match given.read_optional(task)? {
            Some(offset) => unsigned(offset)?,
            None => file.file().seek(0, Whence::Current)?,
        };
        Ok(Self { file, given, start })
    }

    fn advance(&self, task: &Task, count: usize) -> Result<()> {
        let end = (self.start + count as u64) as i64;
        if self.given.is_null() {
            self.file.file().seek(end, Whence::Start).map(drop)
        } else {
            self.given.write(task, &end)
        }
    }

    /// Copies up to `length` bytes to `output`, at `offset` if there is one. Only what it accepts counts as read.
    fn copy_to(&self, task: &Task, output: &OpenFile, offset: Option<u64>, length: usize) -> Result<usize> {
        check_range(self.start, length)?;
        let mut bounce = Bounce::new();
        let copied = in_steps(|done| {
            if done > 0 {
                task.check_signals()?;
            }
            let position = self.start + done as u64;
            let part = bounce.part(position, length - done);
            let read = self.file.read(&Io { offset: Some(position), ..self.file.io(task) }, &mut &mut *part)?;
            let mut io = Io { offset: offset.map(|offset| offset + done as u64), ..output.io(task) };
            let mut count = 0;
            if read > 0 {
                // A pipe takes what it has room for, and then the call returns.
                if is_pipe(output) {
                    wait_for_room(&io, output)?;
                    io.flags |= OpenFlags::O_NONBLOCK;
                }
                count = output.write(&io, &mut &part[..read])?;
            }
            Ok(Step { count, last: count < part.len() || done + count == length })
        })?;
        self.advance(task, copied).and(Ok(copied))
    }
}

fn is_pipe(file: &OpenFile) -> bool {
    file.kind() == Kind::Fifo
}

fn wait_for_room(io: &Io, pipe: &OpenFile) -> Result<()> {
    let ready = || pipe.file().poll(io.task).intersects(Events::OUT | Events::ERR).then_some(());
    match pipe.file().wait_queues(Events::OUT).into_iter().flatten().next() {
        Some(queue) if !io.is_nonblocking() => queue.wait_until(io.task, Deadline::NEVER, ready),
        _ => Ok(()),
    }
}

pub fn sys_sendfile(task: &Task, output: Fd, input: Fd, offset: UserPtr<i64>, length: usize) -> Result<usize> {
    let input = task.files().get(input)?;
    input.check_readable()?;
    if !input.file().is_seekable() && !offset.is_null() {
        return Err(ESPIPE.because("the input has no offset"));
    }
    let output = task.files().get(output)?;
    output.check_writable()?;
    if !input.file().is_seekable() || input.entry().is_some_and(|entry| entry.inode.is_dir()) {
        return Err(EINVAL.because("the input is a stream or a directory"));
    }
    if output.flags().contains(OpenFlags::O_APPEND) && !is_pipe(&output) {
        return Err(EINVAL.because("the output is open for appending"));
    }
    unsigned(length as i64)?;
    Cursor::new(task, &input, offset)?.copy_to(task, &output, None, length.min(MAX_TRANSFER))
}

pub fn sys_copy_file_range(
    task: &Task,
    input: Fd,
    input_offset: UserPtr<i64>,
    output: Fd,
    output_offset: UserPtr<i64>,
    length: usize,
    flags: u32,
) -> Result<usize> {
    let (input, output) = (task.files().get(input)?, task.files().get(output)?);
    if flags != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    if [&input, &output].iter().any(|file| file.entry().is_some_and(|entry| entry.inode.is_dir())) {
        return Err(EISDIR.because("a directory cannot be copied"));
    }
    let inode = |file: &OpenFile| {
        file.downcast::<RegularFile>()
            .map(|file| file.entry().inode.clone())
            .ok_or(EINVAL.because("not a regular file"))
    };
    let (source, destination) = (inode(&input)?, inode(&output)?);
    input.check_readable()?;
    output.check_writable()?;
    if output.flags().contains(OpenFlags::O_APPEND) {
        return Err(EBADF.because("the output is open for appending"));
    }
    let (from, to) = (Cursor::new(task, &input, input_offset)?, Cursor::new(task, &output, output_offset)?);
    if from.start.max(to.start).checked_add(length as u64).is_none() {
        return Err(EOVERFLOW.because("the range ends beyond every offset"));
    }
    let length = source.size()?.saturating_sub(from.start).min(length as u64);
    if Arc::ptr_eq(&source, &destination) && from.start.abs_diff(to.start) < length {
        return Err(EINVAL.because("the two ranges overlap"));
    }
    let copied = from.copy_to(task, &output, Some(to.start), (length as usize).min(MAX_TRANSFER))?;
    to.advance(task, copied).and(Ok(copied))
}
