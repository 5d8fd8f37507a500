//! The host's side of the memory that it shares with the enclave.

use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use memmap2::MmapOptions;
use occlum_abi::sgx::Rights;
use occlum_abi::{PAGE, ring, shared};

use crate::confine::keys;
use crate::confine::rule::{BrokenRule, require};
use crate::io::{errno, system_call};

/// It is never unmapped: virtual CPUs run until the process ends.
#[derive(Clone, Copy)]
pub struct Shared {
    address: usize,
}

/// Maps zeros for the enclave, which cost nothing until they are touched, and returns their address.
pub fn map(size: u64) -> io::Result<u64> {
    let mut mapping = ManuallyDrop::new(MmapOptions::new().len(size as usize).no_reserve_swap().map_anon()?);
    keys::share(mapping.as_mut_ptr() as u64, size, Rights::READ_WRITE)
}

/// A part of it, which the enclave can change at any time. So nothing is parsed in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    address: u64,
    length: usize,
}

impl Span {
    pub fn pointer(self) -> *mut libc::c_void {
        self.address as *mut _
    }

    pub fn length(self) -> usize {
        self.length
    }

    /// `length` bytes of it from `offset` on.
    pub fn part(self, offset: usize, length: u64) -> io::Result<Self> {
        let fits = self.length.checked_sub(offset).is_some_and(|room| length <= room as u64);
        fits.then_some(Self { address: self.address + offset as u64, length: length as usize })
            .ok_or(errno(libc::EINVAL))
    }

    /// A private copy of its first bytes.
    pub fn read(self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.part(0, length)?.length];
        // SAFETY: both have that many bytes, and any values will do.
        unsafe { ptr::copy_nonoverlapping(self.pointer().cast(), bytes.as_mut_ptr(), bytes.len()) };
        Ok(bytes)
    }

    /// Puts `bytes` at its start, and returns their count.
    pub fn write(self, bytes: &[u8]) -> io::Result<u64> {
        let room = self.part(0, bytes.len() as u64).map_err(|_| errno(libc::E2BIG))?;
        // SAFETY: both have that many bytes, and nothing in this process refers to the shared memory.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), room.pointer().cast(), bytes.len()) };
        Ok(bytes.len() as u64)
    }

    /// Fills it from a file, and stops short only at the file's end.
    pub fn read_file(self, file: BorrowedFd, offset: u64) -> io::Result<u64> {
        let mut done = 0;
        while done < self.length as u64 {
            let (rest, at) = (self.part(done as usize, self.length as u64 - done)?, offset.wrapping_add(done) as i64);
            // SAFETY: the range is mapped, and nothing in this process refers to it.
            match system_call(|| unsafe { libc::pread64(file.as_raw_fd(), rest.pointer(), rest.length, at) })? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    pub fn write_file(self, file: BorrowedFd, offset: u64) -> io::Result<u64> {
        // SAFETY: the range is mapped.
        system_call(|| unsafe { libc::pwrite64(file.as_raw_fd(), self.pointer(), self.length, offset as i64) })
    }

    pub fn is_aligned(self) -> bool {
        self.address.is_multiple_of(8)
    }

    fn words(self, offset: usize, count: usize) -> impl Iterator<Item = &'static AtomicU64> {
        assert!(self.is_aligned() && offset.is_multiple_of(8) && offset + 8 * count <= self.length);
        // SAFETY: the words are aligned and lie in the shared memory, which is never unmapped.
        (0..count).map(move |index| unsafe { AtomicU64::from_ptr(self.pointer().byte_add(offset + 8 * index).cast()) })
    }

    pub fn load(self, offset: usize, words: &mut [u64]) {
        self.words(offset, words.len()).zip(words).for_each(|(from, to)| *to = from.load(Relaxed));
    }

    pub fn store(self, offset: usize, words: &[u64]) {
        self.words(offset, words.len()).zip(words).for_each(|(to, from)| to.store(*from, Relaxed));
    }
}

impl Shared {
    pub fn new() -> io::Result<Self> {
        Ok(Self { address: map(shared::SIZE)? as usize })
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// A range that the enclave names, if it lies among the buffers that the enclave allocates.
    pub fn span(&self, address: u64, length: u64) -> Result<Span, BrokenRule> {
        let offset = address.wrapping_sub(self.address());
        let is_inside = (shared::BUFFER_HEAP..=shared::SIZE).contains(&offset) && length <= shared::SIZE - offset;
        require(is_inside, "it named memory outside its buffers")?;
        Ok(Span { address, length: length as usize })
    }

    pub fn receive_buffer(&self, number: u16, length: usize) -> Span {
        assert!(number < ring::RECEIVE_BUFFERS && length <= ring::RECEIVE_SIZE as usize);
        Span { address: self.address() + shared::receive_buffer(number), length }
    }

    /// Gives back the pages that hold nothing but these receive buffers. Neighbours share a page.
    pub fn discard_receive_buffers(&self, mut numbers: Vec<u16>) {
        numbers.sort_unstable();
        for run in numbers.chunk_by(|number, next| number + 1 == *next) {
            let start = shared::receive_buffer(run[0]).next_multiple_of(PAGE);
            let end = shared::receive_buffer(run[run.len() - 1] + 1) / PAGE * PAGE;
            let span = Span { address: self.address() + start, length: (end - start) as usize };
            // SAFETY: nothing in this process refers to the buffers. If the call fails, the pages only stay.
            unsafe { libc::madvise(span.pointer(), span.length, libc::MADV_DONTNEED) };
        }
    }

    pub fn word(&self, offset: u64) -> &AtomicU64 {
        assert!(offset < PAGE && offset.is_multiple_of(8));
        // SAFETY: the word is aligned and mapped, and both sides use it atomically.
        unsafe { AtomicU64::from_ptr((self.address + offset as usize) as *mut u64) }
    }

    /// For a virtual CPU's host calls.
    pub fn buffer(&self, cpu: u32) -> Span {
        Span { address: self.address() + shared::buffer(cpu), length: shared::BUFFER_SIZE }
    }
}
