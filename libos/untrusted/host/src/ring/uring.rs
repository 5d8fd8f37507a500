//! The kernel's io_uring, from Linux 5.19 on.
//!
//! No thread polls it: on a machine with few cores, that thread would take one from the server. And the kernel is told
//! not to interrupt a thread to finish its operations, since each interrupt of a virtual CPU would be an exit. It raises
//! a flag instead, and finishes them when the thread next enters it.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, ptr};

use occlum_abi::ring::{COMPLETION_SIZE, COMPLETIONS, Layout, OFFERS, SUBMISSION_SIZE, SUBMISSIONS};
use occlum_abi::shared;

use super::{Engine, RingMemory, checked};
use crate::clock::timespec;
use crate::shared::Shared;

// From <linux/io_uring.h>, without the prefix `IORING_`.
const SETUP_CQSIZE: u32 = 1 << 3;
const SETUP_SUBMIT_ALL: u32 = 1 << 7;
const SETUP_COOP_TASKRUN: u32 = 1 << 8;
const SETUP_TASKRUN_FLAG: u32 = 1 << 9;
const OFF_SQ_RING: i64 = 0;
const OFF_SQES: i64 = 0x1000_0000;
const ENTER_GETEVENTS: u32 = 1;
const ENTER_EXT_ARG: u32 = 1 << 3;
const ENTER_NO_IOWAIT: u32 = 1 << 7;
const FEAT_NO_IOWAIT: u32 = 1 << 17;
const REGISTER_PBUF_RING: u32 = 22;

/// `io_uring_params`.
#[derive(Default)]
#[repr(C)]
struct Parameters {
    sq_entries: u32,
    cq_entries: u32,
    flags: u32,
    _sq_thread: [u32; 2],
    features: u32,
    _unused: [u32; 4],
    sq_head: u32,
    sq_tail: u32,
    _sq_sizes: [u32; 2],
    sq_flags: u32,
    _sq_dropped: u32,
    sq_array: u32,
    _sq_reserved: [u32; 3],
    cq_head: u32,
    cq_tail: u32,
    _cq_sizes: [u32; 3],
    cqes: u32,
    _cq_reserved: [u32; 4],
}

const _: () = assert!(size_of::<Parameters>() == 120);

pub struct Uring {
    fd: OwnedFd,
    memory: RingMemory,
    enter_flags: u32,
}

fn map(fd: &OwnedFd, offset: i64, size: u64) -> io::Result<u64> {
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping, at an address of the kernel's choice.
    checked(
        unsafe { libc::mmap(ptr::null_mut(), size as usize, rights, libc::MAP_SHARED, fd.as_raw_fd(), offset) } as i64
    )
}

impl Uring {
    pub fn new(shared: &Shared) -> io::Result<Self> {
        let flags = SETUP_CQSIZE | SETUP_SUBMIT_ALL | SETUP_COOP_TASKRUN | SETUP_TASKRUN_FLAG;
        let mut parameters = Parameters { cq_entries: COMPLETIONS, flags, ..Parameters::default() };
        // SAFETY: the call writes only the parameters, and nothing else owns the new descriptor.
        let fd = unsafe {
            let fd = checked(libc::syscall(libc::SYS_io_uring_setup, SUBMISSIONS, &raw mut parameters))?;
            OwnedFd::from_raw_fd(fd as i32)
        };
        // An `io_uring_buf_reg` for group 0.
        let offers: [u64; 5] = [shared.address() + shared::OFFERS, OFFERS.into(), 0, 0, 0];
        // SAFETY: the kernel only reads the ring of offers, which stays mapped.
        checked(unsafe {
            libc::syscall(libc::SYS_io_uring_register, fd.as_raw_fd(), REGISTER_PBUF_RING, offers.as_ptr(), 1)
        })?;

        let control_size =
            (parameters.sq_array + SUBMISSIONS * 4).max(parameters.cqes + COMPLETIONS * COMPLETION_SIZE as u32);
        let layout = Layout {
            exit_per_call: false,
            submissions: map(&fd, OFF_SQES, u64::from(SUBMISSIONS) * SUBMISSION_SIZE)?,
            control: map(&fd, OFF_SQ_RING, control_size.into())?,
            control_size,
            submission_head: parameters.sq_head,
            submission_tail: parameters.sq_tail,
            completion_head: parameters.cq_head,
            completion_tail: parameters.cq_tail,
            flags: parameters.sq_flags,
            completions: parameters.cqes,
        };
        // SAFETY: neither mapping is ever removed.
        let memory = unsafe { RingMemory::new(layout) };
        // The kernel finds submissions through this array, which stays the identity.
        (0..SUBMISSIONS).for_each(|entry| memory.word(parameters.sq_array + entry * 4).store(entry, Relaxed));
        // A server that waits for clients is idle, but the kernel would count it as waiting for a disk.
        let no_iowait = if parameters.features & FEAT_NO_IOWAIT != 0 { ENTER_NO_IOWAIT } else { 0 };
        Ok(Self { fd, memory, enter_flags: ENTER_GETEVENTS | ENTER_EXT_ARG | no_iowait })
    }

    /// A failure leaves the submissions in the ring for the next call.
    fn enter(&self, submit: u32, wait_for: u32, timeout: Duration, mask: Option<&libc::sigset_t>) {
        const KERNEL_SIGSET_SIZE: u64 = 8;
        let timeout = timespec(timeout);
        // An `io_uring_getevents_arg`.
        let argument =
            [mask.map_or(0, |mask| ptr::from_ref(mask) as u64), KERNEL_SIGSET_SIZE, &raw const timeout as u64];
        let (fd, flags) = (self.fd.as_raw_fd(), self.enter_flags);
        // SAFETY: the argument outlives the call, and the enclave's operations name only memory that is shared with it.
        unsafe {
            libc::syscall(
                libc::SYS_io_uring_enter,
                fd,
                submit,
                wait_for,
                flags,
                argument.as_ptr(),
                size_of_val(&argument),
            )
        };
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

    fn wait(&self, count: u32, timeout: Duration, mask: &libc::sigset_t) {
        self.enter(self.memory.untaken(), count, timeout, Some(mask));
    }
}
