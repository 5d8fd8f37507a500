//! The `ENCLU` leaves that stay inside the enclave.

use occlum_abi::sgx::{PAGE_ATTRIBUTES_MISMATCH, Rights, leaf};
use sgx_isa::{Keypolicy, Keyrequest, Report, Targetinfo};

use super::Simulator;
use super::epcm::{Epcm, Refusal};

/// The bits of `SECINFO.FLAGS` that are not reserved.
const SECINFO_FLAGS: u64 = 0xFF3F;

fn secinfo_flags(epcm: &Epcm, address: u64) -> Result<u64, Refusal> {
    let bytes = epcm.read::<64>(address)?;
    let (flags, reserved) = bytes.split_first_chunk().expect("64 bytes hold a word");
    let flags = u64::from_le_bytes(*flags);
    if flags & !SECINFO_FLAGS == 0 && reserved.iter().all(|&byte| byte == 0) {
        Ok(flags)
    } else {
        Err(Refusal::GeneralProtection)
    }
}

impl Simulator {
    /// Runs a leaf, and returns the status that it leaves in RAX, if it has one.
    pub(super) fn execute(&self, leaf: u32, rbx: u64, rcx: u64, rdx: u64) -> Result<Option<u64>, Refusal> {
        let mut epcm = self.epcm();
        let result = match leaf {
            leaf::EACCEPT => secinfo_flags(&epcm, rbx).and_then(|flags| epcm.accept(flags, rcx)),
            leaf::EACCEPTCOPY => secinfo_flags(&epcm, rbx).and_then(|flags| epcm.accept_copy(flags, rcx, rdx)),
            leaf::EMODPE => return secinfo_flags(&epcm, rbx).and_then(|flags| epcm.extend(flags, rcx)).map(|()| None),
            leaf::EREPORT => return self.report(&epcm, rbx, rcx, rdx).map(|()| None),
            leaf::EGETKEY => return self.get_key(&epcm, rbx, rcx).map(Some),
            _ => Err(Refusal::GeneralProtection),
        };
        match result {
            Ok(()) => Ok(Some(0)),
            Err(Refusal::Mismatch) => Ok(Some(PAGE_ATTRIBUTES_MISMATCH)),
            Err(fault) => Err(fault),
        }
    }

    fn report(&self, epcm: &Epcm, target: u64, data: u64, output: u64) -> Result<(), Refusal> {
        // The data and the report are aligned to more than their sizes.
        let (target, data) = (epcm.read::<512>(target)?, epcm.read::<128>(data)?);
        let output = epcm.access::<512>(output, Rights::WRITE)?.cast::<[u8; Report::UNPADDED_SIZE]>();
        let target = Targetinfo::try_copy_from(&target).expect("the size is right");
        let report = self.identity.report(&target, *data.first_chunk().expect("the size is right"));
        // SAFETY: the bytes are writable, and stay so while the EPCM is borrowed.
        unsafe { output.write(report.as_ref().try_into().expect("the size is right")) };
        Ok(())
    }

    fn get_key(&self, epcm: &Epcm, request: u64, output: u64) -> Result<u64, Refusal> {
        let (request, output) = (epcm.read::<512>(request)?, epcm.access::<16>(output, Rights::WRITE)?);
        let request = Keyrequest::try_copy_from(&request).expect("the size is right");
        if !Keypolicy::all().contains(request.keypolicy) || request._reserved1 != 0 || request._reserved2 != [0; _] {
            return Err(Refusal::GeneralProtection);
        }
        match self.identity.key(&request) {
            // SAFETY: the bytes are writable, and stay so while the EPCM is borrowed.
            Ok(key) => unsafe { output.write(key) },
            Err(refusal) => return Ok(refusal as u64),
        }
        Ok(0)
    }
}
