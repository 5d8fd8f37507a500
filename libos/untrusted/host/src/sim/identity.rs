//! What a simulated CPU knows of its enclave, and derives from that: reports and sealing keys.
//!
//! Each depends on the same fields as on hardware (Intel's manual, `EREPORT` and `EGETKEY`), through HMAC-SHA-256.

use hmac::{Hmac, KeyInit, Mac};
use occlum_abi::Seal;
use occlum_abi::sgx::XFRM;
use sgx_isa::{
    Attributes, AttributesFlags, ErrorCode, Keyname, Keypolicy, Keyrequest, Miscselect, Report, Sigstruct, Targetinfo,
};
use sha2::Sha256;

use crate::load::Blueprint;

/// Stands for one machine's CPU.
#[derive(Clone, Copy)]
pub struct SimulatedCpu {
    /// The secret in its fuses.
    pub secret: [u8; 32],
    /// The first byte of `CPUSVN`, which a microcode update raises.
    pub version: u8,
}

impl SimulatedCpu {
    /// What the enclave that made `seal` got from `EGETKEY`, if the seal is of the first derivation, which names no
    /// instance. Whoever has a simulated CPU's secret can work that out.
    pub fn sealing_key(secret: [u8; 32], seal: &Seal) -> Result<[u8; 16], ErrorCode> {
        let mut flags = AttributesFlags::INIT | AttributesFlags::MODE64BIT;
        flags.set(AttributesFlags::DEBUG, seal.debuggable);
        let own = Report {
            cpusvn: seal.cpu_version,
            miscselect: Miscselect::EXINFO,
            attributes: Attributes { flags, xfrm: XFRM },
            mrenclave: seal.holder,
            mrsigner: seal.holder,
            isvprodid: seal.product_id,
            isvsvn: seal.version,
            ..Report::default()
        };
        Identity { secret, own }.key(&seal.key_request([0; 32]))
    }
}

pub struct Identity {
    secret: [u8; 32],
    /// What every report of this enclave holds.
    own: Report,
}

impl Identity {
    pub fn new(blueprint: &Blueprint, sigstruct: &Sigstruct, cpu: SimulatedCpu) -> Self {
        let mut own = Report {
            miscselect: blueprint.miscselect,
            attributes: blueprint.attributes,
            mrenclave: sigstruct.enclavehash,
            mrsigner: occlum_sign::mrsigner(sigstruct),
            isvprodid: sigstruct.isvprodid,
            isvsvn: sigstruct.isvsvn,
            ..Report::default()
        };
        own.cpusvn[0] = cpu.version;
        own.attributes.flags |= AttributesFlags::INIT;
        Self { secret: cpu.secret, own }
    }

    fn derive(&self, parts: &[&[u8]]) -> [u8; 16] {
        let mac = Hmac::<Sha256>::new_from_slice(&self.secret).expect("any length of key will do");
        let digest = parts.iter().fold(mac, Mac::chain_update).finalize().into_bytes();
        *digest.first_chunk().expect("a digest has 32 bytes")
    }

    /// `EREPORT`.
    pub fn report(&self, target: &Targetinfo, data: [u8; 64]) -> Report {
        let mut report = Report { reportdata: data, ..self.own.clone() };
        report.mac = self.derive(&[b"report", &target.measurement, target.attributes.as_ref(), report.mac_data()]);
        report
    }

    /// `EGETKEY`. Only sealing keys are modelled.
    pub fn key(&self, request: &Keyrequest) -> Result<[u8; 16], ErrorCode> {
        let own = &self.own;
        if request.keyname != Keyname::Seal as u16 {
            return Err(ErrorCode::InvalidKeyname);
        }
        if request.cpusvn.iter().zip(own.cpusvn).any(|(&wanted, own)| wanted > own) {
            return Err(ErrorCode::InvalidCpusvn);
        }
        if request.isvsvn > own.isvsvn {
            return Err(ErrorCode::InvalidIsvsvn);
        }
        let register = |policy, value| if request.keypolicy.contains(policy) { value } else { [0; 32] };
        let always = (AttributesFlags::INIT | AttributesFlags::DEBUG).bits();
        let [flags_mask, xfrm_mask] = request.attributemask;
        Ok(self.derive(&[
            request.as_ref(),
            &register(Keypolicy::MRENCLAVE, own.mrenclave),
            &register(Keypolicy::MRSIGNER, own.mrsigner),
            &own.isvprodid.to_le_bytes(),
            &(own.attributes.flags.bits() & (flags_mask | always)).to_le_bytes(),
            &(own.attributes.xfrm & xfrm_mask).to_le_bytes(),
            &(own.miscselect.bits() & request.miscmask).to_le_bytes(),
        ]))
    }
}

#[cfg(test)]
mod tests {
    use occlum_abi::Derivation;

    use super::*;

    #[test]
    fn a_sealing_key_outlasts_aex_notify_but_not_the_debug_attribute() {
        const AEX_NOTIFY: u64 = 1 << 10;
        let key = |derivation, flags| {
            let seal = Seal { derivation, ..occlum_abi::decode(&[0; 64]).unwrap() };
            let mut own = [0; Report::UNPADDED_SIZE];
            own[48..56].copy_from_slice(&u64::to_le_bytes(flags));
            Identity { secret: [1; 32], own: Report::try_copy_from(&own).unwrap() }.key(&seal.key_request([2; 32]))
        };
        assert_ne!(key(Derivation::First, 0), key(Derivation::First, AEX_NOTIFY));
        assert_eq!(key(Derivation::Second, 0), key(Derivation::Second, AEX_NOTIFY));
        assert_ne!(key(Derivation::Second, 0), key(Derivation::Second, AttributesFlags::DEBUG.bits()));
    }
}
