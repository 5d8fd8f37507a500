//! The requests in flight, by token.

use alloc::vec::Vec;

use occlum_abi::ring::Submission;

/// A request's name: a slot's number, and above it how often the slot has been used. It holds no address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub(crate) u64);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request<T> {
    pub submission: Submission,
    pub limit: u32,
    /// A cancellation has none.
    pub owner: Option<T>,
    pub is_published: bool,
    pub is_cancelled: bool,
}

impl<T> Request<T> {
    pub fn new(submission: Submission, limit: u32, owner: Option<T>) -> Self {
        Self { submission, limit, owner, is_published: false, is_cancelled: false }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Slot<T> {
    uses: u32,
    request: Option<Request<T>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Requests<T> {
    slots: Vec<Slot<T>>,
    free: Vec<u32>,
    count: usize,
}

impl<T> Default for Requests<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new(), count: 0 }
    }
}

impl<T> Requests<T> {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn insert(&mut self, request: Request<T>) -> Token {
        let number = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { uses: 0, request: None });
            (self.slots.len() - 1) as u32
        });
        let slot = &mut self.slots[number as usize];
        *slot = Slot { uses: slot.uses + 1, request: Some(request) };
        self.count += 1;
        Token(u64::from(slot.uses) << 32 | u64::from(number))
    }

    pub fn get(&mut self, Token(token): Token) -> Option<&mut Request<T>> {
        let slot = self.slots.get_mut(token as u32 as usize)?;
        slot.request.as_mut().filter(|_| u64::from(slot.uses) == token >> 32)
    }

    /// The token must be one that [`Self::get`] knows.
    pub fn remove(&mut self, Token(token): Token) -> Request<T> {
        let slot = &mut self.slots[token as u32 as usize];
        // A slot that has run out of tokens is left empty, so that no token is ever given twice.
        if slot.uses < u32::MAX {
            self.free.push(token as u32);
        }
        self.count -= 1;
        slot.request.take().expect("the request is in flight")
    }
}
