//! The host of the model, and its memory, which judges every access that the enclave makes.
//!
//! An honest host follows the rules, in any order. A hostile one answers each load afresh, so that no word need
//! hold the same value twice.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use occlum_abi::ring::{Layout, Opcode, RECEIVE_BUFFERS, Reply, Submission};
use occlum_ring::{EAGAIN, ECANCELED, EINTR, ENOBUFS, Memory};

use super::choices::{choose, pick, word};

/// The limit of every request.
pub const LIMIT: u32 = 7;
const COMPLETIONS_AT: u64 = 24;

/// Each word of indices holds one of the host's and one of the enclave's.
pub const LAYOUT: Layout = Layout {
    kernel: None,
    submissions: 0,
    control: 0,
    control_size: 0,
    submission_head: 0,
    submission_tail: 4,
    completion_head: 8,
    completion_tail: 12,
    flags: 16,
    completions: COMPLETIONS_AT as u32,
};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Host {
    pub is_hostile: bool,
    /// The entries in each ring.
    pub length: u32,
    /// The two ends of each ring. A hostile host's are the last that it gave and that were possible.
    pub taken: u32,
    pub submitted: u32,
    pub reaped: u32,
    pub posted: u32,
    entries: BTreeMap<u64, u64>,
    /// The requests that the enclave has published and has not been told the end of, by token.
    pub published: BTreeMap<u64, Submission>,
    /// Every token that has been published, and those that a host would guess come next.
    tokens: BTreeSet<u64>,
    /// What an honest host has taken and not completed, and what it has completed and the enclave has not read.
    working: Vec<(u64, Submission)>,
    replies: VecDeque<[u64; 2]>,
    /// The first word of a completion, between the enclave's two loads.
    reading: Vec<u64>,
    /// The head of the completions.
    pub released: u32,
    /// The last completion that the enclave has taken, and the request that it named.
    pub last: Option<([u64; 2], Submission)>,
    /// The host has done something that the enclave must refuse.
    pub has_cheated: bool,
}

thread_local! {
    pub static HOST: RefCell<Host> = RefCell::default();
}

