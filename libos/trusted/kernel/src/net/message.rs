//! The system calls that send and receive.

use core::mem::offset_of;

use super::control::Ancillary;
use super::syscalls::{MAX_ADDRESS, read_address, write_address};
use super::{MessageFlags, Received, Transfer, socket_of};
use crate::arg::{InBytes, OutBytes, Source};
use crate::prelude::*;
use crate::process::UserBuffer;
use crate::sched;
use crate::time::Timespec;
use crate::vfs::{Fd, OpenFile, progress_or};

/// Linux's `UIO_MAXIOV`: the most pieces in a message, and the most messages that one call sends or receives.
const MAX_COUNT: usize = 1024;

/// A `msghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    address: u64,
    address_length: i32,
    _padding: u32,
    pieces: u64,
    piece_count: usize,
    control: u64,
    control_length: usize,
    flags: u32,
    _more_padding: u32,
}

/// An `mmsghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BatchEntry {
    header: Header,
    length: u32,
    _padding: u32,
}

impl Header {
    fn buffer<'a>(&self, task: &'a Task) -> Result<UserBuffer<'a>> {
        if self.address != 0 && self.address_length < 0 {
            return Err(EINVAL.because("the address has a negative length"));
        }
        if self.piece_count > MAX_COUNT {
            return Err(EMSGSIZE.because("more than 1,024 pieces"));
        }
        UserBuffer::from_iovecs(task, UserPtr::new(self.pieces), self.piece_count)
    }
}

fn field<T: Pod, Field: Pod>(structure: UserPtr<T>, offset: usize) -> UserPtr<Field> {
    structure.cast::<u8>().at(offset).cast()
}

impl Received {
    fn result(&self, flags: MessageFlags) -> usize {
        self.length + if flags.contains(MessageFlags::TRUNC) { self.truncated } else { 0 }
    }
}

pub fn sys_sendto(
    task: &Task,
    fd: Fd,
    bytes: InBytes,
    length: usize,
    flags: MessageFlags,
    to: UserPtr<u8>,
    to_length: i32,
) -> Result<usize> {
    let file = task.files().get(fd)?;
    let socket = socket_of(&file)?;
    let to = if to.is_null() { Vec::new() } else { read_address(task, to, to_length)? };
    let transfer = Transfer::sending(socket, &file.io(task), flags);
    let mut source = UserBuffer::new(task, bytes.0, length);
    let sent = socket.send(transfer, &mut source, &to, Ancillary::default());
    file.after_sending(task, sent, &source);
    sent
}

pub fn sys_recvfrom(
    task: &Task,
    fd: Fd,
    bytes: OutBytes,
    length: usize,
    flags: MessageFlags,
    from: UserPtr<u8>,
    from_length: UserPtr<i32>,
) -> Result<usize> {
    let file = task.files().get(fd)?;
    let socket = socket_of(&file)?;
    let transfer = Transfer::receiving(socket, &file.io(task), flags);
    let received = socket.receive(transfer, &mut UserBuffer::new(task, bytes.0, length))?;
    if !from.is_null() {
        write_address(task, &received.sender, from, from_length)?;
    }
    Ok(received.result(flags))
}

fn send_message(task: &Task, file: &OpenFile, header: UserPtr<Header>, flags: MessageFlags) -> Result<usize> {
    let socket = socket_of(file)?;
    let header = header.read(task)?;
    let mut source = header.buffer(task)?;
    let to_length = if header.address == 0 { 0 } else { header.address_length.min(MAX_ADDRESS as i32) };
    let to = read_address(task, UserPtr::new(header.address), to_length)?;
    let ancillary = Ancillary::read(task, UserPtr::new(header.control), header.control_length)?;
    let sent = socket.send(Transfer::sending(socket, &file.io(task), flags), &mut source, &to, ancillary);
    file.after_sending(task, sent, &source);
    sent
}

