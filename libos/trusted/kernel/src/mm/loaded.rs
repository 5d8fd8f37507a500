//! A program or a shared object as an address space has it.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::Window;

use super::{give_way, intersect, steps};
use crate::account::Charge;
use crate::base::*;
use crate::loader::{Object, ObjectFile, Opened};

/// A forked child has the same one as its parent. Its methods take the SIP's own addresses.
pub struct LoadedObject {
    pub(super) object: Arc<Object>,
    pub file: Arc<dyn ObjectFile>,
    /// How far it lies above its own addresses.
    pub bias: u64,
    _charge: Option<Charge>,
}

impl LoadedObject {
    pub(super) fn new(Opened { object, file }: Opened, bias: u64, charge: Option<Charge>) -> Arc<Self> {
        Arc::new(Self { object, file, bias, _charge: charge })
    }

    fn own(&self, range: &Range<u64>) -> Range<u64> {
        range.start - self.bias..range.end - self.bias
    }

    fn biased(&self, range: &Range<u64>) -> Range<u64> {
        range.start + self.bias..range.end + self.bias
    }

    /// Each one's pages and rights.
    pub(super) fn segments(&self) -> impl Iterator<Item = (Range<u64>, Rights)> {
        self.object.segments.iter().map(|segment| (self.biased(&segment.pages), segment.rights))
    }

    pub(super) fn end(&self) -> u64 {
        self.object.end() + self.bias
    }

    pub(super) fn entry(&self) -> Option<u64> {
        self.object.entry.map(|entry| entry + self.bias)
    }

    /// Where the page at `address` is in the file, or would be.
    pub fn offset_of(&self, address: u64) -> u64 {
        let own = address - self.bias;
        let segment = self.object.segment_at(own);
        segment.map_or(0, |segment| (segment.file_offset + own).saturating_sub(segment.filled.start))
    }

    /// Whether the file lets none of `pages` be written.
    pub(super) fn is_constant(&self, pages: &Range<u64>) -> bool {
        self.segments().all(|(range, rights)| !rights.contains(Rights::WRITE) || intersect(&range, pages).is_empty())
    }

    pub(super) fn has_bytes_in(&self, range: &Range<u64>) -> bool {
        self.object.has_bytes_in(&self.own(range))
    }

    /// `pages`, and those that come with them from the file at no more cost.
    pub(super) fn whole_chunks(&self, pages: &Range<u64>) -> Range<u64> {
        let own = self.own(pages);
        self.biased(&self.object.segment_at(own.start).map_or(own.clone(), |segment| segment.whole_chunks(&own)))
    }

    /// What `pages` start as.
    pub(super) fn contents(&self, pages: &Range<u64>) -> Result<Vec<u8>> {
        let own = self.own(pages);
        let mut bytes = self.object.contents(&*self.file, &own)?;
        self.object.relocate(own.start, &mut bytes, self.bias);
        Ok(bytes)
    }

    /// Gives `pages`, which are writable and hold zeros, what they start as.
    pub(super) fn restore(&self, window: &Window, pages: Range<u64>) -> Result<()> {
        for step in steps(pages) {
            self.object.visit_kept(&*self.file, &self.own(&step), |address, bytes| {
                window.write(address + self.bias, bytes).expect("the pages are writable");
            })?;
            give_way();
        }
        Ok(())
    }
}

impl PartialEq for LoadedObject {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

impl Eq for LoadedObject {}
