//! The program and its shared objects: their regions, and the code space that holds their code.
//!
//! A SIP can read and run all that is in its code space, and all the SIPs of a program start in the same one. So only
//! *public* objects go there. Before a SIP loads any other, it moves to a space that no other SIP uses.
//!
//! A window keeps its `Constant` pages for the next SIP. That is right because an address stands for the same object in
//! all the SIPs of the program's own space. Those that a window gets in any other space go before it changes spaces.

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::code::{CODE_OFFSETS, Missing};
use occlum_platform::{Page, ResumePoint, Window};

use super::{Cause, Mappings};
use crate::account::Account;
use crate::base::*;
use crate::loader::{Opened, SharedCode};
use crate::mm::region::{Kind, Region};
use crate::mm::{LoadedObject, page_down, steps};

/// About what the LibOS holds for a shared object that is loaded, beside its hashes.
const OBJECT_BYTES: u64 = 2 << 10;

static IS_ALL_PRIVATE: AtomicBool = AtomicBool::new(false);

/// Gives each address space from now on a code space of its own, in which a debugger can set breakpoints.
pub fn keep_code_private() {
    IS_ALL_PRIVATE.store(true, Relaxed);
}

/// A debugger puts the file's bytes back after a breakpoint, so under one no jump leads to a stub.
pub fn may_patch_code() -> bool {
    !IS_ALL_PRIVATE.load(Relaxed)
}

impl Mappings {
    /// Adds the regions of `loaded`, where there are none. Any page there is `Constant` or holds zeros.
    pub(super) fn add_segments(&mut self, loaded: &Arc<LoadedObject>) -> Result<()> {
        for (range, rights) in loaded.segments() {
            let region = Region::new(rights, Kind::Segment(loaded.clone()));
            self.window.note_mapped(&range, true);
            self.regions.insert(range.clone(), region.clone());
            self.reset_pages(range, &region)?;
        }
        Ok(())
    }

    /// Makes `range`, which lies in `region`, read as that starts. Each page there is `Constant` or holds zeros.
    pub(super) fn reset_pages(&mut self, range: Range<u64>, region: &Region) -> Result<()> {
        for (run, page) in self.window.pages_in(range) {
            match (&region.kind, page) {
                (Kind::Segment(_), Page::Constant) if region.rights.contains(Rights::READ) && !region.is_writable() => {
                }
                _ if page == Page::Constant || region.hole().is_some() => self.window.remove(run),
                (Kind::Segment(loaded), _) if region.is_writable() => loaded.restore(&self.window, run)?,
                _ if region.is_anonymous() && region.is_writable() => {}
                _ => self.drop_pages(run, Window::park_zeroed),
            }
        }
        Ok(())
    }

    /// Maps a shared object, or resets its data if it is mapped already.
    pub fn map_object(&mut self, opened: Opened, is_public: bool, account: &Arc<Account>) -> Result<Arc<LoadedObject>> {
        if !opened.object.is_movable() || opened.object.interpreter.is_some() {
            return Err(ENOEXEC.because("the file is a program, and not a shared object"));
        }
        self.require_room_for_regions(account)?;
        let charge = account.charge((OBJECT_BYTES + opened.file.size() / 512) as usize)?;
        let bias = self.place(&opened, is_public)?;
        let loaded = LoadedObject::new(opened, bias, Some(charge));

        let is_again = loaded.segments().any(|(range, _)| self.code_at(range.start).is_some());
        if !is_again && loaded.segments().any(|(range, _)| self.regions.overlaps(&range)) {
            return Err(ENOMEM.because("the process has mapped something else at the object's place"));
        }
        let _pause = is_again.then(|| self.threads.pause());
        for (range, rights) in loaded.segments() {
            if is_again {
                self.unmap(range.clone());
            }
            if rights == Rights::READ_WRITE {
                self.window.set_rights(range.clone(), rights);
                self.zero(range.clone());
            }
            self.stale.remove(range.clone());
            self.checked.remove(range);
        }
        self.add_segments(&loaded).inspect_err(|_| loaded.segments().for_each(|(range, _)| self.unmap(range)))?;
        Ok(loaded)
    }

