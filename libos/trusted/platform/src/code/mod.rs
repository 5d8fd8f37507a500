//! The only way to executable code: a file that bears the verifier's signature (see docs/internals/abi.md).
//!
//! The key comes from the measured configuration, and the place of the code from the signed file. So the kernel, which
//! cannot use `unsafe`, has no say in what is executed.

mod patches;
mod signed;
mod space;

use alloc::vec::Vec;
use core::ops::Range;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use occlum_abi::{Guards, PAGE};
pub(crate) use patches::{Patch, Replaced};
pub use signed::{SignedFile, Source, Unsigned};
pub use space::{CODE_OFFSETS, CodeSpace, Missing};

use crate::backend;
use crate::guards::LABEL;
use crate::mpx::Labels;

pub(crate) const INT3: u8 = 0xCC;

const MAX_HEADERS: usize = 64;
/// No ELF file that the verifier accepts has code beyond this address.
const MAX_END: u64 = 0x8000_0000;

/// An ELF file's header and its program headers.
pub struct Headers {
    pub file: FileHeader64<LE>,
    pub segments: Vec<ProgramHeader64<LE>>,
}

impl Headers {
    /// Reads them from a file of `size` bytes. `None` if they are malformed, or more than 64.
    pub fn read<E>(size: u64, mut read: impl FnMut(Range<u64>) -> Result<Vec<u8>, E>) -> Result<Option<Self>, E> {
        let start = read(0..size.min(size_of::<FileHeader64<LE>>() as u64))?;
        let Ok(&file) = FileHeader64::<LE>::parse(&start[..]) else { return Ok(None) };
        let (offset, count, each) = (file.e_phoff(LE), usize::from(file.e_phnum(LE)), file.e_phentsize(LE));
        let end = offset.saturating_add(count as u64 * u64::from(each));
        if offset == 0 || end > size || count > MAX_HEADERS || usize::from(each) != size_of::<ProgramHeader64<LE>>() {
            return Ok(None);
        }
        let table = read(offset..end)?;
        Ok(object::pod::slice_from_all_bytes(&table).ok().map(|segments| Self { file, segments: segments.to_vec() }))
    }

    /// The addresses of the one executable segment, and where it starts in a file of `size` bytes.
    pub fn code(&self, size: u64) -> Option<(Range<u64>, u64)> {
        let is_code = |it: &&ProgramHeader64<LE>| it.p_type(LE) == PT_LOAD && it.p_flags(LE).0 & PF_X.0 != 0;
        let mut executable = self.segments.iter().filter(is_code);
        let (Some(code), None) = (executable.next(), executable.next()) else { return None };
        let (address, (offset, length)) = (code.p_vaddr(LE), code.file_range(LE));
        let fits = address.saturating_add(length) <= MAX_END && offset.saturating_add(length) <= size;
        (fits && length > 0 && address.is_multiple_of(PAGE)).then(|| (address..address + length, offset))
    }
}

/// Whether `bytes` start with a label.
pub fn is_label(bytes: &[u8]) -> bool {
    bytes.starts_with(&LABEL)
}

/// The verified code of a program or a shared object, which any number of domains can run.
pub struct Code {
    file: SignedFile,
    /// By the file's own addresses.
    addresses: Range<u64>,
    file_offset: u64,
    /// With MPX guards all of it, since each domain gets a copy. With window guards it is read page by page.
    whole: Option<(Vec<u8>, Labels)>,
}

impl Code {
    /// Finds the code of `file`, whose bytes `source` has.
    pub fn find<S: Source + ?Sized>(file: SignedFile, source: &S) -> Result<Self, S::Error> {
        let headers = Headers::read(file.size(), |range| file.read(source, range))?;
        let found = headers.and_then(|headers| headers.code(file.size()));
        let (addresses, file_offset) = found.ok_or(Unsigned("the verifier would not have signed this file"))?;
        let mut code = Self { file, addresses, file_offset, whole: None };
        if backend::guards().kind() == Guards::Mpx {
            let bytes = code.read(source, code.addresses.clone())?;
            let labels = Labels::find(&bytes);
            code.whole = Some((bytes, labels));
        }
        Ok(code)
    }

    /// # Safety
    ///
    /// MPX guards must confine `bytes`.
    pub(crate) unsafe fn unsigned(address: u64, bytes: Vec<u8>) -> Self {
        let (addresses, labels) = (address..address + bytes.len() as u64, Labels::find(&bytes));
        Self { file: SignedFile::of(&[]), addresses, file_offset: 0, whole: Some((bytes, labels)) }
    }

    pub fn file(&self) -> &SignedFile {
        &self.file
    }

    pub(crate) fn addresses(&self) -> &Range<u64> {
        &self.addresses
    }

    pub(crate) fn whole(&self) -> Option<&(Vec<u8>, Labels)> {
        self.whole.as_ref()
    }

    /// The bytes at `addresses`, which start in the code, as far as that goes.
    fn read<S: Source + ?Sized>(&self, source: &S, addresses: Range<u64>) -> Result<Vec<u8>, S::Error> {
        let in_file = |address: u64| self.file_offset + (address.min(self.addresses.end) - self.addresses.start);
        self.file.read(source, in_file(addresses.start)..in_file(addresses.end))
    }
}
