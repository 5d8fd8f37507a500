//! The enclave's requests to change its pages. Under [protection keys](keys) it must never execute `wrpkru`, so no page
//! is both writable and executable in the host's page tables, and none becomes executable before it has been searched.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use memchr::memmem;
use occlum_abi::layout::{CODE_SPACES, CODE_SPACES_END, HEAP};
use occlum_abi::sgx::Rights;
use occlum_abi::{PAGE, inspector};
use rangemap::RangeSet;
use sgx_isa::Sigstruct;

use super::keys::{self, PKRU_STATE};
use super::rule::{BrokenRule, require};
use crate::backend::{Backend, Entry, Exit, Fault};
use crate::load::{Blueprint, PageKind};
use crate::tick;

/// How far the instruction can reach into a neighbouring page.
const OVERHANG: u64 = 2;

/// Ranges are offsets from the enclave's base.
pub struct Warden {
    backend: &'static dyn Backend,
    /// The added pages that may be executed. There is no such list without keys.
    sealed: Option<Mutex<RangeSet<u64>>>,
}

/// The runs of initial pages that can be executed, in order, once they are found harmless.
fn check_image(blueprint: &Blueprint) -> Result<RangeSet<u64>, BrokenRule> {
    let is_code = |kind| matches!(kind, PageKind::Regular(rights) if rights.contains(Rights::EXECUTE));
    let mut code: Vec<_> = blueprint.pages.iter().filter(|pages| is_code(pages.kind)).collect();
    code.sort_by_key(|pages| pages.offset);
    let has_wrpkru = |bytes: &[u8]| memmem::find(bytes, &inspector::wrpkru()).is_some();
    let is_across = code.array_windows().any(|[first, second]| {
        let tail = first.contents.get((first.size - OVERHANG) as usize..).unwrap_or_default();
        let head = &second.contents[..second.contents.len().min(OVERHANG as usize)];
        first.offset + first.size == second.offset && has_wrpkru(&[tail, head].concat())
    });
    require(!is_across && !code.iter().any(|pages| has_wrpkru(&pages.contents)), "its image holds wrpkru")?;
    Ok(code.iter().map(|pages| pages.offset..pages.offset + pages.size).collect())
}

impl Warden {
    /// Must come before the enclave is entered.
    pub fn new(backend: &'static dyn Backend, blueprint: &Blueprint, signature: &Sigstruct) -> io::Result<Self> {
        if keys::are_on() {
            let allowed_state = blueprint.attributes.xfrm | signature.attributes.xfrm | !signature.attributemask[1];
            require(allowed_state & PKRU_STATE == 0, "its signature lets xrstor load the protection keys")?;
            let code = check_image(blueprint)?;
            code.gaps(&(0..blueprint.size)).try_for_each(|data| backend.protect(data, Rights::READ_WRITE))?;
            code.into_iter().try_for_each(|code| backend.protect(code, Rights::READ_EXECUTE))?;
        }
        Ok(Self { backend, sealed: keys::are_on().then(Mutex::default) })
    }

    fn sealed(&self) -> Option<MutexGuard<'_, RangeSet<u64>>> {
        self.sealed.as_ref().map(|sealed| sealed.lock().expect("a panic ends the process"))
    }

    fn check(&self, pages: &Range<u64>) -> Result<(), BrokenRule> {
        require(!pages.is_empty(), "it named an impossible range of pages")?;
        require(pages.start >= HEAP, "it asked to change a page of its image, of a virtual CPU or of the inspector")
    }

    pub fn restrict(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.check(&pages)?;
        self.backend.restrict(pages, rights)
    }

    /// A page that is trimmed can be added again with other contents, so it is no longer sealed.
    pub fn trim(&self, pages: Range<u64>) -> io::Result<()> {
        self.check(&pages)?;
        // The lock is kept to the end, so that nothing is sealed in between.
        let mut sealed = (pages.end > CODE_SPACES).then(|| self.sealed()).flatten();
        if let Some(sealed) = sealed.as_mut().filter(|sealed| sealed.overlaps(&pages)) {
            self.backend.protect(pages.clone(), Rights::READ_WRITE)?;
            sealed.remove(pages.clone());
        }
        self.backend.trim(pages)
    }

    pub fn remove(&self, pages: Range<u64>) -> io::Result<()> {
        self.check(&pages)?;
        self.backend.remove(pages)
    }

    pub fn protect(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        let Some(sealed) = self.sealed() else { return self.backend.protect(pages, rights) };
        self.check(&pages)?;
        require(!sealed.overlaps(&pages), "it asked for other rights to sealed code")?;
        self.backend.protect(pages, rights & Rights::READ_WRITE)
    }

    pub fn seal(&self, pages: Range<u64>) -> io::Result<()> {
        let Some(mut sealed) = self.sealed() else { return Ok(()) };
        let is_aligned = (pages.start | pages.end).is_multiple_of(PAGE);
        let is_code =
            is_aligned && CODE_SPACES <= pages.start && pages.start < pages.end && pages.end <= CODE_SPACES_END;
        require(is_code, "it asked to seal what is not in a code space")?;
        require(!sealed.overlaps(&pages), "it asked to seal code twice")?;
        self.backend.protect(pages.clone(), Rights::READ)?;
        let overhang = |neighbour| if sealed.contains(&neighbour) { OVERHANG } else { 0 };
        self.inspect(pages.start - overhang(pages.start - 1)..pages.end + overhang(pages.end))?;
        self.backend.protect(pages.clone(), Rights::READ_EXECUTE)?;
        sealed.insert(pages);
        Ok(())
    }

    fn inspect(&self, bytes: Range<u64>) -> io::Result<()> {
        let mut entry = Entry::Enter([bytes.start, bytes.end, 0, 0, 0]);
        loop {
            match self.backend.enter(inspector::CPU, entry)? {
                Exit::Left([found, ..]) => return Ok(require(found == 0, "the code that it has loaded holds wrpkru")?),
                Exit::Faulted(_) => return Err(BrokenRule("it asked to seal pages that cannot be read").into()),
                Exit::Interrupted => tick::note_missed(),
            }
            entry = Entry::Resume;
        }
    }

    /// Any other exception is the enclave's own business.
    pub fn judge(&self, fault: Fault) -> Result<(), BrokenRule> {
        if !fault.is_page_fault() {
            return Ok(());
        }
        require(fault.error_code & Fault::REFUSED_BY_KEY == 0, "it touched memory that is the host's")?;
        let offset = fault.address.wrapping_sub(self.backend.addresses().start);
        let is_sealed = || self.sealed().is_some_and(|sealed| sealed.contains(&offset));
        require(fault.needed_rights() != Rights::WRITE || !is_sealed(), "it wrote to sealed code")
    }
}
