//! Random bytes: ChaCha20, keyed from the CPU's generator.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};

use crate::base::*;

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
