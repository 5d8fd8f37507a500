//! The enclave's side of the I/O rings. The host can change any word of them at any time, so whatever it does:
//!
//! - only aligned 8-byte words inside the given areas are touched, and each word is read once for each use;
//! - the indices that the enclave owns are never read back, and the host's must stay within a ring's length of them;
//! - a request completes at most once, only after it was handed over, and with a count no greater than its limit;
//! - a request that the host has merely put off is submitted again, and its owner hears nothing of that;
//! - nothing is written but the requests, their tokens and the indices.
//!
//! A result that is out of range fails its own request. Anything else is a [`Violation`], after which the caller stops.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod gauge;
mod index;
mod requests;
pub mod xsk;

use alloc::collections::VecDeque;

pub use gauge::{Gauge, KernelGauge};
use occlum_abi::ring::{COMPLETION_SIZE, Layout, Opcode, RECEIVE_BUFFERS, Reply, SUBMISSION_SIZE, Submission};
pub use requests::Token;
use requests::{Request, Requests};

pub const EINTR: u16 = 4;
pub const EIO: u16 = 5;
pub const EAGAIN: u16 = 11;
pub const ENOBUFS: u16 = 105;
pub const ECANCELED: u16 = 125;
const LAST_ERRNO: u32 = 133;

/// An area of the host's memory. Offsets are multiples of 8, below its size.
pub trait Memory: Clone {
    fn size(&self) -> u64;
    /// With acquire ordering.
    fn load(&self, offset: u64) -> u64;
    /// With release ordering.
    fn store(&self, offset: u64, value: u64);
    /// Inverts these bits of a word, atomically and with release ordering.
    fn flip(&self, offset: u64, bits: u64);
}

/// What the host did that no honest one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation(pub &'static str);

/// The number of entries in the two rings: powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lengths {
    pub submissions: u32,
    pub completions: u32,
}

/// The end of a request.
#[derive(Debug, PartialEq, Eq)]
pub struct Completed<T> {
    pub owner: T,
    /// A count within the request's limit, or an errno.
    pub result: Result<u32, u16>,
    /// The receive buffer that holds the data. The caller copies that in, then calls [`Ring::release`].
    pub buffer: Option<u16>,
}

/// The rings, and the requests in flight, each with an owner of type `T`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Ring<M, T> {
    gauge: Gauge<M>,
    submissions: M,
    completions: u64,
    lengths: Lengths,
    /// The enclave's own indices, and the host's as they last were.
    submitted: u32,
    taken: u32,
    reaped: u32,
    /// The head of the completions, which stays behind `reaped` while a buffer is being read.
    released: u32,
    posted: u32,
    requests: Requests<T>,
    /// Requests for which the ring has had no room yet, in order.
    backlog: VecDeque<Token>,
}

impl<M: Memory, T> Ring<M, T> {
    /// The rings must be empty, with all four indices at `start`.
    pub fn new(
        layout: &Layout,
        [control, submissions]: [M; 2],
        lengths: Lengths,
        start: u32,
    ) -> Result<Self, Violation> {
        assert!(lengths.submissions.is_power_of_two() && lengths.completions.is_power_of_two());
        let completions = u64::from(layout.completions);
        if !completions.is_multiple_of(8)
            || completions + u64::from(lengths.completions) * COMPLETION_SIZE > control.size()
            || u64::from(lengths.submissions) * SUBMISSION_SIZE > submissions.size()
        {
            return Err(Violation("a ring does not fit its memory"));
        }
        Ok(Self {
            gauge: Gauge::new(layout, control)?,
            submissions,
            completions,
            lengths,
            submitted: start,
            taken: start,
            reaped: start,
            released: start,
            posted: start,
            requests: Requests::default(),
            backlog: VecDeque::new(),
        })
    }

    pub fn gauge(&self) -> Gauge<M> {
        self.gauge.clone()
    }

    /// Requests that have not completed, cancellations included.
    pub fn in_flight(&self) -> usize {
        self.requests.len()
    }

    /// Queues a request whose result may be at most `limit`. The host sees it after [`Self::publish`].
    pub fn submit(&mut self, submission: Submission, limit: u32, owner: T) -> Token {
        self.queue(Request::new(submission, limit, Some(owner)))
    }

    /// Asks the host to end a request early. The request still completes, once.
    pub fn cancel(&mut self, token: Token) {
        if let Some(request) = self.requests.get(token).filter(|request| !request.is_cancelled) {
            request.is_cancelled = true;
            let submission = Submission { offset: token.0, ..Submission::new(Opcode::Cancel, request.submission.fd) };
            self.queue(Request::new(submission, 0, None));
        }
    }

