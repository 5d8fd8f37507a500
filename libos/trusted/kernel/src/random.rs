//! Random bytes: ChaCha20, keyed from the CPU's generator.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use linux_raw_sys::general::{GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM};

use crate::mm::{Sink, UserBuffer};
use crate::prelude::*;
use crate::syscall::OutBytes;

static GENERATOR: SpinLock<Option<ChaCha20Rng>> = SpinLock::new(None);

pub fn fill(bytes: &mut [u8]) {
    let mut generator = GENERATOR.lock();
    let generator = generator.get_or_insert_with(|| {
        let mut seed = [0; 32];
        occlum_platform::keys::fill_random(&mut seed);
        ChaCha20Rng::from_seed(seed)
    });
    generator.fill_bytes(bytes);
}

/// Fills `sink`, but with no more than 32 MiB, as Linux has long done.
pub fn fill_sink(sink: &mut dyn Sink) -> Result<usize> {
    let mut chunk = [0; 512];
    let mut done = 0;
    while sink.remaining() > 0 && done < 32 << 20 {
        let chunk = &mut chunk[..sink.remaining().min(512)];
        fill(chunk);
        match sink.put(chunk) {
            Ok(count) => done += count,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(done)
}

pub fn sys_getrandom(task: &Task, buffer: OutBytes, length: usize, flags: u32) -> Result<usize> {
    let contradictory = GRND_RANDOM | GRND_INSECURE;
    if flags & !(GRND_NONBLOCK | contradictory) != 0 || flags & contradictory == contradictory {
        return Err(EINVAL.because("unknown or contradictory flags"));
    }
    fill_sink(&mut UserBuffer::new(task, buffer.0, length))
}