fn halves(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// An index from `first` to `count` after it, or one that is impossible.
fn any_index(first: u32, count: u32) -> u32 {
    let possible: Vec<u64> = (0..=count.into()).collect();
    first.wrapping_add(word(&possible, &[u64::from(count) + 1, 1 << 31, u32::MAX.into()]) as u32)
}

impl Host {
    pub fn new(is_hostile: bool, length: u32, start: u32) -> Self {
        let tokens = BTreeSet::from([0, 1 << 32, u64::MAX]);
        Self {
            is_hostile,
            length,
            taken: start,
            submitted: start,
            reaped: start,
            released: start,
            posted: start,
            tokens,
            ..Self::default()
        }
    }

    fn entry(&self, index: u32) -> (u64, Submission) {
        let start = u64::from(index % self.length) * 64;
        let words = std::array::from_fn(|word| self.entries[&(start + 8 * word as u64)]);
        (words[4], Submission::decode(words).expect("the opcode is known"))
    }

    fn load(&mut self, offset: u64) -> u64 {
        // The enclave's own halves are wrong too, since it must never read them back.
        let distortion = if self.is_hostile { 1 } else { 0 };
        match offset {
            0 if self.is_hostile => {
                let untaken = self.submitted.wrapping_sub(self.taken);
                let head = any_index(self.taken, untaken);
                self.has_cheated |= head.wrapping_sub(self.taken) > untaken;
                self.taken = head;
            }
            8 if self.is_hostile => {
                self.posted = any_index(self.reaped, self.length);
                self.has_cheated |= self.posted.wrapping_sub(self.reaped) > self.length;
            }
            COMPLETIONS_AT.. => return self.load_completion(offset),
            _ => {}
        }
        match offset {
            0 => halves(self.taken, self.submitted ^ distortion),
            8 => halves(self.released ^ distortion, self.posted),
            _ => 0,
        }
    }

    fn load_completion(&mut self, offset: u64) -> u64 {
        assert_ne!(self.reaped, self.posted, "only a posted completion is read");
        let entry = COMPLETIONS_AT + u64::from(self.reaped % self.length) * 16;
        assert_eq!(offset, entry + 8 * self.reading.len() as u64, "each word of a completion is read once");
        let value = match self.reading[..] {
            _ if !self.is_hostile => self.replies[0][self.reading.len()],
            [] => {
                let (live, dead): (Vec<u64>, _) =
                    self.tokens.iter().partition(|token| self.published.contains_key(token));
                word(&live, &dead)
            }
            [token, ..] => self.any_result(token),
        };
        self.reading.push(value);
        if let [token, rest] = self.reading[..] {
            self.note_reaped([token, rest]);
        }
        value
    }

    fn note_reaped(&mut self, words: [u64; 2]) {
        assert_eq!(self.released, self.reaped, "the head lags by one completion at most");
        self.reaped = self.reaped.wrapping_add(1);
        self.reading.clear();
        self.replies.pop_front();
        self.last = self.published.remove(&words[0]).map(|request| (words, request));
        let fits = |request: Submission, number| request.opcode == Opcode::Recv && number < RECEIVE_BUFFERS;
        let buffer = Reply::decode(words).buffer;
        self.has_cheated |= !self.last.is_some_and(|(_, request)| buffer.is_none_or(|it| fits(request, it)));
    }

    fn any_result(&self, token: u64) -> u64 {
        let encode = |result, buffer| Reply { token, result, buffer }.encode()[1];
        // The enclave must stop at such a token, whatever comes with it.
        let Some(request) = self.published.get(&token) else { return encode(0, None) };
        let limit = LIMIT as i32;
        let results = [0, limit, limit + 1, i32::MAX, -i32::from(ENOBUFS), -133, -134, i32::MIN];
        let without = results.map(|result| encode(result, None));
        let with = results.map(|result| encode(result, Some(RECEIVE_BUFFERS - 1)));
        let outside = [RECEIVE_BUFFERS, u16::MAX].map(|number| encode(limit, Some(number)));
        match request.opcode {
            Opcode::Recv => word(&[without, with].concat(), &outside),
            _ => word(&without, &[with[1], outside[0]]),
        }
    }

    fn flip(&mut self, offset: u64, bits: u64) {
        assert!(!self.has_cheated, "the enclave goes no further after an impossible value");
        match (offset, bits as u32, (bits >> 32) as u32) {
            (0, 0, tail) => self.publish_until(self.submitted ^ tail),
            (8, head, 0) => {
                self.released ^= head;
                assert_eq!(self.released, self.reaped);
            }
            _ => panic!("the enclave changed an index of the host's"),
        }
    }

    fn publish_until(&mut self, tail: u32) {
        assert!(tail.wrapping_sub(self.taken) <= self.length, "the ring does not overflow");
        while self.submitted != tail {
            let (token, submission) = self.entry(self.submitted);
            assert!(self.published.insert(token, submission).is_none(), "no request is in flight twice");
            assert!(token as u32 <= u16::MAX.into(), "a token is a slot's number, not an address");
            self.tokens.extend([token, token + 1, token + (1 << 32)]);
            self.submitted = self.submitted.wrapping_add(1);
        }
    }

    fn store_entry(&mut self, offset: u64, value: u64) {
        let after_head = ((offset / 64) as u32).wrapping_sub(self.taken) % self.length;
        assert!(after_head >= self.submitted.wrapping_sub(self.taken), "no entry is overwritten before it is taken");
        self.entries.insert(offset, value);
    }

    /// What an honest host can do now: take a submission, or finish one of those that it has taken.
    pub fn moves(&self) -> usize {
        let has_room = self.posted.wrapping_sub(self.released) < self.length;
        usize::from(self.taken != self.submitted) + if has_room { self.working.len() } else { 0 }
    }

    pub fn make_a_move(&mut self) {
        let index = choose(self.moves());
        if self.taken != self.submitted && index + 1 == self.moves() {
            self.working.push(self.entry(self.taken));
            self.taken = self.taken.wrapping_add(1);
            return;
        }
        let (token, request) = self.working.remove(index);
        let is_cancelled =
            self.working.iter().any(|(_, other)| other.opcode == Opcode::Cancel && other.offset == token);
        let (result, buffer) = match request.opcode {
            Opcode::Cancel => (0, None),
            _ if is_cancelled && pick(&[true, false]) => (-i32::from(ECANCELED), None),
            Opcode::Send if pick(&[false, true]) => (-i32::from(pick(&[EAGAIN, EINTR])), None),
            Opcode::Recv => pick(&[(LIMIT as i32, Some(0)), (-i32::from(ENOBUFS), None)]),
            _ => (LIMIT as i32, None),
        };
        self.replies.push_back(Reply { token, result, buffer }.encode());
        self.posted = self.posted.wrapping_add(1);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Region {
    Control,
    Submissions,
}

impl Region {
    fn access<T>(self, offset: u64, access: impl FnOnce(&mut Host) -> T) -> T {
        assert!(offset.is_multiple_of(8) && offset < self.size(), "an access is aligned, and inside its area");
        HOST.with_borrow_mut(access)
    }
}

impl Memory for Region {
    fn size(&self) -> u64 {
        let length = u64::from(HOST.with_borrow(|host| host.length));
        match self {
            Self::Control => COMPLETIONS_AT + length * 16,
            Self::Submissions => length * 64,
        }
    }

    fn load(&self, offset: u64) -> u64 {
        assert!(*self == Self::Control, "the enclave reads back nothing that it wrote");
        self.access(offset, |host| host.load(offset))
    }

    fn store(&self, offset: u64, value: u64) {
        self.access(offset, |host| match self {
            Self::Control => panic!("a store would undo the host's change to the word's other half"),
            Self::Submissions => host.store_entry(offset, value),
        });
    }

    fn flip(&self, offset: u64, bits: u64) {
        assert!(*self == Self::Control);
        self.access(offset, |host| host.flip(offset, bits));
    }
}
