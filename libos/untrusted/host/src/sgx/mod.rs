//! The back end for SGX hardware. It builds the enclave through Linux's driver, and enters it through the vDSO
//! or, under protection keys, by itself.
//!
//! It reaches the kernel only through a [`Driver`], so that tests can run all of it against a stand-in. It never falls
//! back to the simulator. docs/internals/sgx.md lists what it assumes.

mod build;
mod cpu;
mod driver;
mod enter;
mod keyed;
mod mapping;
mod survey;
pub mod uapi;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::{io, thread};

pub use cpu::Cpu;
pub use driver::{DEVICE, Driver, knows_dynamic_pages, request};
use enter::Outcome;
use keyed::Keyed;
use mapping::Mapping;
use occlum_abi::inspector;
use occlum_abi::layout::{self, per_cpu};
use occlum_abi::sgx::Rights;
use sgx_isa::{PageType, Sigstruct};
pub use survey::{Problem, Survey};
use uapi::{ModifyTypes, RangeRequest, RemovePages, RestrictPermissions};

use crate::backend::{self, Backend, Entry, Exit, Fault};
use crate::confine::keys;
use crate::load::Blueprint;
use crate::trap;

/// How often in a row the driver may fail to supply a page before the run ends. A lost race needs one more attempt, and
/// a tick starts the count again, so they must all fit between two ticks.
const PAGE_ATTEMPTS: u32 = 16;

pub struct Hardware {
    driver: &'static dyn Driver,
    base: u64,
    size: u64,
    keyed: Option<Keyed>,
    mapping: Mutex<Mapping>,
    /// The driver runs one `ioctl` at a time, and makes other callers fail instead of wait.
    ioctl_turn: Mutex<()>,
    /// Each virtual CPU's last exception, and the inspector's.
    faults: [Mutex<Option<Fault>>; inspector::CPU as usize + 1],
}

/// Builds the enclave on this machine's own SGX, or says why that cannot be done.
pub(crate) fn start(blueprint: &Blueprint, signature: &Sigstruct) -> io::Result<&'static Hardware> {
    Survey::take().check(blueprint)?;
    Hardware::start(Box::leak(Box::new(driver::Linux::open()?)), blueprint, signature)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Hardware {
    pub fn start(
        driver: &'static dyn Driver,
        blueprint: &Blueprint,
        signature: &Sigstruct,
    ) -> io::Result<&'static Self> {
        let keyed = keys::are_on().then(Keyed::new).transpose()?;
        if keyed.is_none() {
            enter::catch_interrupts();
        }
        let base = backend::reserve_addresses(blueprint.size)?;
        build::build(driver, base, blueprint, signature)?;
        let mapping = Mutex::new(Mapping::new(driver, base, blueprint)?);
        let faults = [const { Mutex::new(None) }; _];
        let size = blueprint.size;
        Ok(Box::leak(Box::new(Self { driver, base, size, keyed, mapping, ioctl_turn: Mutex::new(()), faults })))
    }

    /// Whether the driver should have supplied the page. It fails to if it is short of memory, or if another thread
    /// faults on the same absent page at the same moment.
    fn is_drivers_failure(&self, fault: Fault) -> bool {
        fault.is_page_fault()
            && fault.error_code & (Fault::PRESENT | Fault::REFUSED_BY_KEY) == 0
            && lock(&self.mapping).rights_at(fault.address.wrapping_sub(self.base)).contains(fault.needed_rights())
    }

    /// Repeats a request until it has covered `pages`. The driver stops at any page that is being swapped out.
    fn change_pages<R: RangeRequest>(&self, pages: Range<u64>, request: impl Fn(u64, u64) -> R) -> io::Result<()> {
        let _turn = lock(&self.ioctl_turn);
        let mut offset = pages.start;
        loop {
            let mut request = request(offset, pages.end.wrapping_sub(offset));
            let result = driver::request(self.driver, &mut request);
            offset += request.count();
            match result {
                Ok(()) if offset == pages.end => return Ok(()),
                Err(error) if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EBUSY | libc::EINTR)) => {
                    let cause = format!("the SGX driver refused {request:x?} at offset {offset:#x}: {error}");
                    return Err(Problem::new(cause, "look in `dmesg` for its reason").into());
                }
                _ => thread::yield_now(),
            }
        }
    }
}

