//! Tries operations, with ordinary system calls or together in one entry of an io_uring. None waits for a peer, so the
//! kernel never keeps a buffer of a socket's or a pipe's.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use occlum_abi::ring::Opcode;
use rustix::io_uring::IoringOp;

use super::message::Message;
use super::operation::Operation;
use super::uring::{Entry, Uring};
use crate::confine::grants::{Grants, Kind};
use crate::io::{errno, system_call};

/// The most operations in one entry.
pub const BATCH: usize = 64;
/// With fewer, io_uring costs more than the system calls that it saves.
const WORTH_BATCHING: usize = 3;

const SEND_FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

pub struct Attempt {
    pub operation: Operation,
    /// The receive buffer that is the operation's data.
    pub buffer: Option<u16>,
    pub result: io::Result<u64>,
}

impl Attempt {
    pub fn new(operation: Operation, buffer: Option<u16>) -> Self {
        Self { operation, buffer, result: Err(errno(libc::EAGAIN)) }
    }

    /// Makes it with a system call.
    pub fn make(&mut self, grants: &Grants) {
        let operation = &mut self.operation;
        let (fd, start, size) = (operation.grant.raw(), operation.data.pointer(), operation.data.length());
        // SAFETY: the data lies in the shared memory, to which nothing in this process refers, and a header outlives
        // its call.
        let mut call = || unsafe {
            match (operation.opcode, operation.position()) {
                (Opcode::Send, _) => libc::send(fd, start, size, SEND_FLAGS),
                (Opcode::SendMsg, _) => libc::sendmsg(fd, header(operation), SEND_FLAGS),
                (Opcode::Recv, _) => libc::recv(fd, start, size, libc::MSG_DONTWAIT),
                (Opcode::RecvMsg, _) => libc::recvmsg(fd, header(operation), libc::MSG_DONTWAIT),
                (Opcode::Accept, _) => accept(operation, grants),
                (Opcode::Poll, _) => poll(operation),
                (Opcode::Shutdown, _) => libc::shutdown(fd, operation.flags as i32) as isize,
                (Opcode::Read, None) => libc::read(fd, start, size),
                (Opcode::Read, Some(at)) => libc::pread(fd, start, size, at as i64),
                (Opcode::Write, None) => libc::write(fd, start, size),
                (Opcode::Write, Some(at)) => libc::pwrite(fd, start, size, at as i64),
                (Opcode::WriteBack, _) => {
                    let (at, length) = (operation.offset as i64, operation.length.into());
                    libc::sync_file_range(fd, at, length, libc::SYNC_FILE_RANGE_WRITE) as isize
                }
                (Opcode::Close | Opcode::Cancel | Opcode::Sync | Opcode::Commit, _) => {
                    unreachable!("the broker does these itself")
                }
            }
        };
        self.result = match system_call(&mut call) {
            Ok(0) if operation.opcode == Opcode::Poll => Err(errno(libc::EAGAIN)),
            result => result,
        };
    }

    /// The same as an entry of io_uring's, if it is a socket's transfer.
    fn entry(&mut self, token: u64) -> Option<Entry> {
        let operation = &mut self.operation;
        let data = (operation.data.pointer() as u64, operation.data.length() as u32);
        let (opcode, (address, length), flags) = match operation.opcode {
            Opcode::Send => (IoringOp::Send, data, SEND_FLAGS),
            Opcode::Recv => (IoringOp::Recv, data, libc::MSG_DONTWAIT),
            Opcode::SendMsg => (IoringOp::Sendmsg, (header(operation) as u64, 1), SEND_FLAGS),
            Opcode::RecvMsg => (IoringOp::Recvmsg, (header(operation) as u64, 1), libc::MSG_DONTWAIT),
            _ => return None,
        };
        Some(Entry { address, length, flags: flags as u32, ..Entry::new(opcode, operation.grant.raw(), token) })
    }
}

fn header(operation: &mut Operation) -> *mut libc::msghdr {
    operation.message.get_or_insert_with(|| Box::new(Message::empty())).header(operation.data)
}

fn accept(operation: &mut Operation, grants: &Grants) -> isize {
    let (fd, flags) = (operation.grant.raw(), libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
    // SAFETY: the header is valid, and has room for an address. A descriptor that the call returns is new.
    unsafe {
        let header = &mut *header(operation);
        header.msg_controllen = 0;
        let accepted = libc::accept4(fd, header.msg_name.cast(), &raw mut header.msg_namelen, flags);
        if accepted >= 0 {
            grants.give(OwnedFd::from_raw_fd(accepted), Kind::Socket);
        }
        accepted as isize
    }
}

fn poll(operation: &Operation) -> isize {
    let mut entry = libc::pollfd { fd: operation.grant.raw(), events: operation.flags as i16, revents: 0 };
    // SAFETY: the list has one entry.
    if unsafe { libc::poll(&raw mut entry, 1, 0) } < 0 { -1 } else { entry.revents as u16 as isize }
}

pub fn new_ring() -> io::Result<Uring> {
    use IoringOp::*;
    Uring::new(BATCH as u32, &[Send, Recv, Sendmsg, Recvmsg])
}

/// Makes up to [`BATCH`] attempts, in order.
pub fn make_all(attempts: &mut [Attempt], ring: Option<&Uring>, grants: &Grants) {
    let is_transfer =
        |it: &Attempt| matches!(it.operation.opcode, Opcode::Send | Opcode::Recv | Opcode::SendMsg | Opcode::RecvMsg);
    for run in attempts.chunk_by_mut(|first, second| is_transfer(first) && is_transfer(second)) {
        let done = ring.filter(|_| run.len() >= WORTH_BATCHING).map_or(0, |ring| make_together(run, ring));
        run[done..].iter_mut().for_each(|attempt| attempt.make(grants));
    }
}

/// Returns how many of them the kernel took.
fn make_together(attempts: &mut [Attempt], ring: &Uring) -> usize {
    for (index, attempt) in (0..).zip(&mut *attempts) {
        // SAFETY: the entry names the shared memory and the operation's message, and is over when this returns.
        let has_room = unsafe { ring.push(attempt.entry(index).expect("it is a transfer")) };
        assert!(has_room);
    }
    ring.enter(0);
    let taken = attempts.len() - ring.withdraw() as usize;
    for _ in 0..taken {
        // A transfer that may not wait is over at once.
        let (index, result) = loop {
            match ring.pop() {
                Some(completion) => break completion,
                None => ring.enter(1),
            }
        };
        attempts[index as usize].result = result;
    }
    taken
}
