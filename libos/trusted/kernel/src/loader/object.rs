//! A program or a shared object that the verifier has signed.
//!
//! It holds the file's hashes and layout, and not the file, which may be deleted while this is cached. Whoever runs it
//! brings the file along, and each chunk is checked as it is read.

use alloc::collections::BTreeMap;
use core::ops::{Deref, Range};

use occlum_abi::sgx::Rights;
use occlum_platform::code::SignedFile;
use occlum_platform::{Code, backend};
use spin::Once;

use super::elf::{self, Reader};
use super::{Layout, ObjectFile, SharedCode};
use crate::base::*;
use crate::sched;

const CHUNK: u64 = SignedFile::CHUNK;
/// The most that is read at one go to check a file.
const STEP: u64 = 256 << 10;

pub struct Object {
    code: Arc<Code>,
    layout: Layout,
    /// Those that each start of the program needs again, by their offsets in the file.
    chunks: SpinLock<BTreeMap<u64, Arc<[u8]>>>,
    /// Where the SIPs that run it as their program have their code.
    pub(super) shared_code: Once<Arc<SharedCode>>,
}

impl Object {
    pub(super) fn read(file: &dyn ObjectFile) -> Result<Self> {
        Self::from_signed(SignedFile::open(file, file.size())?, file)
    }

    pub fn from_signed(signed: SignedFile, file: &dyn ObjectFile) -> Result<Self> {
        // The image was checked when it was built. A change to any other file is better refused now than met later.
        if !file.is_in_image()? {
            for start in (0..signed.size()).step_by(STEP as usize) {
                sched::give_way()?;
                signed.read(file, start..signed.size().min(start + STEP))?;
            }
        }
        // Most of what the parser wants is in the first chunk.
        let first = signed.read(file, 0..signed.size().min(CHUNK))?;
        let read = &mut |range: Range<u64>| match first.get(range.start as usize..range.end as usize) {
            Some(bytes) => Ok(bytes.to_vec()),
            None => signed.read(file, range),
        };
        let layout = elf::parse(Reader { size: signed.size(), read }, backend::guards().kind())?;
        let code = Arc::new(Code::find(signed, file)?);
        Ok(Self { code, layout, chunks: SpinLock::default(), shared_code: Once::new() })
    }

    pub fn code(&self) -> &Arc<Code> {
        &self.code
    }

    /// Whether any byte of `addresses` comes from the file.
    pub fn has_bytes_in(&self, addresses: &Range<u64>) -> bool {
        self.segments.iter().any(|segment| segment.in_file(addresses).is_some())
    }

    /// What `addresses` start as, before any relocation.
    pub fn contents(&self, file: &dyn ObjectFile, addresses: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
        let mut put = |address: u64, part: &[u8]| {
            bytes[(address - addresses.start) as usize..][..part.len()].copy_from_slice(part);
        };
        for segment in &self.segments {
            let Some((address, range)) = segment.in_file(addresses) else { continue };
            // Without demand paging every start needs every chunk.
            let is_kept = !backend::pages().has_demand_paging()
                || (segment.rights == Rights::READ_WRITE && self.chunks.lock().contains_key(&chunk_of(range.start)));
            match is_kept {
                true => self.visit_kept(file, &(address..address + (range.end - range.start)), &mut put)?,
                false => put(address, &self.code.file().read(file, range)?),
            }
        }
        Ok(bytes)
    }

    /// Gives `visit` each piece of `addresses` that comes from the file, with its address, and keeps the chunks. A page
    /// of the heap costs more than reading a chunk again, so that pays only for what is wanted over and over.
    pub fn visit_kept(
        &self,
        file: &dyn ObjectFile,
        addresses: &Range<u64>,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> Result<()> {
        for (address, range) in self.segments.iter().filter_map(|segment| segment.in_file(addresses)) {
            for start in (chunk_of(range.start)..range.end).step_by(CHUNK as usize) {
                let part = range.start.max(start)..range.end.min(start + CHUNK);
                let chunk = self.kept_chunk(file, start)?;
                visit(
                    address + (part.start - range.start),
                    &chunk[(part.start - start) as usize..(part.end - start) as usize],
                );
            }
        }
        Ok(())
    }

    fn kept_chunk(&self, file: &dyn ObjectFile, start: u64) -> Result<Arc<[u8]>> {
        if let Some(chunk) = self.chunks.lock().get(&start) {
            return Ok(chunk.clone());
        }
        crate::account::ensure_available(CHUNK as usize)?;
        let signed = self.code.file();
        let chunk: Arc<[u8]> = signed.read(file, start..signed.size().min(start + CHUNK))?.into();
        self.chunks.lock().insert(start, chunk.clone());
        Ok(chunk)
    }
}

fn chunk_of(offset: u64) -> u64 {
    offset / CHUNK * CHUNK
}

impl Deref for Object {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}
