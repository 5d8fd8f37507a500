//! Reads as the kernel does them, with a pause before the part that needs no file system.

use std::sync::Arc;

use occlum_cryptfs::*;

pub struct Read {
    ino: Ino,
    offset: u64,
    buffer: Vec<u8>,
    count: usize,
    /// What the sink has taken, and how much it takes in all.
    taken: Vec<u8>,
    appetite: usize,
    remainder: Option<Remainder>,
    pub was_in_view: bool,
}

impl Read {
    pub fn start(
        fs: &mut OverlayFs,
        view: &Arc<CacheView>,
        ino: Ino,
        offset: u64,
        len: usize,
        appetite: usize,
    ) -> Self {
        let (buffer, taken) = (vec![0xAA; len], Vec::new());
        let mut read = Self { ino, offset, buffer, count: 0, taken, appetite, remainder: None, was_in_view: false };
        let in_view = read.with_sink(|buffer, sink| view.read(offset, buffer, sink));
        read.was_in_view = in_view.is_some();
        (read.count, read.remainder) = match in_view {
            Some(count) => (count, None),
            None => read.with_sink(|buffer, sink| fs.start_read(ino, offset, buffer, sink, Some(view))).unwrap(),
        };
        read
    }

    pub fn has_remainder(&self) -> bool {
        self.remainder.is_some()
    }

    /// Asserts that the read gives `expected`, or only a start of it if the remainder fails.
    pub fn finish(mut self, expected: &[u8]) -> Result<()> {
        let count = self.count;
        let outcome = match self.remainder.take() {
            Some(finish) => self.with_sink(|buffer, sink| finish(&mut buffer[..count], sink)),
            None => Ok(()),
        };
        let (ino, offset, taken) = (self.ino, self.offset, self.taken.len());
        assert!(expected.starts_with(&self.taken), "the sink got wrong bytes of {ino} from {offset}");
        if outcome.is_ok() {
            assert_eq!((count, taken), (expected.len(), count.min(self.appetite)));
            assert!(self.buffer[taken..count] == expected[taken..], "wrong bytes of {ino} from {offset}");
        }
        outcome
    }

    fn with_sink<T>(&mut self, step: impl FnOnce(&mut [u8], &mut DirectSink) -> T) -> T {
        let mut taker = |piece: &[u8]| {
            let count = piece.len().min(self.appetite - self.taken.len());
            self.taken.extend(&piece[..count]);
            count
        };
        step(&mut self.buffer, &mut DirectSink::to(&mut taker))
    }
}
