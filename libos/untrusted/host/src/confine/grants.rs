//! The descriptors that the enclave has been given, and what it may do with each. It can name no other.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard};

use super::network::Gate;
use super::rule::BrokenRule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A TCP or UDP socket.
    Socket,
    /// The image, or the volume as it is read past the host's cache.
    ReadOnlyDisk,
    Disk,
    /// A command's stream, by how its transfers are made. A pipe or a terminal has `O_NONBLOCK`.
    Pipe,
    StreamSocket,
    File,
    Device,
    /// A stream that is only polled in the rings.
    Polled,
}

/// While anything holds one, its number stays open.
pub struct Grant {
    fd: RawFd,
    pub kind: Kind,
    /// It is dropped before the number is free again.
    attachment: Mutex<Option<Box<dyn Send>>>,
    _owner: Box<dyn Send + Sync>,
}

impl Grant {
    pub fn raw(&self) -> RawFd {
        self.fd
    }

    /// Keeps a value for as long as the descriptor is open, in place of any earlier one.
    pub fn attach(&self, value: impl Send + 'static) {
        *self.attachment.lock().expect("a panic ends the process") = Some(Box::new(value));
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the owner keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

#[derive(Default)]
pub struct Grants {
    table: Mutex<HashMap<RawFd, Arc<Grant>>>,
    /// Without one, sockets may use any port and any peer.
    pub gate: Option<Gate>,
}

impl Grants {
    pub fn new(gate: Option<Gate>) -> Self {
        Self { table: Mutex::default(), gate }
    }

    fn table(&self) -> MutexGuard<'_, HashMap<RawFd, Arc<Grant>>> {
        self.table.lock().expect("a panic ends the process")
    }

    /// Returns the number by which the enclave names it.
    pub fn give(&self, fd: OwnedFd, kind: Kind) -> u64 {
        self.lend(fd.as_raw_fd(), kind, fd)
    }

    /// The same for a descriptor that stays open as long as `owner` lives.
    pub fn lend(&self, fd: RawFd, kind: Kind, owner: impl Send + Sync + 'static) -> u64 {
        self.table().insert(fd, Arc::new(Grant { fd, kind, attachment: Mutex::default(), _owner: Box::new(owner) }));
        fd as u64
    }

    pub fn get(&self, fd: u64) -> Result<Arc<Grant>, BrokenRule> {
        let grant = RawFd::try_from(fd).ok().and_then(|fd| self.table().get(&fd).cloned());
        grant.ok_or(BrokenRule("it named a descriptor that it was not given"))
    }

    pub fn revoke(&self, fd: RawFd) -> Option<Arc<Grant>> {
        self.table().remove(&fd)
    }

    pub fn count(&self) -> usize {
        self.table().len()
    }

    pub fn shrink_to_fit(&self) {
        self.table().shrink_to_fit();
    }
}
