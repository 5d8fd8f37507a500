//! A domain's data pages, and access to them on a SIP's behalf.
//!
//! The page map is the enclave's own record of which pages exist and with what rights. Every access is checked against
//! it first, so the LibOS never faults on a SIP's pointer, and no offset reaches outside the domain. In the
//! fixed pool every page exists all along, and the map says which of them the SIP is meant to have.
//!
//! Linux's driver keeps a little protected memory for good for each page that it adds. So a page that must go is
//! usually *parked*: it leaves the page map and loses all its rights, and is used again when its address next needs a
//! page.

mod copying;
mod promise;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;

pub use copying::Side;
use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
pub use promise::Promise;
use rangemap::RangeMap;

use crate::page_map::PageMap;
use crate::pages::{self, OutOfMemory};
use crate::sharing::{Extent, Links};
use crate::{Code, Domain, backend};

/// The most bytes whose pages change at one go. A change to a single run of no more than this never gives way.
pub const STEP: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    /// The runtime page, or code in the pool. These belong to the [`Domain`].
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

/// What a parked page holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parked {
    Anything,
    /// It was zeroed first. Its SIP may have written to it even so, and so no other may get it as it is.
    Zeros,
    /// It has never had any rights.
    Nothing,
}

/// The first offset of an access whose page is absent or lacks the rights.
#[derive(Clone, Copy, Debug)]
pub struct Inaccessible(pub u64);

pub struct Window {
    domain: Arc<Domain>,
    pages: PageMap,
    parked: RangeMap<u64, Parked>,
    links: Links,
    promise: Option<Arc<Promise>>,
    /// Called between the steps of a long change.
    give_way: fn(),
}

/// The first run of `map` in `range`, cut down to that and to a [`STEP`].
fn first_step<T: Copy + Eq>(map: &RangeMap<u64, T>, range: Range<u64>) -> Option<(Range<u64>, T)> {
    let (run, &value) = if range.is_empty() { None } else { map.overlapping(&range).next() }?;
    let start = run.start.max(range.start);
    Some((start..run.end.min(range.end).min(start + STEP), value))
}

