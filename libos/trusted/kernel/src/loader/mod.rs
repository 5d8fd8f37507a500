//! Turns a file into an [`Object`], if the verifier has signed it.
//!
//! Objects are cached, so starting a program again checks no signature, and finds its code loaded.

mod elf;
#[cfg(test)]
pub mod fake;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod layout;
mod object;
mod relocations;
mod shared_code;

pub use layout::{Headers, Layout, Segment};
pub use object::Object;
use occlum_platform::code::{Source, Unsigned};
use occlum_platform::{backend, pages};
pub use shared_code::{ObjectId, SharedCode};

use crate::base::*;
use crate::sched::{self, Mutex};

const MAX_CACHED: usize = 512;
const MAX_CACHED_BYTES: u64 = 256 << 20;

/// A file that nothing inside the enclave changes while this exists.
pub trait ObjectFile: Send + Sync {
    /// Differs for each file, and for each content that one has had. The first two name the file.
    fn version(&self) -> (u64, u64, u64);

    fn size(&self) -> u64;

    /// The count is short only at the end of the file. An address space may be locked.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    /// Whether it is the image's, as that was built.
    fn is_in_image(&self) -> Result<bool>;

    /// For `/proc/self/maps` and debuggers.
    fn path(&self) -> Vec<u8>;
}

impl Source for dyn ObjectFile + '_ {
    type Error = Error;

    fn read_exact(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let is_whole = self.read_at(offset, bytes)? == bytes.len();
        is_whole.then_some(()).ok_or(EIO.because("the object's file is shorter than its size"))
    }
}

impl From<Unsigned> for Error {
    fn from(Unsigned(reason): Unsigned) -> Self {
        EACCES.because(reason)
    }
}

/// An object, with the file from which its pages are read.
#[derive(Clone)]
pub struct Opened {
    pub object: Arc<Object>,
    pub file: Arc<dyn ObjectFile>,
}

impl Opened {
    pub fn id(&self) -> ObjectId {
        let (mount, inode, _) = self.file.version();
        (mount, inode, self.object.code().file().digest())
    }
}

struct Cached {
    version: (u64, u64, u64),
    size: u64,
    object: Arc<Object>,
}

/// The most recently used last. An entry is dropped outside the lock, since giving its code back takes long.
static CACHE: SpinLock<Vec<Cached>> = SpinLock::new(Vec::new());

pub fn cached(file: &dyn ObjectFile) -> Option<Arc<Object>> {
    let version = file.version();
    let mut cache = CACHE.lock();
    let position = cache.iter().rposition(|cached| cached.version == version)?;
    cache[position..].rotate_left(1);
    cache.last().map(|cached| cached.object.clone())
}

/// Fails with `EACCES` for a file that the verifier has not signed, and with `ENOEXEC` for one that breaks its rules.
pub fn load(file: &dyn ObjectFile) -> Result<Arc<Object>> {
    if let Some(object) = cached(file) {
        return Ok(object);
    }
    // One at a time, so that SIPs that start together share a program, and with it its code and its warm windows.
    static LOADING: Mutex<()> = Mutex::new(());
    let _loading = LOADING.lock();
    if let Some(object) = cached(file) {
        return Ok(object);
    }

    let (version, size) = (file.version(), file.size());
    // The hashes, or else all of the code.
    let needed = if backend::pages().has_demand_paging() { size / 256 } else { 2 * size };
    let _charge = sched::charge_caller(needed.min(2 << 30) as usize)?;
    let object = Arc::new(Object::read(file)?);

    let allowed = MAX_CACHED_BYTES.min(pages::limit() / 8);
    let mut cache = CACHE.lock();
    cache.push(Cached { version, size, object: object.clone() });
    let mut evicted = Vec::new();
    while cache.len() > MAX_CACHED || (cache.len() > 1 && cache.iter().map(|cached| cached.size).sum::<u64>() > allowed)
    {
        evicted.push(cache.remove(0));
    }
    drop(cache);
    Ok(object)
}

/// Drops the oldest cached object that nothing else holds. Returns whether there was one.
pub fn forget_an_object() -> bool {
    let mut cache = CACHE.lock();
    let unused = cache.iter().position(|cached| Arc::strong_count(&cached.object) == 1).map(|at| cache.remove(at));
    drop(cache);
    unused.is_some()
}
