//! Receives the owner's key at the start of a run, so that the host never has it.

use occlum_abi::attestation::Step;
use occlum_abi::shield::Secret;
use occlum_handover::{Grant, MAX_REPLY, Request, Verdict};
use zeroize::Zeroizing;

use super::Secrets;
use super::quote::{self, ask_host};
use crate::prelude::*;
use crate::random;

/// Waits for a reply that holds the key with this `id`, and the `wanted` secrets. Anyone can send others, so they
/// only get an answer.
pub(super) fn receive_key(id: &[u8; 32], wanted: &'static [Secret]) -> Result<(Grant, Secrets)> {
    let mut secret = Zeroizing::new([0; 32]);
    random::fill(&mut *secret);
    let request = Request::new(&secret);
    let quote = quote::over(&request.report_data())?;
    loop {
        let reply = ask_host(Step::AwaitKey, &quote, MAX_REPLY).ok_or(EIO.because("the host passes on no reply"))?;
        let Some((mut grant, session)) = request.open(&reply) else {
            ask_host(Step::SendReceipt, &[], 0);
            continue;
        };
        let secrets = match occlum_cryptfs::key_id(&grant.key) == *id {
            true => Secrets::accept(wanted, core::mem::take(&mut grant.secrets)).ok_or(Verdict::WrongSecrets),
            false => Err(Verdict::WrongKey),
        };
        ask_host(Step::SendReceipt, &session.receipt(secrets.as_ref().err().copied().unwrap_or(Verdict::Accepted)), 0);
        if let Ok(secrets) = secrets {
            return Ok((grant, secrets));
        }
    }
}

pub(super) fn stop_listening() {
    ask_host(Step::StopListening, &[], 0);
}
