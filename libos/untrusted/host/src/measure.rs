//! An enclave's identity, computed as the CPU computes it (Intel's manual, `ECREATE`, `EADD`, `EEXTEND` and `EINIT`).

use std::io::{self, Write};

use occlum_abi::{Config, PAGE};
use sgx_isa::{ErrorCode, MEAS_EADD, MEAS_ECREATE, MEAS_EEXTEND, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, Sigstruct};
use sha2::{Digest, Sha256};

use crate::load::Blueprint;

/// How many bytes one `EEXTEND` measures.
const CHUNK: usize = 256;
/// The CPU ignores a signature's date, and a fixed one keeps builds reproducible.
const DATE: u32 = 0x1970_0101;

/// One instruction's entry in the measurement.
fn record(tag: u64, fields: &[&[u8]]) -> [u8; 64] {
    let mut record = [0; 64];
    let mut rest = &mut record[..];
    for field in [&tag.to_le_bytes()[..]].iter().chain(fields) {
        rest.write_all(field).expect("the fields fit");
    }
    record
}

impl Blueprint<'_> {
    /// Passes on, in order, all the bytes that the CPU hashes. Together they are the enclave in the SGXS format.
    fn measured_bytes<E>(&self, mut emit: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        emit(&record(MEAS_ECREATE, &[&self.ssa_frame_pages.to_le_bytes(), &self.size.to_le_bytes()]))?;
        for pages in &self.pages {
            let mut contents = pages.contents.chunks(CHUNK);
            for page in (pages.offset..pages.offset + pages.size).step_by(PAGE as usize) {
                emit(&record(MEAS_EADD, &[&page.to_le_bytes(), &pages.secinfo_flags().to_le_bytes()]))?;
                for offset in (page..page + PAGE).step_by(CHUNK).filter(|_| pages.measured) {
                    let chunk = contents.next().unwrap_or_default();
                    emit(&record(MEAS_EEXTEND, &[&offset.to_le_bytes()]))?;
                    emit(chunk)?;
                    emit(&[0; CHUNK][chunk.len()..])?;
                }
            }
        }
        Ok(())
    }

    pub fn write_sgxs(&self, output: &mut dyn Write) -> io::Result<()> {
        self.measured_bytes(|bytes| output.write_all(bytes))
    }

    /// `MRENCLAVE`.
    pub fn measure(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        let Ok(()) = self.measured_bytes(|bytes| {
            hash.update(bytes);
            Ok::<(), std::convert::Infallible>(())
        });
        hash.finalize().into()
    }

    /// The `SIGSTRUCT`, not yet signed. It leaves the host no choice of any attribute.
    pub fn sigstruct(&self, config: &Config) -> Sigstruct {
        Sigstruct {
            header: SIGSTRUCT_HEADER1,
            header2: SIGSTRUCT_HEADER2,
            date: DATE,
            miscselect: self.miscselect,
            miscmask: u32::MAX,
            attributes: self.attributes,
            attributemask: [u64::MAX; 2],
            enclavehash: self.measure(),
            isvprodid: config.product_id,
            isvsvn: config.version,
            ..Sigstruct::default()
        }
    }

    /// Whether `EINIT` would start this enclave under `sigstruct`.
    pub fn check(&self, sigstruct: &Sigstruct) -> Result<(), ErrorCode> {
        let [flags_mask, xfrm_mask] = sigstruct.attributemask;
        let differences = (self.attributes.flags.bits() ^ sigstruct.attributes.flags.bits()) & flags_mask
            | (self.attributes.xfrm ^ sigstruct.attributes.xfrm) & xfrm_mask
            | u64::from((self.miscselect.bits() ^ sigstruct.miscselect.bits()) & sigstruct.miscmask);
        if (sigstruct.header, sigstruct.header2) != (SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2) {
            Err(ErrorCode::InvalidSigStruct)
        } else if !occlum_sign::is_signed(sigstruct) {
            Err(ErrorCode::InvalidSignature)
        } else if sigstruct.enclavehash != self.measure() {
            Err(ErrorCode::InvalidMeasurement)
        } else if differences != 0 {
            Err(ErrorCode::InvalidAttribute)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use occlum_abi::sgx::Rights;
    use sgx_isa::Tcs;

    use super::*;
    use crate::load::{PageKind, Pages};

    #[test]
    fn a_small_enclave_has_the_measurement_that_sgxs_tools_give_it() {
        // From `printf hello > file; sgxs-build rx=file tcs=nssa:1 | sha256sum`.
        const EXPECTED: &str = "4cdf8406b70d6d3d91353196704dc794f249d08d8298e103c412099a7850887b";

        let tcs = Tcs { ossa: 2 * PAGE, nssa: 1, fslimit: 0xFFF, gslimit: 0xFFF, ..Tcs::default() };
        let pages: [(&[u8], _); 3] = [
            (b"hello", PageKind::Regular(Rights::READ_EXECUTE)),
            (tcs.as_ref(), PageKind::Tcs),
            (b"", PageKind::Regular(Rights::READ_WRITE)),
        ];
        let pages = (0..).zip(pages).map(|(index, (contents, kind))| Pages {
            offset: index * PAGE,
            size: PAGE,
            contents: contents.into(),
            kind,
            measured: true,
        });
        let (attributes, miscselect) = Default::default();
        let blueprint = Blueprint {
            size: 4 * PAGE,
            ssa_frame_pages: 1,
            attributes,
            miscselect,
            dynamic_pages: false,
            pages: pages.collect(),
        };
        assert_eq!(blueprint.measure().map(|byte| format!("{byte:02x}")).concat(), EXPECTED);
    }
}
