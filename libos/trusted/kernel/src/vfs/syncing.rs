//! Syncs that wait for the disk without the file system's lock, and that share their commits.
//!
//! While a commit is under way the file system can be read, and whoever wants to change or sync it is held back. So a
//! commit covers every change that was made before it ended. The next one starts only when all who were held back have
//! had the lock. That starves none of them, and gathers the changes of those who sync in a loop.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use occlum_fs::FileSystem;

use crate::prelude::*;
use crate::sched::{self, MutexGuard};

pub(super) type Guard<'a> = MutexGuard<'a, Box<dyn FileSystem>>;

/// A file system behind its lock. The other fields change only under that lock.
pub(super) struct SharedFs {
    fs: Mutex<Box<dyn FileSystem>>,
    is_committing: AtomicBool,
    held_back: AtomicU32,
    /// How many commits have succeeded.
    commits: AtomicU64,
    /// Hears when a commit ends, and when nobody is held back any more.
    turn: WaitQueue,
}

impl SharedFs {
    pub fn new(fs: Box<dyn FileSystem>) -> Self {
        let (is_committing, held_back, commits, turn) = Default::default();
        Self { fs: Mutex::new(fs), is_committing, held_back, commits, turn }
    }

    pub fn is_committing(&self) -> bool {
        self.is_committing.load(SeqCst)
    }

    pub fn commits(&self) -> u64 {
        self.commits.load(SeqCst)
    }

    /// Takes the lock, perhaps in the middle of a commit.
    #[inline]
    pub fn lock_to_read(&self) -> Guard<'_> {
        self.fs.lock()
    }

    /// Takes the lock between two commits.
    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        let fs = self.fs.lock();
        if self.is_committing() { self.hold_back(fs) } else { fs }
    }

    #[cold]
    fn hold_back(&self, fs: Guard) -> Guard<'_> {
        self.held_back.fetch_add(1, SeqCst);
        drop(fs);
        self.wait(|| !self.is_committing());
        let fs = self.fs.lock();
        if self.held_back.fetch_sub(1, SeqCst) == 1 {
            self.turn.notify();
        }
        fs
    }

    fn wait(&self, condition: impl Fn() -> bool) {
        self.turn.wait_uninterruptibly(Deadline::NEVER, || condition().then_some(()));
        // The caller may be in the middle of another wait, whose notification this one has taken.
        sched::current().unpark();
    }

    /// Makes the changes so far durable by a commit, its own or another's. If the file system has none to make,
    /// `otherwise` does what is needed, under the lock.
    pub fn sync(&self, otherwise: impl FnOnce(&mut dyn FileSystem) -> occlum_fs::Result<()>) -> Result<()> {
        let before = self.commits();
        let mut fs = self.commit_unless(|| self.commits() != before)?;
        if self.commits() != before { Ok(()) } else { Ok(otherwise(&mut **fs)?) }
    }

    /// Takes the lock after a commit, its own or another's, or when there is nothing to commit.
    pub fn commit_once(&self) -> occlum_fs::Result<Guard<'_>> {
        let before = self.commits();
        self.commit_unless(|| self.commits() != before)
    }

    /// Takes the lock at a moment when every change is committed, or when `is_needless` holds.
    pub fn commit_unless(&self, is_needless: impl Fn() -> bool) -> occlum_fs::Result<Guard<'_>> {
        let mut fs = self.lock();
        while !is_needless() && self.held_back.load(SeqCst) > 0 {
            drop(fs);
            self.wait(|| self.held_back.load(SeqCst) == 0 || self.is_committing() || is_needless());
            fs = self.lock();
        }
        let first = if is_needless() { None } else { fs.start_sync()? };
        let Some(mut wait) = first else { return Ok(fs) };
        self.is_committing.store(true, SeqCst);
        let outcome = loop {
            drop(fs);
            let waited = wait();
            fs = self.fs.lock();
            match fs.continue_sync(waited) {
                Ok(Some(next)) => wait = next,
                ended => break ended,
            }
        };
        self.commits.fetch_add(outcome.is_ok().into(), SeqCst);
        self.is_committing.store(false, SeqCst);
        self.turn.notify();
        outcome.map(|_| fs)
    }
}
