//! The process's mappings of the device, by address. As in Linux, two of them are never merged.

use std::io;
use std::ops::Range;

use libc::{EACCES, EINVAL, ENOMEM};
use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_host::backend::Backend;
use occlum_host::sim::Simulator;
use rangemap::{RangeMap, RangeSet};

use super::build::Enclave;
use super::require;

/// Linux's default `vm.max_map_count`.
pub const MAX_MAPPINGS: usize = 65530;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Mapping {
    rights: Rights,
    /// Keeps neighbours apart.
    serial: u64,
}

#[derive(Default)]
pub struct Mappings {
    all: RangeMap<u64, Mapping>,
    made: u64,
    /// Pages that are gone, and at which the page tables still point. Only a new mapping makes them usable again.
    pub dangling: RangeSet<u64>,
}

fn clip(range: &Range<u64>, to: &Range<u64>) -> Range<u64> {
    range.start.max(to.start)..range.end.min(to.end)
}

impl Mappings {
    /// The driver's `sgx_encl_may_map`.
    fn check(&self, addresses: &Range<u64>, rights: Rights, enclave: Option<&Enclave>) -> io::Result<()> {
        require(!addresses.is_empty() && (addresses.start | addresses.end).is_multiple_of(PAGE), EINVAL)?;
        require(self.all.len() < MAX_MAPPINGS, ENOMEM)?;
        let Some(enclave) = enclave else { return Ok(()) };
        require(!enclave.is_initialised() || clip(addresses, &enclave.addresses()) == *addresses, EACCES)?;
        require(enclave.limits.overlapping(addresses).all(|(_, limit)| limit.contains(rights)), EACCES)
    }

    fn insert(&mut self, addresses: Range<u64>, rights: Rights) {
        self.made += 1;
        self.all.insert(addresses, Mapping { rights, serial: self.made });
    }

    pub fn map(&mut self, addresses: &Range<u64>, rights: Rights, enclave: Option<&Enclave>) -> io::Result<()> {
        self.check(addresses, rights, enclave)?;
        self.dangling.remove(addresses.clone());
        self.insert(addresses.clone(), rights);
        Ok(())
    }

    pub fn protect(&mut self, addresses: &Range<u64>, rights: Rights, enclave: Option<&Enclave>) -> io::Result<()> {
        self.check(addresses, rights, enclave)?;
        require(self.all.gaps(addresses).next().is_none(), ENOMEM)?;
        let parts: Vec<_> = self.all.overlapping(addresses).map(|(part, _)| clip(part, addresses)).collect();
        parts.into_iter().for_each(|part| self.insert(part, rights));
        Ok(())
    }

    /// What the page tables allow. The driver supplies no page to a mapping, made before the page was added, that has
    /// more rights than the page may.
    pub fn rights_at(&self, address: u64, enclave: &Enclave) -> Rights {
        let rights = self.all.get(&address).map_or(Rights::NONE, |mapping| mapping.rights);
        if enclave.limits.get(&address).is_none_or(|limit| limit.contains(rights)) { rights } else { Rights::NONE }
    }

    /// Gives the simulator the page tables for `addresses`.
    pub fn apply(&self, addresses: Range<u64>, enclave: &Enclave, simulator: &Simulator) -> io::Result<()> {
        let runs = self.all.overlapping(&addresses).map(|(run, _)| run);
        let runs = runs.chain(enclave.limits.overlapping(&addresses).map(|(run, _)| run));
        let mut edges: Vec<u64> = runs.map(|run| clip(run, &addresses)).flat_map(|run| [run.start, run.end]).collect();
        edges.extend([addresses.start, addresses.end]);
        edges.sort_unstable();
        edges.dedup();
        let base = enclave.addresses().start;
        let protect = |run: Range<u64>, rights| simulator.protect(run.start - base..run.end - base, rights);
        edges.array_windows().try_for_each(|&[start, end]| protect(start..end, self.rights_at(start, enclave)))?;
        self.dangling.overlapping(&addresses).try_for_each(|run| protect(run.clone(), Rights::NONE))
    }
}
