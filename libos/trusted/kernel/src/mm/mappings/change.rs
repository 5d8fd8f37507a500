//! Mapping, unmapping and protecting.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Page, STEP, Window};

use super::{Clean, MIN_STACK, Mappings, has_demand_paging, reclaim};
use crate::base::*;
use crate::mm::pause::Pause;
use crate::mm::region::{InChild, Kind, Region};
use crate::mm::{intersect, page_down, page_up, sweep};
use crate::sched;

impl Mappings {
    /// Writes back the dirty pages of `range` before they go, and keeps other threads from storing to them meanwhile.
    /// As on Linux, only a later sync can report a failure.
    fn write_back_for_good(&mut self, range: Range<u64>) -> Option<Pause> {
        let pause = self.first_dirty(range.clone()).map(|_| self.threads.pause());
        let _ = self.write_back(range, Clean::None);
        pause
    }

    /// Replaces whatever is at `range`, which must be changeable. If that fails, the range is left unmapped.
    pub fn map(&mut self, range: Range<u64>, region: Region) -> Result<()> {
        // Other threads must find either the old mapping or the new one. A hidden page is writable for a moment as it
        // is parked, as a page of the pool is before it is filled, and a store to it then would never reach the file.
        let opens_pages =
            region.shared_view().is_some() && (!has_demand_paging() || self.window.pages().overlaps(&range));
        let _pause = (opens_pages || self.regions.overlaps(&range)).then(|| self.threads.pause());
        self.replace(range.clone(), region);
        self.populate(range)
    }

    /// The same for a caller that then [populates](Self::populate) the range.
    pub fn replace(&mut self, range: Range<u64>, region: Region) {
        let _pause = self.write_back_for_good(range.clone());
        self.unlink(&range);
        self.forget_deferred(&range);
        if region.is_anonymous() && region.is_writable() {
            self.window.set_rights(range.clone(), Rights::READ_WRITE);
            self.zero(range.clone());
            self.checked.remove(range.clone());
        } else {
            self.drop_pages(range.clone(), if region.is_anonymous() { Window::park_zeroed } else { Window::park });
        }
        self.stale.remove(range.clone());
        self.window.note_mapped(&range, region.kind == Kind::Heap);
        self.regions.insert(range, region);
    }

    /// `range` must be changeable.
    pub fn unmap(&mut self, range: Range<u64>) {
        self.unmap_by(range, Window::hide);
    }

    /// `keep` is as for [`Self::drop_pages`].
    pub fn unmap_by(&mut self, range: Range<u64>, keep: fn(&mut Window, Range<u64>)) {
        if range.is_empty() {
            return;
        }
        let _pause = self.write_back_for_good(range.clone());
        self.unlink(&range);
        self.regions.remove(range.clone());
        self.forget_deferred(&range);
        self.drop_pages(range, keep);
        let bytes = self.bytes_to_charge();
        if let Some(charge) = self.charge.as_mut().filter(|charge| charge.bytes() > bytes) {
            charge.record(bytes);
        }
    }

    /// Takes the pages of `range` from the SIP. `keep` holds on to them for a later use, unless memory is short.
    pub fn drop_pages(&mut self, range: Range<u64>, keep: fn(&mut Window, Range<u64>)) {
        if range.is_empty() {
            return;
        }
        let size = |(run, _): (&Range<u64>, &Page)| intersect(run, &range).end - intersect(run, &range).start;
        match self.window.pages().overlapping(&range).map(size).sum() {
            0 => {}
            bytes if reclaim::may_keep(bytes) => {
                keep(&mut self.window, range.clone());
                self.checked.remove(range.clone());
                self.stale.remove(range);
                sweep::schedule();
            }
            _ => self.window.remove(range),
        }
    }

    /// Calls `change` for the mapped parts of `range`, each with at most a step of pages, until the thread is killed.
    fn change_in_steps(
        &mut self,
        range: Range<u64>,
        mut change: impl FnMut(&mut Self, Range<u64>, &Region) -> Result<()>,
    ) -> Result<()> {
        self.copy_deferred(&range)?;
        for (mut rest, region) in self.regions_in(range) {
            while !rest.is_empty() {
                let first = self.window.pages().overlapping(&rest).next().map(|(run, _)| run.start.max(rest.start));
                let end = first.map_or(rest.end, |start| rest.end.min(start + STEP));
                change(self, core::mem::replace(&mut rest.start, end)..end, &region)?;
                sched::give_way()?;
            }
        }
        Ok(())
    }

    /// `range` must be changeable and mapped.
    pub fn protect(&mut self, range: Range<u64>, rights: Rights) -> Result<()> {
        self.change_in_steps(range, |space, part, region| {
            if rights.contains(Rights::WRITE) && region.shared_view().is_some_and(|view| !view.may_write) {
                return Err(EACCES.because("the file was not open for writing"));
            }
            match region.copied_view() {
                _ if region.rights == rights => return Ok(()),
                None if region.hole().is_some() => {
                    let _pause = space.threads.pause();
                    space.regions.insert(part.clone(), Region { rights, ..region.clone() });
                    return space.link(part);
                }
                Some(_) if !has_demand_paging() => {
                    let _pause = space.threads.pause();
                    space.write_back(part.clone(), Clean::None)?;
                    space.window.set_rights(part.clone(), rights);
                    space.note_dirty();
                }
                Some(_) => {
                    space.write_back(part.clone(), Clean::All)?;
                    space.window.set_rights(part.clone(), rights & Rights::READ);
                }
                None => space.window.set_rights(part.clone(), rights),
            }
            space.regions.insert(part, Region { rights, ..region.clone() });
            Ok(())
        })
    }

