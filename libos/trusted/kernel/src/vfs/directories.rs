//! Where a process's paths start, and its umask.

use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::permission::{Access, Identity};
use super::walk::{AtFlags, Target, resolve};
use super::{DirFd, Entry, tree};
use crate::prelude::*;

const INITIAL_UMASK: u16 = 0o022;
const EXITED: Error = ENOENT.because("the process has exited");

#[derive(Clone)]
struct Places {
    root: Arc<Entry>,
    current: Arc<Entry>,
}

pub struct Directories {
    /// `None` once the process has exited.
    places: SpinLock<Option<Places>>,
    umask: AtomicU16,
}

impl Directories {
    /// Those of the first program.
    pub fn initial() -> Result<Self> {
        tree::home().map(Self::starting_in)
    }

    pub fn at_root() -> Self {
        Self::starting_in(tree::root().clone())
    }

    /// Those of a process that has a tree of its own.
    pub fn within(root: Arc<Entry>) -> Self {
        Self::new(Places { current: root.clone(), root })
    }

    fn starting_in(current: Arc<Entry>) -> Self {
        Self::new(Places { root: tree::root().clone(), current })
    }

    fn new(places: Places) -> Self {
        Self { places: SpinLock::new(Some(places)), umask: AtomicU16::new(INITIAL_UMASK) }
    }

    pub fn duplicate(&self) -> Self {
        Self { places: SpinLock::new(self.places.lock().clone()), umask: AtomicU16::new(self.umask()) }
    }

    pub fn release(&self) {
        let _places = self.places.lock().take();
    }

    pub fn root(&self) -> Result<Arc<Entry>> {
        self.places.lock().as_ref().map(|places| places.root.clone()).ok_or(EXITED)
    }

    pub fn current(&self) -> Result<Arc<Entry>> {
        self.places.lock().as_ref().map(|places| places.current.clone()).ok_or(EXITED)
    }

    pub(super) fn change_current(&self, task: &Task, target: Target) -> Result<()> {
        let dir = searchable(&Identity::effective(task), target)?;
        let _old = self.places.lock().as_mut().map(|places| core::mem::replace(&mut places.current, dir));
        Ok(())
    }

    /// `chdir`, with a path of the LibOS's own.
    pub fn enter(&self, task: &Task, path: &[u8]) -> Result<()> {
        self.change_current(task, resolve(task, DirFd::CWD, path, AtFlags::empty())?)
    }

    pub(super) fn change_root(&self, task: &Task, target: Target) -> Result<()> {
        let who = Identity::effective(task);
        let dir = searchable(&who, target)?;
        if !who.can(Capability::SYS_CHROOT) {
            return Err(EPERM.because("changing the root directory needs CAP_SYS_CHROOT"));
        }
        let _old = self.places.lock().as_mut().map(|places| core::mem::replace(&mut places.root, dir));
        Ok(())
    }

    pub(super) fn current_path(&self) -> Result<Vec<u8>> {
        let current = self.current()?;
        if current.is_removed() {
            return Err(ENOENT.because("the current directory has been removed"));
        }
        let (path, reachable) = current.path_from(&self.root()?)?;
        Ok(if reachable { path } else { [b"(unreachable)", &path[..]].concat() })
    }

    pub fn umask(&self) -> u16 {
        self.umask.load(Relaxed)
    }

    /// Returns the old one.
    pub(super) fn set_umask(&self, mask: u32) -> u16 {
        self.umask.swap(mask as u16 & 0o777, Relaxed)
    }

    /// The permissions of a new file for which `mode` was asked.
    pub fn apply_umask(&self, mode: u32) -> u16 {
        mode as u16 & 0o7777 & !self.umask()
    }
}

fn searchable(who: &Identity, target: Target) -> Result<Arc<Entry>> {
    let dir = target.directory()?;
    who.check_inode(&dir.inode, Access::X_OK).and(Ok(dir))
}
