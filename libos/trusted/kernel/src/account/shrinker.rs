//! Memory that is kept only for speed, and given up when an allocation needs it.

use occlum_platform::{OutOfMemory, pages};
use spin::Once;

use crate::base::*;

/// Frees some of a cache without sleeping, and returns whether there was any.
type Shrinker = fn() -> bool;

static SHRINKERS: Once<&[Shrinker]> = Once::new();

/// The first is asked first.
pub fn register_shrinkers(shrinkers: &'static [Shrinker]) {
    SHRINKERS.call_once(|| shrinkers);
}

/// Frees some of a cache, and returns whether there was any.
pub fn shrink() -> bool {
    SHRINKERS.get().is_some_and(|shrinkers| shrinkers.iter().any(|shrink| shrink()))
}

/// Checks that the instance can afford `bytes` more. An allocation cannot fail, so whatever allocates as much, or as
/// often, as a SIP likes must ask first.
pub fn ensure_available(bytes: usize) -> Result<()> {
    let room = pages::limit().checked_sub(bytes as u64).ok_or(OutOfMemory)?;
    while pages::used() > room {
        shrink().then_some(()).ok_or(OutOfMemory)?;
    }
    Ok(())
}
