//! Lets a file's cached pages be read without its file system, and so without the lock around that.
//!
//! The file system keeps a view true: it takes a page out before it changes or drops it, and reports each new size.
//! Readers share the view's own lock, never wait for it, and hold it only while they copy.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spin::{RwLock, RwLockWriteGuard};

use crate::{BLOCK_SIZE, DirectSink};

/// Pages are listed in groups, so that a long read searches for few of them.
const GROUP: u64 = 32;

type Group = [Option<Arc<Page>>; GROUP as usize];

/// One block of a file, in a cache.
pub struct Page {
    pub bytes: [u8; BLOCK_SIZE],
    /// Whether it was read since the cache last looked for a page to drop.
    pub recent: AtomicBool,
}

/// Some of the pages of one file. It starts with none.
#[derive(Default)]
pub struct CacheView(RwLock<Shown>);

#[derive(Default)]
struct Shown {
    /// The file's size. It is kept true only while there are pages.
    size: u64,
    /// None of them is empty.
    groups: BTreeMap<u64, Box<Group>>,
}

impl Shown {
    /// The pages for these blocks, up to the first that is missing.
    fn pages(&self, blocks: Range<u64>) -> impl Iterator<Item = &Page> {
        let mut group = None;
        blocks.map_while(move |block| {
            if group.is_none() || block.is_multiple_of(GROUP) {
                group = self.groups.get(&(block / GROUP));
            }
            group?[(block % GROUP) as usize].as_deref()
        })
    }
}

impl CacheView {
    /// As [`read_direct`](crate::FileSystem::read_direct), if all that is asked for is here. Otherwise it does nothing,
    /// so that no read sees a part of a write.
    pub fn read(&self, offset: u64, buffer: &mut [u8], direct: &mut DirectSink) -> Option<usize> {
        let shown = self.0.try_read().filter(|shown| !shown.groups.is_empty())?;
        let count = shown.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let (first, mut start) = (offset / BLOCK_SIZE as u64, offset as usize % BLOCK_SIZE);
        let wanted = if count == 0 { 0 } else { (start + count).div_ceil(BLOCK_SIZE) };
        let pages = || shown.pages(first..first + wanted as u64);
        if pages().count() < wanted {
            return None;
        }
        let (mut pages, mut done) = (pages().peekable(), 0);
        while let Some(page) = pages.next() {
            // The CPU looks up that page's address while this one is copied, which makes a long read a tenth faster.
            core::hint::black_box(pages.peek().map(|next| next.bytes[BLOCK_SIZE - 1]));
            let len = (BLOCK_SIZE - start).min(count - done);
            direct.pass(&page.bytes[start..][..len], &mut buffer[done..][..len]);
            (start, done) = (0, done + len);
            // A needless store would take the cache line from other readers.
            if !page.recent.load(Relaxed) {
                page.recent.store(true, Relaxed);
            }
        }
        Some(count)
    }

    /// Sets the file's size, and adds pages by their numbers in the file.
    pub fn show(&self, size: u64, pages: impl IntoIterator<Item = (u64, Arc<Page>)>) {
        let mut shown = self.edit();
        shown.size = size;
        for (block, page) in pages {
            shown.groups.entry(block / GROUP).or_default()[(block % GROUP) as usize] = Some(page);
        }
    }

    /// Takes a page out, and says whether that was the last.
    pub fn hide(&self, block: u64) -> bool {
        let groups = &mut self.edit().groups;
        if let Some(group) = groups.get_mut(&(block / GROUP)) {
            group[(block % GROUP) as usize] = None;
            if group.iter().all(Option::is_none) {
                groups.remove(&(block / GROUP));
            }
        }
        groups.is_empty()
    }

    /// The first step keeps new readers out, so that a stream of them cannot hold the file system up.
    fn edit(&self) -> RwLockWriteGuard<'_, Shown> {
        self.0.upgradeable_read().upgrade()
    }
}
