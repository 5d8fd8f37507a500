//! A domain's data pages, and access to them on a SIP's behalf.
//!
//! The page map is the enclave's own record of which pages exist and with what rights. Every access is checked against
//! it first, so the LibOS never faults on a SIP's pointer, and no offset reaches outside the domain. In the
//! [pool] every page exists all along, and the map says which of them the SIP is meant to have.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering};

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use rangemap::RangeMap;

use crate::copy::{occlum_fill, occlum_move};
use crate::domain::{Code, Domain, RUNTIME_PAGE};
use crate::page_map::PageMap;
use crate::pages::{self, OutOfMemory, PageBuffer};
use crate::pool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    /// The code or the runtime page, which belong to the [`Domain`].
    Fixed,
    /// Read-only, and unchanged since it was added.
    Constant,
    Data(Rights),
    /// Writable, but the host was asked to make it fault. The host may not, so the SIP can still reach it.
    Hidden,
    /// Writable, and out of the SIP's reach only by its own promise.
    Released,
}

impl Page {
    pub const WRITABLE: Self = Self::Data(Rights::READ_WRITE);

    /// What the LibOS may do with the page on the SIP's behalf.
    pub fn rights(self) -> Rights {
        match self {
            Self::Fixed | Self::Constant => Rights::READ,
            Self::Data(rights) => rights,
            Self::Hidden | Self::Released => Rights::NONE,
        }
    }

    /// Whether the page is only kept for a later mapping.
    pub fn is_set_aside(self) -> bool {
        matches!(self, Self::Hidden | Self::Released)
    }
}

/// The first offset of an access whose page is absent or lacks the rights.
#[derive(Clone, Copy, Debug)]
pub struct Inaccessible(pub u64);

pub struct Window {
    domain: Arc<Domain>,
    pages: PageMap,
}

impl Window {
    /// A window that holds only `code` and the runtime page.
    pub fn new(code: &Code) -> Result<Self, OutOfMemory> {
        let domain = Domain::in_window(code)?;
        let fixed = [RUNTIME_PAGE..RUNTIME_PAGE + PAGE, domain.code_pages()];
        Ok(Self { domain: Arc::new(domain), pages: PageMap::with_fixed(fixed) })
    }

