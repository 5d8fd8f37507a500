//! The host's part in attestation: it gets quotes, and carries messages between a starting enclave and its owner.

mod aesm;
mod deadline;
mod relay;

use std::io;
use std::net::TcpListener;
use std::sync::Mutex;

use occlum_abi::attestation::{Step, quote};
use sgx_isa::{Report, Targetinfo};

pub use self::aesm::Aesm;
use self::relay::KeyRelay;

pub struct Attestation {
    /// `None` in simulation.
    service: Option<Aesm>,
    relay: Mutex<KeyRelay>,
}

impl Attestation {
    pub fn new(simulated: bool, key_listener: Option<TcpListener>) -> Self {
        Self { service: (!simulated).then(Aesm::find), relay: Mutex::new(KeyRelay::new(key_listener)) }
    }

    pub fn serve(&self, step: u64, data: &[u8]) -> io::Result<Vec<u8>> {
        let step = Step::try_from(step).map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))?;
        // The enclave learns only an errno, so the cause is told here.
        self.answer(step, data).inspect_err(|error| eprintln!("occlum: {error}"))
    }

    fn answer(&self, step: Step, data: &[u8]) -> io::Result<Vec<u8>> {
        let relay = || self.relay.lock().expect("a panic ends the process");
        match (step, &self.service) {
            (Step::QuotingTarget, Some(service)) => return service.target_info(),
            (Step::QuotingTarget, None) => return Ok(Targetinfo::default().as_ref().to_vec()),
            (Step::Quote, Some(service)) => return service.quote(data),
            (Step::Quote, None) => return simulated_quote(data),
            (Step::AwaitKey, _) => return relay().await_reply(data),
            (Step::SendReceipt, _) => relay().send_receipt(data),
            (Step::StopListening, _) => relay().stop(),
        }
        Ok(Vec::new())
    }
}

/// It has a real quote's layout, so that programs can handle it, but another vendor and no signature.
fn simulated_quote(report: &[u8]) -> io::Result<Vec<u8>> {
    const VERSION_AND_KEY_TYPE: [u8; 4] = [3, 0, 2, 0];

    let report = Report::try_copy_from(report).ok_or_else(|| io::Error::other("the enclave's report is malformed"))?;
    let mut bytes = vec![0; quote::SIGNATURE_AT];
    bytes[..4].copy_from_slice(&VERSION_AND_KEY_TYPE);
    bytes[quote::VENDOR].copy_from_slice(&quote::SIMULATED_VENDOR);
    bytes[quote::REPORT].copy_from_slice(report.mac_data());
    Ok(bytes)
}
