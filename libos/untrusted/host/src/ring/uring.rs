//! The kernel's io_uring, from Linux 5.19 on.
//!
//! No thread polls it: on a machine with few cores, that thread would take one from the server. And the kernel is told
//! not to interrupt a thread to finish its operations, since each interrupt of a virtual CPU would be an exit. It
//! raises a flag instead, and finishes them when the thread next enters it.

use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, ptr};

use linux_raw_sys::io_uring::{IORING_ENTER_NO_IOWAIT, IORING_FEAT_NO_IOWAIT};
use memmap2::MmapOptions;
use nix::sys::signal::SigSet;
use occlum_abi::ring::{COMPLETION_SIZE, COMPLETIONS, Layout, OFFERS, SUBMISSION_SIZE, SUBMISSIONS};
use occlum_abi::shared;
use rustix::io_uring::{
    IORING_OFF_SQ_RING, IORING_OFF_SQES, IoringEnterFlags, IoringRegisterOp, IoringSetupFlags, KernelSigSet,
    io_uring_buf_reg, io_uring_enter_arg, io_uring_getevents_arg, io_uring_params, io_uring_ptr, io_uring_register,
    io_uring_setup,
};

use super::{Engine, RingMemory};
use crate::clock::timespec;
use crate::shared::Shared;

pub struct Uring {
    fd: OwnedFd,
    memory: RingMemory,
    enter_flags: IoringEnterFlags,
}

/// The mapping is never removed.
fn map(fd: &OwnedFd, offset: u64, size: u64) -> io::Result<u64> {
    let mapping = ManuallyDrop::new(MmapOptions::new().offset(offset).len(size as usize).map_raw(fd)?);
    Ok(mapping.as_mut_ptr() as u64)
}

fn pointer_to<T>(value: Option<&T>) -> io_uring_ptr {
    io_uring_ptr::new(value.map_or(ptr::null(), ptr::from_ref).cast_mut().cast())
}

impl Uring {
    pub fn new(shared: &Shared) -> io::Result<Self> {
        let mut parameters = io_uring_params::default();
        parameters.cq_entries = COMPLETIONS;
        parameters.flags = IoringSetupFlags::CQSIZE
            | IoringSetupFlags::SUBMIT_ALL
            | IoringSetupFlags::COOP_TASKRUN
            | IoringSetupFlags::TASKRUN_FLAG;
        // SAFETY: these flags make the kernel use no descriptor or address from the parameters.
        let fd = unsafe { io_uring_setup(SUBMISSIONS, &mut parameters) }?;
        // The offers are buffer group 0.
        let mut offers = io_uring_buf_reg::default();
        offers.ring_addr = io_uring_ptr::new((shared.address() + shared::OFFERS) as *mut _);
        offers.ring_entries = OFFERS;
        // SAFETY: the kernel only reads the ring of offers, which stays mapped.
        unsafe { io_uring_register(&fd, IoringRegisterOp::RegisterPbufRing, (&raw const offers).cast(), 1) }?;

        let io_uring_params { sq_off, cq_off, features, .. } = parameters;
        let control_size = (sq_off.array + SUBMISSIONS * 4).max(cq_off.cqes + COMPLETIONS * COMPLETION_SIZE as u32);
        let layout = Layout {
            exit_per_call: false,
            submissions: map(&fd, IORING_OFF_SQES, u64::from(SUBMISSIONS) * SUBMISSION_SIZE)?,
            control: map(&fd, IORING_OFF_SQ_RING, control_size.into())?,
            control_size,
            submission_head: sq_off.head,
            submission_tail: sq_off.tail,
            completion_head: cq_off.head,
            completion_tail: cq_off.tail,
            flags: sq_off.flags,
            completions: cq_off.cqes,
        };
        // SAFETY: neither mapping is ever removed.
        let memory = unsafe { RingMemory::new(layout) };
        // The kernel finds submissions through this array, which stays the identity.
        (0..SUBMISSIONS).for_each(|entry| memory.word(sq_off.array + entry * 4).store(entry, Relaxed));
        let mut enter_flags = IoringEnterFlags::GETEVENTS | IoringEnterFlags::EXT_ARG;
        // A server that waits for clients is idle, but the kernel would count it as waiting for a disk.
        if features.bits() & IORING_FEAT_NO_IOWAIT != 0 {
            enter_flags |= IoringEnterFlags::from_bits_retain(IORING_ENTER_NO_IOWAIT);
        }
        Ok(Self { fd, memory, enter_flags })
    }

    /// A failure leaves the submissions in the ring for the next call.
    fn enter(&self, submit: u32, wait_for: u32, timeout: Duration, mask: Option<&SigSet>) {
        let timeout = timespec(timeout);
        let argument = io_uring_getevents_arg {
            // The kernel's set is the start of the C library's.
            sigmask: pointer_to::<libc::sigset_t>(mask.map(SigSet::as_ref)),
            sigmask_sz: size_of::<KernelSigSet>() as u32,
            min_wait_usec: 0,
            ts: pointer_to(Some(&timeout)),
        };
        // SAFETY: the argument outlives the call, and the enclave's operations name only memory that is shared with it.
        let _ = unsafe { io_uring_enter_arg(&self.fd, submit, wait_for, self.enter_flags, Some(&argument)) };
    }
}

impl Engine for Uring {
    fn memory(&self) -> &RingMemory {
        &self.memory
    }

    fn submit(&self) {
        let untaken = self.memory.untaken();
        if untaken > 0 || self.memory.holds_back() {
            self.enter(untaken, 0, Duration::ZERO, None);
        }
    }

    fn wait(&self, count: u32, timeout: Duration, mask: &SigSet) {
        self.enter(self.memory.untaken(), count, timeout, Some(mask));
    }
}
