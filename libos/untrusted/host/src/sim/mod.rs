//! The simulator. It maps the enclave's pages into this process and emulates `ENCLU`, which traps on a CPU that is not
//! in an enclave. It is strict: what SGX would refuse, it refuses. It cannot hide the enclave's memory from the host.

mod epcm;
mod frame;
mod identity;
mod kernel;
mod leaves;
mod model;
mod processor;
mod signals;
mod transition;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};
use std::{hint, io};

use epcm::Epcm;
use identity::Identity;
pub use identity::SimulatedCpu;
pub use kernel::Kernel;
use model::Model;
pub use model::has_mpx;
use occlum_abi::inspector;
use occlum_abi::sgx::Rights;
use processor::Processor;
use sgx_isa::Sigstruct;

use crate::backend::{self, Backend, Entry, Exit};
use crate::load::{Blueprint, PageKind};

/// Several times as long as adding a page holds the lock.
const LOCK_SPIN: Duration = Duration::from_micros(50);

pub struct Simulator {
    base: u64,
    size: u64,
    epcm: Mutex<Epcm>,
    /// One for each TCS. The inspector's is the last.
    processors: Vec<Processor>,
    identity: Identity,
    kernel: OnceLock<&'static dyn Kernel>,
}

/// A signal handler has no other way to find it, so a process has only one.
static SIMULATOR: OnceLock<Simulator> = OnceLock::new();

impl Simulator {
    /// Builds the enclave, with the identity in `signature`, which has been [checked](Blueprint::check).
    pub fn start(blueprint: &Blueprint, signature: &Sigstruct, cpu: SimulatedCpu) -> io::Result<&'static Self> {
        Self::start_at(backend::reserve_addresses(blueprint.size)?, blueprint, signature, cpu)
    }

    /// The same, at addresses that the caller has [reserved](backend::reserve_addresses).
    pub fn start_at(
        base: u64,
        blueprint: &Blueprint,
        signature: &Sigstruct,
        cpu: SimulatedCpu,
    ) -> io::Result<&'static Self> {
        let (pages, size, model) = (&blueprint.pages, blueprint.size, Model::of(blueprint)?);
        let mut epcm = Epcm::new(base, size, blueprint.dynamic_pages)?;
        for pages in pages {
            if blueprint.dynamic_pages { epcm.add(pages) } else { epcm.add(&model::without_rdtsc(pages)) }?;
        }
        let processors = pages
            .iter()
            .filter(|pages| pages.kind == PageKind::Tcs)
            .map(|tcs| Processor::new(base, tcs, model))
            .collect();
        let identity = Identity::new(blueprint, signature, cpu);
        let simulator = Self { base, size, epcm: Mutex::new(epcm), processors, identity, kernel: OnceLock::new() };
        SIMULATOR.set(simulator).map_err(|_| io::Error::other("this process already runs an enclave"))?;
        signals::install()?;
        Ok(SIMULATOR.wait())
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    /// From now on the first write to a page that `EMODPE` has made writable may fault, as the manual allows.
    pub fn keep_stale_rights(&self) {
        self.epcm().has_tlb = true;
    }

    fn processor(&self, cpu: u32) -> &Processor {
        &self.processors[if cpu == inspector::CPU { self.processors.len() - 1 } else { cpu as usize }]
    }

    /// The driver's lock of an enclave is a mutex of the kernel's, which spins while its owner runs. To sleep at once would
    /// cost two CPUs that add pages more than their traps do.
    fn epcm(&self) -> MutexGuard<'_, Epcm> {
        let mut waiting_since = None;
        loop {
            match self.epcm.try_lock() {
                Ok(epcm) => return epcm,
                Err(_) if waiting_since.get_or_insert_with(Instant::now).elapsed() < LOCK_SPIN => hint::spin_loop(),
                Err(_) => return self.epcm.lock().expect("a panic ends the process"),
            }
        }
    }
}

impl Backend for Simulator {
    fn addresses(&self) -> Range<u64> {
        self.base..self.base + self.size
    }

    fn attach_thread(&self) -> io::Result<()> {
        signals::attach_thread()
    }

    fn enter(&self, cpu: u32, entry: Entry) -> io::Result<Exit> {
        self.processor(cpu).enter(entry)
    }

    fn describe_fault(&self, cpu: u32) -> String {
        self.processor(cpu).describe_fault()
    }

    fn restrict(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.epcm().restrict(pages, rights)
    }

    fn trim(&self, pages: Range<u64>) -> io::Result<()> {
        self.epcm().trim(pages)
    }

    fn remove(&self, pages: Range<u64>) -> io::Result<()> {
        self.epcm().remove(pages)
    }

    fn protect(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.epcm().protect(pages, rights)
    }

    fn pages_added(&self) -> u64 {
        self.epcm().pages_added
    }
}
