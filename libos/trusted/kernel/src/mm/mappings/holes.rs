//! Mappings of promoted objects. The window has no page there, but links to the object's.

use alloc::collections::BTreeMap;
use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::sharing::Extent;

use super::{Cause, Clean, Mappings};
use crate::base::*;
use crate::mm::region::{InChild, Region, View};
use crate::mm::share::Share;
use crate::mm::{EVERYWHERE, give_way};

/// While this many extents are left, no address space can be near its fair part of them.
const PLENTY_OF_EXTENTS: usize = 1 << 15;

impl Mappings {
    /// Links the holes in `range` to their pages, with their regions' rights.
    pub(super) fn link(&mut self, range: Range<u64>) -> Result<()> {
        for (part, region) in self.regions_in(range) {
            if let Some((view, share)) = region.hole() {
                let extents = self.extents(share, view.offsets_of(&part))?;
                self.link_extents(extents, view, region.rights);
            }
        }
        Ok(())
    }

    /// The shares of its holes, each with the number of regions that hold it.
    fn shares(&self) -> impl Iterator<Item = (&Arc<Share>, u64)> {
        let mut shares = BTreeMap::new();
        if self.has_holes() {
            for (_, share) in self.regions.iter().filter_map(|(_, region)| region.hole()) {
                shares.entry(Arc::as_ptr(share)).or_insert((share, 0)).1 += 1;
            }
        }
        shares.into_values()
    }

    /// Its part of the bytes in the objects that it keeps promoted, of which it may map less.
    pub(super) fn part_of_shared(&self) -> u64 {
        self.shares().map(|(share, own)| share.size() / PAGE * own / Arc::strong_count(share) as u64 * PAGE).sum()
    }

    fn extents(&self, share: &Share, offsets: Range<u64>) -> Result<Vec<(Range<u64>, Arc<Extent>)>> {
        let held = match Extent::spare_count() < PLENTY_OF_EXTENTS {
            true => self.shares().map(|(share, _)| share.extent_count()).sum(),
            false => 0,
        };
        share.extents(offsets.clone(), held).inspect_err(|_| share.tidy(offsets))
    }

    fn link_extents(&mut self, extents: Vec<(Range<u64>, Arc<Extent>)>, view: &View, rights: Rights) {
        for (offsets, extent) in extents {
            let addresses = offsets.start.wrapping_sub(view.bias)..offsets.end.wrapping_sub(view.bias);
            self.window.link(addresses, extent, offsets.start % Extent::SIZE, rights);
        }
    }

    /// Takes the links of `range` away, before its regions go.
    pub(super) fn unlink(&mut self, range: &Range<u64>) {
        if self.window.links().overlaps(range) {
            let pause = self.threads.pause();
            self.window.links_mut().remove(range.clone());
            drop(pause);
            for (part, region) in self.regions_in(range.clone()) {
                region.hole().inspect(|(view, share)| share.tidy(view.offsets_of(&part)));
            }
        }
    }

    pub fn has_holes(&self) -> bool {
        !self.window.has_ended() && self.window.links().count() > 0
    }

    pub(super) fn unlink_all(&mut self) {
        if self.has_holes() {
            self.unlink(&EVERYWHERE);
        }
    }

    /// Hands the pages of `range`, which is one shared mapping, over to its object. The SIP may be running.
    pub fn promote(&mut self, range: Range<u64>, share: &Arc<Share>) -> Result<()> {
        let mut region = self.regions.get(&range.start).expect("the range is mapped").clone();
        let (rights, is_anonymous) = (region.rights, region.is_anonymous());
        let view = region.view_mut().expect("the mapping is shared");
        let offsets = view.offsets_of(&range);
        let extents = self.extents(share, offsets.clone())?;
        // Either way the pages become read-only first, so a later store faults and waits for the lock.
        let saved = if is_anonymous {
            self.window.set_rights(range.clone(), Rights::READ);
            let copied = extents.iter().try_for_each(|(offsets, extent)| self.copy_out(offsets, view, extent));
            copied.inspect_err(|_| {
                extents.iter().for_each(|(offsets, extent)| extent.remove(place_of(offsets)));
                self.window.set_rights(range.clone(), rights);
            })
        } else {
            self.write_back(range.clone(), Clean::All)
        };
        if saved.is_err() {
            drop(extents);
            share.tidy(offsets);
            return saved;
        }
        self.window.remove(range.clone());
        view.share = Some(share.clone());
        self.link_extents(extents, view, rights);
        self.regions.insert(range, region);
        Ok(())
    }

    /// Copies the pages that stand for `offsets` to the extent that holds those.
    fn copy_out(&self, offsets: &Range<u64>, view: &View, extent: &Extent) -> Result<()> {
        let mut bytes = vec![0; PAGE as usize];
        for offset in offsets.clone().step_by(PAGE as usize) {
            let address = offset.wrapping_sub(view.bias);
            if self.window.read(address, &mut bytes).is_ok() && bytes.iter().any(|&byte| byte != 0) {
                extent.add(place_of(&(offset..offset + PAGE)), None)?;
                extent.write(offset % Extent::SIZE, &bytes);
                give_way();
            }
        }
        Ok(())
    }

    /// A mapping that must be promoted before a child can have it too, if there is one.
    pub fn first_to_promote(&self) -> Option<View> {
        let is_sole = |region: &&Region| region.is_anonymous() || (region.is_writable() && region.hole().is_none());
        let inherited =
            self.regions.iter().map(|(_, region)| region).filter(|region| region.in_child != InChild::Nothing);
        inherited.filter(is_sole).find_map(|region| region.shared_view().cloned())
    }

    /// The range of the mapping of an object that starts at `address`, with offset zero. It may be in parts.
    pub fn whole_mapping_at(&self, address: u64) -> Option<(View, Vec<Range<u64>>)> {
        let mut aligned =
            self.shared_in(address..u64::MAX).filter(|mapped| mapped.view.offset_of(address) == 0).peekable();
        let view = aligned.peek()?.view.clone();
        let is_same = |other: &View| Arc::ptr_eq(&other.backing, &view.backing);
        let parts = aligned.filter(|mapped| is_same(&mapped.view)).map(|mapped| mapped.addresses).collect();
        Some((view, parts))
    }

    pub fn add_table_page(&mut self, distance: u64) -> core::result::Result<(), Cause> {
        Ok(self.window.links_mut().add_table_page(distance)?)
    }
}

/// Where `offsets` lie in the extent that holds them.
fn place_of(offsets: &Range<u64>) -> Range<u64> {
    let start = offsets.start % Extent::SIZE;
    start..start + (offsets.end - offsets.start)
}
