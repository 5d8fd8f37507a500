//! Shares out the host's descriptors. Each file that the enclave knows of holds some there, be it open, mapped, or only
//! a directory above one that is.
//!
//! A file counts against the process that first looked it up. As with memory, the more a process and its user hold
//! already, the more must be left for the others.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use occlum_fs::{Errno, Result};

use crate::account::Account;
use crate::prelude::SpinLock;
use crate::sched::current_account;
use crate::vfs::mount::Medium;
use crate::vfs::tree;

/// A process that holds fewer files is refused only when nearly none are left.
const FEW: u64 = 16;

static COUNTS: SpinLock<Counts> =
    SpinLock::new(Counts { capacity: 0, total: 0, accounts: BTreeMap::new(), users: BTreeMap::new() });

struct Counts {
    capacity: u64,
    total: u64,
    /// By address, which each share keeps from being reused.
    accounts: BTreeMap<usize, u64>,
    users: BTreeMap<u32, u64>,
}

/// The host says how many files it can hold for all mounts. A lie can only refuse service, as the host always can.
pub fn set_capacity(files: u64) {
    COUNTS.lock().capacity = files;
}

struct Holder {
    account: Arc<Account>,
    user: u32,
}

impl Holder {
    fn current() -> Option<Self> {
        current_account().map(|account| Self { user: account.user(), account })
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.account).addr()
    }

    fn can_take(&self, counts: &Counts, files: u64) -> bool {
        let own = counts.accounts.get(&self.key()).copied().unwrap_or(0);
        let users = if own < FEW { 0 } else { counts.users.get(&self.user).copied().unwrap_or(0) };
        counts.total + files + (4 * own).min(counts.capacity / 8) + users.min(counts.capacity / 8) <= counts.capacity
    }
}

/// One file that the host holds. Those that the LibOS needs for the mounts themselves count against nobody.
pub struct Share(Option<Holder>);

impl Share {
    pub fn take() -> Result<Self> {
        let Some(holder) = Holder::current() else { return Ok(Self(None)) };
        let mut counts = COUNTS.lock();
        if !holder.can_take(&counts, 1) {
            return Err(Errno::ENFILE.because("the host's descriptors that are left are for processes that hold fewer"));
        }
        counts.total += 1;
        *counts.accounts.entry(holder.key()).or_default() += 1;
        *counts.users.entry(holder.user).or_default() += 1;
        Ok(Self(Some(holder)))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Some(holder) = &self.0 {
            let mut counts = COUNTS.lock();
            counts.total -= 1;
            count_down(&mut counts.accounts, holder.key());
            count_down(&mut counts.users, holder.user);
        }
    }
}

fn count_down<Key: Ord>(counts: &mut BTreeMap<Key, u64>, key: Key) {
    if let Some(count @ 2..) = counts.remove(&key) {
        counts.insert(key, count - 1);
    }
}

/// Lets go of files that only the caches of names still hold, if the caller's next call might otherwise be refused.
/// The caller holds no mount's lock.
pub fn make_room() {
    /// A rename looks up two names.
    const FILES_PER_CALL: u64 = 2;

    let Some(holder) = Holder::current() else { return };
    let has_room = || holder.can_take(&COUNTS.lock(), FILES_PER_CALL);
    for mount in tree::mounts().iter().map(|root| root.mount()).filter(|mount| mount.medium == Medium::Host) {
        mount.collect();
        while !has_room() && mount.names.drop_unused() {
            mount.collect();
        }
    }
}
