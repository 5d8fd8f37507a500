//! Takes the enclave's submissions, checks them, has them done and posts their completions. Any thread may run it.
//!
//! Sockets, pipes and terminals wait in an `epoll` set, and are then tried without waiting. Files go to an io_uring. Their
//! small writes, and all their transfers where there is no io_uring, are done by the calling thread. Syncs are left for a
//! thread that can wait.

use std::collections::VecDeque;
use std::io;
use std::mem::{MaybeUninit, take};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard};

use occlum_abi::ring::{Opcode, SUBMISSIONS, Submission};
use rustix::event::{Timespec, epoll};

use super::RingMemory;
use super::attempt::{self, Attempt, BATCH};
use super::crowd::{self, Crowd};
use super::files::{self, Files};
use super::operation::Operation;
use super::replies::Replies;
use super::sync;
use super::uring::Uring;
use super::waiting::Waiting;
use crate::confine::grants::Grants;
use crate::confine::rule::{BrokenRule, require};
use crate::io::errno;
use crate::shared::Shared;

/// The most operations in flight: enough for a receive and a send on a million sockets.
const MAX_IN_FLIGHT: usize = 1 << 21;
/// The most descriptors that one look at the set finds.
const MAX_EVENTS: usize = 256;

pub struct Kernel {
    files: Uring,
    transfers: Uring,
}

impl Kernel {
    pub fn new() -> io::Result<Self> {
        Ok(Self { files: files::new_ring()?, transfers: attempt::new_ring()? })
    }
}

struct State {
    waiting: Waiting,
    replies: Replies,
    files: Files,
    /// What is about to be tried.
    attempts: Vec<Attempt>,
    syncs: VecDeque<Operation>,
    crowd: Crowd,
}

pub struct Broker {
    pub memory: RingMemory,
    shared: Shared,
    grants: Arc<Grants>,
    kernel: Option<Kernel>,
    epoll: OwnedFd,
    state: Mutex<State>,
}

impl Broker {
    pub fn new(shared: Shared, grants: Arc<Grants>, kernel: Option<Kernel>) -> io::Result<Self> {
        crowd::tune_malloc();
        let memory = RingMemory::map(kernel.as_ref().map(|kernel| kernel.files.view()).transpose()?)?;
        let (waiting, files, attempts, syncs, crowd) = Default::default();
        let state = Mutex::new(State { waiting, replies: Replies::new(), files, attempts, syncs, crowd });
        Ok(Self { memory, shared, grants, kernel, epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, state })
    }

    pub fn has_io_uring(&self) -> bool {
        self.kernel.is_some()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// One of these is readable while [`Self::look`] has something to do. The first is for all but files.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.epoll.as_fd()].into_iter().chain(self.kernel.as_ref().map(|kernel| kernel.files.as_fd()))
    }

    /// Whether anything could arrive from a peer.
    pub fn is_waiting(&self) -> bool {
        !self.state().waiting.is_empty()
    }

    /// Starts what has been submitted, after calling `first`, and posts the completions that need no waiting.
    /// Returns whether there is work for [`Self::make_next_sync`].
    pub fn submit(&self, first: impl FnOnce()) -> Result<bool, BrokenRule> {
        let mut state = self.state();
        state.replies.post(&self.memory);
        state.replies.reclaim(&self.memory);
        let (count, mut slow) = (self.memory.untaken(), Vec::new());
        require(count <= SUBMISSIONS, "the tail of the submissions is impossible")?;
        state.replies.owed += count as usize;
        require(state.replies.owed <= MAX_IN_FLIGHT, "it has too many operations in flight")?;
        first();
        for skip in 0..count {
            let words @ [.., token] = self.memory.peek(skip);
            let submission = Submission::decode(words).ok_or(BrokenRule("it submitted an unknown operation"))?;
            if submission.opcode == Opcode::Cancel {
                self.cancel(&mut state, token, submission);
                continue;
            }
            let operation = Operation::check(token, submission, &self.grants, &self.shared)?;
            match (operation.opcode, &self.kernel) {
                (Opcode::Close, _) => self.close(&mut state, operation),
                (Opcode::Sync | Opcode::Commit, _) => state.syncs.push_back(operation),
                (Opcode::SendMsg, _) if !operation.has_granted_peer(&self.grants) => {
                    state.replies.add(token, Err(errno(libc::EACCES)), None);
                }
                (_, Some(kernel)) if operation.is_slow() && !operation.is_small_disk_write() => {
                    state.files.start(&kernel.files, operation)?;
                }
                _ if operation.is_slow() => slow.push(Attempt::new(operation, None)),
                _ if operation.waits_first() => self.wait(&mut state, operation),
                _ => self.line_up(&mut state, operation),
            }
        }
        self.try_lined_up(&mut state);
        self.memory.take(count);
        let (may_be_ready, has_syncs) = (!state.waiting.is_empty(), !state.syncs.is_empty());
        drop(state);

        for mut attempt in slow {
            attempt.make(&self.grants);
            self.complete(attempt.operation.token, attempt.result);
        }
        if may_be_ready {
            self.look()
        } else {
            self.look_at_files()
        }
        Ok(has_syncs)
    }