fn explain_refused_entry(fault: Fault) -> Problem {
    if fault.is_refused_by_epcm() {
        return Problem::new("the enclave's memory is gone, as it is after a machine sleeps", "run the program again");
    }
    let Fault { vector, error_code, .. } = fault;
    let cause = format!("the CPU refused to enter the enclave, with exception {vector} (error code {error_code:#x})");
    Problem::new(cause, "run `occlum doctor`")
}

impl Backend for Hardware {
    fn addresses(&self) -> Range<u64> {
        self.base..self.base + self.size
    }

    fn attach_thread(&self) -> io::Result<()> {
        self.keyed.iter().try_for_each(|_| trap::attach_thread(0))?;
        self.driver.attach_thread()
    }

    fn enter(&self, cpu: u32, mut entry: Entry) -> io::Result<Exit> {
        let tcs = self.base + layout::cpu(cpu) + per_cpu::TCS;
        for _ in 0..PAGE_ATTEMPTS {
            // SAFETY: the enclave is built and mapped, and `Backend`'s callers resume from the frame that entered.
            let outcome = unsafe {
                match &self.keyed {
                    Some(keyed) => keyed.enter(cpu, tcs, entry),
                    None => enter::enter(self.driver.enter_function(), tcs, entry),
                }
            };
            match outcome? {
                Outcome::Left(registers) => return Ok(Exit::Left(registers)),
                Outcome::Interrupted => return Ok(Exit::Interrupted),
                Outcome::Refused(fault) if self.is_drivers_failure(fault) => {}
                Outcome::Refused(fault) => return Err(explain_refused_entry(fault).into()),
                Outcome::Faulted(fault) if self.is_drivers_failure(fault) => entry = Entry::Resume,
                Outcome::Faulted(fault) => {
                    *lock(&self.faults[cpu as usize]) = Some(fault);
                    return Ok(Exit::Faulted(fault));
                }
            }
        }
        let fix = "free some memory, or lower the instance's memory limit in Occlum.json";
        Err(Problem::new("the SGX driver cannot give the enclave another page", fix).into())
    }

    fn describe_fault(&self, cpu: u32) -> String {
        match *lock(&self.faults[cpu as usize]) {
            Some(fault) => fault.describe(self.base),
            None => "no exception is on record".to_string(),
        }
    }

    fn restrict(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        let permissions = rights.bits();
        self.change_pages(pages, |offset, length| RestrictPermissions {
            offset,
            length,
            permissions,
            ..Default::default()
        })
    }

    fn trim(&self, pages: Range<u64>) -> io::Result<()> {
        let page_type = PageType::Trim as u64;
        self.change_pages(pages, |offset, length| ModifyTypes { offset, length, page_type, ..Default::default() })
    }

    fn remove(&self, pages: Range<u64>) -> io::Result<()> {
        self.change_pages(pages.clone(), |offset, length| RemovePages { offset, length, count: 0 })?;
        // A thread that touches a page while the driver removes it can leave the page tables pointing at it. No fault
        // would then reach the driver, and the page could never be added again.
        lock(&self.mapping).renew(pages)
    }

    fn protect(&self, pages: Range<u64>, rights: Rights) -> io::Result<()> {
        lock(&self.mapping).protect(pages, rights)
    }

    /// The driver adds pages without telling anyone.
    fn pages_added(&self) -> u64 {
        0
    }

    fn memory(&self) -> u64 {
        self.driver.epc_size()
    }
}
