//! How long a virtual CPU without work stays outside, so that a busy server gets many requests for each exit.
//!
//! A client that has been sent a reply tends to send its next request soon. So the virtual CPU waits, briefly, for
//! requests from a little over half of the connections that have lately brought one. The rest keep the clients busy
//! while the server works. With few clients the first request ends the wait. Connections need not be independent, since
//! one client may use several in turn, so the batch grows only while it fills in time.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use occlum_abi::ring::{COMPLETIONS, Opcode, Submission};

use crate::ring::RingMemory;

/// With fewer connections, server and client would take turns instead of working at once.
const MIN_CONNECTIONS: u32 = 16;
/// The most requests to wait for.
const MAX_BATCH: u32 = 48;
/// A larger send is part of a stream, whose sender is waiting for the completion.
const MAX_REPLY: u32 = 32 << 10;
/// Nanoseconds to wait for each request.
const TIME_PER_REQUEST: u64 = 50_000;
/// Nanoseconds over which connections are counted.
const PERIOD: u64 = 10_000_000;

#[derive(Default)]
struct State {
    /// The connections that have brought a request in this period, and how many did in the last.
    connections: BTreeSet<u32>,
    earlier_connections: usize,
    period: u64,
    /// The size that a batch can be expected to reach.
    trusted: u32,
}

#[derive(Default)]
pub struct Pace(Mutex<State>);

/// What to wait for.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub requests: u32,
    /// In nanoseconds.
    pub time: u64,
}

impl Batch {
    pub const ONE: Self = Self { requests: 1, time: TIME_PER_REQUEST };
}

/// The requests that wait for the enclave.
pub fn arrived(memory: &RingMemory) -> u32 {
    let reaped = memory.reaped();
    let indices = (0..memory.unreaped().min(COMPLETIONS)).map(|step| reaped.wrapping_add(step));
    indices.filter(|&index| memory.completion(index).buffer.is_some()).count() as u32
}

impl Pace {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the process")
    }

    /// Looks at what is about to be submitted. Gives nothing unless there are replies in it.
    pub fn plan(&self, submissions: impl Iterator<Item = Submission>, now: u64) -> Option<Batch> {
        let mut state = self.state();
        if now / PERIOD != state.period {
            let count = std::mem::take(&mut state.connections).len();
            state.earlier_connections = if now / PERIOD == state.period + 1 { count } else { 0 };
            state.period = now / PERIOD;
        }
        let mut has_replies = false;
        for Submission { opcode, fd, length, .. } in submissions {
            has_replies |= matches!(opcode, Opcode::Send | Opcode::SendMsg) && length <= MAX_REPLY;
            // The enclave submits a receive whenever the last has brought something.
            if opcode == Opcode::Recv && state.connections.len() < 2 * MAX_BATCH as usize {
                state.connections.insert(fd);
            }
        }
        let connections = state.connections.len().max(state.earlier_connections) as u32;
        let requests = if connections < MIN_CONNECTIONS { 1 } else { (connections * 5 / 8).min(state.trusted).max(1) };
        has_replies.then_some(Batch { requests, time: u64::from(requests) * TIME_PER_REQUEST })
    }

    /// Learns from how many requests came within a batch's time.
    pub fn learn(&self, batch: Batch, arrived: u32) {
        let mut state = self.state();
        state.trusted = match arrived {
            _ if arrived < batch.requests => arrived.max(batch.requests / 2),
            // Nothing yet shows that two can come together.
            1 => state.trusted,
            _ => state.trusted.max(arrived + arrived / 4 + 1).min(MAX_BATCH),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The batch that a server waits for in the end, if at most `at_once` of its connections have a request out.
    fn settled_batch(connections: u32, at_once: u32) -> u32 {
        let (pace, mut fds, mut arrived) = (Pace::default(), (0..connections).cycle(), at_once.min(2));
        let round = |round| {
            let served = fds.by_ref().take(arrived as usize);
            let submissions = served.flat_map(|fd| [Opcode::Recv, Opcode::Send].map(|it| Submission::new(it, fd)));
            let batch = pace.plan(submissions, round * PERIOD / 100).expect("there are replies");
            arrived = batch.requests.max(2).min(at_once);
            pace.learn(batch, arrived);
            batch.requests
        };
        (0..300).map(round).skip(250).max().expect("there are rounds")
    }

    #[test]
    fn a_batch_leaves_the_clients_some_work() {
        assert_eq!([1, 8, 50, 10_000].map(|count| settled_batch(count, count)), [1, 1, 31, MAX_BATCH]);
    }

    #[test]
    fn a_client_that_takes_turns_with_its_connections_is_not_kept_waiting() {
        assert_eq!(settled_batch(50, 1), 1);
    }
}
