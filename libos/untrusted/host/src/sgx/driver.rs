//! The few calls through which the back end reaches the kernel.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use libc::{Ioctl, c_int, c_void};
use occlum_abi::sgx::Rights;

use super::Cpu;
use super::uapi::{RemovePages, Request};
use crate::confine::keys;

pub const DEVICE: &str = "/dev/sgx_enclave";
const ENTER_FUNCTION: &CStr = c"__vdso_sgx_enter_enclave";

/// An open [`DEVICE`], and the vDSO. Each unsafe method is one system call.
pub trait Driver: Send + Sync {
    /// # Safety
    ///
    /// `argument`, and each address in it, must point at what the request takes.
    unsafe fn ioctl(&self, number: Ioctl, argument: *mut c_void) -> io::Result<()>;

    /// # Safety
    ///
    /// The addresses must be reserved for the enclave.
    unsafe fn mmap(&self, addresses: Range<u64>, rights: Rights, flags: c_int) -> io::Result<()>;

    /// # Safety
    ///
    /// As for `mmap`.
    unsafe fn mprotect(&self, addresses: Range<u64>, rights: Rights) -> io::Result<()>;

    /// The address of `__vdso_sgx_enter_enclave`.
    fn enter_function(&self) -> u64;

    /// Bytes of protected memory that it manages.
    fn epc_size(&self) -> u64;

    /// Prepares the calling thread to enter the enclave. Linux needs nothing.
    fn attach_thread(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes a request. The driver only reads through the addresses in one, and refuses any that is not mapped.
pub fn request<R: Request>(driver: &dyn Driver, request: &mut R) -> io::Result<()> {
    // SAFETY: the number is that of this structure.
    unsafe { driver.ioctl(R::NUMBER, (&raw mut *request).cast()) }
}

/// Whether the driver has the requests that came with Linux 6.0. An empty range is invalid only to one that does.
pub fn knows_dynamic_pages(driver: &dyn Driver) -> bool {
    request(driver, &mut RemovePages::default()).err().and_then(|error| error.raw_os_error()) != Some(libc::ENOTTY)
}

pub struct Linux {
    pub device: File,
    enter_function: Option<u64>,
}

impl Linux {
    pub fn open() -> io::Result<Self> {
        let device = File::options().read(true).write(true).open(DEVICE)?;
        Ok(Self { device, enter_function: find_in_vdso(ENTER_FUNCTION) })
    }

    pub fn has_enter_function(&self) -> bool {
        self.enter_function.is_some()
    }
}

fn find_in_vdso(name: &CStr) -> Option<u64> {
    // SAFETY: both names end in a NUL. The vDSO is mapped for as long as the process lives, so nothing is loaded.
    let address = unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if vdso.is_null() { vdso } else { libc::dlsym(vdso, name.as_ptr()) }
    };
    (!address.is_null()).then_some(address as u64)
}

fn succeeds_if(succeeded: bool) -> io::Result<()> {
    if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Driver for Linux {
    unsafe fn ioctl(&self, number: Ioctl, argument: *mut c_void) -> io::Result<()> {
        // SAFETY: by this function's contract.
        succeeds_if(unsafe { libc::ioctl(self.device.as_raw_fd(), number, argument) } == 0)
    }

    unsafe fn mmap(&self, addresses: Range<u64>, rights: Rights, flags: c_int) -> io::Result<()> {
        let (start, size) = (addresses.start as *mut c_void, (addresses.end - addresses.start) as usize);
        // A new mapping has the host's key, so it gets its rights only with the enclave's.
        let first = if keys::are_on() { Rights::NONE } else { rights };
        // SAFETY: by this function's contract. The driver goes by the address, and ignores the offset.
        let mapped = unsafe { libc::mmap(start, size, first.bits() as c_int, flags, self.device.as_raw_fd(), 0) };
        succeeds_if(mapped == start).and_then(|()| keys::tag_enclave(addresses, rights))
    }

    unsafe fn mprotect(&self, addresses: Range<u64>, rights: Rights) -> io::Result<()> {
        let (start, size) = (addresses.start as *mut c_void, (addresses.end - addresses.start) as usize);
        // SAFETY: by this function's contract.
        succeeds_if(unsafe { libc::mprotect(start, size, rights.bits() as c_int) } == 0)
    }

    fn enter_function(&self) -> u64 {
        self.enter_function.expect("the survey has found it")
    }

    fn epc_size(&self) -> u64 {
        Cpu::this_one().epc_size
    }
}

#[cfg(test)]
mod tests {
    use occlum_abi::PAGE;

    use super::*;
    use crate::backend::reserve_addresses;

    #[test]
    fn a_function_is_found_in_the_vdso_and_nowhere_else() {
        // SAFETY: has no preconditions.
        let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
        assert!(
            find_in_vdso(c"__vdso_clock_gettime").is_some_and(|address| (vdso..vdso + 16 * PAGE).contains(&address))
        );
        assert_eq!(find_in_vdso(c"printf"), None);
    }

    #[test]
    fn the_system_calls_reach_the_open_device() {
        let device = File::options().read(true).write(true).open("/dev/zero").unwrap();
        let zeros = Linux { device, enter_function: None };
        let page = reserve_addresses(PAGE).map(|base| base..base + PAGE).unwrap();
        assert!(!knows_dynamic_pages(&zeros));
        // SAFETY: the page is reserved, and is touched only as it is mapped.
        unsafe {
            assert!(zeros.mprotect(page.start + 1..page.end, Rights::READ).is_err());
            zeros.mmap(page.clone(), Rights::READ, libc::MAP_SHARED | libc::MAP_FIXED).unwrap();
            assert_eq!((page.start as *const u64).read_volatile(), 0);
            zeros.mprotect(page.clone(), Rights::READ_WRITE).unwrap();
            (page.start as *mut u64).write_volatile(1);
        }
    }
}
