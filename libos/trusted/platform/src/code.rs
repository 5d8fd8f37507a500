//! The only way to executable code: a file that bears the verifier's signature (see docs/internals/abi.md).
//!
//! The key comes from the measured configuration, and the place of the code from the signed file. So the kernel, which
//! cannot use `unsafe`, has no say in what is executed.

use alloc::vec::Vec;
use core::ops::Range;

use ed25519_dalek::{Signature, VerifyingKey};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use occlum_abi::{Config, Guards, PAGE};
use sha2::{Digest, Sha256};
use spin::Once;

use crate::backend;
use crate::domain::{USABLE, new_identity};
use crate::guards::LABEL;
use crate::mpx::Labels;

const MAGIC: &[u8; 8] = b"OCCLSIG1";
const RULES_VERSION: u32 = 1;

/// Why a file does not count as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsigned(pub &'static str);

/// A program's file, without its trailer, that the verifier has accepted for this instance's guards.
pub struct SignedFile(Vec<u8>);

impl SignedFile {
    pub const TRAILER_SIZE: usize = 80;

    pub fn check(bytes: Vec<u8>) -> Result<Self, Unsigned> {
        static KEY: Once<Option<VerifyingKey>> = Once::new();

        let read = || VerifyingKey::from_bytes(&occlum_abi::decode::<Config>(crate::config())?.verifier_key).ok();
        Self::check_under(KEY.call_once(read).as_ref(), backend::guards().kind(), bytes)
    }

    fn check_under(key: Option<&VerifyingKey>, guards: Guards, mut bytes: Vec<u8>) -> Result<Self, Unsigned> {
        let split = bytes.split_last_chunk::<{ Self::TRAILER_SIZE }>().filter(|(_, trailer)| trailer.ends_with(MAGIC));
        let (file, trailer) = split.ok_or(Unsigned("the verifier has not signed this program"))?;
        let (signature, claims) = trailer.split_first_chunk::<64>().expect("the trailer starts with the signature");
        if claims[..4] != (guards as u32).to_le_bytes() || claims[4..8] != RULES_VERSION.to_le_bytes() {
            return Err(Unsigned("the program is signed for another kind of guard, or under other rules"));
        }
        let message = [claims, &Sha256::digest(file)].concat();
        if key.is_none_or(|key| key.verify_strict(&message, &Signature::from_bytes(signature)).is_err()) {
            return Err(Unsigned("the program was changed after it was signed, or signed with another key"));
        }
        bytes.truncate(file.len());
        Ok(Self(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// `None` only for a file that the verifier should have refused.
    pub fn into_code(self) -> Option<Code> {
        let Self(mut bytes) = self;
        let (offset, place) = code_segment(&bytes)?;
        // The code stays in the file's own memory, since each new page of the heap costs an exit.
        bytes.copy_within(place.clone(), 0);
        bytes.truncate(place.len());
        bytes.shrink_to_fit();
        // SAFETY: the verifier has checked this segment, at this offset and for these guards.
        Some(unsafe { Code::new(offset, bytes) })
    }
}

/// The address of an ELF file's one executable segment, and its place in the file, if a domain can hold it.
pub fn code_segment(file: &[u8]) -> Option<(u64, Range<usize>)> {
    let headers = FileHeader64::<LE>::parse(file).ok()?.program_headers(LE, file).ok()?;
    let mut executable = headers.iter().filter(|it| it.p_type(LE) == PT_LOAD && it.p_flags(LE).0 & PF_X.0 != 0);
    let (Some(code), None) = (executable.next(), executable.next()) else { return None };
    let (address, start, size) = (code.p_vaddr(LE), code.p_offset(LE) as usize, code.data(LE, file).ok()?.len());
    let fits = address.is_multiple_of(PAGE) && USABLE.contains(&address) && size as u64 <= USABLE.end - address;
    (fits && size > 0).then(|| (address, start..start + size))
}

/// Whether `code` has a label this many bytes from its start.
pub fn has_label(code: &[u8], distance: u64) -> bool {
    code.get(distance as usize..).is_some_and(|rest| rest.starts_with(&LABEL))
}

/// A program's verified code, from which any number of domains can be made.
pub struct Code {
    offset: u64,
    bytes: Vec<u8>,
    identity: u64,
    /// Empty with window guards.
    labels: Labels,
}

impl Code {
    /// # Safety
    ///
    /// The instance's guards must confine `bytes` as the code at `offset`, which is a page that a domain can use.
    pub(crate) unsafe fn new(offset: u64, bytes: Vec<u8>) -> Self {
        let labels = match backend::guards().kind() {
            Guards::Mpx => Labels::find(&bytes),
            Guards::Window => Labels::default(),
        };
        Self { offset, bytes, identity: new_identity(), labels }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    pub(crate) fn labels(&self) -> &Labels {
        &self.labels
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;

    fn sign(key: &SigningKey, guards: Guards, file: &[u8]) -> Vec<u8> {
        let claims = [&(guards as u32).to_le_bytes()[..], &RULES_VERSION.to_le_bytes(), MAGIC].concat();
        let signature = key.sign(&[&claims[..], &Sha256::digest(file)].concat());
        [file, &signature.to_bytes(), &claims].concat()
    }

    #[test]
    fn only_a_whole_file_under_the_right_key_and_guards_counts_as_signed() {
        let (key, other) = (SigningKey::from_bytes(&[1; 32]), SigningKey::from_bytes(&[2; 32]));
        let check = |bytes| SignedFile::check_under(Some(&key.verifying_key()), Guards::Window, bytes).map(|it| it.0);
        let signed = sign(&key, Guards::Window, b"program");
        assert_eq!(check(signed.clone()).unwrap(), b"program");

        assert!(check(sign(&other, Guards::Window, b"program")).is_err());
        assert!(check(sign(&key, Guards::Mpx, b"program")).is_err());
        assert!(SignedFile::check_under(None, Guards::Window, signed.clone()).is_err());
        for index in 0..signed.len() {
            let mut changed = signed.clone();
            changed[index] ^= 1;
            assert!(check(changed).is_err() && check(signed[index + 1..].to_vec()).is_err());
        }
    }
}
