//! The enclave's pages: their state in the CPU's own map (the EPCM), and their rights in the host's page tables.
//!
//! An access needs the consent of both, so that is the most that the real mapping allows. Each page is private
//! anonymous memory at one address, as an enclave page is. Ranges are offsets from the enclave's base.

mod page_tables;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{io, ptr};

use occlum_abi::PAGE;
use occlum_abi::sgx::{Rights, secinfo};
use page_tables::PageTables;
use rangemap::RangeMap;

use crate::confine::keys;
use crate::load::{PageKind, Pages};

const TYPE: u64 = 0xFF << 8;
/// How far on each side of a fault evicted pages are mapped again.
const NEAR: u64 = 1 << 20;

/// An EPCM entry, in the format of `SECINFO.FLAGS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry(u64);

impl Entry {
    /// What `EAUG` makes.
    const PENDING: Self = Self(secinfo::TYPE_REGULAR | secinfo::PENDING | Rights::READ_WRITE.bits());
    const TRIMMED: Self = Self(secinfo::TYPE_TRIM);

    fn regular(rights: Rights) -> Self {
        Self(secinfo::TYPE_REGULAR | rights.bits())
    }

    /// Whether it is a regular page, and no change to it but of its rights awaits `EACCEPT`.
    fn is_usable(self) -> bool {
        self.0 & (TYPE | secinfo::PENDING | secinfo::MODIFIED) == secinfo::TYPE_REGULAR
    }

    fn rights(self) -> Rights {
        if self.is_usable() { Rights::from_bits(self.0) } else { Rights::NONE }
    }
}

/// Why a leaf does not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It completes, with `SGX_PAGE_ATTRIBUTES_MISMATCH`.
    Mismatch,
    GeneralProtection,
    PageFault(u64),
}

pub struct Epcm {
    base: u64,
    size: u64,
    /// Without them, the leaves and the driver's calls that change pages do not exist.
    has_dynamic_pages: bool,
    entries: RangeMap<u64, Entry>,
    /// Where the host allows less than everything.
    host_rights: RangeMap<u64, Rights>,
    page_tables: PageTables,
    /// Whether a write may still fault once after `EMODPE`, as it does if the TLB has the old rights.
    pub has_tlb: bool,
    /// The page for which that is due.
    stale_page: Option<u64>,
    /// Writes through it ignore a page's rights.
    own_memory: Option<File>,
    pub pages_added: u64,
}

