//! A back end that is the simulator in all but its entries, which a hostile host makes in its own way.

use std::io;
use std::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_host::backend::{Backend, Entry, Exit};
use occlum_host::sim::Simulator;

struct Meddler<F> {
    simulator: &'static Simulator,
    enter: F,
}

/// `enter` takes the place of [`Backend::enter`].
pub fn around(
    simulator: &'static Simulator,
    enter: impl Fn(u32, Entry) -> io::Result<Exit> + Send + Sync + 'static,
) -> &'static dyn Backend {
    Box::leak(Box::new(Meddler { simulator, enter }))
}

impl<F: Fn(u32, Entry) -> io::Result<Exit> + Send + Sync> Backend for Meddler<F> {
    fn addresses(&self) -> Range<u64> {
        self.simulator.addresses()
    }

    fn attach_thread(&self) -> io::Result<()> {
        self.simulator.attach_thread()
    }

    fn enter(&self, cpu: u32, entry: Entry) -> io::Result<Exit> {
        (self.enter)(cpu, entry)
    }

    fn describe_fault(&self, cpu: u32) -> String {
        self.simulator.describe_fault(cpu)
    }

    fn restrict(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.simulator.restrict(pages, rights)
    }

    fn trim(&self, pages: Range<u64>) -> io::Result<()> {
        self.simulator.trim(pages)
    }

    fn remove(&self, pages: Range<u64>) -> io::Result<()> {
        self.simulator.remove(pages)
    }

    fn protect(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        self.simulator.protect(pages, rights)
    }

    fn pages_added(&self) -> u64 {
        self.simulator.pages_added()
    }
}
