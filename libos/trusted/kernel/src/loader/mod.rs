//! Turns a file into a [`Program`], if the verifier has signed it.
//!
//! The file is read once, into the LibOS's own memory, and that copy is what is checked and what is mapped. Programs
//! are cached, so starting one again costs neither the reading nor the check.

mod elf;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod signature;
pub mod stack;

use core::ops::Range;

use occlum_abi::Guards;
use occlum_abi::sgx::Rights;
use occlum_platform::{Code, pages, pool};
pub use signature::set_verifier_key;

use crate::prelude::*;
use crate::process::Account;
use crate::sched;
use crate::vfs::Executable;

const MAX_FILE: u64 = 1 << 30;
const READ_STEP: usize = 1 << 20;
const MAX_CACHED: usize = 128;
const MAX_CACHED_BYTES: u64 = 256 << 20;

pub struct Segment {
    pub pages: Range<u64>,
    pub rights: Rights,
    /// The first pages' contents, relocated for a bias of zero; the rest are zeros. Empty for the code.
    pub bytes: Vec<u8>,
}

/// Its addresses are those in the file. Only a domain of the pool adds a bias to them.
pub struct Program {
    pub code: Code,
    /// In ascending order.
    pub segments: Vec<Segment>,
    pub entry: u64,
    headers: Headers,
    /// With MPX guards, the address and the addend of each word that takes the bias.
    relocations: Vec<(u64, u64)>,
}

/// The program headers, which a program finds through `AT_PHDR`.
struct Headers {
    count: u64,
    /// Their address, or zero if no segment has them.
    address: u64,
    /// With MPX guards, their bytes, which go on the stack.
    copy: Vec<u8>,
}

/// The kind of guards that this instance runs.
fn guards() -> Guards {
    if pool::is_used() { Guards::Mpx } else { Guards::Window }
}

impl Program {
    /// Where the last segment's pages end.
    pub fn end(&self) -> u64 {
        self.segments.last().expect("there is a code segment").pages.end
    }

    /// With MPX guards, the page that becomes the first of the data region.
    pub fn data_start(&self) -> u64 {
        self.segments[1].pages.start
    }

    /// What `range` starts as, up to where only zeros follow, when the program lies `bias` above its own addresses.
    pub fn biased_bytes_in(&self, range: &Range<u64>, bias: u64) -> Vec<u8> {
        let start = range.start - bias;
        let mut bytes = self.bytes_in(&(start..range.end - bias));
        for &(target, addend) in &self.relocations {
            // The word may lie across an end of the range.
            for (address, value) in (target..).zip(addend.wrapping_add(bias).to_le_bytes()) {
                if let Some(byte) = bytes.get_mut(address.wrapping_sub(start) as usize) {
                    *byte = value;
                }
            }
        }
        bytes
    }

    pub fn has_bytes_in(&self, range: &Range<u64>) -> bool {
        let overlaps = |Segment { pages, bytes, .. }: &Segment| {
            range.start.max(pages.start) < range.end.min(pages.start + bytes.len() as u64)
        };
        self.segments.iter().any(overlaps)
    }

    /// What `range` starts as, up to where only zeros follow.
    pub fn bytes_in(&self, range: &Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for segment in &self.segments {
            let start = segment.pages.start;
            let part = range.start.max(start)..range.end.min(start + segment.bytes.len() as u64);
            if !part.is_empty() {
                bytes.resize((part.start - range.start) as usize, 0);
                bytes.extend_from_slice(&segment.bytes[(part.start - start) as usize..(part.end - start) as usize]);
            }
        }
        bytes
    }
}

struct Cached {
    version: (u64, u64, u64),
    size: u64,
    program: Arc<Program>,
}

/// The most recently used last.
static CACHE: SpinLock<Vec<Cached>> = SpinLock::new(Vec::new());

pub fn cached(file: &Executable) -> Option<Arc<Program>> {
    let version = file.version();
    let mut cache = CACHE.lock();
    let position = cache.iter().rposition(|cached| cached.version == version)?;
    cache[position..].rotate_left(1);
    cache.last().map(|cached| cached.program.clone())
}

/// Fails with `EACCES` for a program that the verifier has not signed, and with `ENOEXEC` for what is not a program.
pub fn load(file: &Executable) -> Result<Arc<Program>> {
    // One at a time, so that SIPs that start together share a program, and with it its warm windows.
    static LOADING: Mutex<()> = Mutex::new(());
    let _loading = LOADING.lock();
    if let Some(program) = cached(file) {
        return Ok(program);
    }

    let (version, size) = (file.version(), file.size());
    if size > MAX_FILE + signature::TRAILER_SIZE as u64 {
        return Err(ENOEXEC.because("the program is larger than 1 GiB"));
    }
    let _charge = Account::current().map(|account| account.charge(2 * size as usize)).transpose()?;
    let mut bytes = read(file)?;
    let signed = signature::check(&bytes)?.len();
    bytes.truncate(signed);
    let program = Arc::new(elf::parse(bytes, guards())?);

    let allowed = MAX_CACHED_BYTES.min(pages::limit() / 8);
    let mut cache = CACHE.lock();
    cache.push(Cached { version, size, program: program.clone() });
    while cache.len() > MAX_CACHED || (cache.len() > 1 && cache.iter().map(|cached| cached.size).sum::<u64>() > allowed)
    {
        cache.remove(0);
    }
    Ok(program)
}

fn read(file: &Executable) -> Result<Vec<u8>> {
    let size = file.size() as usize;
    let mut bytes = Vec::with_capacity(size);
    for start in (0..size).step_by(READ_STEP) {
        sched::give_way()?;
        bytes.resize(size.min(start + READ_STEP), 0);
        let length = file.read_at(start as u64, &mut bytes[start..])?;
        if start + length < bytes.len() {
            return Err(EIO.because("the program's file is shorter than its size"));
        }
    }
    Ok(bytes)
}

/// Drops the cached programs that no window holds. Returns whether there were any.
pub fn forget_programs() -> bool {
    let mut cache = CACHE.lock();
    let before = cache.len();
    cache.retain(|cached| Arc::strong_count(&cached.program) > 1);
    cache.len() < before
}
