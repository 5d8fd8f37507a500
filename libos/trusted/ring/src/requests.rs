//! The requests in flight, by token.

use alloc::collections::BTreeMap;

use occlum_abi::ring::Submission;

/// A request's name: a count, which is never given twice and holds no address.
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

/// A tree, since that gives its memory back when a crowd has gone, whichever requests stay.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Requests<T> {
    by_token: BTreeMap<u64, Request<T>>,
    last_token: u64,
}

impl<T> Default for Requests<T> {
    fn default() -> Self {
        Self { by_token: BTreeMap::new(), last_token: 0 }
    }
}

impl<T> Requests<T> {
    pub fn len(&self) -> usize {
        self.by_token.len()
    }

    pub fn insert(&mut self, request: Request<T>) -> Token {
        self.last_token += 1;
        self.by_token.insert(self.last_token, request);
        Token(self.last_token)
    }

    pub fn get(&mut self, Token(token): Token) -> Option<&mut Request<T>> {
        self.by_token.get_mut(&token)
    }

    /// The token must be one that [`Self::get`] knows.
    pub fn remove(&mut self, Token(token): Token) -> Request<T> {
        self.by_token.remove(&token).expect("the request is in flight")
    }
}
