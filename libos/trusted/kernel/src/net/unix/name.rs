//! The names of Unix sockets: paths, and abstract names, which all SIPs of the instance share.

use alloc::collections::BTreeMap;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::net::AF_UNIX;

use super::{Endpoint, Kind};
use crate::net::Address;
use crate::prelude::*;
use crate::vfs::{self, Inode};

const FAMILY: [u8; 2] = (AF_UNIX as u16).to_ne_bytes();
const MAX_PATH: usize = 108;

/// Each kind of socket has its own abstract names.
type AbstractName = (Kind, Vec<u8>);

static ABSTRACT: SpinLock<BTreeMap<AbstractName, Weak<Endpoint>>> = SpinLock::new(BTreeMap::new());

/// What a socket's node in the file system leads to.
#[derive(Default)]
struct Node(SpinLock<Weak<Endpoint>>);

#[derive(Clone, Default)]
pub enum Name {
    #[default]
    None,
    Path(Arc<[u8]>),
    Abstract(Arc<[u8]>),
}

/// Keeps a name leading to its socket, until dropped.
pub enum Binding {
    Path { _inode: Arc<Inode> },
    Abstract(Kind, Vec<u8>),
}

impl Drop for Binding {
    fn drop(&mut self) {
        if let Self::Abstract(kind, name) = self {
            ABSTRACT.lock().remove(&(*kind, core::mem::take(name)));
        }
    }
}

impl Name {
    pub fn parse(address: &[u8]) -> Result<Self> {
        match address.strip_prefix(&FAMILY).filter(|path| path.len() <= MAX_PATH) {
            None => Err(EINVAL.because("that is not the address of a Unix socket")),
            Some([]) => Ok(Self::None),
            Some([0, name @ ..]) => Ok(Self::Abstract(name.into())),
            Some(path) => Ok(Self::Path(path.iter().copied().take_while(|&byte| byte != 0).collect())),
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn to_address(&self) -> Address {
        match self {
            Self::None => FAMILY.to_vec(),
            Self::Path(path) => [&FAMILY, &**path, &[0]].concat(),
            Self::Abstract(name) => [&FAMILY[..], &[0], name].concat(),
        }
    }

    /// The sender's address as a receive reports it.
    pub fn to_sender(&self) -> Address {
        if self.is_none() { Address::new() } else { self.to_address() }
    }

    /// Makes this name lead to `endpoint`. For no name, picks an abstract one of five hexadecimal digits.
    pub fn bind(self, task: &Task, endpoint: &Arc<Endpoint>) -> Result<(Self, Binding)> {
        const IN_USE: Error = EADDRINUSE.because("the name is taken");
        let binding = match &self {
            Self::Path(path) => {
                let inode = vfs::create_socket_node(task, path);
                let inode = inode.map_err(|error| if error.errno == EEXIST { IN_USE } else { error })?;
                *inode.attachment::<Node>().0.lock() = Arc::downgrade(endpoint);
                Binding::Path { _inode: inode }
            }
            Self::Abstract(name) => {
                let mut names = ABSTRACT.lock();
                let key = (endpoint.kind, name.to_vec());
                if names.contains_key(&key) {
                    return Err(IN_USE);
                }
                names.insert(key, Arc::downgrade(endpoint));
                Binding::Abstract(endpoint.kind, name.to_vec())
            }
            Self::None => {
                const NAMES: u32 = 1 << 20;
                static NEXT: AtomicU32 = AtomicU32::new(0);
                let next =
                    |_| Self::Abstract(alloc::format!("{:05x}", NEXT.fetch_add(1, Relaxed) % NAMES).as_bytes().into());
                let found = (0..NAMES).map(next).find_map(|name| name.bind(task, endpoint).ok());
                return found.ok_or(ENOSPC.because("every automatic name is taken"));
            }
        };
        Ok((self, binding))
    }

    pub fn find(&self, task: &Task, kind: Kind) -> Result<Arc<Endpoint>> {
        let found = match self {
            Self::None => return Err(EINVAL.because("the address has no name")),
            Self::Path(path) => vfs::find_socket_node(task, path)?.attachment::<Node>().0.lock().upgrade(),
            Self::Abstract(name) => ABSTRACT.lock().get(&(kind, name.to_vec())).and_then(Weak::upgrade),
        };
        match found.filter(|endpoint| !endpoint.state.lock().is_closed) {
            None => Err(ECONNREFUSED.because("no socket has that name")),
            Some(endpoint) if endpoint.kind != kind => Err(EPROTOTYPE.because("that socket is of another type")),
            Some(endpoint) => Ok(endpoint),
        }
    }
}
