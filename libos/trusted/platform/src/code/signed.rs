//! The verifier's signature. It covers a list of hashes, so any part of a file can be checked alone.

use alloc::vec::Vec;
use core::ops::Range;

use ed25519_dalek::{Signature, VerifyingKey};
use occlum_abi::{Config, Guards};
use sha2::{Digest, Sha256};
use spin::Once;

use crate::{OutOfMemory, backend};

const MAGIC: &[u8; 8] = b"OCCLSIG2";
const RULES_VERSION: u32 = 2;
const MAX_SIZE: u64 = 1 << 30;
/// The signature, the guard kind, the version of the rules, the file's size and the magic.
const TAIL_SIZE: usize = 88;

type Hash = [u8; 32];

/// Why a file does not count as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsigned(pub &'static str);

const NOT_SIGNED: Unsigned = Unsigned("the verifier has not signed this file, or it has been cut short");
const CHANGED: Unsigned = Unsigned("the file was changed after it was signed, or signed with another key");

/// Where a file's bytes come from. Nothing rests on their being right, or the same twice.
pub trait Source {
    type Error: From<Unsigned> + From<OutOfMemory>;

    fn read_exact(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Self::Error>;
}

/// The hashes of a file, without its trailer, that the verifier has accepted for this instance's guards.
pub struct SignedFile {
    size: u64,
    hashes: Vec<Hash>,
    digest: Hash,
}

impl SignedFile {
    /// How many bytes each hash covers.
    pub const CHUNK: u64 = 16 << 10;

    /// Checks the trailer of a file of `length` bytes.
    pub fn open<S: Source + ?Sized>(source: &S, length: u64) -> Result<Self, S::Error> {
        static KEY: Once<Option<VerifyingKey>> = Once::new();

        let read = || VerifyingKey::from_bytes(&occlum_abi::decode::<Config>(crate::config())?.verifier_key).ok();
        Self::open_under(KEY.call_once(read).as_ref(), backend::guards().kind(), source, length)
    }

    fn open_under<S: Source + ?Sized>(
        key: Option<&VerifyingKey>,
        guards: Guards,
        source: &S,
        length: u64,
    ) -> Result<Self, S::Error> {
        let (mut tail, tail_at) = ([0; TAIL_SIZE], length.checked_sub(TAIL_SIZE as u64).ok_or(NOT_SIGNED)?);
        source.read_exact(tail_at, &mut tail)?;
        let (signature, claims) = tail.split_first_chunk::<64>().expect("the tail starts with the signature");
        if !claims[16..].starts_with(&MAGIC[..7]) {
            return Err(NOT_SIGNED.into());
        }
        if !claims.ends_with(MAGIC) || claims[4..8] != RULES_VERSION.to_le_bytes() {
            return Err(Unsigned("another release has signed this file; compile it again, and run occlum build").into());
        }
        if claims[..4] != (guards as u32).to_le_bytes() {
            return Err(Unsigned("the file is signed for another kind of guard").into());
        }
        let size = u64::from_le_bytes(*claims[8..].first_chunk().expect("the size follows"));
        let count = size.div_ceil(Self::CHUNK);
        if size > MAX_SIZE || size + count * size_of::<Hash>() as u64 != tail_at {
            return Err(CHANGED.into());
        }

        let mut hashes = alloc::vec![Hash::default(); count as usize];
        source.read_exact(size, hashes.as_flattened_mut())?;
        let file = Self::with_hashes(size, hashes);
        let message = [claims, &file.digest].concat();
        if key.is_none_or(|key| key.verify_strict(&message, &Signature::from_bytes(signature)).is_err()) {
            return Err(CHANGED.into());
        }
        Ok(file)
    }

    fn with_hashes(size: u64, hashes: Vec<Hash>) -> Self {
        Self { size, digest: Sha256::digest(hashes.as_flattened()).into(), hashes }
    }

    /// What a signature of `bytes` would cover.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let hashes = bytes.chunks(Self::CHUNK as usize).map(|chunk| Sha256::digest(chunk).into());
        Self::with_hashes(bytes.len() as u64, hashes.collect())
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Differs for each content.
    pub fn digest(&self) -> [u8; 32] {
        self.digest
    }

