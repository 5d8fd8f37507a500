//! From a path to a file.
//!
//! A symbolic link's target is spliced into the path, so nested links take no stack. `..` follows the tree of entries,
//! and is never shown to a file system: nothing that the host says can lead out of a mount. Once a walk has
//! followed a link of the host's, the rest of it stays in that link's mount.

use alloc::borrow::Cow;
use core::ops::Range;

use linux_raw_sys::general as linux;
use occlum_fs::Kind;

use super::mount::{Medium, Mount};
use super::permission::{Access, Identity};
use super::special::proc;
use super::{DirFd, Entry, Fd, Metadata, OpenFile};
use super::{host_links, host_quota, tree};
use crate::arg::flags;
use crate::prelude::*;
use crate::sched;

const MAX_LINKS: u32 = 40;

flags! {
    pub struct AtFlags {
        const AT_SYMLINK_NOFOLLOW = linux::AT_SYMLINK_NOFOLLOW;
        const AT_SYMLINK_FOLLOW = linux::AT_SYMLINK_FOLLOW;
        const AT_NO_AUTOMOUNT = linux::AT_NO_AUTOMOUNT;
        const AT_EMPTY_PATH = linux::AT_EMPTY_PATH;
        const AT_STATX_FORCE_SYNC = linux::AT_STATX_FORCE_SYNC;
        const AT_STATX_DONT_SYNC = linux::AT_STATX_DONT_SYNC;
    }
}

impl AtFlags {
    /// Those that [`resolve`] heeds.
    pub const LOOKUP: Self = Self::AT_SYMLINK_NOFOLLOW.union(Self::AT_EMPTY_PATH);

    pub fn allow(self, allowed: Self) -> Result<Self> {
        if allowed.contains(self) { Ok(self) } else { Err(EINVAL.because("unknown flags")) }
    }
}

flags! {
    /// The restrictions that `openat2` can put on a walk.
    pub struct Resolve {
        const NO_XDEV = linux::RESOLVE_NO_XDEV;
        const NO_MAGICLINKS = linux::RESOLVE_NO_MAGICLINKS;
        const NO_SYMLINKS = linux::RESOLVE_NO_SYMLINKS;
        const BENEATH = linux::RESOLVE_BENEATH;
        const IN_ROOT = linux::RESOLVE_IN_ROOT;
        const CACHED = linux::RESOLVE_CACHED;
    }
}

const LEAVES_SCOPE: Error = EXDEV.because("the path may not lead out of the directory at which it starts");

/// Where a path or a descriptor leads.
#[derive(Clone)]
pub enum Target {
    Entry(Arc<Entry>),
    /// A pipe, a socket or the like, which a path reaches only through `/proc/self/fd`.
    Anonymous(Arc<OpenFile>),
}

impl Target {
    pub fn of(file: Arc<OpenFile>) -> Self {
        file.entry().cloned().map_or(Self::Anonymous(file), Self::Entry)
    }

    pub fn metadata(&self) -> Result<Metadata> {
        match self {
            Self::Entry(entry) => entry.metadata(),
            Self::Anonymous(file) => file.metadata(),
        }
    }

    /// The entry, or `otherwise` for a file that is in no file system.
    pub fn entry_or(self, otherwise: Errno) -> Result<Arc<Entry>> {
        match self {
            Self::Entry(entry) => Ok(entry),
            Self::Anonymous(_) => Err(otherwise.because("the file is in no file system")),
        }
    }

    pub fn directory(self) -> Result<Arc<Entry>> {
        let entry = self.entry_or(ENOTDIR)?;
        entry.check_directory().and(Ok(entry))
    }
}

/// What a symbolic link holds.
pub enum Link {
    Path(Vec<u8>),
    /// One of those in /proc, which lead straight to a file.
    Direct(Target),
}

/// Finds what `path` names.
pub fn resolve(task: &Task, dir: DirFd, path: &[u8], flags: AtFlags) -> Result<Target> {
    resolve_as(task, Identity::effective(task), dir, path, flags)
}

pub(super) fn resolve_as(task: &Task, who: Identity, dir: DirFd, path: &[u8], flags: AtFlags) -> Result<Target> {
    if path.is_empty() && flags.contains(AtFlags::AT_EMPTY_PATH) {
        return start(task, dir);
    }
    Walk::new_as(task, who, dir, path, Resolve::empty())?.finish(!flags.contains(AtFlags::AT_SYMLINK_NOFOLLOW))
}

fn start(task: &Task, dir: DirFd) -> Result<Target> {
    match dir {
        DirFd::CWD => task.process.directories.current().map(Target::Entry),
        DirFd(fd) => task.files().get_any(Fd(fd)).map(Target::of),
    }
}

