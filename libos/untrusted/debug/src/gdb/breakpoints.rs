//! Breakpoints in the code spaces of the program's SIPs.
//!
//! A breakpoint is a byte that is no instruction, so the thread faults before it, whether or not the CPU lets a
//! debugger trap. Guards read labels and the LibOS reads guards, so neither is ever overwritten: a breakpoint at a
//! label has its *site* after the label, and one in a guard is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::code::Code;

/// `push %es`, which 64-bit mode does not have.
const INVALID_OPCODE: u8 = 0x06;

pub struct Breakpoints {
    /// The host process's memory.
    memory: File,
    /// Where gdb wants them.
    wanted: BTreeSet<u64>,
    /// The sites in each code space, by its base. One that has been given up may have lost them.
    planted: BTreeMap<u64, BTreeSet<u64>>,
    ever_planted: BTreeSet<u64>,
}

/// The site for a breakpoint at `address`, if it can have one.
pub fn site_for(code: &Code, address: u64) -> Option<u64> {
    Some(code.past_labels(address)).filter(|&site| !code.bytes_from(site).is_empty() && !code.is_protected(site))
}

impl Breakpoints {
    pub fn new(memory: File) -> Self {
        Self { memory, wanted: BTreeSet::new(), planted: BTreeMap::new(), ever_planted: BTreeSet::new() }
    }

    pub fn add(&mut self, code: &Code, address: u64) -> bool {
        let is_possible = site_for(code, address).is_some();
        self.wanted.extend(is_possible.then_some(address));
        is_possible
    }

    pub fn remove(&mut self, address: u64) -> bool {
        self.wanted.remove(&address)
    }

    pub fn clear(&mut self) {
        self.wanted.clear();
    }

    pub fn sites(&self, code: &Code) -> BTreeSet<u64> {
        self.wanted.iter().map(|&address| code.past_labels(address)).collect()
    }

    /// The first breakpoint from `from` on whose site is `site`.
    pub fn first_with_site(&self, code: &Code, site: u64, from: u64) -> Option<u64> {
        self.wanted.range(from..).copied().find(|&address| code.past_labels(address) == site)
    }

    /// Whether an invalid instruction at `site` in this code space is a breakpoint's, which may have been removed
    /// since.
    pub fn explains_fault(&self, code: &Code, base: u64, site: u64) -> bool {
        self.planted.get(&base).is_some_and(|sites| sites.contains(&site))
            || (self.ever_planted.contains(&site) && !code.is_undefined(site))
    }

    /// Leaves exactly these sites in a code space, which has code at `ranges`. A thread of the program must be held
    /// there, which keeps it the program's.
    pub fn plant(&mut self, code: &Code, base: u64, ranges: &[Range<u64>], mut sites: BTreeSet<u64>) -> io::Result<()> {
        let has_code =
            |site: u64| ranges.iter().any(|range| range.contains(&site)) && !code.bytes_from(site).is_empty();
        sites.retain(|&site| has_code(site));
        for &site in self.planted.get(&base).into_iter().flat_map(|old| old.difference(&sites)) {
            // The base may have passed to a process that lacks the object.
            if has_code(site) {
                self.memory.write_all_at(&code.bytes_from(site)[..1], base + site)?;
            }
        }
        for &site in &sites {
            self.memory.write_all_at(&[INVALID_OPCODE], base + site)?;
        }
        self.ever_planted.extend(&sites);
        self.planted.insert(base, sites);
        Ok(())
    }
}
