//! The real [`Ring`] between a model of its callers and a model of the host. Each step checks the ring's promises.

pub mod choices;
pub mod host;
pub mod xsk;

use std::collections::BTreeMap;

use choices::{choose, pick};
use host::{HOST, Host, LAYOUT, LIMIT, Region};
use occlum_abi::ring::{Opcode, Reply, Submission};
use occlum_ring::{Completed, EAGAIN, ECANCELED, EINTR, EIO, ENOBUFS, Lengths, Ring, Token, Violation};

/// A request's owner is its number, which is also its descriptor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct World {
    ring: Ring<Region, u32>,
    pub host: Host,
    /// Of every request so far, by number.
    tokens: Vec<Token>,
    /// The requests that have not completed, and whether each has been cancelled.
    open: BTreeMap<u32, (Submission, bool)>,
}

#[derive(Clone, Copy)]
enum Step {
    Submit(Opcode),
    Cancel,
    Publish,
    Reap,
    Host,
}

impl World {
    pub fn new(is_hostile: bool, length: u32, start: u32) -> Self {
        HOST.set(Host::new(is_hostile, length, start));
        let lengths = Lengths { submissions: length, completions: length };
        let ring = Ring::new(&LAYOUT, [Region::Control, Region::Submissions], lengths, start);
        Self { ring: ring.expect("the layout is valid"), host: HOST.take(), tokens: Vec::new(), open: BTreeMap::new() }
    }

    /// Takes any one step, with at most `max_requests` ever made. Fails if the enclave stops.
    pub fn step(&mut self, max_requests: usize) -> Result<(), Violation> {
        let mut steps = vec![Step::Publish, Step::Reap];
        if self.tokens.len() < max_requests {
            steps.extend([Step::Submit(Opcode::Send), Step::Submit(Opcode::Recv)]);
        }
        steps.extend((!self.tokens.is_empty()).then_some(Step::Cancel));
        steps.extend((!self.host.is_hostile && self.host.moves() > 0).then_some(Step::Host));
        self.take(pick(&steps))
    }

    fn take(&mut self, step: Step) -> Result<(), Violation> {
        HOST.set(std::mem::take(&mut self.host));
        let mut result = Ok(());
        match step {
            Step::Submit(opcode) => self.submit(opcode),
            Step::Cancel => self.cancel(),
            Step::Publish => result = self.ring.publish(),
            Step::Reap => result = self.ring.reap().map(|done| done.into_iter().for_each(|it| self.judge(it))),
            Step::Host => HOST.with_borrow_mut(Host::make_a_move),
        }
        self.host = HOST.take();
        self.host.last = None;
        assert_eq!(result.is_err(), self.host.has_cheated, "the enclave stops if, and only if, the host cheats");
        for request in self.host.published.values().filter(|request| request.opcode != Opcode::Cancel) {
            assert_eq!(Some(request), self.open.get(&request.fd).map(|(it, _)| it), "the host sees what was asked");
        }
        result
    }

    fn submit(&mut self, opcode: Opcode) {
        let number = self.tokens.len() as u32;
        let submission = Submission { length: LIMIT, ..Submission::new(opcode, number) };
        let token = self.ring.submit(submission, LIMIT, number);
        assert!(!self.tokens.contains(&token), "no token is given twice");
        self.tokens.push(token);
        self.open.insert(number, (submission, false));
    }

    /// The request may have completed long ago.
    fn cancel(&mut self) {
        let number = self.tokens.len() - 1 - choose(self.tokens.len().min(8));
        self.ring.cancel(self.tokens[number]);
        self.open.entry(number as u32).and_modify(|(_, is_cancelled)| *is_cancelled = true);
    }

    fn judge(&mut self, Completed { owner, result, buffer }: Completed<u32>) {
        let (words, named) = HOST.with_borrow(|host| host.last).expect("the request was in the host's hands");
        let (request, is_cancelled) = self.open.remove(&owner).expect("a request completes once");
        let (reply, is_receive) = (Reply::decode(words), request.opcode == Opcode::Recv);
        assert_eq!((named, reply.buffer), (request, buffer), "a completion goes to the request that it names");
        let expected = match i64::from(reply.result) {
            error if error == -i64::from(ENOBUFS) && is_receive && buffer.is_none() => {
                assert!(is_cancelled, "a receive that found no buffer is made again");
                Err(ECANCELED)
            }
            error if [EAGAIN, EINTR].map(|it| -i64::from(it)).contains(&error) && buffer.is_none() => {
                assert!(is_cancelled, "a request that the host has put off is made again");
                Err(ECANCELED)
            }
            error @ -133..0 => Err(-error as u16),
            0 => Ok(0),
            count if (1..=LIMIT.into()).contains(&count) && is_receive == buffer.is_some() => Ok(count as u32),
            _ => Err(EIO),
        };
        assert_eq!(result, expected);
        let is_held = HOST.with_borrow(|host| host.released != host.reaped);
        assert_eq!(is_held, buffer.is_some(), "the host does not have a buffer back before it is read");
        self.ring.release();
    }

    /// With an honest host: from here every request completes, and the host has every buffer back.
    pub fn check_that_it_drains(mut self) {
        // With no bytes left, each choice is the first, which is to succeed.
        choices::use_bytes(&[]);
        for _ in 0..4 * self.ring.in_flight() {
            let host = (self.host.moves() > 0).then_some(Step::Host);
            for step in host.into_iter().chain([Step::Publish, Step::Reap]) {
                self.take(step).expect("the host is honest");
            }
        }
        assert!(self.open.is_empty() && self.ring.in_flight() == 0, "no request is lost");
        assert_eq!(self.host.released, self.host.posted, "no buffer is lost");
    }
}

/// Plays out the choices in `bytes`, and returns how many requests completed.
pub fn play(bytes: &[u8]) -> usize {
    choices::use_bytes(bytes);
    let mut world = World::new(pick(&[true, false]), 1 << choose(5), pick(&[0, u32::MAX - 5, (1 << 31) - 5]));
    while choices::has_bytes() && world.step(world.tokens.len() + usize::from(world.open.len() < 24)).is_ok() {}
    let completed = world.tokens.len() - world.open.len();
    if !world.host.is_hostile {
        world.check_that_it_drains();
    }
    completed
}