/// A walk that stands before the last name of its path.
pub(super) struct Walk<'a> {
    pub task: &'a Task,
    pub who: Identity,
    /// The directory that holds the last name. If there is no name left, it is the result, and can be any file.
    pub dir: Arc<Entry>,
    path: Cow<'a, [u8]>,
    name: Range<usize>,
    links: u32,
    /// The `hostfs` mount whose link the walk has followed.
    confined: Option<&'static Mount>,
    rules: Resolve,
    /// The directory that the rules keep it in.
    scope: Option<Arc<Entry>>,
}

impl<'a> Walk<'a> {
    pub fn new(task: &'a Task, dir: DirFd, path: &'a [u8]) -> Result<Self> {
        Self::new_as(task, Identity::effective(task), dir, path, Resolve::empty())
    }

    pub fn new_as(task: &'a Task, who: Identity, dir: DirFd, path: &'a [u8], rules: Resolve) -> Result<Self> {
        let dir = match path.first() {
            None => return Err(ENOENT.because("the path is empty")),
            Some(b'/') if rules.contains(Resolve::BENEATH) => return Err(LEAVES_SCOPE),
            Some(b'/') if !rules.contains(Resolve::IN_ROOT) => task.process.directories.root()?,
            Some(_) => start(task, dir)?.directory()?,
        };
        let scope = rules.intersects(Resolve::BENEATH | Resolve::IN_ROOT).then(|| dir.clone());
        let mut walk =
            Self { task, who, dir, path: Cow::Borrowed(path), name: 0..0, links: 0, confined: None, rules, scope };
        walk.advance()?;
        Ok(walk)
    }

    /// The last name. It is empty for a path such as `/`.
    pub fn name(&self) -> &[u8] {
        &self.path[self.name.clone()]
    }

    /// Whether the last name is one that can be created or removed.
    pub fn has_ordinary_name(&self) -> bool {
        !matches!(self.name(), b"" | b"." | b"..")
    }

    pub fn has_trailing_slash(&self) -> bool {
        self.name.end < self.path.len()
    }

    /// The file that the current name stands for.
    pub fn step(&self) -> Result<Arc<Entry>> {
        let entry = match self.name() {
            b"" | b"." => self.dir.clone(),
            b".." => self.parent()?,
            name => self.dir.child(name)?,
        };
        self.check_crossing(&entry)?;
        if self.confined.is_none_or(|mount| mount.is(entry.mount())) {
            Ok(entry)
        } else {
            Err(host_links::LEAVES_MOUNT)
        }
    }

    /// Where a link to an absolute path leads.
    fn root(&self) -> Result<Arc<Entry>> {
        match &self.scope {
            None => self.task.process.directories.root(),
            Some(_) if self.rules.contains(Resolve::BENEATH) => Err(LEAVES_SCOPE),
            Some(scope) => Ok(scope.clone()),
        }
    }

    fn parent(&self) -> Result<Arc<Entry>> {
        let parent = || self.dir.parent().unwrap_or_else(|| self.dir.clone());
        match &self.scope {
            Some(scope) if Arc::ptr_eq(&self.dir, scope) => self.root(),
            _ if Arc::ptr_eq(&self.dir, &self.task.process.directories.root()?) => Ok(self.dir.clone()),
            None => Ok(parent()),
            Some(scope) => {
                // The check takes as long as the directory is deep.
                sched::give_way()?;
                let moved = EAGAIN.because("a directory of the path has been moved out of the one at which it starts");
                Some(parent()).filter(|parent| parent.is_within(scope)).ok_or(moved)
            }
        }
    }

    #[inline]
    fn check_crossing(&self, next: &Entry) -> Result<()> {
        match self.rules.contains(Resolve::NO_XDEV) && !next.mount().is(self.dir.mount()) {
            true => Err(EXDEV.because("the path may not lead to another mount")),
            false => Ok(()),
        }
    }

    fn jump_to(&mut self, dir: Arc<Entry>) -> Result<()> {
        self.check_crossing(&dir).map(|()| self.dir = dir)
    }

    pub fn finish(mut self, follow: bool) -> Result<Target> {
        loop {
            let entry = self.step()?;
            if let Some(target) = self.arrive(entry, follow)? {
                return Ok(target);
            }
        }
    }

    /// Takes `entry` as the file of the last name. Returns `None` if it is a link that has given a new last name.
    pub fn arrive(&mut self, entry: Arc<Entry>, follow: bool) -> Result<Option<Target>> {
        let wants_directory = self.has_trailing_slash();
        if entry.kind() == Kind::Symlink && !self.name.is_empty() && (follow || wants_directory) {
            return match self.enter_link(&entry)? {
                None => self.advance().and(Ok(None)),
                anonymous => Ok(anonymous),
            };
        }
        if wants_directory {
            entry.check_directory()?;
        }
        Ok(Some(Target::Entry(entry)))
    }