impl Window {
    /// A new domain with no data pages. The first arguments are those of
    /// [`Guards::new_domain`](backend::Guards::new_domain).
    pub fn new(code: &Code, data_start: u64, give_way: fn()) -> Result<Self, OutOfMemory> {
        let domain = backend::guards().new_domain(code, data_start)?;
        let pages = PageMap::with_fixed([domain.fixed_pages()]);
        let links = Links::new(domain.base());
        Ok(Self { domain: Arc::new(domain), pages, parked: RangeMap::new(), links, promise: None, give_way })
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    pub fn pages(&self) -> &RangeMap<u64, Page> {
        &self.pages
    }

    pub fn parked(&self) -> &RangeMap<u64, Parked> {
        &self.parked
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn links_mut(&mut self) -> &mut Links {
        &mut self.links
    }

    /// Makes `range` stand for the pages of `extent` from `start` on. It must have no page but parked ones.
    pub fn link(&mut self, range: Range<u64>, extent: Arc<Extent>, start: u64, rights: Rights) {
        assert!(
            self.domain.placement().is_none()
                && !self.data_addresses(&range).is_empty()
                && !self.pages.overlaps(&range)
        );
        self.links.insert(range, extent, start, rights);
    }

    /// Bytes in all the window's pages, the parked ones included.
    pub fn size(&self) -> u64 {
        let runs = self.pages.iter().map(|(run, _)| run).chain(self.parked.iter().map(|(run, _)| run));
        runs.map(|run| run.end - run.start).sum::<u64>() + self.links.size()
    }

    /// The parts of `range` that have pages.
    pub fn pages_in(&self, range: Range<u64>) -> Vec<(Range<u64>, Page)> {
        let clip = |(run, &page): (&Range<u64>, &Page)| (run.start.max(range.start)..run.end.min(range.end), page);
        if range.is_empty() { Vec::new() } else { self.pages.overlapping(&range).map(clip).collect() }
    }

    /// The addresses of `range`, which must be whole pages that can hold data.
    fn data_addresses(&self, range: &Range<u64>) -> Range<u64> {
        let usable = self.domain.usable();
        assert!(range.start.is_multiple_of(PAGE) && range.end.is_multiple_of(PAGE));
        assert!(usable.start <= range.start && range.start <= range.end && range.end <= usable.end);
        self.domain.base() + range.start..self.domain.base() + range.end
    }

    /// Calls `change` with each step that `first` finds in what is left of `range`.
    fn in_steps<T>(
        &mut self,
        range: Range<u64>,
        first: impl Fn(&Self, Range<u64>) -> Option<(Range<u64>, T)>,
        mut change: impl FnMut(&mut Self, Range<u64>, T),
    ) {
        let mut next = range.start;
        while let Some((step, found)) = first(self, next..range.end) {
            if next != range.start {
                (self.give_way)();
            }
            next = step.end;
            change(self, step, found);
        }
    }

    fn change_pages(&mut self, range: Range<u64>, change: impl FnMut(&mut Self, Range<u64>, Page)) {
        if self.is_promised(&range) {
            self.withdraw_promise();
        }
        self.in_steps(range, |window, rest| first_step(&window.pages, rest), change);
    }

    fn change_parked(&mut self, range: Range<u64>, change: impl FnMut(&mut Self, Range<u64>, Parked)) {
        self.in_steps(range, |window, rest| first_step(&window.parked, rest), change);
    }

    /// Gives each step of `range` that is not in the page map to `add`, with its entry among the parked pages if it has
    /// one, until that fails.
    fn fill_gaps(
        &mut self,
        range: Range<u64>,
        mut add: impl FnMut(&mut Self, Range<u64>, Option<Parked>) -> Result<(), OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        let result = Cell::new(Ok(()));
        let first = |window: &Self, rest: Range<u64>| {
            let gap = if rest.is_empty() || result.get().is_err() { None } else { window.pages.gaps(&rest).next() }?;
            let step = gap.start..gap.end.min(gap.start + STEP);
            Some(match first_step(&window.parked, step.clone()) {
                Some((run, parked)) if run.start == step.start => (run, Some(parked)),
                later => (step.start..later.map_or(step.end, |(run, _)| run.start), None),
            })
        };
        self.in_steps(range, first, |window, step, parked| result.set(add(window, step, parked)));
        result.get()
    }

    /// Adds writable pages of zeros wherever `range` has none. A running thread could see a parked page that was not
    /// zeroed before it is.
    pub fn add_zeroed(&mut self, range: Range<u64>) -> Result<(), OutOfMemory> {
        self.fill_gaps(range, |window, gap, parked| {
            if let Some(parked) = parked {
                window.unpark(gap.clone());
                if parked == Parked::Anything {
                    window.zero(gap).expect("the pages are writable");
                }
                return Ok(());
            }
            // SAFETY: these pages are neither in the page map nor parked, and so do not exist.
            unsafe { pages::add_zeroed(window.data_addresses(&gap)) }?;
            window.pages.insert(gap, Page::WRITABLE);
            Ok(())
        })
    }

    /// Adds `Constant` or `Data` pages from `offset` on, where there are none, holding `bytes` and then zeros. A
    /// running thread could see a parked page before it is filled, and write to it. So none becomes `Constant`.
    pub fn add_filled(&mut self, offset: u64, bytes: &[u8], page: Page) -> Result<(), OutOfMemory> {
        assert!(matches!(page, Page::Constant | Page::Data(Rights::NONE | Rights::READ | Rights::READ_WRITE)));
        let range = offset..offset + (bytes.len() as u64).next_multiple_of(PAGE);
        // Pages that exist all along can be filled again, whatever the page map says of them.
        if !backend::pages().can_give_back() && !range.is_empty() {
            self.pages.remove(range.clone());
        }
        assert!(range.is_empty() || !self.pages.overlaps(&range));
        if page == Page::Constant && !range.is_empty() {
            self.remove(range.clone());
        }
        self.fill_gaps(range, |window, gap, parked| {
            let bytes = &bytes[(gap.start - offset) as usize..bytes.len().min((gap.end - offset) as usize)];
            if parked.is_none() {
                return window.add_copies(gap.start, bytes, page);
            }
            window.unpark(gap.clone());
            let written = window.write(gap.start, bytes);
            written.and(window.zero(gap.start + bytes.len() as u64..gap.end)).expect("the pages are writable");
            window.set_rights(gap.clone(), page.rights());
            window.pages.insert(gap, page);
            Ok(())
        })
    }

    /// For pages that are neither in the page map nor parked.
    fn add_copies(&mut self, offset: u64, bytes: &[u8], page: Page) -> Result<(), OutOfMemory> {
        let range = offset..offset + (bytes.len() as u64).next_multiple_of(PAGE);
        // SAFETY: these pages do not exist, and none of the rights is to execute.
        unsafe { pages::add_filled(self.data_addresses(&range).start, bytes, page.rights()) }?;
        self.pages.insert(range, page);
        Ok(())
    }

    /// Gives `rights` to the pages in the page map at `range`, those set aside included. They never include execution.
    pub fn set_rights(&mut self, range: Range<u64>, rights: Rights) {
        assert!(matches!(rights, Rights::NONE | Rights::READ | Rights::READ_WRITE));
        let is_as_promised = || self.pages.overlapping(&range).all(|(_, page)| *page == Page::WRITABLE);
        if rights == Rights::READ_WRITE && self.is_promised(&range) && is_as_promised() {
            return;
        }
        self.change_pages(range, |window, run, page| {
            if page.is_set_aside() || page.rights() != rights {
                window.change_rights(&run, page, rights);
                window.pages.insert(run, Page::Data(rights));
            }
        });
    }

    /// The caller then records the change.
    fn change_rights(&mut self, run: &Range<u64>, page: Page, rights: Rights) {
        let addresses = self.data_addresses(run);
        if page == Page::Hidden {
            self.reveal(run);
        }
        let old = if page.is_set_aside() { Rights::READ_WRITE } else { page.rights() };
        // SAFETY: the pages exist and hold data, and each of the three sets of rights contains the last.
        unsafe { backend::pages().change_rights(addresses, old, rights) };
    }

    fn set_hidden(&self, run: &Range<u64>, is_hidden: bool) -> bool {
        // SAFETY: the pages hold data.
        unsafe { backend::pages().set_hidden(self.data_addresses(run), is_hidden) }
    }

    /// A host that is short of mappings refuses to split one. The hidden pages around `run` are then parked instead.
    fn reveal(&mut self, run: &Range<u64>) {
        if self.set_hidden(run, false) {
            return;
        }
        let whole = self.pages.get_key_value(&run.start).expect("the pages are hidden").0.clone();
        assert!(self.set_hidden(&whole, false), "the host keeps a page hidden");
        for side in [whole.start..run.start, run.end..whole.end].into_iter().filter(|side| !side.is_empty()) {
            self.park_run(side, Page::Released, Parked::Anything);
        }
    }

    /// Makes the pages of `range` fault. For writable ones that takes one exit for each step, as they are only hidden
    /// and can be revealed as cheaply; others are parked.
    pub fn hide(&mut self, range: Range<u64>) {
        if !backend::pages().has_demand_paging() {
            return self.remove(range);
        }
        self.change_pages(range, |window, run, page| {
            let is_writable = matches!(page, Page::WRITABLE | Page::Released);
            if is_writable && window.set_hidden(&run, true) {
                window.pages.insert(run, Page::Hidden);
            } else if page != Page::Hidden {
                window.park(run);
            }
        });
    }

    /// Like [`Self::hide`] with no exit: the writable pages do not fault.
    pub fn release(&mut self, range: Range<u64>) {
        self.change_pages(range, |window, run, page| {
            if page == Page::WRITABLE {
                window.pages.insert(run, Page::Released);
            } else if !page.is_set_aside() {
                window.park(run);
            }
        });
    }

    /// Makes `range` behave as if it had no pages, whatever the host does.
    pub fn park(&mut self, range: Range<u64>) {
        if !backend::pages().has_demand_paging() {
            return self.remove(range);
        }
        self.change_pages(range, |window, run, page| window.park_run(run, page, Parked::Anything));
    }

    /// The same for a range that is to read as zeros. Its writable pages are zeroed first, and so can come back while
    /// other threads run.
    pub fn park_zeroed(&mut self, range: Range<u64>) {
        if !backend::pages().has_demand_paging() {
            return self.remove(range);
        }
        self.change_pages(range, |window, run, mut page| {
            if page.is_set_aside() {
                window.set_rights(run.clone(), Rights::READ_WRITE);
                page = Page::WRITABLE;
            }
            let holds = window.zero(run.clone()).map_or(Parked::Anything, |()| Parked::Zeros);
            window.park_run(run, page, holds);
        });
    }

    /// Accepts and parks the page at `offset`, which the window lacks. The driver adds one for any access that faults.
    pub fn park_new(&mut self, offset: u64) -> Result<(), OutOfMemory> {
        assert!(
            backend::pages().has_demand_paging()
                && !self.pages.contains_key(&offset)
                && !self.parked.contains_key(&offset)
        );
        self.add_copies(offset, &[0], Page::Data(Rights::NONE))?;
        self.park_run(offset..offset + PAGE, Page::Data(Rights::NONE), Parked::Nothing);
        Ok(())
    }

    fn park_run(&mut self, run: Range<u64>, page: Page, holds: Parked) {
        self.change_rights(&run, page, Rights::NONE);
        self.pages.remove(run.clone());
        self.parked.insert(run, holds);
    }

    /// Makes the parked pages of `range` writable, with whatever they hold.
    pub fn unpark(&mut self, range: Range<u64>) {
        self.change_parked(range, |window, run, _| {
            window.change_rights(&run, Page::Data(Rights::NONE), Rights::READ_WRITE);
            window.parked.remove(run.clone());
            window.pages.insert(run, Page::WRITABLE);
        });
    }

    /// Gives the pages of `range` back to the host, the parked ones included.
    pub fn remove(&mut self, range: Range<u64>) {
        self.change_pages(range.clone(), |window, run, page| {
            if page == Page::Hidden {
                window.reveal(&run);
            }
            window.remove_run(&run);
            window.pages.remove(run);
        });
        self.change_parked(range, |window, run, _| {
            window.remove_run(&run);
            window.parked.remove(run);
        });
    }

    /// The caller then records the change.
    fn remove_run(&self, run: &Range<u64>) {
        // SAFETY: the pages exist, and no reference ever points into a SIP's data.
        unsafe { pages::remove(self.data_addresses(run)) };
    }

    /// Removes all the data pages, as dropping the window would without giving way.
    pub fn clear(&mut self) {
        // The pool clears a domain when it hands it out again.
        if backend::pages().can_give_back() {
            self.remove(self.domain.usable());
            self.links.clear();
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.give_way = || ();
        self.clear();
    }
}