    fn queue(&mut self, request: Request<T>) -> Token {
        let token = self.requests.insert(request);
        self.backlog.push_back(token);
        token
    }

    /// Moves as many queued requests into the ring as fit.
    pub fn publish(&mut self) -> Result<(), Violation> {
        let taken = self.gauge.submission_head.read(&self.gauge.control);
        if taken.wrapping_sub(self.taken) > self.submitted.wrapping_sub(self.taken) {
            return Err(Violation("the head of the submissions is impossible"));
        }
        self.taken = taken;

        let before = self.submitted;
        while self.submitted.wrapping_sub(taken) < self.lengths.submissions
            && let Some(token) = self.backlog.pop_front()
        {
            let request = self.requests.get(token).expect("a request cannot complete before it is published");
            request.is_published = true;
            let entry = u64::from(self.submitted % self.lengths.submissions) * SUBMISSION_SIZE;
            for (offset, word) in (entry..).step_by(8).zip(request.submission.encode(token.0)) {
                self.submissions.store(offset, word);
            }
            self.submitted = self.submitted.wrapping_add(1);
        }
        self.gauge.submission_tail.advance(&self.gauge.control, before, self.submitted);
        Ok(())
    }

    /// Whether any request is queued but not yet published.
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// The next request that has completed.
    pub fn reap(&mut self) -> Result<Option<Completed<T>>, Violation> {
        // Each turn ends a request or takes one back from the host, so this loop ends too.
        while let Some(reply) = self.next_reply()? {
            let completed = self.settle(reply)?;
            if reply.buffer.is_none() {
                self.release();
            }
            if completed.is_some() {
                return Ok(completed);
            }
        }
        Ok(None)
    }

    /// Gives the host back the completions that were reaped, and their buffers.
    pub fn release(&mut self) {
        self.gauge.completion_head.advance(&self.gauge.control, self.released, self.reaped);
        self.released = self.reaped;
    }

    fn next_reply(&mut self) -> Result<Option<Reply>, Violation> {
        let control = &self.gauge.control;
        if self.reaped == self.posted {
            let posted = self.gauge.completion_tail.read(control);
            if posted.wrapping_sub(self.reaped) > self.lengths.completions {
                return Err(Violation("the tail of the completions is impossible"));
            }
            self.posted = posted;
        }
        if self.reaped == self.posted {
            return Ok(None);
        }
        let entry = self.completions + u64::from(self.reaped % self.lengths.completions) * COMPLETION_SIZE;
        let reply = Reply::decode([control.load(entry), control.load(entry + 8)]);
        self.reaped = self.reaped.wrapping_add(1);
        Ok(Some(reply))
    }

    /// Gives nothing if the reply is of no interest to an owner.
    fn settle(&mut self, Reply { token, result, buffer }: Reply) -> Result<Option<Completed<T>>, Violation> {
        let token = Token(token);
        let request = self.requests.get(token).filter(|request| request.is_published);
        let request = request.ok_or(Violation("a completion matches no request in flight"))?;
        let takes_buffer = request.submission.opcode.takes_buffer();
        if buffer.is_some_and(|number| !takes_buffer || number >= RECEIVE_BUFFERS) {
            return Err(Violation("a completion names a buffer that was not offered"));
        }
        let result = match u32::try_from(result) {
            Ok(count) if count > request.limit => Err(EIO),
            Ok(1..) if takes_buffer && buffer.is_none() => Err(EIO),
            Ok(count) => Ok(count),
            Err(_) if result.unsigned_abs() > LAST_ERRNO => Err(EIO),
            Err(_) => Err(result.unsigned_abs() as u16),
        };
        let must_repeat = match result {
            _ if buffer.is_some() || matches!(request.submission.opcode, Opcode::Close | Opcode::Cancel) => false,
            // More sockets were ready at once than there are buffers, which the host has back by the next exit.
            Err(ENOBUFS) => takes_buffer,
            // Unlike a system call, an operation is not restarted after a signal has reached the host's thread.
            Err(EINTR) => true,
            // io_uring can give up on a file's operation too.
            Err(EAGAIN) => !request.submission.may_give_up(),
            _ => false,
        };
        if must_repeat && !request.is_cancelled {
            request.is_published = false;
            self.backlog.push_back(token);
            return Ok(None);
        }
        let result = if must_repeat { Err(ECANCELED) } else { result };
        Ok(self.requests.remove(token).owner.map(|owner| Completed { owner, result, buffer }))
    }
}
