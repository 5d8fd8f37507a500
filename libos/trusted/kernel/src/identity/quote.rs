//! Quotes, which the host gets from the machine's quoting enclave.

use occlum_abi::attestation::{Step, quote};
use occlum_abi::call::Call;
use occlum_platform::{host, keys};
use sgx_isa::Targetinfo;

use crate::prelude::*;

/// Returns the host's answer, of at most `max` bytes, which still needs checking.
pub(super) fn ask_host(step: Step, data: &[u8], max: usize) -> Option<Vec<u8>> {
    let mut answer = vec![0; max];
    host::put(0, data);
    let length = host::call(Call::Attest, [step as u64, data.len() as u64, 0, 0], max as u64).ok()?;
    answer.truncate(length as usize);
    host::get(0, &mut answer);
    Some(answer)
}

/// A quote of this enclave over `data`. Whether its signature is good is for its recipient to judge.
pub(super) fn over(data: &[u8; 64]) -> Result<Vec<u8>> {
    const NO_QUOTE: Error = EIO.because("the host gives no quote");

    // A false target only gets a report that the quoting enclave refuses, and that any SIP could ask for too.
    let target = ask_host(Step::QuotingTarget, &[], Targetinfo::UNPADDED_SIZE).ok_or(NO_QUOTE)?;
    let report = keys::report(&Targetinfo::try_copy_from(&target).ok_or(NO_QUOTE)?, data);
    let answer = ask_host(Step::Quote, report.as_ref(), quote::MAX_SIZE).ok_or(NO_QUOTE)?;
    match quote::trim(&answer) {
        Some(whole) if whole[quote::REPORT] == *report.mac_data() => Ok(whole.to_vec()),
        _ => Err(EIO.because("the host's quote is not of the report that it was given")),
    }
}
