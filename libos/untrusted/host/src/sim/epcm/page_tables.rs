//! The real mappings behind the simulated pages. Ranges are offsets from the enclave's base.
//!
//! Linux needs a mapping for each run of pages with equal rights, and allows a process `vm.max_map_count` of them. SGX
//! has no such limit. So the mappings of windows are only a cache: when there are too many, some are evicted, and the
//! next access brings each back.

use std::ops::Range;
use std::{fs, io};

use occlum_abi::PAGE;
use occlum_abi::layout::WINDOWS;
use occlum_abi::sgx::Rights;
use rangemap::RangeMap;

const DEFAULT_MAX_MAP_COUNT: usize = 65530;
/// How many runs are evicted at a time.
const EVICTED: usize = 256;

pub struct PageTables {
    base: u64,
    /// The runs that allow anything.
    runs: RangeMap<u64, Rights>,
    max_runs: usize,
    /// Evictions go round the windows, and the next starts here.
    hand: u64,
}

impl PageTables {
    pub fn new(base: u64) -> Self {
        let allowed = fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok());
        // A run and the gap after it take two mappings, and an eighth are left to the rest of the process.
        let max_runs = allowed.unwrap_or(DEFAULT_MAX_MAP_COUNT) / 16 * 7;
        Self { base, runs: RangeMap::new(), max_runs, hand: WINDOWS }
    }

    /// Linux joins two anonymous mappings only if they descend from one that had been written to. So this writes to
    /// the reservation while it is whole, and eviction can then join whatever is split off it.
    pub fn allow_joining(&mut self) -> io::Result<()> {
        self.set(0..PAGE, Rights::READ_WRITE)?;
        // SAFETY: the page is writable now, and nothing uses it yet.
        unsafe { (self.base as *mut u8).write_volatile(0) };
        self.set(0..PAGE, Rights::NONE)
    }

    pub fn rights_at(&self, offset: u64) -> Rights {
        self.runs.get(&offset).copied().unwrap_or(Rights::NONE)
    }

    pub fn set(&mut self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        if self.runs.len() >= self.max_runs {
            self.evict()?;
        }
        loop {
            match self.protect(pages.clone(), rights) {
                // The rest of the process has more mappings than its share.
                Err(error) if error.raw_os_error() == Some(libc::ENOMEM) && self.evict()? => {}
                result => return result,
            }
        }
    }

    /// Returns whether there was anything to evict.
    fn evict(&mut self) -> io::Result<bool> {
        let span_from = |start| {
            let mut runs = self.runs.overlapping(start..u64::MAX).take(EVICTED).map(|(run, _)| run);
            runs.next().map(|first| first.start..runs.last().unwrap_or(first).end)
        };
        let Some(span) = span_from(self.hand).or_else(|| span_from(WINDOWS)) else { return Ok(false) };
        self.hand = span.end;
        self.protect(span, Rights::NONE).and(Ok(true))
    }

    fn protect(&mut self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        let (address, size) = ((self.base + pages.start) as *mut libc::c_void, (pages.end - pages.start) as usize);
        // SAFETY: the pages are the enclave's, to which no reference points.
        if unsafe { libc::mprotect(address, size, rights.bits() as libc::c_int) } != 0 {
            return Err(io::Error::last_os_error());
        }
        if rights == Rights::NONE {
            self.runs.remove(pages);
        } else {
            self.runs.insert(pages, rights);
        }
        Ok(())
    }
}
