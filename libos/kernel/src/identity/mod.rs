//! Who this enclave is, by the CPU's word, and what follows from that.

mod sealing;

use occlum_abi::Config;
use occlum_platform::keys;
pub use sealing::CpuSealer;
use sgx_isa::{AttributesFlags, Report, Targetinfo};

/// A report that nobody else needs to check.
fn own_report() -> Report {
    keys::report(&Targetinfo::default(), &[0; 64])
}

/// Whether the enclave runs as its configuration says. The measurement does not cover these fields, so a host can keep
/// it and choose them, by signing the enclave anew.
pub fn matches(config: &Config) -> bool {
    let report = own_report();
    let mut flags = AttributesFlags::INIT | AttributesFlags::MODE64BIT;
    flags.set(AttributesFlags::DEBUG, config.debuggable);
    (report.attributes.flags, report.isvprodid, report.isvsvn) == (flags, config.product_id, config.version)
}
