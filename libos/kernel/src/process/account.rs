//! Who pays for what the LibOS holds. Each process has an [`Account`], and each object that a process can multiply or
//! enlarge holds a [`Charge`] to one.
//!
//! An allocation cannot fail, so the charge comes first. The more a process and its user hold already, the more memory
//! a charge must leave free. So whoever hoards is refused while the others can still fault pages in and make calls.
//!
//! Nothing here sleeps, so it can be used under any lock and from an [`Observer`](crate::sched::Observer).

use alloc::collections::BTreeMap;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use occlum_platform::pages;

use crate::mm;
use crate::prelude::*;

/// The bytes that are charged to each user, by real id.
static USERS: SpinLock<BTreeMap<u32, Arc<AtomicUsize>>> = SpinLock::new(BTreeMap::new());

fn total_of(user: u32) -> Arc<AtomicUsize> {
    let mut users = USERS.lock();
    if !users.contains_key(&user) {
        users.retain(|_, total| Arc::strong_count(total) > 1);
    }
    users.entry(user).or_default().clone()
}

struct Balance {
    held: usize,
    user: u32,
    user_total: Arc<AtomicUsize>,
}

/// It lasts as long as its charges, so what a process leaves behind still counts against its user.
pub struct Account(SpinLock<Balance>);

/// The bytes that must stay free once a process holds `own` and its user `users`, in an instance with `limit`.
fn headroom(own: usize, users: usize, limit: usize) -> usize {
    limit / 128 + own.saturating_mul(4).min(limit / 8) + users.min(limit / 8)
}

impl Account {
    pub(super) fn new(user: u32) -> Arc<Self> {
        Arc::new(Self(SpinLock::new(Balance { held: 0, user, user_total: total_of(user) })))
    }

    /// That of the calling thread's process, for code that has no [`Task`]. The LibOS's own strands have none, and
    /// an observer must not ask.
    pub fn current() -> Option<Arc<Self>> {
        crate::sched::current().account.get().cloned()
    }

    pub(super) fn set_user(&self, user: u32) {
        let total = total_of(user);
        let mut balance = self.0.lock();
        total.fetch_add(balance.held, Relaxed);
        balance.user_total.fetch_sub(balance.held, Relaxed);
        (balance.user, balance.user_total) = (user, total);
    }

    /// The real id of the process's user.
    pub fn user(&self) -> u32 {
        self.0.lock().user
    }

    pub fn held(&self) -> usize {
        self.0.lock().held
    }

    /// Checks that the account could take `bytes` more. That is enough for memory that is freed before the caller
    /// sleeps, or that something else bounds.
    pub fn afford(&self, bytes: usize) -> Result<()> {
        let balance = self.0.lock();
        let (own, users) = (balance.held, balance.user_total.load(Relaxed));
        drop(balance);
        let limit = pages::limit() as usize;
        let needed = bytes.saturating_add(headroom(own.saturating_add(bytes), users.saturating_add(bytes), limit));
        // What is charged may be the host's memory, or not allocated yet, and so be missing from the count of pages.
        match users.saturating_add(needed) <= limit && mm::ensure_available(needed).is_ok() {
            true => Ok(()),
            false => Err(ENOMEM.because("the memory that is left is kept for processes that hold less")),
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Result<Charge> {
        let mut charge = Charge::none(self);
        charge.resize(bytes).map(|()| charge)
    }

    fn adjust(&self, old: usize, new: usize) {
        if old != new {
            let mut balance = self.0.lock();
            balance.held = balance.held - old + new;
            balance.user_total.fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }
}

/// Bytes that count against an account until this is dropped.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn none(account: &Arc<Account>) -> Self {
        Self { account: account.clone(), bytes: 0 }
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes the charge `bytes` in all. Only growing can fail, and then nothing changes.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes {
            self.account.afford(bytes - self.bytes)?;
        }
        self.record(bytes);
        Ok(())
    }

    /// Like [`Self::resize`], for memory that is held already and cannot be refused. The caller must have bounded it.
    pub fn record(&mut self, bytes: usize) {
        self.account.adjust(core::mem::replace(&mut self.bytes, bytes), bytes);
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.record(self.bytes.saturating_sub(bytes));
    }

    /// Makes `account` pay from now on, whether or not it can afford to.
    pub fn move_to(&mut self, account: &Arc<Account>) {
        account.adjust(0, self.bytes);
        core::mem::replace(&mut self.account, account.clone()).adjust(self.bytes, 0);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.record(0);
    }
}

impl Task {
    /// Charges `bytes` to the caller's process.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        self.process.account.charge(bytes)
    }
}
