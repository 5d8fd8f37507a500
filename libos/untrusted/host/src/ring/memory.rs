//! The rings' memory, as the host sees it.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use occlum_abi::ring::{
    COMPLETION_SIZE, COMPLETIONS, KernelView, Layout, Reply, SUBMISSION_SIZE, SUBMISSIONS, Submission,
};

use crate::shared;

pub struct RingMemory {
    pub layout: Layout,
}

impl RingMemory {
    /// New rings. Each side's indices have a cache line of their own.
    pub(super) fn map(kernel: Option<KernelView>) -> io::Result<Self> {
        const COMPLETIONS_AT: u32 = 128;
        let control_size = COMPLETIONS_AT + COMPLETIONS * COMPLETION_SIZE as u32;
        let control = shared::map(u64::from(control_size) + u64::from(SUBMISSIONS) * SUBMISSION_SIZE)?;
        let layout = Layout {
            submissions: control + u64::from(control_size),
            control,
            control_size,
            submission_tail: 0,
            completion_head: 4,
            submission_head: 64,
            completion_tail: 68,
            flags: 72,
            completions: COMPLETIONS_AT,
            kernel,
        };
        Ok(Self { layout })
    }

    /// # Safety
    ///
    /// The layout must describe memory that stays mapped, and that all its users treat as atomics.
    pub unsafe fn new(layout: Layout) -> Self {
        Self { layout }
    }

    /// One of the layout's indices, or its flags.
    pub fn word(&self, offset: u32) -> &AtomicU32 {
        assert!(offset < self.layout.control_size && offset.is_multiple_of(4));
        // SAFETY: it is aligned, and by the contract of `new`.
        unsafe { AtomicU32::from_ptr((self.layout.control + u64::from(offset)) as *mut u32) }
    }

    fn distance(&self, head: u32, tail: u32) -> u32 {
        let head = self.word(head).load(Acquire);
        self.word(tail).load(Acquire).wrapping_sub(head)
    }

    /// Submissions that the host has not taken.
    pub fn untaken(&self) -> u32 {
        self.distance(self.layout.submission_head, self.layout.submission_tail)
    }

    /// Completions that the enclave has not taken.
    pub fn unreaped(&self) -> u32 {
        self.distance(self.layout.completion_head, self.layout.completion_tail)
    }

    pub fn reaped(&self) -> u32 {
        self.word(self.layout.completion_head).load(Acquire)
    }

    pub fn completion_words(&self, index: u32) -> [&AtomicU64; 2] {
        let offset = u64::from(self.layout.completions) + u64::from(index % COMPLETIONS) * COMPLETION_SIZE;
        // SAFETY: the words lie in that entry, and by the contract of `new`.
        [0, 8].map(|word| unsafe { AtomicU64::from_ptr((self.layout.control + offset + word) as *mut u64) })
    }

    pub fn completion(&self, index: u32) -> Reply {
        Reply::decode(self.completion_words(index).map(|word| word.load(Relaxed)))
    }

    fn set_completion(&self, index: u32, reply: &Reply) {
        for (word, value) in self.completion_words(index).into_iter().zip(reply.encode()) {
            word.store(value, Relaxed);
        }
    }

    pub fn set_flag(&self, flag: u32, is_on: bool) {
        let flags = self.word(self.layout.flags);
        match (flags.load(Relaxed) & flag != 0, is_on) {
            (false, true) => _ = flags.fetch_or(flag, SeqCst),
            (true, false) => _ = flags.fetch_and(!flag, SeqCst),
            _ => {}
        }
    }

    /// The words of the submission that is `skip` after the head.
    pub fn peek(&self, skip: u32) -> [u64; 5] {
        let position = self.word(self.layout.submission_head).load(Acquire).wrapping_add(skip) % SUBMISSIONS;
        let entry = (self.layout.submissions + u64::from(position) * SUBMISSION_SIZE) as *mut u64;
        // SAFETY: the words lie in that entry, and by the contract of `new`.
        std::array::from_fn(|word| unsafe { AtomicU64::from_ptr(entry.add(word)) }.load(Relaxed))
    }

    /// Those that the host has not taken. Another thread may be taking them, so they are only a hint.
    pub fn submissions(&self) -> impl Iterator<Item = Submission> {
        (0..self.untaken().min(SUBMISSIONS)).filter_map(|skip| Submission::decode(self.peek(skip)))
    }

    /// Moves the head past submissions that were peeked at. Only one thread at a time may call this.
    pub fn take(&self, count: u32) {
        if count > 0 {
            self.word(self.layout.submission_head).fetch_add(count, Release);
        }
    }

    /// Posts a completion, if there is room. Only one thread at a time may call this.
    pub fn post(&self, reply: &Reply) -> bool {
        if self.unreaped() >= COMPLETIONS {
            return false;
        }
        let tail = self.word(self.layout.completion_tail);
        self.set_completion(tail.load(Relaxed), reply);
        tail.fetch_add(1, Release);
        true
    }
}
