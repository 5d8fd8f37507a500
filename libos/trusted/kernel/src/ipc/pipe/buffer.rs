//! The bytes in a pipe. As in Linux they lie in pages, and the capacity is a number of pages, however full each is.
//!
//! Pages are allocated when first needed, and then reused for as long as the pipe lives. The first comes with the pipe,
//! so that even a process with no memory left can say so.

use alloc::collections::VecDeque;

use crate::account::Charge;
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::vfs::{expect_whole, progress_or};

/// Also `PIPE_BUF`: a write of no more than this goes into one page, and so is never split.
pub const PAGE: usize = occlum_abi::PAGE as usize;
const DEFAULT_PAGES: usize = 16;

/// What a page takes, with its place in the lists.
pub const PAGE_COST: usize = PAGE + 3 * size_of::<Page>();

/// It is charged to the writer that first needed it.
struct Block {
    bytes: Box<[u8]>,
    _charge: Charge,
}

impl Block {
    fn new(_charge: Charge) -> Self {
        Self { bytes: vec![0; PAGE].into_boxed_slice(), _charge }
    }
}

struct Page {
    block: Block,
    /// The unread part, which is never empty.
    start: usize,
    end: usize,
    /// Written with `O_DIRECT`: nothing is added to it, and one read takes all of it.
    is_packet: bool,
}

pub struct Buffer {
    pages: VecDeque<Page>,
    spare: Vec<Block>,
    max_pages: usize,
}

impl Buffer {
    pub fn new(task: &Task) -> Result<Self> {
        let spare = vec![Block::new(task.charge(PAGE_COST)?)];
        Ok(Self { pages: VecDeque::new(), spare, max_pages: DEFAULT_PAGES })
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.pages.len() >= self.max_pages
    }

    pub fn len(&self) -> usize {
        self.pages.iter().map(|page| page.end - page.start).sum()
    }

    pub fn room(&self) -> usize {
        self.max_pages.saturating_sub(self.pages.len()) * PAGE
    }

    pub fn capacity(&self) -> usize {
        self.max_pages * PAGE
    }

    pub fn memory(&self) -> usize {
        (self.pages.len() + self.spare.len()) * PAGE_COST
    }

    pub fn set_capacity(&mut self, bytes: usize) -> Result<()> {
        if bytes / PAGE < self.pages.len() {
            return Err(EBUSY.because("the pipe holds more than that"));
        }
        self.max_pages = bytes / PAGE;
        self.spare.truncate(1);
        self.spare.shrink_to_fit();
        self.pages.shrink_to_fit();
        Ok(())
    }

    /// Adds the odd part of a write to the last page, if it fits there. Returns its length.
    pub fn top_up(&mut self, source: &mut dyn Source) -> Result<usize> {
        let count = source.remaining() % PAGE;
        match self.pages.back_mut() {
            Some(page) if count != 0 && !page.is_packet && page.end + count <= PAGE => {
                expect_whole(source.take(&mut page.block.bytes[page.end..][..count]), count)?;
                page.end += count;
                Ok(count)
            }
            _ => Ok(0),
        }
    }

    /// Adds one page, even past the capacity, from a source that is not empty. Returns its length.
    pub fn push(
        &mut self,
        source: &mut dyn Source,
        is_packet: bool,
        pay: impl FnOnce() -> Result<Charge>,
    ) -> Result<usize> {
        let mut block = match self.spare.pop() {
            Some(block) => block,
            None => Block::new(pay()?),
        };
        let end = source.remaining().min(PAGE);
        if let Err(error) = expect_whole(source.take(&mut block.bytes[..end]), end) {
            self.spare.push(block);
            return Err(error);
        }
        self.pages.push_back(Page { block, start: 0, end, is_packet });
        Ok(end)
    }

    /// Moves bytes to `sink`. Those of a page that cannot be stored stay in the pipe.
    pub fn read(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        let mut done = 0;
        while let Some(page) = self.pages.front().filter(|_| sink.remaining() > 0) {
            let (unread, is_packet) = (page.end - page.start, page.is_packet);
            let count = unread.min(sink.remaining());
            if let Err(error) = expect_whole(sink.put(&page.block.bytes[page.start..][..count]), count) {
                return progress_or(done, Err(error));
            }
            done += count;
            if is_packet {
                self.discard(unread);
                break;
            }
            self.discard(count);
        }
        Ok(done)
    }

    /// A copy of the first `limit` bytes.
    pub fn peek(&self, limit: usize) -> Vec<u8> {
        let parts = || self.pages.iter().map(|page| &page.block.bytes[page.start..page.end]).take(limit);
        let length = parts().map(<[u8]>::len).sum::<usize>().min(limit);
        let mut bytes = Vec::with_capacity(length);
        parts().for_each(|part| bytes.extend_from_slice(&part[..part.len().min(length - bytes.len())]));
        bytes
    }

    pub fn discard(&mut self, mut count: usize) {
        while let Some(page) = self.pages.front_mut() {
            if count < page.end - page.start {
                page.start += count;
                return;
            }
            count -= page.end - page.start;
            self.spare.extend(self.pages.pop_front().map(|page| page.block));
        }
    }
}
