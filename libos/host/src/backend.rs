//! What the runtime needs from whatever runs the enclave. The operations are those of Linux's SGX driver and vDSO.

use std::io;
use std::ops::Range;

use occlum_abi::sgx::Rights;

/// RDI, RSI, RDX, R8 and R9: what passes into and out of the enclave.
pub type Registers = [u64; 5];

#[derive(Clone, Copy, Debug)]
pub enum Entry {
    /// `EENTER`.
    Enter(Registers),
    /// `ERESUME`.
    Resume,
}

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// `EEXIT`.
    Left(Registers),
    /// An asynchronous exit, because of [`INTERRUPT`](crate::tick::INTERRUPT).
    Interrupted,
    /// An asynchronous exit, because of an exception.
    Faulted(Fault),
}

/// What the host learns of an exception in the enclave.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub vector: u8,
    pub error_code: u32,
    /// For a page fault, the address of the page.
    pub page: u64,
}

/// Ranges are whole pages, as offsets from the enclave's base.
pub trait Backend: Send + Sync {
    /// Prepares the calling thread to be a virtual CPU.
    fn attach_thread(&self) -> io::Result<()>;

    /// Runs the enclave on a virtual CPU's TCS until it exits. Fails if the CPU refuses the entry.
    fn enter(&self, cpu: u32, entry: Entry) -> io::Result<Exit>;

    /// What is known of the exception that the virtual CPU last had.
    fn describe_fault(&self, cpu: u32) -> String;

    fn restrict(&self, pages: Range<u64>, rights: Rights) -> io::Result<()>;

    fn trim(&self, pages: Range<u64>) -> io::Result<()>;

    fn remove(&self, pages: Range<u64>) -> io::Result<()>;

    /// Sets the rights in the host's page tables.
    fn protect(&self, pages: Range<u64>, rights: Rights) -> io::Result<()>;

    /// How many pages have been added on demand. Each took an exit that the runtime does not see.
    fn pages_added(&self) -> u64;
}