    /// Returns the object's bias.
    fn place(&mut self, opened: &Opened, is_public: bool) -> Result<u64> {
        let try_place = |code: &Arc<SharedCode>| code.place(opened.id(), &opened.object);
        if is_public && let Some(bias) = try_place(self.code()?) {
            return Ok(bias);
        }
        // If other SIPs have filled the space, that also makes room.
        if !self.has_private_code() {
            self.move_to_private_code()?;
        }
        try_place(self.code()?).ok_or(ENOMEM.because("the program and its shared objects would span over 1.5 GiB"))
    }

    fn code(&self) -> Result<&Arc<SharedCode>> {
        self.code.as_ref().ok_or(ENOEXEC.because("with MPX guards there are no shared objects"))
    }

    /// Only `fork` adds a user, under the lock that the caller has.
    fn has_private_code(&self) -> bool {
        self.code.as_ref().is_some_and(|code| Arc::strong_count(code) == 1)
    }

    /// Starts a new address space in `code`.
    pub(super) fn adopt_code(&mut self, code: Arc<SharedCode>) -> Result<()> {
        self.window.use_code(&code);
        self.code = Some(code);
        if IS_ALL_PRIVATE.load(Relaxed) { self.move_to_private_code() } else { Ok(()) }
    }

    fn move_to_private_code(&mut self) -> Result<()> {
        let ends = self.objects().into_iter().map(|loaded| loaded.end() + PAGE);
        let end = ends.fold(self.window.program().objects_start(), u64::max);
        let own = self.code()?.copy(|offset| self.code_at(offset).is_some(), end)?;
        // A thread that is in the old space would not find the new object, or find another in its place.
        let _pause = self.threads.pause();
        self.window.use_code(&own);
        self.code = Some(own);
        Ok(())
    }

    /// The object whose code is at `address`.
    fn code_at(&self, address: u64) -> Option<&Arc<LoadedObject>> {
        match self.regions.get(&address).filter(|region| region.is_code())? {
            Region { kind: Kind::Segment(loaded), .. } => Some(loaded),
            _ => None,
        }
    }

    pub(super) fn has_code_in(&self, range: &Range<u64>) -> bool {
        range.start < CODE_OFFSETS.end && self.regions.overlapping(range).any(|(_, region)| region.is_code())
    }

    /// In the order of their addresses, so the program is first.
    pub fn objects(&self) -> Vec<Arc<LoadedObject>> {
        self.regions.iter().filter_map(|(range, _)| self.code_at(range.start).cloned()).collect()
    }

    /// Loads the chunk of code at `address`.
    pub fn load_code(&self, address: u64) -> core::result::Result<(), Cause> {
        let page = page_down(address);
        self.load_code_in(page..page + PAGE).map_err(Cause::of)
    }

    /// `pages` start in an object's code.
    fn load_code_in(&self, pages: Range<u64>) -> Result<()> {
        let loaded = self.code_at(pages.start).ok_or(EFAULT.because("the process has no code there"))?;
        self.code.iter().try_for_each(|code| code.space().load(loaded.whole_chunks(&pages), &*loaded.file))
    }

    pub fn load_all_code(&self) -> Result<()> {
        let code = self.regions.iter().filter(|(_, region)| region.is_code());
        code.flat_map(|(range, _)| steps(range.clone())).try_for_each(|step| self.load_code_in(step))
    }

    /// The label at `address`, if the SIP has one there.
    pub fn label(&self, address: u64) -> Result<Option<ResumePoint>> {
        loop {
            match self.window.domain().label(address) {
                Ok(label) => return Ok(label),
                Err(Missing(offset)) if self.code_at(offset).is_none() => return Ok(None),
                Err(Missing(offset)) => self.load_code_in(page_down(offset)..page_down(offset) + PAGE)?,
            }
        }
    }

    /// The address of its code space, and this SIP's share of the bytes there.
    pub fn code_space(&self) -> Option<(u64, u64)> {
        let code = self.code.as_ref()?;
        let users = Arc::strong_count(code) - usize::from(self.window.program().shares(code));
        Some((code.space().base(), page_down(code.space().size() / users as u64)))
    }

    /// See [`Self::count_stray_page`].
    pub fn remove_stray_code_page(&self, address: u64) -> core::result::Result<(), Cause> {
        Ok(self.code.iter().try_for_each(|code| code.space().remove_stray_page(address))?)
    }
}
