//! The host's mappings of the enclave. An access needs their consent as well as the EPCM's.
//!
//! The driver lets a page that was added before `EINIT` be mapped with no more than its own rights. Everywhere else a
//! fault makes it add a page, which may get any rights later.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use rangemap::RangeMap;

use super::{Driver, Problem};
use crate::load::{Blueprint, PageKind};

/// Linux never merges a device's mappings, and by default allows a process 65,530. Once `mprotect` has left this many
/// more than the rights call for, the enclave is mapped afresh, at the price of one fault for each page in use.
const MAX_NEEDLESS_SPLITS: usize = 16384;
/// With this many runs of equal rights, none is split any more. The LibOS then takes the rights away in the EPCM.
const MAX_RUNS: usize = 32768;

/// Ranges are offsets from the enclave's base. Both maps cover the whole enclave.
pub struct Mapping {
    driver: &'static dyn Driver,
    base: u64,
    size: u64,
    has_dynamic_pages: bool,
    limits: RangeMap<u64, Rights>,
    rights: RangeMap<u64, Rights>,
    /// Where one of the kernel's mappings ends and the next begins.
    splits: BTreeSet<u64>,
}

impl Mapping {
    /// Maps an initialised enclave with all the rights that the driver allows.
    pub fn new(driver: &'static dyn Driver, base: u64, blueprint: &Blueprint) -> Result<Self, Problem> {
        let mut limits = RangeMap::new();
        limits.insert(0..blueprint.size, if blueprint.dynamic_pages { Rights::ALL } else { Rights::NONE });
        for pages in &blueprint.pages {
            let rights = match pages.kind {
                PageKind::Regular(rights) => rights,
                PageKind::Tcs => Rights::READ_WRITE,
            };
            limits.insert(pages.offset..pages.offset + pages.size, rights);
        }
        let rights = limits.clone();
        let (size, has_dynamic_pages) = (blueprint.size, blueprint.dynamic_pages);
        let mut mapping = Self { driver, base, size, has_dynamic_pages, limits, rights, splits: BTreeSet::new() };
        mapping.map(0..size).map_err(explain)?;
        Ok(mapping)
    }

    fn addresses(&self, pages: &Range<u64>) -> Range<u64> {
        self.base + pages.start..self.base + pages.end
    }

    /// Other threads can stay in the enclave meanwhile: each `mmap` replaces the old mappings at once.
    fn map(&mut self, pages: Range<u64>) -> io::Result<()> {
        for (run, &rights) in self.rights.overlapping(&pages) {
            let run = run.start.max(pages.start)..run.end.min(pages.end);
            // SAFETY: the addresses are the enclave's.
            unsafe { self.driver.mmap(self.addresses(&run), rights, libc::MAP_SHARED | libc::MAP_FIXED) }?;
            self.splits.extend([run.start, run.end]);
        }
        Ok(())
    }

    fn drop_needless_splits(&mut self) -> io::Result<()> {
        if self.splits.len() > self.rights.len() + MAX_NEEDLESS_SPLITS {
            self.splits.clear();
            self.map(0..self.size)?;
        }
        Ok(())
    }

    /// Empties the page tables of `pages`, which keep their rights.
    pub fn renew(&mut self, pages: Range<u64>) -> io::Result<()> {
        self.drop_needless_splits()?;
        self.map(pages)
    }

    pub fn rights_at(&self, offset: u64) -> Rights {
        self.rights.get(&offset).copied().unwrap_or(Rights::NONE)
    }

    /// Gives `pages` as many of `rights` as each may have.
    pub fn protect(&mut self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        if pages.is_empty() || pages.end > self.size || !(pages.start | pages.end).is_multiple_of(PAGE) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let is_within = |(run, _): (&Range<u64>, _)| run.start < pages.start && pages.end < run.end;
        let splits_a_run = self.rights.get_key_value(&pages.start).is_some_and(is_within);
        if self.has_dynamic_pages && splits_a_run && self.rights.len() >= MAX_RUNS {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        self.drop_needless_splits()?;
        for (run, &limit) in self.limits.overlapping(&pages) {
            let run = run.start.max(pages.start)..run.end.min(pages.end);
            // SAFETY: the addresses are the enclave's.
            unsafe { self.driver.mprotect(self.addresses(&run), rights & limit) }?;
            self.splits.extend([run.start, run.end]);
            self.rights.insert(run, rights & limit);
        }
        Ok(())
    }
}

fn explain(error: io::Error) -> Problem {
    let fix = match error.raw_os_error() {
        Some(libc::EPERM) => return Problem::noexec(),
        Some(libc::EACCES) => {
            "do not run under `setarch -X`, and let SELinux or AppArmor allow executable mappings of the device"
        }
        _ => "lift `ulimit -v`, and raise the sysctl vm.max_map_count",
    };
    Problem::new(format!("the enclave cannot be mapped: {error}"), fix)
}
