//! Who pays for what the LibOS holds. Each process has an [`Account`], and each object that a process can multiply or
//! enlarge holds a [`Charge`] to one.
//!
//! An allocation cannot fail, so the charge comes first. The more a process and its user hold already, the more memory
//! a charge must leave free. So whoever hoards is refused while the others can still fault pages in and make calls.
//!
//! Nothing here sleeps, so it can be used under any lock and from an observer.

mod shrinker;

use alloc::collections::BTreeMap;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use occlum_platform::{lock, pages};
pub use shrinker::{ensure_available, register_shrinkers, shrink};

use crate::base::*;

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

/// Less than that, but a hog still leaves more than a small process of its user needs.
fn essential_headroom(own: usize, users: usize, limit: usize) -> usize {
    headroom(own, users, limit) - (headroom(own, users, limit) / 2).min(limit / 16)
}

impl Account {
    pub fn new(user: u32) -> Arc<Self> {
        Arc::new(Self(SpinLock::new(Balance { held: 0, user, user_total: total_of(user) })))
    }

    pub fn set_user(&self, user: u32) {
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

    /// What all the accounts of its user hold.
    pub fn held_by_user(&self) -> usize {
        self.0.lock().user_total.load(Relaxed)
    }

    /// Checks that the account could take `bytes` more. That is enough for memory that is freed before the caller
    /// sleeps, or that something else bounds.
    pub fn afford(&self, bytes: usize) -> Result<()> {
        self.afford_leaving(bytes, headroom)
    }

    /// The same for a new process of the same user, which holds nothing yet. So one that is at its limit can still
    /// start the program that cleans up.
    pub fn afford_child(&self, bytes: usize) -> Result<()> {
        self.afford_leaving(bytes, |_, users, limit| headroom(bytes, users, limit))
    }

    #[inline]
    fn afford_leaving(&self, bytes: usize, headroom: impl Fn(usize, usize, usize) -> usize) -> Result<()> {
        let balance = self.0.lock();
        let (own, users) = (balance.held, balance.user_total.load(Relaxed));
        drop(balance);
        let limit = pages::limit() as usize;
        let headroom = headroom(own.saturating_add(bytes), users.saturating_add(bytes), limit);
        let needed = bytes.saturating_add(headroom);
        // What is charged may be the host's memory, or not allocated yet, and so be missing from the count of pages.
        match users.saturating_add(needed) <= limit && ensure_available(needed).is_ok() {
            true => Ok(()),
            false => Err(ENOMEM.because("the memory that is left is kept for processes that hold less")),
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Result<Charge> {
        self.afford(bytes).map(|()| self.record(bytes))
    }

    /// For what a process needs in order to wind down, so it succeeds for a while after other charges have failed.
    pub fn charge_essential(self: &Arc<Self>, bytes: usize) -> Result<Charge> {
        self.afford_leaving(bytes, essential_headroom).map(|()| self.record(bytes))
    }

    /// A charge for memory that is held already and cannot be refused. The caller must have bounded it.
    pub fn record(self: &Arc<Self>, bytes: usize) -> Charge {
        self.adjust(0, bytes);
        Charge { account: self.clone(), bytes }
    }

    fn adjust(&self, old: usize, new: usize) {
        if old != new {
            let mut balance = self.0.lock();
            balance.held = balance.held - old + new;
            lock::note_shared_write();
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

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 256 << 20;

    #[test]
    fn whoever_holds_more_must_leave_more() {
        let (newcomer, peer, hog) = (headroom(0, 0, LIMIT), headroom(0, LIMIT, LIMIT), headroom(LIMIT, LIMIT, LIMIT));
        assert!(0 < newcomer && newcomer < peer && peer < hog && hog < LIMIT / 3);
        assert!((peer + 1..hog).contains(&essential_headroom(LIMIT, LIMIT, LIMIT)));
        // A page fault fails in the last thirty-second.
        assert!(newcomer < LIMIT / 32 && peer / 2 > LIMIT / 32);
    }

    #[test]
    fn a_charge_follows_its_account_from_user_to_user_and_outlives_it() {
        let (first, second) = (Account::new(1001), Account::new(1002));
        let mut charge = first.record(100);
        first.set_user(1002);
        charge.record(70);
        assert_eq!((first.held(), second.held(), second.held_by_user()), (70, 0, 70));
        assert_eq!(Account::new(1001).held_by_user(), 0);
        drop(first);
        assert_eq!(second.held_by_user(), 70);
        charge.move_to(&second);
        assert_eq!((second.held(), second.held_by_user()), (70, 70));
        drop(charge);
        assert_eq!((second.held(), second.held_by_user()), (0, 0));
    }
}
