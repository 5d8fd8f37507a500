//! A code space, with the record of where each object lies in it.
//!
//! An object has one place in a space, which is the same for all the SIPs that use it and is never given to another.

use alloc::collections::BTreeMap;

use occlum_abi::PAGE;
use occlum_platform::code::{CODE_OFFSETS, CodeSpace};

use super::Object;
use crate::base::*;

/// Shared objects start here, or else this far above the program. Its heap has the room between.
const OBJECTS_START: u64 = 256 << 20;
const LEAST_HEAP: u64 = 64 << 20;
/// So many code spaces are kept for programs to start in.
const SPARE_SPACES: usize = 256;

/// A file's mount and inode, and the digest of its contents.
pub type ObjectId = (u64, u64, [u8; 32]);

#[derive(Clone)]
struct Places {
    /// Each shared object's bias, and the offset of its code.
    objects: BTreeMap<ObjectId, (u64, u64)>,
    /// Above them all.
    next: u64,
}

pub struct SharedCode {
    space: Arc<CodeSpace>,
    places: SpinLock<Places>,
}

impl Object {
    /// How far it lies above its own addresses when it is run as a program with window guards.
    pub fn bias_as_program(&self) -> u64 {
        if self.is_movable() { CODE_OFFSETS.start } else { 0 }
    }

    /// Where shared objects start when it is the program.
    pub fn objects_start(&self) -> u64 {
        OBJECTS_START.max(self.bias_as_program() + self.end() + LEAST_HEAP)
    }

    /// The code space of all the SIPs that run it as their program, and have nothing to hide.
    pub fn shared_code(&self) -> Result<&Arc<SharedCode>> {
        if let Some(code) = self.shared_code.get() {
            return Ok(code);
        }
        let space = CodeSpace::new()?;
        if !space.place(self.code(), self.bias_as_program() as u32) {
            return Err(ENOEXEC.because("the code does not fit a code space"));
        }
        let places = SpinLock::new(Places { objects: BTreeMap::new(), next: self.objects_start() });
        Ok(self.shared_code.call_once(|| Arc::new(SharedCode { space: Arc::new(space), places })))
    }

    pub fn shares(&self, code: &Arc<SharedCode>) -> bool {
        self.shared_code.get().is_some_and(|own| Arc::ptr_eq(own, code))
    }
}

impl SharedCode {
    pub fn space(&self) -> &Arc<CodeSpace> {
        &self.space
    }

    /// The bias of a movable object, which gets a place if it has none. `None` if there is no room.
    pub fn place(&self, id: ObjectId, object: &Object) -> Option<u64> {
        let mut places = self.places.lock();
        if let Some(&(bias, _)) = places.objects.get(&id) {
            return Some(bias);
        }
        let bias = places.next;
        if bias + object.end() > CODE_OFFSETS.end || !self.space.place(object.code(), bias as u32) {
            return None;
        }
        places.objects.insert(id, (bias, bias + object.code_segment().pages.start));
        places.next = bias + object.end() + PAGE;
        Some(bias)
    }

    /// A space of its own for a SIP, with the objects whose code starts at an offset that it `has`. `end` is above
    /// them.
    pub fn copy(&self, has: impl Fn(u64) -> bool, end: u64) -> Result<Arc<Self>> {
        if CodeSpace::spare_count() <= SPARE_SPACES {
            return Err(ENOMEM.because("the code spaces that are left are kept for programs to start in"));
        }
        let mut objects = self.places.lock().objects.clone();
        objects.retain(|_, (_, code)| has(*code));
        let places = SpinLock::new(Places { objects, next: end });
        Ok(Arc::new(Self { space: Arc::new(self.space.copy(has)?), places }))
    }
}
