//! What a range of a window is mapped to. Neighbouring ranges with equal regions are one.

use core::ops::Range;

use occlum_abi::sgx::Rights;

use super::share::Share;
use super::{Anonymous, Backing, LoadedObject};
use crate::base::*;

#[derive(Clone, PartialEq, Eq)]
pub struct Region {
    pub rights: Rights,
    pub kind: Kind,
    pub(super) in_child: InChild,
    /// By `mlock`.
    pub is_locked: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Kind {
    /// Part of the program or of a shared object. It is code if its rights say so.
    Segment(Arc<LoadedObject>),
    Heap,
    Stack,
    Anonymous,
    /// Like private memory until its object is promoted.
    SharedAnonymous(View),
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
    /// If its object is promoted. The window then has a hole there, which is linked to these pages.
    pub(super) share: Option<Arc<Share>>,
}

impl View {
    /// A view of the file from `offset` on, as if it lay at address zero.
    pub fn new(backing: Arc<dyn Backing>, offset: u64, shared: bool, may_write: bool) -> Self {
        Self { backing, bias: offset, shared, may_write, share: None }
    }

    /// A view of new shared memory that is in no file.
    pub fn anonymous() -> Self {
        Self::new(Arc::new(Anonymous::default()), 0, true, true)
    }

    pub(super) fn offsets_of(&self, addresses: &Range<u64>) -> Range<u64> {
        self.offset_of(addresses.start)..self.offset_of(addresses.end)
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backing, &other.backing)
            && (self.bias, self.shared, self.may_write) == (other.bias, other.shared, other.may_write)
            && self.share.is_some() == other.share.is_some()
    }
}

impl Eq for View {}

impl Region {
    pub fn new(rights: Rights, kind: Kind) -> Self {
        Self { rights, kind, in_child: InChild::Copy, is_locked: false }
    }

    pub(super) fn is_code(&self) -> bool {
        self.rights.contains(Rights::EXECUTE)
    }

    pub fn is_writable(&self) -> bool {
        self.rights.contains(Rights::WRITE)
    }

    /// Whether a page that does not exist yet reads as zeros.
    pub(super) fn is_anonymous(&self) -> bool {
        matches!(
            self.kind,
            Kind::Heap | Kind::Stack | Kind::Anonymous | Kind::SharedAnonymous(View { share: None, .. })
        )
    }

    pub(super) fn view_mut(&mut self) -> Option<&mut View> {
        match &mut self.kind {
            Kind::File(view) | Kind::SharedAnonymous(view) => Some(view),
            _ => None,
        }
    }

    /// Its view, if it is `MAP_SHARED`.
    pub fn shared_view(&self) -> Option<&View> {
        match &self.kind {
            Kind::File(view) | Kind::SharedAnonymous(view) if view.shared => Some(view),
            _ => None,
        }
    }

    /// The same if the window has copies of a file's pages.
    pub(super) fn copied_view(&self) -> Option<&View> {
        match &self.kind {
            Kind::File(view) if view.shared && view.share.is_none() => Some(view),
            _ => None,
        }
    }

    /// The same if the window has a hole there.
    pub(super) fn hole(&self) -> Option<(&View, &Arc<Share>)> {
        self.shared_view().and_then(|view| Some((view, view.share.as_ref()?)))
    }

    /// Whether `RLIMIT_DATA` counts it.
    pub(super) fn is_data(&self) -> bool {
        self.is_writable() && self.kind != Kind::Stack && self.shared_view().is_none()
    }
}
