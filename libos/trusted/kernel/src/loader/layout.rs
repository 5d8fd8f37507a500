//! Where a program's segments lie, and what they start as.

use core::ops::Range;

use occlum_abi::sgx::Rights;

use crate::base::*;

pub struct Segment {
    pub pages: Range<u64>,
    pub rights: Rights,
    /// The first pages' contents, relocated for a bias of zero; the rest are zeros. Empty for the code.
    pub bytes: Vec<u8>,
}

/// Its addresses are those in the file. Only a domain of the pool adds a bias to them.
pub struct Layout {
    /// In ascending order.
    pub segments: Vec<Segment>,
    pub entry: u64,
    pub headers: Headers,
    /// With MPX guards, the address and the addend of each word that takes the bias.
    pub relocations: Vec<(u64, u64)>,
}

/// The program headers, which a program finds through `AT_PHDR`.
pub struct Headers {
    pub count: u64,
    /// Their address, or zero if no segment has them.
    pub address: u64,
    /// With MPX guards, their bytes, which go on the stack.
    pub copy: Vec<u8>,
}

impl Layout {
    /// Where the last segment's pages end.
    pub fn end(&self) -> u64 {
        self.segments.last().expect("there is a code segment").pages.end
    }

    /// With MPX guards, the page that becomes the first of the data region.
    pub fn data_start(&self) -> u64 {
        self.segments.get(1).map_or(self.end(), |data| data.pages.start)
    }

    /// What `range` starts as, up to where only zeros follow, when the program lies `bias` above its own addresses.
    pub fn biased_bytes_in(&self, range: &Range<u64>, bias: u64) -> Vec<u8> {
        let start = range.start - bias;
        let mut bytes = self.bytes_in(&(start..range.end - bias));
        for &(target, addend) in &self.relocations {
            // The word may lie across an end of the range.
            for (address, value) in (target..).zip(addend.wrapping_add(bias).to_le_bytes()) {
                if let Some(byte) = bytes.get_mut(address.wrapping_sub(start) as usize) {
                    *byte = value;
                }
            }
        }
        bytes
    }

    pub fn has_bytes_in(&self, range: &Range<u64>) -> bool {
        let overlaps = |Segment { pages, bytes, .. }: &Segment| {
            range.start.max(pages.start) < range.end.min(pages.start + bytes.len() as u64)
        };
        self.segments.iter().any(overlaps)
    }

    /// What `range` starts as, up to where only zeros follow.
    pub fn bytes_in(&self, range: &Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for segment in &self.segments {
            let start = segment.pages.start;
            let part = range.start.max(start)..range.end.min(start + segment.bytes.len() as u64);
            if !part.is_empty() {
                bytes.resize((part.start - range.start) as usize, 0);
                bytes.extend_from_slice(&segment.bytes[(part.start - start) as usize..(part.end - start) as usize]);
            }
        }
        bytes
    }
}
