//! Where the host's loopback meets the enclave's.

use occlum_abi::{Loopback, Ports};
use spin::Once;

static SETTINGS: Once<&Loopback> = Once::new();

/// Comes before the first socket.
pub fn configure(settings: &'static Loopback) {
    SETTINGS.call_once(|| settings);
}

/// The ports at which the run has used the host's loopback, all of which the host knows anyway.
pub fn host_loopback_used() -> Loopback {
    Loopback { accept_host: Ports::Listed(alloc::vec![]), reach_host: Ports::Listed(alloc::vec![]) }
}
