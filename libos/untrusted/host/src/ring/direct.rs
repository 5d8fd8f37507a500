//! The exit-per-call path. The virtual CPU that exits does the operation itself, and one that must wait for its
//! descriptor is tried again when `epoll` says so.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::SigSet;
use occlum_abi::ring::{
    COMPLETION_SIZE, COMPLETIONS, Layout, OFFER_SIZE, OFFERS, OVERFLOW, Opcode, Reply, SUBMISSION_SIZE, SUBMISSIONS,
    Submission,
};
use occlum_abi::shared;
use rustix::event::{Timespec, epoll};
use smallvec::SmallVec;

use super::operation::Operation;
use super::{Engine, RingMemory, checked};
use crate::shared::{self as memory, Shared};

/// A socket's receive and send lie in the table itself. As blocks of their own, the last few of a crowd would each keep
/// a page of `malloc`'s.
type Waiting = SmallVec<[Operation; 2]>;

#[derive(Default)]
struct State {
    waiting: HashMap<RawFd, Waiting>,
    /// The descriptor that each waiting operation is on, by token.
    descriptors: HashMap<u64, RawFd>,
    /// Completions for which the ring has had no room.
    overflow: VecDeque<Reply>,
    offers_taken: u16,
}

impl State {
    /// Gives back the memory that a crowd of connections has taken, once most of them have gone.
    fn shrink(&mut self) {
        const SMALL: usize = 1024;
        if self.waiting.capacity() > SMALL.max(8 * self.waiting.len()) {
            self.waiting.shrink_to_fit();
            self.descriptors.shrink_to_fit();
            self.overflow.shrink_to_fit();
        }
    }
}

pub struct Direct {
    memory: RingMemory,
    /// The address of the ring of offers.
    offers: u64,
    epoll: OwnedFd,
    state: Mutex<State>,
}

impl Direct {
    pub fn new(shared: &Shared) -> io::Result<Self> {
        const COMPLETIONS_AT: u32 = 64;
        // glibc raises this limit whenever a large table is freed, unless it has been set. The next such table would
        // then come from a thread's arena, which keeps its pages.
        // SAFETY: this only tunes `malloc`, and to its first value.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
        let control_size = COMPLETIONS_AT + COMPLETIONS * COMPLETION_SIZE as u32;
        let layout = Layout {
            exit_per_call: true,
            submissions: memory::map(u64::from(SUBMISSIONS) * SUBMISSION_SIZE)?,
            control: memory::map(control_size.into())?,
            control_size,
            submission_head: 0,
            submission_tail: 4,
            completion_head: 8,
            completion_tail: 12,
            flags: 16,
            completions: COMPLETIONS_AT,
        };
        // SAFETY: neither mapping is ever removed.
        let memory = unsafe { RingMemory::new(layout) };
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { memory, offers: shared.address() + shared::OFFERS, epoll, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// The address and the number of the next buffer on offer.
    fn next_offer(&self, state: &State) -> Option<(u64, u16)> {
        // SAFETY: the offsets below lie in the ring, which is shared memory of aligned atomic words.
        let word = |offset| unsafe { AtomicU64::from_ptr((self.offers + offset) as *mut u64) }.load(Acquire);
        let entry = u64::from(state.offers_taken) % u64::from(OFFERS) * OFFER_SIZE;
        ((word(8) >> 48) as u16 != state.offers_taken).then(|| (word(entry), (word(entry + 8) >> 32) as u16))
    }

    fn complete(&self, state: &mut State, token: u64, result: io::Result<u64>, buffer: Option<u16>) {
        let result = result.map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EIO), |count| count as i32);
        state.overflow.push_back(Reply { token, result, buffer });
        self.post(state);
    }

    fn post(&self, state: &mut State) {
        while state.overflow.pop_front_if(|reply| self.memory.post(reply)).is_some() {}
        let flags = if state.overflow.is_empty() { 0 } else { OVERFLOW };
        self.memory.word(self.memory.layout.flags).store(flags, Release);
    }

