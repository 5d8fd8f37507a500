//! Things of which the instance has a fixed number: ports, and descriptors of the host's. The more a process and its
//! user hold, the more must stay free, so whoever hoards is refused while the others are still served.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;

use crate::account::Account;
use crate::prelude::*;

/// The process that made a socket, and its effective user at the time.
#[derive(Clone)]
pub struct Owner {
    account: Arc<Account>,
    pub user: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    /// By the address of its account.
    Process(usize),
    User(u32),
    Anyone,
}

impl Owner {
    pub fn of(task: &Task) -> Self {
        Self { account: task.process.account.clone(), user: task.process.credentials().user.effective }
    }

    fn holders(&self) -> [Holder; 3] {
        [Holder::Process(Arc::as_ptr(&self.account).addr()), Holder::User(self.user), Holder::Anyone]
    }
}

pub struct Quota(SpinLock<BTreeMap<Holder, usize>>);

/// One of a quota's things, until it is dropped.
pub struct Unit {
    quota: &'static Quota,
    owner: Owner,
}

impl Quota {
    pub const fn new() -> Self {
        Self(SpinLock::new(BTreeMap::new()))
    }

    /// One process can have seven eighths of `capacity`, and one user fifteen sixteenths.
    pub fn take(&'static self, owner: &Owner, capacity: usize) -> Option<Unit> {
        let mut held = self.0.lock();
        let [own, users, all] = owner.holders().map(|holder| held.get(&holder).copied().unwrap_or(0));
        (all + own.min(capacity / 16) + users.min(capacity / 16) < capacity).then(|| {
            owner.holders().into_iter().for_each(|holder| *held.entry(holder).or_default() += 1);
            Unit { quota: self, owner: owner.clone() }
        })
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        let mut held = self.quota.0.lock();
        for holder in self.owner.holders() {
            if let Entry::Occupied(mut count) = held.entry(holder) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}
