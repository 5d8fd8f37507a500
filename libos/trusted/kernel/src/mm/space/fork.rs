//! An address space's part in `fork`.

use occlum_platform::backend;

use super::AddressSpace;
use crate::account::Account;
use crate::base::*;
use crate::mm::mappings::Loan;
use crate::mm::{EVERYWHERE, give_way, object};

/// The parent's side of a thin fork.
#[must_use]
pub struct Lender {
    loan: Arc<Loan>,
    child: Weak<AddressSpace>,
}

impl Lender {
    /// Returns once the child needs nothing more of `own`. If it takes long, the rest is copied for it. It has lost part
    /// of its memory if that fails, and must be killed.
    pub fn wait(self, own: &AddressSpace) -> Result<()> {
        if self.loan.wait() {
            return Ok(());
        }
        while let Some(child) = self.child.upgrade() {
            match child.with_room(0, |space| space.copy_some_deferred()) {
                Ok(true) => give_way(),
                Ok(false) => break,
                Err(fault) => {
                    let _mappings = own.mappings.lock();
                    self.loan.break_off();
                    return Err(fault.into());
                }
            }
        }
        Ok(())
    }
}

impl AddressSpace {
    pub fn check_can_fork() -> Result<()> {
        backend::guards().has_relative_pointers().then_some(()).ok_or(ENOSYS.because(
            "with MPX guards pointers are absolute, so there is no fork; use posix_spawn, or build with window guards",
        ))
    }

    /// `account` pays for the child's regions until [`Self::charge_to`] names another. A caller that `can_wait` may be
    /// made a lender. It must then leave this memory as it is until it has waited.
    pub fn fork(&self, account: &Arc<Account>, can_wait: bool) -> Result<(Arc<Self>, Option<Lender>)> {
        Self::check_can_fork()?;
        let (copy, loan) = loop {
            let mut mappings = self.mappings.lock();
            let Some(view) = mappings.first_to_promote() else { break mappings.fork(account, can_wait)? };
            drop(mappings);
            let _admission = object::admission();
            view.promote()?;
        };
        let child = Self::around(copy);
        for (part, view) in child.shared_views(EVERYWHERE) {
            view.register(&child.mappings);
            // Until now nothing knew of the child's copies, so another process may have been let write.
            if view.share.is_none() {
                let _admission = object::admission();
                view.admit(view.offsets_of(&part), false, &child.mappings, &part)?;
            }
        }
        let lender = loan.map(|loan| Lender { loan, child: Arc::downgrade(&child) });
        Ok((child, lender))
    }
}