    /// A domain of the pool that holds only `code`, which must fit it. `None` if all are in use. `data_start` is the
    /// first page of the program's data, by the same addresses as the code's.
    pub fn in_pool(code: &Code, data_start: u64) -> Option<Self> {
        let domain = Domain::in_pool(code, data_start)?;
        Some(Self { pages: PageMap::with_fixed([domain.code_pages()]), domain: Arc::new(domain) })
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    pub fn pages(&self) -> &RangeMap<u64, Page> {
        &self.pages
    }

    /// Bytes in all the window's pages.
    pub fn size(&self) -> u64 {
        self.pages.iter().map(|(range, _)| range.end - range.start).sum()
    }

    /// The parts of `range` that have pages.
    pub fn pages_in(&self, range: Range<u64>) -> Vec<(Range<u64>, Page)> {
        let clip = |(run, &page): (&Range<u64>, &Page)| (run.start.max(range.start)..run.end.min(range.end), page);
        if range.is_empty() { Vec::new() } else { self.pages.overlapping(&range).map(clip).collect() }
    }

    /// The addresses of `range`, which must be whole pages that can hold data.
    fn data_addresses(&self, range: &Range<u64>) -> Range<u64> {
        let (code, usable) = (self.domain.code_pages(), self.domain.usable());
        assert!(range.start.is_multiple_of(PAGE) && range.end.is_multiple_of(PAGE));
        assert!(usable.start <= range.start && range.start <= range.end && range.end <= usable.end);
        assert!(range.end <= code.start || code.end <= range.start);
        self.domain.base() + range.start..self.domain.base() + range.end
    }

    /// Adds writable pages of zeros wherever `range` has none.
    pub fn add_zeroed(&mut self, range: Range<u64>) -> Result<(), OutOfMemory> {
        for gap in self.pages.gaps(&range).collect::<Vec<_>>() {
            let (addresses, size) = (self.data_addresses(&gap), gap.end - gap.start);
            if pool::is_used() {
                // SAFETY: the pages are in this domain's data region.
                unsafe { pool::zero(addresses) };
            } else {
                pages::charge(size)?;
                // SAFETY: the page map says that these pages do not exist.
                unsafe { pages::add_zeroed(addresses) }.inspect_err(|_| pages::refund(size))?;
            }
            self.pages.insert(gap, Page::WRITABLE);
        }
        Ok(())
    }

    /// Adds `Constant` or `Data` pages from `offset` on, where there are none, holding `bytes` and then zeros.
    pub fn add_filled(&mut self, offset: u64, bytes: &[u8], page: Page) -> Result<(), OutOfMemory> {
        assert!(matches!(page, Page::Constant | Page::Data(Rights::NONE | Rights::READ | Rights::READ_WRITE)));
        if pool::is_used() && !bytes.is_empty() {
            let range = offset..offset + (bytes.len() as u64).next_multiple_of(PAGE);
            // SAFETY: the pages are in this domain's data region.
            unsafe { pool::fill(self.data_addresses(&range).start, bytes, page.rights()) };
            self.pages.insert(range, page);
            return Ok(());
        }
        let mut buffer = Box::new(PageBuffer([0; PAGE as usize]));
        for (start, part) in (offset..).step_by(PAGE as usize).zip(bytes.chunks(PAGE as usize)) {
            let address = self.data_addresses(&(start..start + PAGE)).start;
            assert!(!self.pages.contains_key(&start));
            buffer.0[..part.len()].copy_from_slice(part);
            buffer.0[part.len()..].fill(0);
            pages::charge(PAGE)?;
            // SAFETY: the page map says that this page does not exist.
            unsafe { pages::add_copy(address, &buffer, page.rights()) }.inspect_err(|_| pages::refund(PAGE))?;
            self.pages.insert(start..start + PAGE, page);
        }
        Ok(())
    }

    /// Gives `rights` to the pages that exist in `range`, those set aside included. They never include execution.
    pub fn set_rights(&mut self, range: Range<u64>, rights: Rights) {
        assert!(matches!(rights, Rights::NONE | Rights::READ | Rights::READ_WRITE));
        for (run, page) in self.pages_in(range) {
            let addresses = self.data_addresses(&run);
            let old = match page {
                Page::Hidden => self.reveal(&run),
                Page::Released => Rights::READ_WRITE,
                _ if page.rights() == rights => continue,
                _ => page.rights(),
            };
            if pool::is_used() {
                pool::protect(addresses, rights);
            } else if old != rights {
                // SAFETY: the pages exist and hold data, and each of the three sets of rights contains the last.
                unsafe {
                    if rights.contains(old) {
                        pages::extend(addresses, rights)
                    } else {
                        pages::restrict(addresses, rights)
                    }
                }
            }
            self.pages.insert(run, Page::Data(rights));
        }
    }

    fn reveal(&self, run: &Range<u64>) -> Rights {
        assert!(pages::ask_host_to_protect(self.data_addresses(run), Rights::ALL), "the host keeps a page hidden");
        Rights::READ_WRITE
    }

    /// Makes the pages of `range` fault. For writable ones that takes one exit in all, as they are only hidden and can
    /// be revealed as cheaply; others are removed.
    pub fn hide(&mut self, range: Range<u64>) {
        if pool::is_used() {
            return self.remove(range);
        }
        for (run, page) in self.pages_in(range) {
            let is_writable = matches!(page, Page::WRITABLE | Page::Released);
            if is_writable && pages::ask_host_to_protect(self.data_addresses(&run), Rights::NONE) {
                self.pages.insert(run, Page::Hidden);
            } else if page != Page::Hidden {
                self.remove(run);
            }
        }
    }

    /// Like [`Self::hide`] with no exit: the writable pages do not fault.
    pub fn release(&mut self, range: Range<u64>) {
        for (run, page) in self.pages_in(range) {
            if page == Page::WRITABLE {
                self.pages.insert(run, Page::Released);
            } else if !page.is_set_aside() {
                self.remove(run);
            }
        }
    }

    /// Gives the pages of `range` back to the host.
    pub fn remove(&mut self, range: Range<u64>) {
        for (run, page) in self.pages_in(range) {
            if page == Page::Hidden {
                self.reveal(&run);
            }
            if pool::is_used() {
                pool::protect(self.data_addresses(&run), Rights::NONE);
            } else {
                // SAFETY: the pages exist, and no reference ever points into a SIP's data.
                unsafe { pages::remove(self.data_addresses(&run)) };
                pages::refund(run.end - run.start);
            }
            self.pages.remove(run);
        }
    }

    /// The address of `length` bytes at `offset`, all of which have the `needed` rights.
    #[inline]
    fn check(&self, offset: u64, length: usize, needed: Rights) -> Result<*mut u8, Inaccessible> {
        self.pages.check(offset, length, needed)?;
        Ok(self.domain.base().wrapping_add(offset) as *mut u8)
    }

    #[inline]
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Inaccessible> {
        let from = self.check(offset, bytes.len(), Rights::READ)?;
        // SAFETY: the pages are readable, and stay so while the window is borrowed.
        unsafe { occlum_move(bytes.as_mut_ptr(), from, bytes.len()) };
        Ok(())
    }

    #[inline]
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Inaccessible> {
        let to = self.check(offset, bytes.len(), Rights::WRITE)?;
        // SAFETY: as in `read`.
        unsafe { occlum_move(to, bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn zero(&self, range: Range<u64>) -> Result<(), Inaccessible> {
        let length = range.end.saturating_sub(range.start) as usize;
        let to = self.check(range.start, length, Rights::WRITE)?;
        // SAFETY: as in `read`.
        unsafe { occlum_fill(to, 0, length) };
        Ok(())
    }

    /// Copies `range` of another window to the same place in this one.
    pub fn copy_from(&self, other: &Self, range: Range<u64>) -> Result<(), Inaccessible> {
        let length = range.end.saturating_sub(range.start) as usize;
        let from = other.check(range.start, length, Rights::READ)?;
        let to = self.check(range.start, length, Rights::WRITE)?;
        // SAFETY: as in `read`.
        unsafe { occlum_move(to, from, length) };
        Ok(())
    }

    /// Replaces the aligned word at `offset` if it holds `expected`, and returns what it held.
    pub fn compare_exchange(&self, offset: u64, expected: u32, new: u32) -> Result<u32, Inaccessible> {
        assert!(offset.is_multiple_of(4));
        let address = self.check(offset, 4, Rights::WRITE)?;
        // SAFETY: the word is aligned and writable, and an atomic may change at any time.
        let word = unsafe { AtomicU32::from_ptr(address.cast()) };
        Ok(word.compare_exchange(expected, new, Ordering::SeqCst, Ordering::SeqCst).unwrap_or_else(|old| old))
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // The pool clears a domain when it hands it out again.
        if !pool::is_used() {
            let (code, usable) = (self.domain.code_pages(), self.domain.usable());
            self.remove(usable.start..code.start);
            self.remove(code.end..usable.end);
        }
    }
}
