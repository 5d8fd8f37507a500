//! One of a device's buffers, with its transfer. Any number of strands can wait for that, with or without the device.

use core::ops::Range;

use occlum_abi::ring::Submission;
use occlum_cryptfs::{self as cryptfs, BLOCK_SIZE, Block, Cipher, Direction, LibraryCipher, Run, Transfer};
use occlum_platform::gcm::WideGcm;

use super::host_error;
use crate::hostio::{self, Buffer, Fd, Op, Pending};
use crate::prelude::*;

/// From this many bytes on, a transfer is worth waking a thread of the host's for.
const LARGE_TRANSFER: usize = 256 << 10;

/// Its clones are the same lane.
#[derive(Clone)]
pub struct Lane {
    pub buffer: Buffer,
    /// The descriptor through which a short transfer goes on.
    fd: Fd,
    /// Held by the strand that waits for the parts. Its holder takes no other lock that may sleep.
    progress: Arc<Mutex<Progress>>,
    cipher: Option<WideCipher>,
}

struct Progress {
    parts: Vec<(Part, Pending)>,
    /// Of the parts that were waited for. It stays until the next transfer starts.
    outcome: cryptfs::Result<()>,
}

pub fn bytes_of(run: &Run) -> usize {
    run.count as usize * BLOCK_SIZE
}

impl Lane {
    pub fn new(buffer: Buffer, fd: Fd, cipher: Option<WideCipher>) -> Self {
        Self { buffer, fd, progress: Arc::new(Mutex::new(Progress { parts: Vec::new(), outcome: Ok(()) })), cipher }
    }

    pub fn start(&self, fd: Fd, direction: Direction, runs: &[Run]) {
        let is_large = runs.iter().map(bytes_of).sum::<usize>() >= LARGE_TRANSFER;
        let mut progress = self.progress.lock();
        progress.outcome = Ok(());
        let mut done = 0;
        for run in runs {
            let (in_buffer, offset) = (done..done + bytes_of(run), run.first * BLOCK_SIZE as u64);
            done = in_buffer.end;
            let part = Part { direction, in_buffer, offset, is_large };
            let pending = part.start(fd, &self.buffer);
            progress.parts.push((part, pending));
        }
        // A small one goes to the host when it is waited for, or with the next batch of operations.
        if is_large {
            hostio::flush();
        }
    }

    /// Copies a block, and tells `cipher` which one is likely to follow.
    pub fn copy(buffer: &Buffer, index: usize, block: &mut Block, cipher: &mut Option<WideCipher>) {
        buffer.get(index * BLOCK_SIZE, block);
        if let Some(cipher) = cipher {
            cipher.upcoming = buffer.address((index + 1) * BLOCK_SIZE);
        }
    }
}

impl Transfer for Lane {
    fn wait(&mut self) -> cryptfs::Result<()> {
        let Progress { parts, outcome } = &mut *self.progress.lock();
        // Every part is waited for, even after one has failed: the buffer is about to be used again.
        for (part, pending) in parts.drain(..) {
            *outcome = outcome.and(part.finish(self.fd, &self.buffer, pending));
        }
        *outcome
    }

    fn get(&mut self, index: usize, block: &mut Block) {
        Self::copy(&self.buffer, index, block, &mut self.cipher);
    }

    fn cipher(&self) -> &dyn Cipher {
        self.cipher.as_ref().map_or(&LibraryCipher, |wide| wide)
    }
}

/// One run of a transfer, or what is left of it.
struct Part {
    direction: Direction,
    in_buffer: Range<usize>,
    offset: u64,
    is_large: bool,
}

impl Part {
    fn start(&self, fd: Fd, buffer: &Buffer) -> Pending {
        let (data, range, offset) = (buffer.clone(), self.in_buffer.clone(), self.offset);
        let flags = if self.is_large { Submission::BACKGROUND } else { 0 };
        hostio::start(match self.direction {
            Direction::Read => Op::Read { fd, data, range, offset, flags },
            Direction::Write => Op::Write { fd, data, range, offset, flags },
        })
    }

    fn finish(mut self, fd: Fd, buffer: &Buffer, mut pending: Pending) -> cryptfs::Result<()> {
        loop {
            let completion = match self.direction {
                Direction::Write => pending.wait_for_disk(),
                Direction::Read => pending.wait(),
            };
            let count = completion.result.map_err(host_error)?;
            if count == 0 {
                return Err(cryptfs::Errno::EIO.because("a block lies past the end of the host's file"));
            }
            if self.direction == Direction::Write && count >= LARGE_TRANSFER {
                // The disk then works while the next blocks are encrypted, and the commit finds little left to wait
                // for. It is only a hint: the next sync reports any failure.
                hostio::submit(Op::WriteBack { fd, offset: self.offset, length: count as u32 }, drop);
            }
            self.in_buffer.start += count;
            self.offset += count as u64;
            if self.in_buffer.is_empty() {
                return Ok(());
            }
            pending = self.start(fd, buffer);
        }
    }
}

#[derive(Clone, Copy)]
pub struct WideCipher {
    gcm: WideGcm,
    /// The host's address of the block that is likely to be read next.
    upcoming: u64,
}

impl WideCipher {
    pub fn detect() -> Option<Self> {
        WideGcm::detect().map(|gcm| Self { gcm, upcoming: 0 })
    }
}

impl Cipher for WideCipher {
    fn encrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block) -> [u8; 16] {
        self.gcm.encrypt(key, nonce, block)
    }

    fn decrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block, tag: &[u8; 16]) -> bool {
        self.gcm.decrypt(key, nonce, block, tag, self.upcoming)
    }
}