    /// Makes `range`, which must be changeable, read again as it did when it was mapped.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        /// Up to this size, a program is more likely to reuse the pages than to be giving memory back.
        const KEEP: u64 = 256 << 10;

        let is_small = range.end.saturating_sub(range.start) <= KEEP;
        self.change_in_steps(range, |space, part, region| {
            match region.kind {
                _ if region.is_locked => return Err(EINVAL.because("the pages are locked")),
                Kind::SharedAnonymous(_) => {}
                _ if region.hole().is_some() => {}
                _ if region.copied_view().is_some() => {
                    // Pages that could not be written back hold the only copy of their stores.
                    if space.write_back(part.clone(), Clean::All).is_ok() && has_demand_paging() {
                        space.drop_pages(part, Window::park);
                    }
                }
                _ if region.is_anonymous() && region.is_writable() && is_small => {
                    space.zero(part.clone());
                    space.checked.remove(part);
                }
                _ if !has_demand_paging() => space.refill(part, region)?,
                _ if region.is_anonymous() => {
                    let _pause = space.threads.pause();
                    space.drop_pages(part, Window::park_zeroed);
                }
                _ => space.drop_pages(part, Window::park),
            }
            Ok(())
        })
    }

    /// For `MADV_FREE`: says whether `range` may keep its contents, which then cannot be reclaimed. A server frees the
    /// same few buffers after each request, and zeroing them costs more than their pages are worth.
    pub fn keep_freed(&mut self, range: &Range<u64>) -> bool {
        const MOST: u64 = 1 << 20;

        let is_plain = self.regions.get_key_value(&range.start).is_some_and(|(whole, region)| {
            range.end <= whole.end && region.is_anonymous() && region.shared_view().is_none() && !region.is_locked
        });
        if !is_plain || range.is_empty() {
            return false;
        }
        if self.kept_freed.get(&range.start).is_some_and(|run| range.end <= run.end) {
            return true;
        }
        let fits = self.kept_freed.iter().chain([range]).map(|run| run.end - run.start).sum::<u64>() <= MOST;
        if fits {
            self.kept_freed.insert(range.clone());
        }
        fits
    }

    pub fn set_in_child(&mut self, range: Range<u64>, change: impl Fn(&Region) -> Result<InChild>) -> Result<()> {
        for (part, region) in self.regions_in(range) {
            self.regions.insert(part, Region { in_child: change(&region)?, ..region });
        }
        Ok(())
    }

    /// Moves the break, if `may_grow` allows that many more bytes and nothing is in the way.
    pub fn set_break(&mut self, new: u64, may_grow: impl FnOnce(&mut Self, u64) -> bool) {
        let program = self.window.program();
        let top = if program.interpreter.is_some() { program.objects_start() } else { self.mappings_top };
        if new < self.heap.start || new > top {
            return;
        }
        let (old_end, new_end) = (page_up(self.heap.end), page_up(new));
        if new_end > old_end {
            if !self.is_free(&(old_end..new_end + PAGE)) || !may_grow(self, new_end - old_end) {
                return;
            }
            self.grow(
                old_end..new_end,
                Region { is_locked: self.locks_new_mappings, ..Region::new(Rights::READ_WRITE, Kind::Heap) },
            );
            self.shrinks_in_a_row = 0;
        } else if new_end < old_end {
            // glibc's `free` can give back a page at a time, hundreds of times, and hiding each would take an exit.
            self.shrinks_in_a_row = self.shrinks_in_a_row.saturating_add(1);
            self.unmap_by(new_end..old_end, if self.shrinks_in_a_row < 3 { Window::hide } else { Window::release });
        }
        self.heap.end = new;
    }

    /// Adds `range` to the heap or the stack.
    fn grow(&mut self, range: Range<u64>, region: Region) {
        self.map(range, region).expect("anonymous memory of the pool is always there");
    }

    pub fn resize_stack(&mut self, size: u64, in_use: u64) {
        let wanted = self.stack_range(size).start;
        let is_stack = |(_, region): &(&Range<u64>, &Region)| region.kind == Kind::Stack;
        let room = self.mappings_top..self.mappable().end;
        let Some((stack, region)) = self.regions.overlapping(room).find(is_stack) else { return };
        let (stack, region) = (stack.clone(), region.clone());
        if wanted < stack.start && self.is_free(&(wanted..stack.start)) {
            self.grow(wanted..stack.start, region);
        } else if wanted > stack.start && stack.contains(&in_use) {
            self.unmap(stack.start..wanted.min(page_down(in_use) - MIN_STACK));
        }
    }
}
