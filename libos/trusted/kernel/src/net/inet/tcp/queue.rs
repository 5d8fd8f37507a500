//! A queue of bytes, kept in the pieces in which they came. It holds no memory while it is empty, as those of most
//! connections are.

use alloc::collections::VecDeque;

use crate::prelude::*;

/// Pieces are joined up to this size.
const MAX_JOINED: usize = 16 << 10;

#[derive(Default)]
pub struct ByteQueue {
    first: Vec<u8>,
    /// How many of its bytes have left.
    start: usize,
    later: VecDeque<Vec<u8>>,
    length: usize,
    footprint: usize,
}

impl ByteQueue {
    /// The first `count` bytes, or all if there are fewer.
    pub fn pieces(&self, mut count: usize) -> impl Iterator<Item = &[u8]> {
        let all = core::iter::once(&self.first[self.start..]).chain(self.later.iter().map(Vec::as_slice));
        all.map_while(move |piece| {
            let piece = &piece[..piece.len().min(count)];
            count -= piece.len();
            (!piece.is_empty()).then_some(piece)
        })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The memory that it holds.
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    pub fn push(&mut self, bytes: Vec<u8>) {
        let last = self.later.back_mut().unwrap_or(&mut self.first);
        self.length += bytes.len();
        self.footprint -= last.capacity();
        if last.is_empty() {
            *last = bytes;
        } else if last.len() + bytes.len() <= MAX_JOINED {
            last.extend_from_slice(&bytes);
        } else if !bytes.is_empty() {
            self.footprint += last.capacity() + bytes.capacity();
            return self.later.push_back(bytes);
        }
        self.footprint += last.capacity();
    }

    /// Takes out what is left of the first piece.
    pub fn pop(&mut self) -> Vec<u8> {
        let start = self.start;
        let mut piece = self.advance();
        piece.drain(..start);
        piece
    }

    fn advance(&mut self) -> Vec<u8> {
        let piece = core::mem::replace(&mut self.first, self.later.pop_front().unwrap_or_default());
        self.length -= piece.len() - core::mem::take(&mut self.start);
        self.footprint -= piece.capacity();
        if self.is_empty() {
            self.later = VecDeque::new();
        }
        piece
    }

    pub fn append(&mut self, mut later: Self) {
        while !later.is_empty() {
            self.push(later.pop());
        }
    }

    /// It must have that many.
    pub fn discard(&mut self, count: usize) {
        let kept = self.length - count;
        while !self.is_empty() && self.length - (self.first.len() - self.start) >= kept {
            self.advance();
        }
        self.start += self.length - kept;
        self.length = kept;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_like_one_run_of_bytes_and_knows_its_memory() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut model) = (ByteQueue::default(), Vec::new());
        for round in 0..3000 {
            let count = random.usize(..1 << random.clone().u32(..16));
            match random.u8(..5) {
                0 | 1 => {
                    model.resize(model.len() + count, round as u8);
                    queue.push(vec![round as u8; count]);
                }
                2 => {
                    let piece = queue.pop();
                    assert!(model.drain(..piece.len()).eq(piece));
                }
                _ => queue.discard(model.drain(..count.min(model.len())).len()),
            }
            assert_eq!(queue.pieces(count).collect::<Vec<_>>().concat(), model[..count.min(model.len())]);
            let footprint = queue.first.capacity() + queue.later.iter().map(Vec::capacity).sum::<usize>();
            assert_eq!((queue.len(), queue.footprint()), (model.len(), footprint));
            assert_eq!(footprint == 0, model.is_empty());
        }
    }
}
