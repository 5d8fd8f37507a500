//! What a range of a window is mapped to. Neighbouring ranges with equal regions are one.

use occlum_abi::sgx::Rights;

use super::{Backing, LoadedObject};
use crate::base::*;

#[derive(Clone, PartialEq, Eq)]
pub struct Region {
    pub rights: Rights,
    pub kind: Kind,
    pub(super) in_child: InChild,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Kind {
    /// Part of the program or of a shared object. It is code if its rights say so.
    Segment(Arc<LoadedObject>),
    Heap,
    Stack,
    Anonymous,
    /// Like private memory while only one SIP has it, so `fork` refuses to make a second.
    SharedAnonymous,
    File(View),
}

/// What `fork` gives the child.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InChild {
    Copy,
    Nothing,
    Zeros,
}

#[derive(Clone)]
pub struct View {
    pub backing: Arc<dyn Backing>,
    /// The file offset less the address, which stays the same when a region is split.
    pub(super) bias: u64,
    pub shared: bool,
    /// Whether the region may ever be writable.
    pub(super) may_write: bool,
}

impl View {
    /// A view of the file from `offset` on, as if it lay at address zero.
    pub fn new(backing: Arc<dyn Backing>, offset: u64, shared: bool, may_write: bool) -> Self {
        Self { backing, bias: offset, shared, may_write }
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backing, &other.backing)
            && (self.bias, self.shared, self.may_write) == (other.bias, other.shared, other.may_write)
    }
}

impl Eq for View {}

impl Region {
    pub fn new(rights: Rights, kind: Kind) -> Self {
        Self { rights, kind, in_child: InChild::Copy }
    }

    pub(super) fn is_code(&self) -> bool {
        self.rights.contains(Rights::EXECUTE)
    }

    pub fn is_writable(&self) -> bool {
        self.rights.contains(Rights::WRITE)
    }

    /// Whether a page that does not exist yet reads as zeros.
    pub(super) fn is_anonymous(&self) -> bool {
        matches!(self.kind, Kind::Heap | Kind::Stack | Kind::Anonymous | Kind::SharedAnonymous)
    }

    pub(super) fn shared_view(&self) -> Option<&View> {
        match &self.kind {
            Kind::File(view) if view.shared => Some(view),
            _ => None,
        }
    }

    /// Whether `RLIMIT_DATA` counts it.
    pub(super) fn is_data(&self) -> bool {
        self.is_writable() && !matches!(self.kind, Kind::Stack | Kind::SharedAnonymous) && self.shared_view().is_none()
    }
}
