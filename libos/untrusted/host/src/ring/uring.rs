//! An io_uring of the host's own, from Linux 5.19 on. The enclave cannot write it.
//!
//! The kernel is told not to interrupt a thread to finish its operations, since each interrupt of a virtual CPU would
//! be an exit. It raises a flag instead, and finishes them when the thread next enters it.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, ptr};

use linux_raw_sys::io_uring::io_uring_register_restriction_op::{
    IORING_RESTRICTION_SQE_FLAGS_ALLOWED, IORING_RESTRICTION_SQE_OP,
};
use memmap2::MmapOptions;
use occlum_abi::ring::KernelView;
use occlum_abi::sgx::Rights;
use rustix::io_uring::{
    IORING_OFF_SQ_RING, IORING_OFF_SQES, IoringEnterFlags, IoringOp, IoringRegisterOp, IoringSetupFlags,
    IoringSqeFlags, io_uring_enter, io_uring_params, io_uring_register, io_uring_setup,
};

use crate::confine::keys;
use crate::io::errno;

/// An `io_uring_sqe`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub opcode: IoringOp,
    pub entry_flags: IoringSqeFlags,
    pub priority: u16,
    pub fd: RawFd,
    pub offset: u64,
    pub address: u64,
    pub length: u32,
    pub flags: u32,
    pub token: u64,
    pub unused: [u64; 3],
}

impl Entry {
    pub fn new(opcode: IoringOp, fd: RawFd, token: u64) -> Self {
        let (entry_flags, priority, offset, address, length, flags, unused) = Default::default();
        Self { opcode, entry_flags, priority, fd, offset, address, length, flags, token, unused }
    }
}

/// An `io_uring_cqe`.
#[repr(C)]
struct Completion {
    token: u64,
    result: i32,
    flags: u32,
}

/// An `io_uring_restriction`.
#[repr(C)]
struct Restriction(u16, u8, [u8; 13]);

/// Only one thread at a time may push, and one pop.
pub struct Uring {
    fd: OwnedFd,
    entries: u64,
    control: u64,
    control_size: usize,
    parameters: io_uring_params,
}

// SAFETY: the parameters' pointers are null.
unsafe impl Send for Uring {}
// SAFETY: as above.
unsafe impl Sync for Uring {}

/// The mapping is never removed.
fn map(fd: &OwnedFd, offset: u64, size: usize) -> io::Result<u64> {
    Ok(ManuallyDrop::new(MmapOptions::new().offset(offset).len(size).map_raw(fd)?).as_mut_ptr() as u64)
}

impl Uring {
    /// The kernel will refuse any operation but these.
    pub fn new(length: u32, opcodes: &[IoringOp]) -> io::Result<Self> {
        let mut parameters = io_uring_params::default();
        parameters.flags = IoringSetupFlags::R_DISABLED
            | IoringSetupFlags::SUBMIT_ALL
            | IoringSetupFlags::COOP_TASKRUN
            | IoringSetupFlags::TASKRUN_FLAG;
        // SAFETY: these flags make the kernel use no descriptor or address from the parameters.
        let fd = unsafe { io_uring_setup(length, &mut parameters) }?;
        let allowed = opcodes.iter().map(|&opcode| (IORING_RESTRICTION_SQE_OP, opcode as u8));
        let allowed = allowed.chain([(IORING_RESTRICTION_SQE_FLAGS_ALLOWED, IoringSqeFlags::ASYNC.bits())]);
        let list: Vec<_> = allowed.map(|(kind, value)| Restriction(kind as u16, value, [0; 13])).collect();
        // SAFETY: the kernel only reads the list.
        unsafe {
            io_uring_register(&fd, IoringRegisterOp::RegisterRestrictions, list.as_ptr().cast(), list.len() as u32)?;
            io_uring_register(&fd, IoringRegisterOp::RegisterEnableRings, ptr::null(), 0)?;
        }
        let io_uring_params { sq_off, cq_off, cq_entries, .. } = parameters;
        let control_size = (sq_off.array + length * 4).max(cq_off.cqes + cq_entries * size_of::<Completion>() as u32);
        let entries = map(&fd, IORING_OFF_SQES, length as usize * size_of::<Entry>())?;
        let control_size = control_size as usize;
        let ring = Self { control: map(&fd, IORING_OFF_SQ_RING, control_size)?, control_size, fd, entries, parameters };
        // The kernel finds entries through this array, which stays the identity.
        (0..length).for_each(|entry| ring.word(sq_off.array + entry * 4).store(entry, Relaxed));
        Ok(ring)
    }

