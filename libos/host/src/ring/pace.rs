//! How long a virtual CPU without work stays outside, so that a busy server gets many requests for each exit.
//!
//! A client that has been sent a reply tends to send its next request soon. So the virtual CPU waits, briefly, until
//! half of those that have a reply have done so. The other half keep the clients busy while the server works. With one
//! client the wait ends at its first request, and when requests do not come back the estimate starts again from zero.

use std::sync::{Mutex, MutexGuard};

use occlum_abi::ring::{COMPLETIONS, Opcode};

use super::RingMemory;

/// The most requests to wait for.
const MAX_BATCH: u32 = 48;
/// A larger send is part of a stream, whose sender is waiting for the completion.
const MAX_REPLY: u32 = 32 << 10;
/// The wait in nanoseconds: the least, and what each request that it is for adds.
const BASE_TIME: u64 = 30_000;
const TIME_PER_REQUEST: u64 = 20_000;

#[derive(Default)]
struct State {
    /// Replies that no request has followed yet.
    unanswered: u32,
    /// The index up to which completions have been counted.
    counted: u32,
}

#[derive(Default)]
pub struct Pace(Mutex<State>);

/// What to wait for.
#[derive(Clone, Copy)]
pub struct Batch {
    requests: u32,
    pub time: u64,
}

fn requests_among(memory: &RingMemory, first: u32, end: u32) -> u32 {
    let indices = (0..end.wrapping_sub(first).min(COMPLETIONS)).map(|step| first.wrapping_add(step));
    indices.filter(|&index| memory.completion(index).buffer.is_some()).count() as u32
}

impl Pace {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the process")
    }

    /// Looks at what is about to be submitted. Gives nothing unless there are replies in it.
    pub fn plan(&self, memory: &RingMemory) -> Option<Batch> {
        let replies = memory.submissions().filter(|it| it.opcode == Opcode::Send && it.length <= MAX_REPLY).count();
        let (mut state, reaped) = (self.state(), memory.reaped());
        let answered = requests_among(memory, state.counted, reaped);
        *state = State {
            unanswered: state.unanswered.saturating_sub(answered).saturating_add(replies as u32),
            counted: reaped,
        };
        let requests = state.unanswered.div_ceil(2).min(MAX_BATCH);
        (replies > 0).then_some(Batch { requests, time: BASE_TIME + u64::from(requests) * TIME_PER_REQUEST })
    }

    /// The batch did not fill in time.
    pub fn give_up(&self) {
        self.state().unanswered = 0;
    }
}

impl Batch {
    /// How many requests it still lacks.
    pub fn missing(&self, memory: &RingMemory) -> u32 {
        let reaped = memory.reaped();
        self.requests.saturating_sub(requests_among(memory, reaped, reaped.wrapping_add(memory.unreaped())))
    }
}