fn error(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

fn clip(range: &Range<u64>, to: &Range<u64>) -> Range<u64> {
    range.start.max(to.start)..range.end.min(to.end)
}

/// Whether `SECINFO` may hold these rights.
fn are_legal(rights: Rights) -> bool {
    rights.contains(Rights::READ) || !rights.contains(Rights::WRITE)
}

impl Epcm {
    /// For an enclave whose addresses are [reserved](crate::backend::reserve_addresses).
    pub fn new(base: u64, size: u64, has_dynamic_pages: bool) -> io::Result<Self> {
        let mut page_tables = PageTables::new(base);
        page_tables.allow_joining()?;
        keys::tag_enclave(base..base + size, Rights::NONE)?;
        Ok(Self {
            base,
            size,
            has_dynamic_pages,
            entries: RangeMap::new(),
            host_rights: RangeMap::new(),
            page_tables,
            has_tlb: false,
            stale_page: None,
            own_memory: File::options().write(true).open("/proc/self/mem").ok(),
            pages_added: 0,
        })
    }

    fn check_range(&self, pages: &Range<u64>) -> io::Result<()> {
        let is_valid = (pages.start | pages.end).is_multiple_of(PAGE) && !pages.is_empty() && pages.end <= self.size;
        if is_valid { Ok(()) } else { Err(error(libc::EINVAL)) }
    }

    fn host_rights(&self, offset: u64) -> Rights {
        self.host_rights.get(&offset).copied().unwrap_or(Rights::ALL)
    }

    /// Records `entry` for `pages`, once the mapping allows what it and the host do.
    fn set(&mut self, pages: Range<u64>, entry: Entry) -> io::Result<()> {
        for (limited, &rights) in self.host_rights.overlapping(&pages) {
            self.page_tables.set(clip(limited, &pages), entry.rights() & rights)?;
        }
        self.host_rights.gaps(&pages).try_for_each(|unlimited| self.page_tables.set(unlimited, entry.rights()))?;
        self.entries.insert(pages, entry);
        Ok(())
    }

    /// For an access that has faulted. If it is allowed, this maps its page again and says that it can be repeated.
    pub fn restore(&mut self, address: u64, needed: Rights) -> bool {
        let offset = address.wrapping_sub(self.base);
        let Some((run, entry)) = self.entries.get_key_value(&offset).filter(|_| self.has_dynamic_pages) else {
            return false;
        };
        let rights = entry.rights() & self.host_rights(offset);
        if !rights.contains(needed) {
            return false;
        }
        let run = &clip(run, &(offset.saturating_sub(NEAR) & !(PAGE - 1)..(offset + NEAR) & !(PAGE - 1)));
        let limited = self.host_rights.get_key_value(&offset).map(|(limited, _)| clip(limited, run));
        let alike = limited.or_else(|| self.host_rights.gaps(run).find(|unlimited| unlimited.contains(&offset)));
        let was_stale = self.stale_page.take_if(|page| *page == offset & !(PAGE - 1)).is_some();
        alike.is_some_and(|alike| self.page_tables.set(alike, rights).is_ok()) && !was_stale
    }

    /// The runs of `pages` that the driver is to change, all of which must exist and be `eligible`.
    fn runs(&self, pages: &Range<u64>, eligible: impl Fn(Entry) -> bool) -> io::Result<Vec<(Range<u64>, Entry)>> {
        if !self.has_dynamic_pages {
            return Err(error(libc::ENODEV));
        }
        self.check_range(pages)?;
        if self.entries.gaps(pages).next().is_some() {
            return Err(error(libc::EFAULT));
        }
        let run = |(run, &entry)| if eligible(entry) { Ok((clip(run, pages), entry)) } else { Err(error(libc::EPERM)) };
        self.entries.overlapping(pages).map(run).collect()
    }

    /// `EADD`.
    pub fn add(&mut self, pages: &Pages) -> io::Result<()> {
        let range = pages.offset..pages.offset + pages.size;
        self.check_range(&range)?;
        if self.entries.overlaps(&range) || pages.contents.len() as u64 > pages.size {
            return Err(error(libc::EBUSY));
        }
        let PageKind::Regular(rights) = pages.kind else {
            self.entries.insert(range, Entry(secinfo::TYPE_TCS));
            return Ok(());
        };
        if !pages.contents.is_empty() {
            self.fill(&range, &pages.contents)?;
        }
        self.set(range, Entry::regular(rights))
    }

    /// Gives writable pages their memory. If that fails, each gets it at its first access.
    fn populate(&self, offset: u64, size: usize) {
        // SAFETY: this changes no byte.
        unsafe { libc::madvise((self.base + offset) as *mut libc::c_void, size, libc::MADV_POPULATE_WRITE) };
    }

    fn fill(&mut self, pages: &Range<u64>, contents: &[u8]) -> io::Result<()> {
        self.page_tables.set(pages.clone(), Rights::READ_WRITE)?;
        if contents.len() as u64 > PAGE {
            self.populate(pages.start, contents.len());
        }
        let start = (self.base + pages.start) as *mut u8;
        // SAFETY: the pages are writable now, and the callers give no more bytes than they hold.
        unsafe { ptr::copy_nonoverlapping(contents.as_ptr(), start, contents.len()) };
        Ok(())
    }

    /// Like [`Self::fill`], while other threads run in the enclave: they never find the page half filled, or writable.
    /// Where the kernel forbids such a write, they may for a moment. No thread is in a window while it gets its code.
    fn fill_unseen(&mut self, page: &Range<u64>, contents: &[u8]) -> io::Result<()> {
        match self.own_memory.as_ref().map(|memory| memory.write_all_at(contents, self.base + page.start)) {
            Some(Ok(())) => Ok(()),
            _ => self.fill(page, contents),
        }
    }

    /// The driver's `RESTRICT_PERMISSIONS`.
    pub fn restrict(&mut self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        if !are_legal(rights) {
            return Err(error(libc::EINVAL));
        }
        let restricted = |entry: Entry| Entry(Entry::regular(entry.rights() & rights).0 | secinfo::RESTRICTED);
        self.runs(&pages, Entry::is_usable)?.into_iter().try_for_each(|(run, entry)| self.set(run, restricted(entry)))
    }

    /// The driver's `MODIFY_TYPES`, to `PT_TRIM`.
    pub fn trim(&mut self, pages: Range<u64>) -> io::Result<()> {
        self.runs(&pages, Entry::is_usable)?;
        self.set(pages, Entry(secinfo::TYPE_TRIM | secinfo::MODIFIED))
    }

    /// The driver's `REMOVE_PAGES`.
    pub fn remove(&mut self, pages: Range<u64>) -> io::Result<()> {
        self.runs(&pages, |entry| entry == Entry::TRIMMED)?;
        let (address, size) = ((self.base + pages.start) as *mut libc::c_void, (pages.end - pages.start) as usize);
        // SAFETY: the pages are the enclave's, to which no reference points.
        if unsafe { libc::madvise(address, size, libc::MADV_DONTNEED) } != 0 {
            return Err(io::Error::last_os_error());
        }
        self.entries.remove(pages);
        Ok(())
    }

    /// `mprotect` on the driver's mapping, which gives a fixed page no rights but those that it was added with.
    pub fn protect(&mut self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.check_range(&pages)?;
        let limit = |entry: &Entry| if entry.0 == secinfo::TYPE_TCS { Rights::READ_WRITE } else { entry.rights() };
        if !self.has_dynamic_pages && self.entries.overlapping(&pages).any(|(_, entry)| !limit(entry).contains(rights))
        {
            return Err(error(libc::EACCES));
        }
        for (run, entry) in self.entries.overlapping(&pages) {
            self.page_tables.set(clip(run, &pages), entry.rights() & rights)?;
        }
        if rights == Rights::ALL {
            self.host_rights.remove(pages)
        } else {
            self.host_rights.insert(pages, rights)
        }
        Ok(())
    }

    /// The offset of an operand that must lie in the enclave, aligned like this.
    fn operand(&self, address: u64, alignment: u64) -> Result<u64, Refusal> {
        let offset = address.wrapping_sub(self.base);
        if offset < self.size && offset.is_multiple_of(alignment) {
            Ok(offset)
        } else {
            Err(Refusal::GeneralProtection)
        }
    }

    /// Checks that a leaf can use `N` bytes at `address`, aligned to their size, with these rights.
    pub fn access<const N: usize>(&self, address: u64, needed: Rights) -> Result<*mut [u8; N], Refusal> {
        let offset = self.operand(address, N as u64)?;
        // The LibOS has no operand in a window, so none is ever evicted.
        let rights = self.page_tables.rights_at(offset);
        if rights.contains(needed) { Ok(address as *mut _) } else { Err(Refusal::PageFault(address)) }
    }

    pub fn read<const N: usize>(&self, address: u64) -> Result<[u8; N], Refusal> {
        // SAFETY: the bytes are readable, and stay so while the EPCM is borrowed.
        self.access(address, Rights::READ).map(|bytes| unsafe { bytes.read() })
    }

    /// The page that a leaf works on, with its entry. Touching an absent page makes the driver add it.
    fn target(&self, address: u64) -> Result<(Range<u64>, Entry), Refusal> {
        if !self.has_dynamic_pages {
            return Err(Refusal::GeneralProtection);
        }
        let offset = self.operand(address, PAGE)?;
        if self.host_rights(offset) == Rights::NONE {
            return Err(Refusal::PageFault(address));
        }
        Ok((offset..offset + PAGE, self.entries.get(&offset).copied().unwrap_or(Entry::PENDING)))
    }

    /// `EACCEPT`. A page that the host has no room for is never added, and so does not match.
    pub fn accept(&mut self, flags: u64, address: u64) -> Result<(), Refusal> {
        let changes = secinfo::PENDING | secinfo::MODIFIED | secinfo::RESTRICTED;
        let is_legal = match flags & TYPE {
            secinfo::TYPE_REGULAR => flags & secinfo::MODIFIED == 0 && flags & changes != 0,
            secinfo::TYPE_TRIM | secinfo::TYPE_TCS => flags & changes == secinfo::MODIFIED,
            _ => false,
        };
        if !is_legal {
            return Err(Refusal::GeneralProtection);
        }
        let (page, entry) = self.target(address)?;
        if entry.0 != flags {
            return Err(Refusal::Mismatch);
        }
        let accepted = Entry(flags & !changes);
        if entry == Entry::PENDING {
            self.set(page.clone(), accepted).map_err(|_| Refusal::Mismatch)?;
            // As in the driver, the CPU that adds a page pays for its memory, and the first access takes no fault.
            self.populate(page.start, PAGE as usize);
            self.pages_added += 1;
        } else {
            self.entries.insert(page, accepted);
        }
        Ok(())
    }

    /// `EACCEPTCOPY`.
    pub fn accept_copy(&mut self, flags: u64, address: u64, source: u64) -> Result<(), Refusal> {
        let rights = Rights::from_bits(flags);
        if Entry(flags) != Entry::regular(rights) || !are_legal(rights) {
            return Err(Refusal::GeneralProtection);
        }
        let ((page, entry), contents) = (self.target(address)?, self.read::<{ PAGE as usize }>(source)?);
        if entry != Entry::PENDING {
            return Err(Refusal::Mismatch);
        }
        self.fill_unseen(&page, &contents).map_err(|_| Refusal::Mismatch)?;
        self.set(page, Entry(flags)).map_err(|_| Refusal::Mismatch)?;
        self.pages_added += 1;
        Ok(())
    }

    /// `EMODPE`.
    pub fn extend(&mut self, flags: u64, address: u64) -> Result<(), Refusal> {
        let (page, entry) = self.target(address)?;
        if !entry.is_usable() {
            return Err(Refusal::PageFault(address));
        }
        let extended = Entry(entry.0 | Rights::from_bits(flags).bits());
        if !are_legal(extended.rights()) {
            return Err(Refusal::GeneralProtection);
        }
        if self.has_tlb && entry.rights() == Rights::READ {
            self.stale_page = Some(page.start);
            self.entries.insert(page, extended);
            return Ok(());
        }
        self.set(page, extended).map_err(|_| Refusal::PageFault(address))
    }
}

#[cfg(test)]
mod tests;
