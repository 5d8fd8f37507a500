//! Where an object's segments lie, in memory and in its file.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::code::SignedFile;

use crate::base::*;

pub struct Segment {
    pub pages: Range<u64>,
    pub rights: Rights,
    /// The addresses whose bytes come from the file. The rest of the pages are zeros.
    pub filled: Range<u64>,
    pub file_offset: u64,
}

impl Segment {
    pub fn is_code(&self) -> bool {
        self.rights.contains(Rights::EXECUTE)
    }

    /// The part of `addresses` that comes from the file, and where it is there.
    pub fn in_file(&self, addresses: &Range<u64>) -> Option<(u64, Range<u64>)> {
        let (start, end) = (addresses.start.max(self.filled.start), addresses.end.min(self.filled.end));
        let offset_of = |address: u64| address - self.filled.start + self.file_offset;
        (start < end).then(|| (start, offset_of(start)..offset_of(end)))
    }

    /// `pages`, widened within the segment to the chunks of the file that have to be read for them anyway.
    pub fn whole_chunks(&self, pages: &Range<u64>) -> Range<u64> {
        let Some((start, in_file)) = self.in_file(pages) else { return pages.clone() };
        let first = start.saturating_sub(in_file.start % SignedFile::CHUNK);
        let end = (start + in_file.end.next_multiple_of(SignedFile::CHUNK) - in_file.start).min(self.filled.end);
        (first / PAGE * PAGE).max(self.pages.start).min(pages.start)..end.next_multiple_of(PAGE).max(pages.end)
    }
}

/// Its addresses are those in the file, to which a mapping adds its bias.
pub struct Layout {
    /// In ascending order.
    pub segments: Vec<Segment>,
    /// Only a movable object may have none.
    pub entry: Option<u64>,
    pub headers: Headers,
    /// The path of the object that links a dynamic program.
    pub interpreter: Option<Vec<u8>>,
    /// With MPX guards, the address and the addend of each word that takes the bias.
    pub relocations: Vec<(u64, u64)>,
}

/// The program headers, which a program finds through `AT_PHDR`.
pub struct Headers {
    pub count: u64,
    /// Their address, if a segment has them.
    pub address: Option<u64>,
    /// With MPX guards, their bytes, which go on the stack.
    pub copy: Vec<u8>,
}

impl Layout {
    /// Whether it is a shared object, which can lie anywhere.
    pub fn is_movable(&self) -> bool {
        self.segments[0].filled.start == 0
    }

    /// Where the last segment's pages end.
    pub fn end(&self) -> u64 {
        self.segments.last().expect("there is a code segment").pages.end
    }

    pub fn code_segment(&self) -> &Segment {
        self.segments.iter().find(|segment| segment.is_code()).expect("there is a code segment")
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.pages.contains(&address))
    }

    /// With MPX guards, the page that becomes the first of the data region.
    pub fn data_start(&self) -> u64 {
        self.segments.get(1).map_or(self.end(), |data| data.pages.start)
    }

    /// Applies the relocations to `bytes`, which are those from the address `start` on.
    pub fn relocate(&self, start: u64, bytes: &mut [u8], bias: u64) {
        for &(target, addend) in &self.relocations {
            // The word may lie across an end of the bytes.
            for (address, value) in (target..).zip(addend.wrapping_add(bias).to_le_bytes()) {
                if let Some(byte) = bytes.get_mut(address.wrapping_sub(start) as usize) {
                    *byte = value;
                }
            }
        }
    }
}
