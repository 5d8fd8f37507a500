//! The entries of one mount, by directory and name. A path that was used lately resolves without the file system's
//! lock, and so without waiting for anyone's I/O.
//!
//! An entry stays for as long as anything else refers to it, so a name never has two. Only the holder of the file
//! system's lock adds and removes entries.

use core::hash::{Hash, Hasher};
use core::ops::RangeInclusive;

use hashbrown::{Equivalent, HashMap};
use occlum_platform::pages;
use smallvec::SmallVec;

use super::mount::Medium;
use super::{Entry, Inode};
use crate::prelude::*;

/// How many entries that nothing refers to are kept: one for each 64 KiB of the instance's memory, of which it takes
/// less than 1%, within these bounds.
const SPARE: RangeInclusive<usize> = 256..=65536;
/// Those of a volatile file system save no work, and each of the host's holds a descriptor there.
const SPARE_IF_VOLATILE: usize = 32;

/// Most names lie in the table itself, which spares a lookup one miss of the CPU's cache.
type KeptName = SmallVec<[u8; 24]>;

/// A directory's address, which its children keep from being reused, and a name.
#[derive(PartialEq, Eq)]
struct Key<Name>(usize, Name);

impl<Name> Key<Name> {
    fn new(dir: &Arc<Entry>, name: Name) -> Self {
        Self(Arc::as_ptr(dir).addr(), name)
    }
}

impl<Name: AsRef<[u8]>> Hash for Key<Name> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.0);
        state.write(self.1.as_ref());
    }
}

impl Equivalent<Key<KeptName>> for Key<&[u8]> {
    fn equivalent(&self, key: &Key<KeptName>) -> bool {
        self.0 == key.0 && *self.1 == *key.1
    }
}

struct Cached {
    entry: Arc<Entry>,
    /// Only read, so that the CPU fetches the inode at the same time as the entry, and not after it.
    inode: Weak<Inode>,
    used_again: bool,
}

pub(super) struct NameCache(SpinLock<Names>);

struct Names {
    entries: HashMap<Key<KeptName>, Cached>,
    spare: usize,
    /// The number of entries at which to sweep.
    limit: usize,
}

impl NameCache {
    pub fn new(medium: Medium) -> Self {
        let affordable = ((pages::limit() >> 16) as usize).clamp(*SPARE.start(), *SPARE.end());
        let spare = if medium.is_volatile() { SPARE_IF_VOLATILE } else { affordable };
        Self(SpinLock::new(Names { entries: HashMap::new(), spare, limit: spare }))
    }

    pub fn get(&self, dir: &Arc<Entry>, name: &[u8]) -> Option<Arc<Entry>> {
        let mut names = self.0.lock();
        let cached = names.entries.get_mut(&Key::new(dir, name))?;
        core::hint::black_box(cached.inode.strong_count());
        cached.used_again = true;
        Some(cached.entry.clone())
    }

    pub fn insert(&self, dir: &Arc<Entry>, name: &[u8], entry: Arc<Entry>) {
        let key = Key::new(dir, KeptName::from_slice(name));
        let mut names = self.0.lock();
        let evicted = if names.entries.len() >= names.limit { names.sweep() } else { Vec::new() };
        let replaced =
            names.entries.insert(key, Cached { inode: Arc::downgrade(&entry.inode), entry, used_again: false });
        drop(names);
        drop((evicted, replaced));
    }

    /// Drops the entries that nothing refers to. Returns whether there were any.
    pub fn drop_unused(&self) -> bool {
        let is_unused = |_: &_, cached: &mut Cached| Arc::strong_count(&cached.entry) == 1;
        let evicted: Vec<_> = self.0.lock().entries.extract_if(is_unused).collect();
        !evicted.is_empty()
    }

    /// The caller holds the entry, which therefore outlives the cache's lock.
    pub fn remove(&self, dir: &Arc<Entry>, name: &[u8]) {
        self.0.lock().entries.remove(&Key::new(dir, name));
    }
}

impl Names {
    /// Takes out the entries that nothing refers to, but for some that were used since the last sweep.
    fn sweep(&mut self) -> Vec<Cached> {
        let mut second_chances = self.spare / 2;
        let mut in_use = 0;
        let evicted = self.entries.extract_if(|_, cached| {
            let used_again = core::mem::take(&mut cached.used_again);
            if Arc::strong_count(&cached.entry) > 1 {
                in_use += 1;
                false
            } else if used_again && second_chances > 0 {
                second_chances -= 1;
                false
            } else {
                true
            }
        });
        let evicted = evicted.map(|(_, cached)| cached).collect();
        self.limit = self.spare + in_use + in_use / 2;
        evicted
    }
}
