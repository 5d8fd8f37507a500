//! Shared memory that is in no file.

use occlum_abi::layout::WINDOW_SIZE;

use super::{Backing, MemoryObject};
use crate::account::Charge;
use crate::base::*;

/// Its pages are the only copy of its bytes.
pub struct Anonymous {
    size: u64,
    name: &'static [u8],
    object: MemoryObject,
    _charge: Option<Charge>,
}

impl Anonymous {
    /// One that outlives the processes that use it, and so is charged for in full.
    pub fn segment(size: u64, charge: Charge) -> Self {
        Self { size, name: b"/SYSV (deleted)", object: MemoryObject::default(), _charge: Some(charge) }
    }
}

impl Default for Anonymous {
    fn default() -> Self {
        Self { size: WINDOW_SIZE, name: b"/dev/zero (deleted)", object: MemoryObject::default(), _charge: None }
    }
}

const NO_FILE: Error = EINVAL.because("anonymous memory has no file");

impl Backing for Anonymous {
    fn read_at(&self, _offset: u64, _bytes: &mut [u8]) -> Result<usize> {
        Err(NO_FILE)
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> Result<()> {
        Err(NO_FILE)
    }

    fn reserve(&self, _offset: u64) -> Result<()> {
        Err(NO_FILE)
    }

    fn await_changes(&self) {}

    fn sync(&self) -> Result<()> {
        Err(NO_FILE)
    }

    fn anonymous_size(&self) -> Option<u64> {
        Some(self.size)
    }

    fn is_durable(&self) -> bool {
        false
    }

    fn without_description(self: Arc<Self>) -> Arc<dyn Backing> {
        self
    }

    fn object(&self) -> &MemoryObject {
        &self.object
    }

    fn path(&self) -> Vec<u8> {
        self.name.into()
    }
}
