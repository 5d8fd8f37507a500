//! What the runtime needs from whatever runs the enclave. The operations are those of Linux's SGX driver and vDSO.

use std::ops::Range;
use std::{io, ptr};

use occlum_abi::PAGE;
use occlum_abi::sgx::{Rights, vector};

pub use crate::tick::INTERRUPT;

pub const ENCLU: [u8; 3] = [0x0F, 0x01, 0xD7];
/// What the host's own code runs with.
pub const DEFAULT_MXCSR: u32 = 0x1F80;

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
    /// An asynchronous exit, because of [`INTERRUPT`].
    Interrupted,
    /// An asynchronous exit, because of an exception.
    Faulted(Fault),
}

/// An exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub vector: u8,
    pub error_code: u32,
    /// For a page fault. The host learns only the page.
    pub address: u64,
}

impl Fault {
    /// Bits of a page fault's error code.
    pub const PRESENT: u32 = 1;
    pub const FROM_USER: u32 = 1 << 2;
    pub const REFUSED_BY_KEY: u32 = 1 << 5;
    pub const REFUSED_BY_EPCM: u32 = 1 << 15;

    pub const GENERAL_PROTECTION: Self = Self { vector: vector::GENERAL_PROTECTION, error_code: 0, address: 0 };

    pub fn of_page(address: u64, error_code: u32) -> Self {
        Self { vector: vector::PAGE_FAULT, error_code: error_code | Self::FROM_USER, address }
    }

    pub fn is_page_fault(self) -> bool {
        self.vector == vector::PAGE_FAULT
    }

    pub fn is_refused_by_epcm(self) -> bool {
        self.is_page_fault() && self.error_code & Self::REFUSED_BY_EPCM != 0
    }

    /// The right that a page fault's access needed.
    pub fn needed_rights(self) -> Rights {
        match self.error_code {
            code if code & 1 << 4 != 0 => Rights::EXECUTE,
            code if code & 1 << 1 != 0 => Rights::WRITE,
            _ => Rights::READ,
        }
    }

    /// What an asynchronous exit tells the host.
    pub fn seen_from_outside(self) -> Self {
        Self { address: if self.is_page_fault() { self.address & !(PAGE - 1) } else { 0 }, ..self }
    }

    pub fn describe(self, enclave_base: u64) -> String {
        let offset = self.address.wrapping_sub(enclave_base);
        let place = if self.is_page_fault() { format!(", enclave offset {offset:#x}") } else { String::new() };
        format!("exception {} (error code {:#x}{place})", self.vector, self.error_code)
    }
}

/// Ranges are whole pages, as offsets from the enclave's base.
pub trait Backend: Send + Sync {
    /// Where the enclave lies in this process.
    fn addresses(&self) -> Range<u64>;

    /// Prepares the calling thread to be a virtual CPU.
    fn attach_thread(&self) -> io::Result<()>;

    /// Runs the enclave on a virtual CPU's TCS, or the inspector's, until it exits. Fails if the CPU refuses the entry,
    /// or the exit breaks a rule.
    ///
    /// A resumption must come from the stack frame that made the entry, since the enclave leaves with that RSP.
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

    /// The most bytes that the enclave can have before its pages are swapped, however much memory the host has.
    fn memory(&self) -> u64 {
        u64::MAX
    }
}

/// Reserves addresses for an enclave of `size` bytes, and returns its base, which is a multiple of that.
pub fn reserve_addresses(size: u64) -> io::Result<u64> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let start = unsafe { libc::mmap(ptr::null_mut(), 2 * size as usize, libc::PROT_NONE, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        let (error, gibibytes) = (io::Error::last_os_error(), (2 * size) >> 30);
        let message = format!("cannot reserve {gibibytes} GiB of addresses ({error}); lift `ulimit -v`");
        return Err(io::Error::new(error.kind(), message));
    }
    Ok((start as u64).next_multiple_of(size))
}

/// Whether the kernel lets programs set FS and GS, which the enclave does.
pub fn has_fsgsbase() -> bool {
    const HWCAP2_FSGSBASE: usize = 2;
    let (_, hwcap2) = rustix::param::linux_hwcap();
    hwcap2 & HWCAP2_FSGSBASE != 0
}

/// Reads no further than the instruction goes, which may be to the end of the code.
///
/// # Safety
///
/// An instruction must start at `address`.
pub unsafe fn is_enclu_at(address: u64) -> bool {
    // SAFETY: each byte that matches shows that the instruction has another.
    (0..).zip(ENCLU).all(|(index, byte)| unsafe { *((address + index) as *const u8) } == byte)
}