    /// Goes on from the end of the current name to the last one.
    fn advance(&mut self) -> Result<()> {
        loop {
            let start = self.find_from(self.name.end, |byte| byte != b'/');
            if start == self.path.len() {
                return Ok(());
            }
            self.name = start..self.find_from(start, |byte| byte == b'/');
            self.dir.check_directory()?;
            self.check_search()?;
            if tree::hides(&self.dir, self.name()) {
                return Err(EACCES.because("only shields have the files under that name"));
            }
            if self.dir.mount().medium == Medium::Host {
                host_quota::make_room();
            }
            if self.find_from(self.name.end, |byte| byte != b'/') == self.path.len() {
                return Ok(());
            }
            let entry = self.step()?;
            if entry.kind() == Kind::Symlink {
                self.enter_link(&entry)?;
            } else {
                self.dir = entry;
            }
        }
    }

    fn find_from(&self, start: usize, wanted: impl Fn(u8) -> bool) -> usize {
        self.path[start..].iter().position(|&byte| wanted(byte)).map_or(self.path.len(), |offset| start + offset)
    }

    fn check_search(&self) -> Result<()> {
        if self.dir.mount().medium == Medium::Proc {
            proc().check_access(self.task, self.dir.inode.ino)?;
        }
        if self.who.can(Capability::DAC_OVERRIDE) {
            Ok(())
        } else {
            self.who.check(&self.dir.inode.attr()?, Access::X_OK)
        }
    }

    /// Replaces the path so far by what `link` holds. If that is a file with no entry, it ends the walk and is
    /// returned.
    fn enter_link(&mut self, link: &Arc<Entry>) -> Result<Option<Target>> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(ELOOP.because("the path leads through more than 40 symbolic links"));
        }
        if self.rules.contains(Resolve::NO_SYMLINKS) {
            return Err(ELOOP.because("the path may not lead through a symbolic link"));
        }
        let link = match link.mount().medium {
            Medium::Proc => proc().follow_link(self.task, link.inode.ino)?,
            Medium::Host => Link::Path(self.enter_host_link(link)?),
            _ => Link::Path(link.inode.link_target()?),
        };
        let is_last = !self.has_trailing_slash();
        let mut path = match link {
            Link::Path(path) if path.starts_with(b"/") => {
                self.jump_to(self.root()?)?;
                path
            }
            Link::Path(path) => path,
            Link::Direct(_) if self.rules.contains(Resolve::NO_MAGICLINKS) => {
                return Err(ELOOP.because("the path may not lead through a link of /proc's"));
            }
            Link::Direct(_) if self.scope.is_some() => return Err(LEAVES_SCOPE),
            Link::Direct(Target::Anonymous(_)) if self.rules.contains(Resolve::NO_XDEV) => {
                return Err(EXDEV.because("the file is in no file system"));
            }
            Link::Direct(target @ Target::Anonymous(_)) if is_last => return Ok(Some(target)),
            Link::Direct(target) => {
                self.jump_to(target.entry_or(ENOTDIR)?)?;
                Vec::new()
            }
        };
        let rest = &self.path[self.name.end..];
        self.task.process.account.afford(path.len() + rest.len())?;
        path.extend_from_slice(rest);
        self.path = Cow::Owned(path);
        self.name = 0..0;
        Ok(None)
    }

    /// Confines the walk to the link's mount, and gives the target as a path from `dir`.
    fn enter_host_link(&mut self, link: &Arc<Entry>) -> Result<Vec<u8>> {
        self.confined = Some(link.mount());
        let target = link.inode.link_target()?;
        if !target.starts_with(b"/") {
            return Ok(target);
        }
        if self.scope.is_some() {
            return Err(LEAVES_SCOPE);
        }
        let (dir, rest) = host_links::enter(link, &target, &self.task.process.directories.root()?)?;
        self.dir = dir;
        Ok(rest.iter().copied().skip_while(|&byte| byte == b'/').collect())
    }
}

/// The text of a symbolic link.
pub(super) fn read_link(task: &Task, link: &Arc<Entry>) -> Result<Vec<u8>> {
    match link.mount().medium {
        Medium::Proc => proc().link_text(task, link.inode.ino),
        Medium::Host => {
            let target = link.inode.link_target()?;
            host_links::check_readable(link, &target, &task.process.directories.root()?).and(Ok(target))
        }
        _ => link.inode.link_target(),
    }
}
