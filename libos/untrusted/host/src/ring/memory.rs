//! The rings' memory, as the host sees it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use occlum_abi::ring::{
    COMPLETION_SIZE, COMPLETIONS, HELD_BACK, Layout, Reply, SUBMISSION_SIZE, SUBMISSIONS, Submission,
};

pub struct RingMemory {
    pub layout: Layout,
}

impl RingMemory {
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

    pub fn holds_back(&self) -> bool {
        self.word(self.layout.flags).load(Acquire) & HELD_BACK != 0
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

    /// Takes the next submission. Only one thread at a time may call this.
    pub fn take(&self) -> Option<[u64; 5]> {
        let words = (self.untaken() > 0).then(|| self.peek(0))?;
        self.word(self.layout.submission_head).fetch_add(1, Release);
        Some(words)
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
