//! Receives the owner's key at the start of a run, so that the host never has it.

use occlum_abi::attestation::Step;
use occlum_handover::{Grant, Reply, Request, Verdict};
use zeroize::Zeroizing;

use super::quote::{self, ask_host};
use crate::prelude::*;
use crate::random;

/// Waits for a reply that holds the key with this `id`. Anyone can send others, so they only get an answer.
pub(super) fn receive_key(id: &[u8; 32]) -> Result<Grant> {
    let mut secret = Zeroizing::new([0; 32]);
    random::fill(&mut *secret);
    let request = Request::new(&secret);
    let quote = quote::over(&request.report_data())?;
    loop {
        let reply = ask_host(Step::AwaitKey, &quote, size_of::<Reply>()).and_then(|bytes| bytes.try_into().ok());
        let Some((grant, session)) = request.open(&reply.ok_or(EIO.because("the host passes on no reply"))?) else {
            ask_host(Step::SendReceipt, &[], 0);
            continue;
        };
        let verdict = if occlum_cryptfs::key_id(&grant.key) == *id { Verdict::Accepted } else { Verdict::WrongKey };
        ask_host(Step::SendReceipt, &session.receipt(verdict), 0);
        if verdict == Verdict::Accepted {
            return Ok(grant);
        }
    }
}

pub(super) fn stop_listening() {
    ask_host(Step::StopListening, &[], 0);
}