    /// Completes the operation, or leaves it waiting.
    fn try_now(&self, state: &mut State, operation: Operation) {
        let takes_offer = operation.submission.flags & Submission::TAKES_OFFER != 0;
        let offer = takes_offer.then(|| self.next_offer(state));
        let result = match offer {
            Some(None) => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
            _ => attempt(&operation, offer.flatten().map_or(0, |(address, _)| address)),
        };
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) && operation.awaits().is_some()
        {
            state.descriptors.insert(operation.token, operation.fd());
            state.waiting.entry(operation.fd()).or_default().push(operation);
            return;
        }
        let buffer = offer.flatten().filter(|_| result.is_ok()).map(|(_, number)| number);
        state.offers_taken = state.offers_taken.wrapping_add(buffer.is_some().into());
        self.complete(state, operation.token, result, buffer);
    }

    fn take_waiting(state: &mut State, fd: RawFd) -> Waiting {
        let operations = state.waiting.remove(&fd).unwrap_or_default();
        for operation in &operations {
            state.descriptors.remove(&operation.token);
        }
        operations
    }

    /// Has `epoll` report the descriptor once, when any of its operations can go on. If it will not, they fail.
    fn watch(&self, state: &mut State, fd: RawFd) {
        let Some(operations) = state.waiting.get(&fd) else { return };
        let events =
            operations.iter().filter_map(Operation::awaits).fold(libc::EPOLLONESHOT as u32, |all, one| all | one);
        let mut event = libc::epoll_event { events, u64: fd as u64 };
        // SAFETY: the event outlives the call.
        let mut control =
            |change| checked(unsafe { libc::epoll_ctl(self.epoll.as_raw_fd(), change, fd, &raw mut event) });
        if let Err(error) = control(libc::EPOLL_CTL_MOD).or_else(|_| control(libc::EPOLL_CTL_ADD)) {
            for operation in Self::take_waiting(state, fd) {
                let error = io::Error::from_raw_os_error(error.raw_os_error().unwrap_or(libc::EIO));
                self.complete(state, operation.token, Err(error), None);
            }
        }
    }

    fn cancel(&self, state: &mut State, token: u64) -> io::Result<u64> {
        let fd = state.descriptors.remove(&token).ok_or(io::Error::from_raw_os_error(libc::ENOENT))?;
        let operations = state.waiting.entry(fd).or_default();
        operations.retain(|operation| operation.token != token);
        if operations.is_empty() {
            state.waiting.remove(&fd);
        }
        self.complete(state, token, Err(io::Error::from_raw_os_error(libc::ECANCELED)), None);
        Ok(0)
    }

    fn start_submitted(&self) {
        let mut state = self.state();
        self.post(&mut state);
        state.shrink();
        while let Some(words @ [.., token]) = self.memory.take() {
            match Submission::decode(words).map(|submission| Operation { token, submission }) {
                None => self.complete(&mut state, token, Err(io::Error::from_raw_os_error(libc::EINVAL)), None),
                Some(Operation { submission: Submission { opcode: Opcode::Cancel, address, .. }, .. }) => {
                    let result = self.cancel(&mut state, address);
                    self.complete(&mut state, token, result, None);
                }
                Some(operation) if operation.is_slow() => {
                    drop(state);
                    let result = attempt(&operation, 0);
                    state = self.state();
                    self.complete(&mut state, token, result, None);
                }
                Some(operation) => {
                    let fd = operation.fd();
                    self.try_now(&mut state, operation);
                    if state.descriptors.contains_key(&token) {
                        self.watch(&mut state, fd);
                    }
                }
            }
        }
    }

    fn retry_ready(&self) {
        const BATCH: usize = 128;
        let mut state = self.state();
        // A descriptor can be ready again at once, and is then left for the next call.
        for _ in 0..state.waiting.len().div_ceil(BATCH) {
            let mut room = [MaybeUninit::<epoll::Event>::uninit(); BATCH];
            let Ok((ready, _)) = epoll::wait(&self.epoll, &mut room, Some(&Timespec::default())) else { return };
            for fd in ready.iter().map(|event| event.data.u64() as RawFd) {
                Self::take_waiting(&mut state, fd)
                    .into_iter()
                    .for_each(|operation| self.try_now(&mut state, operation));
                self.watch(&mut state, fd);
            }
            if ready.len() < BATCH {
                return;
            }
        }
    }
}

/// Tries again if the signal that interrupts a virtual CPU cuts the call short.
fn attempt(operation: &Operation, room: u64) -> io::Result<u64> {
    loop {
        // SAFETY: the enclave's operations and offers name only memory that is shared with it.
        match unsafe { operation.attempt(room) } {
            Err(error)
                if error.kind() == io::ErrorKind::Interrupted && operation.submission.opcode != Opcode::Close => {}
            result => return result,
        }
    }
}

impl Engine for Direct {
    fn memory(&self) -> &RingMemory {
        &self.memory
    }

    fn submit(&self) {
        self.start_submitted();
        self.retry_ready();
    }

    fn wait(&self, _count: u32, timeout: Duration, mask: &SigSet) {
        let mut entries = [PollFd::new(self.epoll.as_fd(), PollFlags::POLLIN)];
        if ppoll(&mut entries, Some(timeout.into()), Some(*mask)) == Ok(1) {
            self.retry_ready();
        }
    }
}
