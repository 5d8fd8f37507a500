//! The real rings, and the copy of their indices and completions that the enclave is shown.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use occlum_abi::ring::{Layout, Reply, Submission};
use occlum_abi::shared::receive_buffer;
use occlum_host::ring::RingMemory;

/// A completion on its way to the enclave.
pub struct Answer {
    pub request: Submission,
    pub reply: Reply,
    /// The address of the bytes that it brings or took.
    pub data: u64,
}

pub struct Mirror {
    real: RingMemory,
    pub shown: RingMemory,
    requests: HashMap<u64, Submission>,
    /// How many real completions have been passed on.
    passed: u32,
    /// What is added to the true head of the submissions, and to the tail after the next completion.
    pub head_error: u32,
    pub tail_error: u32,
}

impl Mirror {
    pub fn new(layout: Layout) -> Self {
        let control = Vec::leak(vec![0u64; layout.control_size as usize / 8]).as_mut_ptr() as u64;
        // SAFETY: the real host's layout is true, and the copy has the same size and is never freed.
        let (real, shown) = unsafe { (RingMemory::new(layout), RingMemory::new(Layout { control, ..layout })) };
        Self { real, shown, requests: HashMap::new(), passed: 0, head_error: 0, tail_error: 0 }
    }

    pub fn pass_on_submissions(&mut self, enclave: &Range<u64>) {
        let tail = self.real.layout.submission_tail;
        self.real.word(tail).store(self.shown.word(tail).load(SeqCst), SeqCst);
        // The real host lends a buffer until its head has passed the reply.
        if self.shown.unreaped() == 0 {
            self.real.word(self.real.layout.completion_head).store(self.passed, SeqCst);
        }
        for words @ [.., token] in (0..self.real.untaken()).map(|skip| self.real.peek(skip)) {
            assert!(!words.iter().any(|word| enclave.contains(word)), "a submission has an address in the enclave");
            self.requests.insert(token, Submission::decode(words).expect("the enclave's opcodes are known"));
        }
    }

    /// Takes the next real completion, and brings the rest of the copy up to date.
    pub fn next_answer(&mut self, shared: u64) -> Option<Answer> {
        let Layout { submission_head, flags, .. } = self.real.layout;
        let head = self.real.word(submission_head).load(SeqCst);
        self.shown.word(submission_head).store(head.wrapping_add(self.head_error), SeqCst);
        self.shown.word(flags).store(self.real.word(flags).load(SeqCst), SeqCst);

        let is_due = self.real.reaped().wrapping_add(self.real.unreaped()) != self.passed;
        let reply = is_due.then(|| self.real.completion(self.passed))?;
        self.passed = self.passed.wrapping_add(1);
        let request = self.requests.remove(&reply.token).expect("the real host is honest");
        let offered = |number| shared + receive_buffer(number);
        Some(Answer { request, reply, data: reply.buffer.map_or(request.address, offered) })
    }

    pub fn post(&mut self, answer: &Answer) {
        self.shown.post(&answer.reply);
        self.shown.word(self.shown.layout.completion_tail).fetch_add(std::mem::take(&mut self.tail_error), SeqCst);
    }

    /// The address of the word that will hold the next completion's result.
    pub fn next_result(&self) -> u64 {
        let tail = self.shown.word(self.shown.layout.completion_tail).load(SeqCst);
        self.shown.completion_words(tail)[1].as_ptr() as u64
    }
}
