//! Objects for unit tests, which no verifier has seen.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::PAGE;

use super::{Object, ObjectFile, Opened};
use crate::base::*;

const LABEL: [u8; 8] = [0x0F, 0x1F, 0x84, 0x1B, 0x4F, 0x43, 0x43, 0x4C];
/// How far each segment lies from the object's start, in memory and in the file. Each has one page there.
pub const CONSTANTS: u64 = 0;
pub const CODE: u64 = 0x4000;
pub const DATA: u64 = 0x8000;
/// What the constants have after the headers.
pub const FILLING: u64 = 0x800;

pub struct FakeFile {
    pub bytes: SpinLock<Vec<u8>>,
    number: u64,
}

impl ObjectFile for FakeFile {
    fn version(&self) -> (u64, u64, u64) {
        (0, self.number, 0)
    }

    fn size(&self) -> u64 {
        self.bytes.lock().len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        crate::arg::Source::take(&mut &self.bytes.lock()[offset as usize..], buffer)
    }

    fn is_in_image(&self) -> Result<bool> {
        Ok(true)
    }

    fn path(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// An object at `start` that is full of `byte`. Its code starts with a label, and a page of zeros follows its data.
pub fn object(start: u64, byte: u8) -> (Opened, Arc<FakeFile>) {
    static NUMBER: AtomicU64 = AtomicU64::new(0);

    let segment = |rights: u64, at: u64, size: u64| [1 | rights << 32, at, start + at, 0, PAGE, size, PAGE];
    let ident = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
    let header = [ident, 0, 3 | 62 << 16 | 1 << 32, start + CODE, 64, 0, 64 << 32 | 56 << 48, 4];
    let note = [7 | 8 << 32, 1 | u64::from_le_bytes(*b"\0\0\0\0Occl"), u64::from_le_bytes(*b"um\0\0\x02\0\0\0"), 1];
    let note_segment = [4, 64 + 4 * 56, 0, 0, 28, 28, 4];
    let segments = [segment(4, CONSTANTS, PAGE), segment(5, CODE, PAGE), segment(6, DATA, 2 * PAGE), note_segment];
    let mut bytes = bytemuck::cast_slice(&[&header[..], segments.as_flattened(), &note].concat()).to_vec();
    bytes.resize((DATA + PAGE) as usize, byte);
    bytes[CODE as usize..][..LABEL.len()].copy_from_slice(&LABEL);

    let signed = occlum_platform::fake::sign(&bytes);
    let file = Arc::new(FakeFile { bytes: SpinLock::new(bytes), number: NUMBER.fetch_add(1, Relaxed) });
    (Opened { object: Arc::new(Object::from_signed(signed, &*file).unwrap()), file: file.clone() }, file)
}
