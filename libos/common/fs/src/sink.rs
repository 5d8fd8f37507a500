//! Lets a reader take a file's bytes from where they are cached, which saves their copy to its buffer.

/// Takes as many of the first bytes as it can, and returns how many. It must not use the file system.
type Taker<'a> = &'a mut dyn FnMut(&[u8]) -> usize;

/// The pieces of a read are offered in order, until one is not taken whole.
pub struct DirectSink<'a> {
    taker: Option<Taker<'a>>,
    taken: usize,
}

impl<'a> DirectSink<'a> {
    pub fn to(taker: Taker<'a>) -> Self {
        Self { taker: Some(taker), taken: 0 }
    }

    pub fn none() -> Self {
        Self { taker: None, taken: 0 }
    }

    /// How many of the read's first bytes were taken. The others are in its buffer, at their own places.
    pub fn taken(&self) -> usize {
        self.taken
    }

    /// Offers the next piece, and copies it to its place in the buffer unless it is all taken.
    pub fn pass(&mut self, piece: &[u8], place: &mut [u8]) {
        self.show(piece);
        if self.taker.is_none() {
            place.copy_from_slice(piece);
        }
    }

    /// Offers the next piece, which is in the buffer already.
    pub fn show(&mut self, piece: &[u8]) {
        let count = self.taker.as_mut().map_or(0, |taker| taker(piece));
        self.taken += count;
        if count < piece.len() {
            self.taker = None;
        }
    }
}
