//! What only the CPU can give: random numbers, sealing keys and reports.

use occlum_abi::sgx::leaf;
use sgx_isa::{Keyrequest, Report, Targetinfo};
use zeroize::Zeroizing;

use crate::pages::dynamic::enclu;

/// Fills `bytes` from the CPU's generator, which the host can neither see nor steer.
pub fn fill_random(bytes: &mut [u8]) {
    for part in bytes.chunks_mut(8) {
        let (mut word, mut ready) = (0u64, 0u8);
        while ready == 0 {
            // SAFETY: only writes its outputs. Every CPU with SGX has the instruction.
            unsafe {
                core::arch::asm!("rdrand {}", "setc {}", out(reg) word, out(reg_byte) ready, options(nomem, nostack))
            };
        }
        part.copy_from_slice(&word.to_ne_bytes()[..part.len()]);
    }
}

#[repr(C, align(128))]
struct Aligned<T>(T);

/// The key that `request` describes, or the status with which the CPU refuses it. Its reserved fields must be zero.
pub fn key(request: &Keyrequest) -> Result<Zeroizing<[u8; 16]>, u32> {
    let mut key = Aligned(Zeroizing::new([0; 16]));
    // SAFETY: the instruction reads the request and writes the key, both aligned as it requires. `Zeroizing` has the
    // layout of what it holds.
    match unsafe { enclu(leaf::EGETKEY, &raw const *request as u64, &raw mut key as u64, 0) } {
        0 => Ok(key.0.clone()),
        status => Err(status as u32),
    }
}

/// This enclave's identity and `data`, in a report that the enclave `target` can check.
pub fn report(target: &Targetinfo, data: &[u8; 64]) -> Report {
    let (data, mut report) = (Aligned(*data), Report::default());
    // SAFETY: the instruction reads the target and the data and writes the report, all aligned as it requires. Any
    // bytes are a `Report`.
    unsafe { enclu(leaf::EREPORT, &raw const *target as u64, &raw const data as u64, &raw mut report as u64) };
    report
}
