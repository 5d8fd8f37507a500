//! The instructions of a code space that have [stubs](crate::sharing::stub), and the pages that hold those.
//!
//! A page is never written to. It is removed, and added again with its new contents, so no CPU can have any of the old
//! ones on its way, and none has to be stopped. Whatever judges a place in the code sees the bytes as they were.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_abi::{PAGE, inspector};

use super::space::{Around, Contents};
use super::{CODE_OFFSETS, INT3};
use crate::backend;
use crate::guards::{LABEL, RETURN_LABEL};
use crate::pages::OutOfMemory;
use crate::sharing::Access;
use crate::sharing::stub::{self, JUMP_SIZE, Shape};
use crate::x86::{Head, ONE_BYTE};

/// They hold no label, so no guard leads there.
pub(super) const STUBS: Range<u64> = CODE_OFFSETS.end + PAGE..0x7000_0000;
const STUBS_IN_PAGE: u64 = PAGE / stub::SIZE as u64;

#[derive(Clone, Copy)]
pub(crate) enum Replaced {
    Access(Access, Shape),
    String(Head),
}

#[derive(Clone, Copy)]
pub(crate) struct Patch {
    /// The offsets of the instruction, or of a string instruction's guard; of the next one; and of the stub.
    pub site: u64,
    pub end: u64,
    pub stub: u64,
    pub replaced: Replaced,
    pub has_jump: bool,
    /// What was there before the jump.
    original: [u8; JUMP_SIZE],
}

#[derive(Default)]
pub(super) struct Patches {
    by_site: BTreeMap<u64, Patch>,
    /// In the order of their stubs.
    sites: Vec<u64>,
}

/// Whether they hold a label, or bytes for which the host would end the run.
fn is_forbidden(bytes: &[u8]) -> bool {
    let wrpkru = inspector::wrpkru();
    bytes.array_windows().any(|window| [LABEL, RETURN_LABEL].contains(window))
        || bytes.array_windows().any(|window| *window == wrpkru)
}

impl Patches {
    /// Bytes in the stubs' pages, and about those in the records.
    pub fn size(&self) -> u64 {
        let count = self.sites.len() as u64;
        (count.div_ceil(STUBS_IN_PAGE) + count * 2 * size_of::<Patch>() as u64 / PAGE) * PAGE
    }

    pub fn at(&self, site: u64) -> Option<Patch> {
        self.by_site.get(&site).copied()
    }

    /// The one whose stub has this offset.
    pub fn with_stub_at(&self, offset: u64) -> Option<Patch> {
        let distance = offset.checked_sub(STUBS.start)?;
        let index = distance / PAGE * STUBS_IN_PAGE + distance % PAGE / stub::SIZE as u64;
        self.at(*self.sites.get(index as usize)?)
    }

    /// Takes the jumps out of `bytes`, which are those from `start` on.
    pub fn undo(&self, start: u64, bytes: &mut [u8]) {
        for (&site, patch) in self.by_site.range(start.saturating_sub(JUMP_SIZE as u64)..start + bytes.len() as u64) {
            for (offset, original) in (site..).zip(patch.original) {
                if let Some(byte) = bytes.get_mut(offset.wrapping_sub(start) as usize) {
                    *byte = original;
                }
            }
        }
    }
}

impl Contents {
    /// Gives a stub to the instruction at `offset`, at which a thread has stopped. `None` if it can have none.
    pub(super) fn patch(&mut self, offset: u64, may_jump: bool) -> Result<Option<Patch>, OutOfMemory> {
        let Ok(Some(around)) = self.around(offset) else { return Ok(None) };
        let (code, count) = (around.from(offset), self.patches.sites.len() as u64);
        let is_string = |head: &Head| head.map == ONE_BYTE && matches!(head.opcode, 0xA4..=0xA7 | 0xAA..=0xAF);
        let string = Head::decode(code).filter(is_string);
        let site = if string.is_some() { around.settle(offset).0 } else { offset };
        if let Some(patch) = self.patches.at(site) {
            return Ok(Some(patch));
        }

        let at = STUBS.start + count / STUBS_IN_PAGE * PAGE + count % STUBS_IN_PAGE * stub::SIZE as u64;
        let (bytes, replaced, length) = match (string, Access::decode(code, offset)) {
            (Some(head), _) if site < offset => (stub::for_string(site), Replaced::String(head), head.length),
            (None, Some(access)) if access.tail.length >= JUMP_SIZE => {
                let (bytes, shape) = stub::for_access(code, &access, site, at);
                (bytes, Replaced::Access(access, shape), access.tail.length)
            }
            _ => return Ok(None),
        };
        assert!(bytes.len() < stub::SIZE);
        if is_forbidden(&bytes) || !STUBS.contains(&at) {
            return Ok(None);
        }
        if at.is_multiple_of(PAGE) {
            let mut page = bytes;
            page.resize(PAGE as usize, INT3);
            // SAFETY: the page does not exist, and holds a stub and traps.
            unsafe { self.add(at, &page) }?;
        } else {
            // SAFETY: a stub is safe to run from its start, and nothing leads anywhere else in it.
            unsafe { self.replace(at, &bytes) };
        }

        let jump = stub::jump(site, at);
        let has_jump = may_jump && !self.would_be_forbidden(&around, site, &jump);
        if has_jump {
            // SAFETY: the jump takes the start of one instruction, which the stub stands for, and spells no label.
            unsafe { self.replace(site, &jump) };
        }
        let original = *around.from(site).first_chunk().expect("the instruction is long enough");
        let patch = Patch { site, end: offset + length as u64, stub: at, replaced, has_jump, original };
        self.patches.by_site.insert(site, patch);
        self.patches.sites.push(site);
        Ok(Some(patch))
    }

    /// With the bytes that are there now, which may be other jumps'.
    fn would_be_forbidden(&self, around: &Around, site: u64, jump: &[u8]) -> bool {
        let (offsets, reach) = (around.offsets(), LABEL.len() as u64 - 1);
        let near = (site - reach).max(offsets.start)..(site + jump.len() as u64 + reach).min(offsets.end);
        let mut bytes = self.bytes(near.clone()).to_vec();
        bytes[(site - near.start) as usize..][..jump.len()].copy_from_slice(jump);
        is_forbidden(&bytes)
    }

    /// Replaces the pages at `offset`, which are present, with ones that have `new` there.
    ///
    /// # Safety
    ///
    /// The result must be as safe to run as verified code.
    unsafe fn replace(&mut self, offset: u64, new: &[u8]) {
        let pages = offset / PAGE * PAGE..(offset + new.len() as u64).next_multiple_of(PAGE);
        let mut bytes = self.bytes(pages.clone()).to_vec();
        bytes[(offset - pages.start) as usize..][..new.len()].copy_from_slice(new);
        // SAFETY: the pages exist, and only the holder of the lock has references into them.
        let added = unsafe {
            backend::pages().remove(self.base + pages.start..self.base + pages.end);
            backend::pages().add_filled(self.base + pages.start, &bytes, Rights::READ_EXECUTE)
        };
        added.expect("the host does not give back a page of code that it has just taken");
    }
}