    /// The bytes at `range`, which must lie in the file, as they were signed. Whole chunks cost least.
    pub fn read<S: Source + ?Sized>(&self, source: &S, range: Range<u64>) -> Result<Vec<u8>, S::Error> {
        assert!(range.start <= range.end && range.end <= self.size);
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let first = range.start / Self::CHUNK;
        let (start, end) = (first * Self::CHUNK, range.end.next_multiple_of(Self::CHUNK).min(self.size));
        let mut bytes = alloc::vec![0; (end - start) as usize];
        source.read_exact(start, &mut bytes)?;
        let mut chunks = bytes.chunks(Self::CHUNK as usize).zip(&self.hashes[first as usize..]);
        if !chunks.all(|(chunk, hash)| Sha256::digest(chunk)[..] == hash[..]) {
            return Err(CHANGED.into());
        }
        bytes.truncate((range.end - start) as usize);
        bytes.drain(..(range.start - start) as usize);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;

    #[derive(Debug)]
    pub struct Refused;

    impl From<Unsigned> for Refused {
        fn from(_: Unsigned) -> Self {
            Self
        }
    }

    impl From<OutOfMemory> for Refused {
        fn from(_: OutOfMemory) -> Self {
            Self
        }
    }

    impl Source for [u8] {
        type Error = Refused;

        fn read_exact(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Refused> {
            bytes.copy_from_slice(&self[offset as usize..][..bytes.len()]);
            Ok(())
        }
    }

    fn sign(key: &SigningKey, guards: Guards, file: &[u8]) -> Vec<u8> {
        let (kind, size) = ((guards as u32).to_le_bytes(), (file.len() as u64).to_le_bytes());
        let claims = [&kind[..], &RULES_VERSION.to_le_bytes(), &size, MAGIC].concat();
        let hashes: Vec<u8> = file.chunks(16 << 10).flat_map(Sha256::digest).collect();
        let signature = key.sign(&[&claims[..], &Sha256::digest(&hashes)].concat());
        [file, &hashes, &signature.to_bytes(), &claims].concat()
    }

    fn open(key: &SigningKey, bytes: &[u8]) -> Result<SignedFile, Refused> {
        SignedFile::open_under(Some(&key.verifying_key()), Guards::Window, bytes, bytes.len() as u64)
    }

    #[test]
    fn only_a_whole_file_under_the_right_key_and_guards_counts_as_signed() {
        let (key, other) = (SigningKey::from_bytes(&[1; 32]), SigningKey::from_bytes(&[2; 32]));
        let check = |bytes: &[u8]| open(&key, bytes).and_then(|file| file.read(bytes, 0..file.size()));
        let signed = sign(&key, Guards::Window, b"program");
        assert_eq!(check(&signed).unwrap(), b"program");

        assert!(check(&sign(&other, Guards::Window, b"program")).is_err());
        assert!(check(&sign(&key, Guards::Mpx, b"program")).is_err());
        assert!(SignedFile::open_under(None, Guards::Window, &signed[..], signed.len() as u64).is_err());
        for index in 0..signed.len() {
            let mut changed = signed.clone();
            changed[index] ^= 1;
            assert!([&changed, &signed[index + 1..], &signed[..index]].iter().all(|bytes| check(bytes).is_err()));
        }
    }

    #[test]
    fn a_read_fails_exactly_if_one_of_its_chunks_has_changed() {
        const CHUNK: u64 = SignedFile::CHUNK;

        let key = SigningKey::from_bytes(&[1; 32]);
        let contents: Vec<u8> = (0..2 * CHUNK + 100).map(|index| (index % 251) as u8).collect();
        let mut signed = sign(&key, Guards::Window, &contents);
        let file = open(&key, &signed).unwrap();
        signed[CHUNK as usize + 5] ^= 1;
        let edges = [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 2 * CHUNK + 1, file.size()];
        for range in edges.iter().flat_map(|&start| edges.map(|end| start..end)).filter(|range| !range.is_empty()) {
            let is_intact = range.end <= CHUNK || range.start >= 2 * CHUNK;
            let expected = is_intact.then(|| contents[range.start as usize..range.end as usize].to_vec());
            assert!(file.read(&signed[..], range.clone()).ok() == expected, "{range:?}");
        }
    }
}
