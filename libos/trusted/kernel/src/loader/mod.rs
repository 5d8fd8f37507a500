//! Turns a file into a [`Program`], if the verifier has signed it.
//!
//! The file is read once, into the LibOS's own memory, and that copy is what is checked and what is mapped. Programs
//! are cached, so starting one again costs neither the reading nor the check.

mod elf;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod layout;

use core::ops::Deref;

pub use layout::{Headers, Layout, Segment};
use occlum_platform::code::{SignedFile, Unsigned};
use occlum_platform::{Code, backend, pages};

use crate::base::*;
use crate::sched::{self, Mutex};

const MAX_FILE: u64 = 1 << 30;
const READ_STEP: usize = 1 << 20;
const MAX_CACHED: usize = 128;
const MAX_CACHED_BYTES: u64 = 256 << 20;

/// A file that does not change while this exists.
pub trait ProgramFile {
    /// Differs for each file, and for each content that one has had.
    fn version(&self) -> (u64, u64, u64);

    fn size(&self) -> u64;

    /// The count is short only at the end of the file.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;
}

/// Verified code, and the layout of the same file.
pub struct Program {
    code: Code,
    layout: Layout,
}

impl Program {
    fn from_file(bytes: Vec<u8>) -> Result<Self> {
        let file = SignedFile::check(bytes).map_err(|Unsigned(reason)| EACCES.because(reason))?;
        let layout = elf::parse(file.bytes(), backend::guards().kind())?;
        Ok(Self { code: file.into_code().ok_or(ENOEXEC.because("the program has no code"))?, layout })
    }

    #[cfg(test)]
    pub fn fake(layout: Layout) -> Arc<Self> {
        Arc::new(Self { code: occlum_platform::fake::code(), layout })
    }

    pub fn code(&self) -> &Code {
        &self.code
    }
}

impl Deref for Program {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

struct Cached {
    version: (u64, u64, u64),
    size: u64,
    program: Arc<Program>,
}

/// The most recently used last.
static CACHE: SpinLock<Vec<Cached>> = SpinLock::new(Vec::new());

pub fn cached(file: &impl ProgramFile) -> Option<Arc<Program>> {
    let version = file.version();
    let mut cache = CACHE.lock();
    let position = cache.iter().rposition(|cached| cached.version == version)?;
    cache[position..].rotate_left(1);
    cache.last().map(|cached| cached.program.clone())
}

/// Fails with `EACCES` for a program that the verifier has not signed, and with `ENOEXEC` for what is not a program.
pub fn load(file: &impl ProgramFile) -> Result<Arc<Program>> {
    // One at a time, so that SIPs that start together share a program, and with it its warm windows.
    static LOADING: Mutex<()> = Mutex::new(());
    let _loading = LOADING.lock();
    if let Some(program) = cached(file) {
        return Ok(program);
    }

    let (version, size) = (file.version(), file.size());
    if size > MAX_FILE + SignedFile::TRAILER_SIZE as u64 {
        return Err(ENOEXEC.because("the program is larger than 1 GiB"));
    }
    let _charge = sched::charge_caller(2 * size as usize)?;
    let program = Arc::new(Program::from_file(read(file)?)?);

    let allowed = MAX_CACHED_BYTES.min(pages::limit() / 8);
    let mut cache = CACHE.lock();
    cache.push(Cached { version, size, program: program.clone() });
    while cache.len() > MAX_CACHED || (cache.len() > 1 && cache.iter().map(|cached| cached.size).sum::<u64>() > allowed)
    {
        cache.remove(0);
    }
    Ok(program)
}

fn read(file: &impl ProgramFile) -> Result<Vec<u8>> {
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
