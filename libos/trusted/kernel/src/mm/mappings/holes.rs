//! Mappings of promoted objects. The window has no page there, but links to the object's.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::sharing::Extent;

use super::{Cause, Clean, Mappings};
use crate::base::*;
use crate::mm::give_way;
use crate::mm::region::{InChild, Region, View};
use crate::mm::share::Share;

impl Mappings {
    /// Links the holes in `range` to their pages, with their regions' rights.
    pub(super) fn link(&mut self, range: Range<u64>) -> Result<()> {
        for (part, region) in self.regions_in(range) {
            if let Some((view, share)) = region.hole() {
                let extents = share.extents(view.offsets_of(&part), self.window.links().count())?;
                self.link_extents(extents, view, region.rights);
            }
        }
        Ok(())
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

    /// Hands the pages of `range`, which is one shared mapping, over to its object. The SIP may be running.
    pub fn promote(&mut self, range: Range<u64>, share: &Arc<Share>) -> Result<()> {
        let mut region = self.regions.get(&range.start).expect("the range is mapped").clone();
        let (rights, is_anonymous) = (region.rights, region.is_anonymous());
        let view = region.view_mut().expect("the mapping is shared");
        let extents = share.extents(view.offsets_of(&range), self.window.links().count())?;
        // Either way the pages become read-only first, so a later store faults and waits for the lock.
        if is_anonymous {
            self.window.set_rights(range.clone(), Rights::READ);
            let copied = extents.iter().try_for_each(|(offsets, extent)| self.copy_out(offsets, view, extent));
            copied.inspect_err(|_| {
                extents.iter().for_each(|(offsets, extent)| extent.remove(place_of(offsets)));
                self.window.set_rights(range.clone(), rights);
            })?;
        } else {
            self.write_back(range.clone(), Clean::All)?;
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