    /// Waits for the disk. Returns whether there was a sync to make.
    pub fn make_next_sync(&self) -> bool {
        let next = self.state().syncs.pop_front();
        next.map(|operation| self.complete(operation.token, sync::make(&operation))).is_some()
    }

    fn complete(&self, token: u64, result: io::Result<u64>) {
        let replies = &mut self.state().replies;
        replies.add(token, result, None);
        replies.post(&self.memory);
    }

    /// Goes on with the operations that can, without waiting.
    pub fn look(&self) {
        self.look_at_files();
        let mut room = [MaybeUninit::<epoll::Event>::uninit(); MAX_EVENTS];
        let Ok((events @ [_, ..], _)) = epoll::wait(&self.epoll, &mut room, Some(&Timespec::default())) else { return };
        let mut state = self.state();
        // The others are reported again.
        let buffers = state.replies.reclaim(&self.memory);
        for event in events.iter().take(buffers) {
            let (fd, happened) = (event.data.u64() as RawFd, event.flags);
            for operation in state.waiting.take_ready(self.epoll.as_fd(), fd, happened.bits()) {
                self.line_up(&mut state, operation);
            }
        }
        self.try_lined_up(&mut state);
    }

    fn look_at_files(&self) {
        let Some(Kernel { files, .. }) = &self.kernel else { return };
        if files.untaken() > 0 || files.holds_back() {
            files.enter(0);
        }
        if files.has_completions() {
            let State { files: in_flight, replies, .. } = &mut *self.state();
            while let Some((token, result)) = in_flight.next_completion(files, &self.grants) {
                replies.add(token, result, None);
            }
            replies.post(&self.memory);
        }
    }

    fn line_up(&self, state: &mut State, mut operation: Operation) {
        if state.attempts.len() == BATCH {
            self.try_lined_up(state);
        }
        let mut buffer = None;
        if operation.opcode.takes_buffer() {
            let Some(number) = state.replies.take_buffer() else {
                return state.replies.add(operation.token, Err(errno(libc::ENOBUFS)), None);
            };
            (operation.data, buffer) = (self.shared.receive_buffer(number, operation.length as usize), Some(number));
        }
        state.attempts.push(Attempt::new(operation, buffer));
    }

    fn try_lined_up(&self, state: &mut State) {
        let mut attempts = take(&mut state.attempts);
        attempt::make_all(&mut attempts, self.kernel.as_ref().map(|kernel| &kernel.transfers), &self.grants);
        for Attempt { operation, mut buffer, result } in attempts.drain(..) {
            match (&result, &operation.message) {
                (Ok(_), Some(message)) if operation.opcode != Opcode::SendMsg => message.copy_to(operation.envelope),
                (Ok(_), _) => {}
                (Err(_), _) => state.replies.return_buffer(buffer.take()),
            }
            match result {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && operation.awaits().is_some() => {
                    self.wait(state, operation);
                }
                result => state.replies.add(operation.token, result, buffer),
            }
        }
        state.attempts = attempts;
        state.replies.post(&self.memory);
    }

    fn wait(&self, state: &mut State, operation: Operation) {
        if let Err((token, error)) = state.waiting.add(self.epoll.as_fd(), operation) {
            state.replies.add(token, Err(error), None);
        }
    }

    /// A file's operation is left to finish. The other may be over already, and its descriptor closed.
    fn cancel(&self, state: &mut State, token: u64, Submission { fd, offset: other, .. }: Submission) {
        self.try_lined_up(state);
        if state.waiting.take(fd as RawFd, other).is_some() {
            state.replies.add(other, Err(errno(libc::ECANCELED)), None);
        }
        state.replies.add(token, Ok(0), None);
    }

    fn close(&self, state: &mut State, Operation { token, grant, .. }: Operation) {
        self.try_lined_up(state);
        self.end_waits(state, grant.raw());
        self.grants.revoke(grant.raw());
        drop(grant);
        if state.crowd.has_thinned(self.grants.count()) {
            self.give_memory_back(state);
        }
        state.replies.add(token, Ok(0), None);
    }

    fn end_waits(&self, state: &mut State, fd: RawFd) {
        for operation in state.waiting.forget(self.epoll.as_fd(), fd) {
            state.replies.add(operation.token, Err(errno(libc::ECANCELED)), None);
        }
    }

    fn give_memory_back(&self, state: &mut State) {
        state.waiting.shrink_to_fit();
        self.grants.shrink_to_fit();
        self.shared.discard_receive_buffers(state.replies.free_buffers().to_vec());
        crowd::trim_malloc();
    }

    /// Takes a stream's descriptor away from the enclave.
    pub fn revoke(&self, fd: RawFd) {
        let mut state = self.state();
        self.end_waits(&mut state, fd);
        self.grants.revoke(fd);
        state.replies.post(&self.memory);
    }
}
