//! Buffers in the host's memory. The pool has an arena for each size, and keeps its books inside the enclave.

use occlum_abi::shared::{BUFFER_HEAP, BUFFER_HEAP_SIZE};
use occlum_platform::area::Area;

use crate::base::*;

const SIZES: [usize; 8] = [256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];
const ARENA_SIZE: u64 = BUFFER_HEAP_SIZE / SIZES.len() as u64;

struct Arena {
    /// Bytes that have ever been handed out.
    used: u64,
    /// The last one freed is used first, so that few of the host's pages are ever touched.
    free: Vec<u64>,
}

static ARENAS: [SpinLock<Arena>; SIZES.len()] = [const { SpinLock::new(Arena { used: 0, free: Vec::new() }) }; _];

struct Lease {
    /// Its arena and its offset there, if it is of the pool.
    home: Option<(usize, u64)>,
    area: Area,
    length: usize,
}

impl Lease {
    fn take(index: usize, length: usize) -> Option<Self> {
        let size = SIZES[index] as u64;
        let mut arena = ARENAS[index].lock();
        let offset = match arena.free.pop() {
            Some(offset) => offset,
            None if arena.used == ARENA_SIZE => return None,
            None => {
                arena.used += size;
                arena.used - size
            }
        };
        let area = Area::shared(BUFFER_HEAP + index as u64 * ARENA_SIZE + offset, size);
        Some(Self { home: Some((index, offset)), area, length })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((arena, offset)) = self.home {
            ARENAS[arena].lock().free.push(offset);
        }
    }
}

/// Bytes that the host can read and change at any time. Clones are handles to the same bytes. One of 4 KiB or more
/// starts at a page boundary.
///
/// A new buffer holds what its last user left, which may be another SIP's: the host has seen all that, but a caller
/// must pass on only what an operation says that it wrote.
#[derive(Clone)]
pub struct Buffer(Arc<Lease>);

impl Buffer {
    /// Takes up to 4 MiB.
    pub fn new(length: usize) -> Result<Self> {
        let mut fitting = (0..SIZES.len()).filter(|&index| length <= SIZES[index]);
        let lease = fitting.find_map(|index| Lease::take(index, length));
        Ok(Self(Arc::new(lease.ok_or(ENOBUFS.because("the buffers shared with the host are all in use"))?)))
    }

    /// A buffer outside the pool.
    pub fn over(area: Area) -> Self {
        Self(Arc::new(Lease { home: None, length: area.size() as usize, area }))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(bytes.len()).inspect(|buffer| buffer.put(0, bytes))
    }

    pub fn len(&self) -> usize {
        self.0.length
    }

    pub fn put(&self, offset: usize, bytes: &[u8]) {
        self.0.area.put(offset as u64, bytes);
    }

    pub fn get(&self, offset: usize, bytes: &mut [u8]) {
        self.0.area.get(offset as u64, bytes);
    }

    /// The host's address of the byte at `offset`.
    pub fn address(&self, offset: usize) -> u64 {
        self.0.area.address() + offset as u64
    }
}
