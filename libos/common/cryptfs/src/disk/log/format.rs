//! The log's file: the outgoing buffers, a header, and an encrypted record for each change since the last commit.
//!
//! The key of the records depends on that commit's digest and on a salt, and a record's nonce is its offset. So the
//! host can cut the log short, which is a rollback, but cannot reorder records or put them over another state.

use alloc::vec::Vec;

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};

use crate::Errno::EINVAL;
use crate::disk::crypto::{self, Tag};
use crate::{Digest, Key, LOG_SIZE, LOGGED_BUFFERS_SIZE, LogFile, Result};

const MAGIC: [u8; 8] = *b"OCCLUMLG";
const VERSION: u32 = 1;
/// The size of the header. Records are padded to a multiple of it, which blurs the lengths of names and writes.
const UNIT: usize = 64;
const HEADER_AT: u64 = LOGGED_BUFFERS_SIZE;
const SALT_AT: usize = 32;
/// A record starts with its size.
pub const PREFIX: usize = size_of::<u32>();
/// More than the largest record. The log is read in pieces of this size.
const WINDOW: usize = 512 << 10;

/// A place in the records that follow one commit.
#[derive(Clone)]
pub struct Cursor {
    cipher: Aes128Gcm,
    pub offset: u64,
}

impl Cursor {
    fn new(root_key: &Key, commit: &Digest, salt: &[u8]) -> Self {
        let key = crypto::half(crypto::derive(root_key, "log", &[commit, salt].concat()));
        Self { cipher: Aes128Gcm::new(&key.into()), offset: Self::FIRST }
    }

    pub const FIRST: u64 = HEADER_AT + UNIT as u64;

    /// Makes the log empty. The salt must be fresh.
    pub fn start(file: &mut dyn LogFile, root_key: &Key, commit: &Digest, salt: &Key) -> Result<Self> {
        let mut header = [0; UNIT];
        header[..MAGIC.len()].copy_from_slice(&MAGIC);
        header[MAGIC.len()..][..4].copy_from_slice(&VERSION.to_le_bytes());
        header[SALT_AT..].copy_from_slice(salt);
        file.write(HEADER_AT, &header).map(|()| Self::new(root_key, commit, salt))
    }

    /// The start of the log that an earlier run left, if there is one. It has no records if it follows another commit.
    pub fn find(file: &mut dyn LogFile, root_key: &Key, commit: &Digest) -> Result<Option<Self>> {
        let mut header = [0; UNIT];
        file.read(HEADER_AT, &mut header)?;
        match header.strip_prefix(&MAGIC) {
            None => Ok(None),
            Some(rest) if rest.starts_with(&VERSION.to_le_bytes()) => {
                Ok(Some(Self::new(root_key, commit, &header[SALT_AT..])))
            }
            Some(_) => Err(EINVAL.because("its log's format has another version: use the release that wrote it")),
        }
    }

    /// The room that a record of this many bytes, the prefix included, takes in the file.
    pub fn stored_size(len: usize) -> usize {
        (len + size_of::<Tag>()).next_multiple_of(UNIT)
    }

    /// Encrypts `record`, which starts with room for the prefix, and writes it.
    pub fn append(&mut self, file: &mut dyn LogFile, record: &mut Vec<u8>) -> Result<()> {
        let size = Self::stored_size(record.len());
        record.resize(size, 0);
        record[..PREFIX].copy_from_slice(&(size as u32).to_le_bytes());
        let (steps, tag) = record[PREFIX..].split_last_chunk_mut().expect("there is room for the tag");
        let sealed = self.cipher.encrypt_inout_detached(&crypto::nonce(self.offset).into(), &[], steps.into());
        *tag = Tag::from(sealed.expect("a record is within GCM's limits"));
        self.offset += size as u64;
        file.write(self.offset - size as u64, record)
    }
}

/// Reads records in order.
pub struct Records {
    cursor: Cursor,
    /// A piece of the file that ends at `window_end`.
    window: Vec<u8>,
    window_end: u64,
}

impl Records {
    pub fn from(cursor: Cursor) -> Self {
        Self { cursor, window: Vec::new(), window_end: 0 }
    }

    /// The steps of the next record. The first one that is not authentic ends the log.
    pub fn next(&mut self, file: &mut dyn LogFile) -> Result<Option<&[u8]>> {
        let offset = self.cursor.offset;
        let prefix = self.fetch(file, PREFIX)?;
        let size = u32::from_le_bytes(core::array::from_fn(|index| self.window[prefix + index])) as usize;
        if !(UNIT..=WINDOW).contains(&size) || offset + size as u64 > LOG_SIZE {
            return Ok(None);
        }
        let start = self.fetch(file, size)?;
        let (steps, tag) = self.window[start + PREFIX..start + size].split_last_chunk_mut().expect("it fills a unit");
        let (nonce, tag) = (crypto::nonce(offset).into(), Tag::into(*tag));
        if self.cursor.cipher.decrypt_inout_detached(&nonce, &[], steps.into(), &tag).is_err() {
            return Ok(None);
        }
        self.cursor.offset += size as u64;
        Ok(Some(steps))
    }

    /// Gets the next `len` bytes into the window, and returns where they start in it.
    fn fetch(&mut self, file: &mut dyn LogFile, len: usize) -> Result<usize> {
        let offset = self.cursor.offset;
        if offset + len as u64 > self.window_end {
            self.window.resize(WINDOW, 0);
            file.read(offset, &mut self.window)?;
            self.window_end = offset + WINDOW as u64;
        }
        Ok(WINDOW - (self.window_end - offset) as usize)
    }
}