fn receive_message(task: &Task, file: &OpenFile, at: UserPtr<Header>, flags: MessageFlags) -> Result<usize> {
    let socket = socket_of(file)?;
    let header = at.read(task)?;
    let received = socket.receive(Transfer::receiving(socket, &file.io(task), flags), &mut header.buffer(task)?)?;
    let result = received.result(flags);

    let mut found = flags & MessageFlags::CMSG_CLOEXEC;
    let (control_length, is_whole) =
        received.ancillary.deliver(task, UserPtr::new(header.control), header.control_length, !found.is_empty());
    found.set(MessageFlags::OOB, flags.contains(MessageFlags::OOB) && socket.urgent_queue().is_some());
    found.set(MessageFlags::CTRUNC, !is_whole);
    found.set(MessageFlags::TRUNC, received.truncated > 0);
    if header.address != 0 {
        let length = field(at, offset_of!(Header, address_length));
        write_address(task, &received.sender, UserPtr::new(header.address), length)?;
    }
    field(at, offset_of!(Header, flags)).write(task, &found.bits())?;
    field(at, offset_of!(Header, control_length)).write(task, &control_length)?;
    Ok(result)
}

pub fn sys_sendmsg(task: &Task, fd: Fd, header: UserPtr<Header>, flags: MessageFlags) -> Result<usize> {
    send_message(task, &*task.files().get(fd)?, header, flags)
}

pub fn sys_recvmsg(task: &Task, fd: Fd, header: UserPtr<Header>, flags: MessageFlags) -> Result<usize> {
    receive_message(task, &*task.files().get(fd)?, header, flags)
}

/// Runs `transfer` on each entry and stores its length, until that fails or `is_over` says so.
fn for_batch(
    task: &Task,
    entries: UserPtr<BatchEntry>,
    count: usize,
    mut transfer: impl FnMut(usize, UserPtr<Header>) -> Result<usize>,
    is_over: impl Fn() -> bool,
) -> Result<usize> {
    for index in 0..count {
        let length = field(entries.at(index), offset_of!(BatchEntry, length));
        let result = transfer(index, entries.at(index).cast()).and_then(|done| length.write(task, &(done as u32)));
        if result.is_err() {
            return progress_or(index, result);
        }
        if is_over() || sched::give_way().is_err() {
            return Ok(index + 1);
        }
    }
    Ok(count)
}

pub fn sys_sendmmsg(
    task: &Task,
    fd: Fd,
    entries: UserPtr<BatchEntry>,
    count: u32,
    flags: MessageFlags,
) -> Result<usize> {
    let file = task.files().get(fd)?;
    socket_of(&file)?;
    // On a stream, whatever followed a short send would leave a gap.
    let was_short = core::cell::Cell::new(false);
    let send = |_, header: UserPtr<Header>| {
        let length = Source::remaining(&header.read(task)?.buffer(task)?);
        send_message(task, &file, header, flags).inspect(|&sent| was_short.set(sent < length))
    };
    for_batch(task, entries, (count as usize).min(MAX_COUNT), send, || was_short.get())
}

/// As in Linux, the timeout is looked at only after each message.
pub fn sys_recvmmsg(
    task: &Task,
    fd: Fd,
    entries: UserPtr<BatchEntry>,
    count: u32,
    flags: MessageFlags,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    let deadline = timeout.read_timeout(task)?;
    let file = task.files().get(fd)?;
    socket_of(&file)?;
    let later_flags = if flags.contains(MessageFlags::WAITFORONE) { flags | MessageFlags::DONTWAIT } else { flags };
    let receive = |index, header| receive_message(task, &file, header, if index == 0 { flags } else { later_flags });
    let received = for_batch(task, entries, (count as usize).min(MAX_COUNT), receive, || deadline.has_passed())?;
    timeout.write_optional(task, &Timespec::from_nanoseconds(deadline.remaining()))?;
    Ok(received)
}
