//! The driver's requests that change a running enclave's pages. The simulator keeps the pages' states.

use std::io;
use std::ops::Range;

use libc::{EAGAIN, EBUSY, EINVAL, ENODEV, EPERM, c_int};
use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_host::backend::Backend;
use occlum_host::sgx::uapi::{ModifyTypes, RemovePages, RestrictPermissions};
use sgx_isa::PageType;

use super::{StandIn, State, refuse, require};

/// The driver finds for itself that a page is not a regular one.
fn as_driver(error: io::Error) -> io::Error {
    if error.raw_os_error() == Some(EPERM) { io::Error::from_raw_os_error(EINVAL) } else { error }
}

impl StandIn {
    /// The checks that come before any page is touched. `outputs` must arrive as zero.
    fn admit(&self, state: &State, offset: u64, length: u64, outputs: u64) -> io::Result<Range<u64>> {
        require(self.machine.survey.cpu.has_sgx2, ENODEV)?;
        let Some(enclave) = state.enclave.as_ref().filter(|enclave| enclave.is_initialised()) else {
            return refuse(EINVAL);
        };
        enclave.check_range(offset, length)?;
        require(outputs == 0, EINVAL)?;
        Ok(offset..offset + length)
    }

    /// Changes pages until one refuses, or until one is being swapped out, which gives `when_swapping`.
    fn work_through(
        &self,
        pages: Range<u64>,
        count: &mut u64,
        when_swapping: c_int,
        change: impl Fn(Range<u64>) -> io::Result<()>,
    ) -> io::Result<()> {
        let length = pages.end - pages.start;
        let allowed = pages.start..pages.start + self.allowance(length);
        // The simulator changes all of a range or none of it.
        if change(allowed.clone()).is_ok() {
            *count = allowed.end - allowed.start;
        } else {
            for page in allowed.step_by(PAGE as usize) {
                change(page..page + PAGE)?;
                *count += PAGE;
            }
        }
        require(*count == length, when_swapping)
    }

    pub(super) fn restrict(&self, state: &State, request: &mut RestrictPermissions) -> io::Result<()> {
        let pages = self.admit(state, request.offset, request.length, request.result | request.count)?;
        let rights = Rights::from_bits(request.permissions);
        require(rights.bits() == request.permissions, EINVAL)?;
        require(rights.contains(Rights::READ) || !rights.contains(Rights::WRITE), EINVAL)?;
        let simulator = self.simulator(state);
        self.work_through(pages, &mut request.count, EAGAIN, |pages| {
            simulator.restrict(pages, rights).map_err(as_driver)
        })
    }

    /// The driver can also turn a page into a TCS, which the simulator cannot.
    pub(super) fn modify_types(&self, state: &State, request: &mut ModifyTypes) -> io::Result<()> {
        let pages = self.admit(state, request.offset, request.length, request.result | request.count)?;
        require(request.page_type == PageType::Trim as u64, EINVAL)?;
        let simulator = self.simulator(state);
        self.work_through(pages, &mut request.count, EAGAIN, |pages| simulator.trim(pages).map_err(as_driver))
    }

    pub(super) fn remove(&self, state: &mut State, request: &mut RemovePages) -> io::Result<()> {
        let pages = self.admit(state, request.offset, request.length, request.count)?;
        let simulator = self.simulator(state);
        let result = self.work_through(pages, &mut request.count, EBUSY, |pages| simulator.remove(pages));
        if let Some(enclave) = state.enclave.as_mut().filter(|_| request.count != 0) {
            let start = enclave.addresses().start + request.offset;
            enclave.limits.remove(start..start + request.count);
            // As if another thread had touched the first page meanwhile.
            if self.machine.is_awkward {
                state.mappings.dangling.insert(start..start + PAGE);
                self.update_page_tables(state, start..start + PAGE)?;
            }
        }
        result
    }
}