    /// Maps the indices once more, for the enclave to read.
    pub fn view(&self) -> io::Result<KernelView> {
        let io_uring_params { sq_off, cq_off, .. } = self.parameters;
        let mut options = MmapOptions::new();
        let mapping = options.offset(IORING_OFF_SQ_RING).len(self.control_size).map_raw_read_only(&self.fd);
        let address = keys::share(ManuallyDrop::new(mapping?).as_ptr() as u64, self.control_size as u64, Rights::READ)?;
        Ok(KernelView { address, completion_head: cq_off.head, completion_tail: cq_off.tail, flags: sq_off.flags })
    }

    fn word(&self, offset: u32) -> &AtomicU32 {
        // SAFETY: the kernel gave the offset, and the mapping stays.
        unsafe { AtomicU32::from_ptr((self.control + u64::from(offset)) as *mut u32) }
    }

    pub fn untaken(&self) -> u32 {
        let head = self.word(self.parameters.sq_off.head).load(Acquire);
        self.word(self.parameters.sq_off.tail).load(Acquire).wrapping_sub(head)
    }

    /// Returns whether there was room.
    ///
    /// # Safety
    ///
    /// What the entry names must stay valid for its operation until that has completed.
    pub unsafe fn push(&self, entry: Entry) -> bool {
        let (tail, length) = (self.word(self.parameters.sq_off.tail), self.parameters.sq_entries);
        let has_room = self.untaken() < length;
        if has_room {
            // SAFETY: the slot is mapped, and the kernel is done with it.
            unsafe { (self.entries as *mut Entry).add((tail.load(Relaxed) % length) as usize).write(entry) };
            tail.fetch_add(1, Release);
        }
        has_room
    }

    /// Takes back the entries that the kernel has not taken, and counts them. No other thread may be entering.
    pub fn withdraw(&self) -> u32 {
        let untaken = self.untaken();
        self.word(self.parameters.sq_off.tail).fetch_sub(untaken, Release);
        untaken
    }

    /// Starts the entries. A failure leaves them for the next call.
    pub fn enter(&self, wait_for: u32) {
        // SAFETY: by the contract of `push`.
        let _ = unsafe { io_uring_enter(&self.fd, self.untaken(), wait_for, IoringEnterFlags::GETEVENTS) };
    }

    /// Whether entering would bring more completions.
    pub fn holds_back(&self) -> bool {
        self.word(self.parameters.sq_off.flags).load(Acquire) & KernelView::HELD_BACK != 0
    }

    pub fn has_completions(&self) -> bool {
        let io_uring_params { cq_off, .. } = self.parameters;
        self.word(cq_off.head).load(Relaxed) != self.word(cq_off.tail).load(Acquire)
    }

    /// The token and the result of the next completion.
    pub fn pop(&self) -> Option<(u64, io::Result<u64>)> {
        let io_uring_params { cq_off, cq_entries, .. } = self.parameters;
        let head = self.word(cq_off.head).load(Relaxed);
        if !self.has_completions() {
            return None;
        }
        let completions = (self.control + u64::from(cq_off.cqes)) as *const Completion;
        // SAFETY: the slot is mapped, and the kernel has filled it.
        let Completion { token, result, .. } = unsafe { completions.add((head % cq_entries) as usize).read() };
        self.word(cq_off.head).store(head.wrapping_add(1), Release);
        Some((token, u64::try_from(result).map_err(|_| errno(-result))))
    }
}

impl AsFd for Uring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
