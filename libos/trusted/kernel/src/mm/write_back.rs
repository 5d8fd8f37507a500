//! Writing the stores to shared mappings back to their files.
//!
//! A page of such a mapping is *dirty* while it is writable, and becomes so by a fault. Only its bytes tell whether it
//! has changed since it was last written back. In the pool, every page of a writable mapping is always dirty.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Page, STEP, pool};
use rangemap::RangeSet;

use super::region::View;
use super::space::Space;
use super::{EVERYWHERE, give_way, intersect};
use crate::prelude::*;
use crate::sched::{self, Strand};
use crate::time::SECOND;

/// A store must reach its file within 5 s, and writing takes time too.
const PERIOD: u64 = 2 * SECOND;

/// The address spaces that may have dirty pages.
static DIRTY: SpinLock<Vec<Weak<Mutex<Space>>>> = SpinLock::new(Vec::new());
static DIRTIED: WaitQueue = WaitQueue::new();

/// Which pages a write-back leaves clean. That takes an exit, and a fault at the next store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clean {
    None,
    Unchanged,
    All,
}

/// Starts the strand that writes back on a timer, before the first mapping that may need it.
pub(super) fn start() -> Result<()> {
    static IS_STARTED: Mutex<bool> = Mutex::new(false);
    let mut is_started = IS_STARTED.lock();
    if !*is_started {
        super::retry(|| Strand::spawn(keep_writing_back))?;
        *is_started = true;
    }
    Ok(())
}

fn keep_writing_back() {
    let mut due = None;
    loop {
        if DIRTY.lock().is_empty() {
            DIRTIED.wait_uninterruptibly(Deadline::NEVER, || (!DIRTY.lock().is_empty()).then_some(()));
            due = None;
        }
        sched::sleep_until(due.unwrap_or(Deadline::after(PERIOD)));
        due = Some(Deadline::after(PERIOD));
        write_back_all();
    }
}

/// Hands every store to a shared mapping so far to its file system. The caller must hold no lock.
pub fn write_back_all() {
    let spaces: Vec<_> = DIRTY.lock().iter().filter_map(Weak::upgrade).collect();
    // A SIP in a long call must not hold up the others.
    let (free, busy): (Vec<_>, Vec<_>) = spaces.into_iter().partition(|space| space.try_lock().is_some());
    for space in free.into_iter().chain(busy) {
        let mut next = 0;
        while let Some(end) = write_back_some(&mut space.lock(), next) {
            next = end;
            give_way();
        }
    }
}

/// Writes back the first dirty step from `address` on, and returns its end.
fn write_back_some(space: &mut Space, address: u64) -> Option<u64> {
    let Some((step, _)) = space.first_dirty(address..u64::MAX) else {
        if space.first_dirty(EVERYWHERE).is_none() {
            space.note_clean();
        }
        return None;
    };
    let _ = space.write_back(step.clone(), Clean::Unchanged);
    Some(step.end)
}

impl Space {
    pub fn note_dirty(&mut self) {
        if !core::mem::replace(&mut self.may_be_dirty, true) {
            DIRTY.lock().push(self.this.clone());
            DIRTIED.notify();
        }
    }

    pub fn note_clean(&mut self) {
        if core::mem::take(&mut self.may_be_dirty) {
            DIRTY.lock().retain(|other| !other.ptr_eq(&self.this));
        }
    }

    /// The first dirty run in `range`, cut down to a step, with its mapping.
    pub fn first_dirty(&self, range: Range<u64>) -> Option<(Range<u64>, View)> {
        if !self.may_be_dirty || range.is_empty() {
            return None;
        }
        self.regions.overlapping(&range).find_map(|(whole, region)| {
            let (view, part) = (region.shared_view().filter(|_| region.is_writable())?, intersect(whole, &range));
            let (run, _) = self.window.pages().overlapping(&part).find(|(_, page)| **page == Page::WRITABLE)?;
            let run = intersect(run, &part);
            Some((run.start..run.end.min(run.start + STEP), view.clone()))
        })
    }

    /// Writes the changed pages of shared mappings in `range` to their files. One that cannot be written stays dirty,
    /// and its file keeps the error for the next sync.
    pub fn write_back(&mut self, range: Range<u64>, clean: Clean) -> Result<()> {
        let clean = if pool::is_used() { Clean::None } else { clean };
        let (mut next, mut result) = (range.start, Ok(()));
        while let Some((step, view)) = self.first_dirty(next..range.end) {
            next = step.end;
            result = result.and(self.write_back_step(step, &view, clean));
            give_way();
        }
        result
    }

    fn write_back_step(&mut self, step: Range<u64>, view: &View, clean: Clean) -> Result<()> {
        if clean == Clean::All {
            // This comes first, so that a store is either seen below or faults.
            self.window.set_rights(step.clone(), Rights::READ);
        }
        let (mut ours, mut theirs) = (vec![0; PAGE as usize], vec![0; PAGE as usize]);
        let (mut unchanged, mut result) = (RangeSet::new(), Ok(()));
        for address in step.step_by(PAGE as usize) {
            self.window.read(address, &mut ours).expect("the page is readable");
            let offset = view.offset_of(address);
            let outcome = view.backing.read_at(offset, &mut theirs).and_then(|length| {
                let has_changed = ours[..length] != theirs[..length];
                if has_changed { view.backing.write_at(offset, &ours[..length]) } else { Ok(()) }.and(Ok(has_changed))
            });
            match outcome {
                Ok(false) if clean == Clean::Unchanged => unchanged.insert(address..address + PAGE),
                Ok(_) => {}
                Err(error) => {
                    self.window.set_rights(address..address + PAGE, Rights::READ_WRITE);
                    view.backing.shared_mappings().note_failure(error);
                    result = Err(error);
                }
            }
        }
        unchanged.into_iter().try_for_each(|run| self.write_back_step(run, view, Clean::All)).and(result)
    }
}
