//! A queue of bytes that holds no memory while it is empty, as those of most connections are.

use crate::prelude::*;

#[derive(Default)]
pub struct ByteQueue {
    bytes: Vec<u8>,
    /// How many of them have left.
    start: usize,
}

impl ByteQueue {
    pub fn contents(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn len(&self) -> usize {
        self.contents().len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn push(&mut self, bytes: Vec<u8>) {
        if self.is_empty() {
            self.bytes = bytes;
            return;
        }
        if self.start >= self.len() {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
        self.bytes.extend_from_slice(&bytes);
    }

    /// `later` must have lost no bytes.
    pub fn append(&mut self, later: Self) {
        if !later.is_empty() {
            self.push(later.bytes);
        }
    }

    pub fn discard(&mut self, count: usize) {
        if count >= self.len() {
            *self = Self::default();
        } else {
            self.start += count;
        }
    }
}
