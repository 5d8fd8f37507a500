//! Who this enclave is, by the CPU's word, and what follows from that: its sealing keys, reports and quotes.

mod device;
mod keyring;
mod owner;
mod quote;
mod sealing;
mod secrets;

pub use device::{keep_for_shields, register_driver};
pub use keyring::Keyring;
use occlum_abi::Config;
use occlum_platform::keys;
pub use secrets::Secrets;
use sgx_isa::{Attributes, AttributesFlags, Miscselect, Report, Targetinfo};

/// A report that nobody else needs to check.
fn own_report() -> Report {
    keys::report(&Targetinfo::default(), &[0; 64])
}

/// Whether the enclave runs as its configuration says, which must be known before it has any secret. The measurement
/// does not cover the fields of a signature, so a host can keep the one and choose the others, by signing anew.
pub fn matches(config: &Config) -> bool {
    let report = own_report();
    let mut flags = AttributesFlags::INIT | AttributesFlags::MODE64BIT;
    flags.set(AttributesFlags::DEBUG, config.debuggable);
    report.attributes == Attributes { flags, xfrm: config.xfrm() }
        && report.miscselect.contains(Miscselect::EXINFO) == config.pool.is_none()
        && (report.isvprodid, report.isvsvn) == (config.product_id, config.version)
}
