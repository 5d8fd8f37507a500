//! Opening a file by its path.

use core::sync::atomic::Ordering::Relaxed;

use occlum_fs::Kind;

use super::directory::Directory;
use super::inotify::{self, Mask};
use super::mount::Medium;
use super::names::{EXISTS, check_editable};
use super::permission::{Access, Identity};
use super::regular::RegularFile;
use super::special::proc;
use super::walk::{Resolve, Target, Walk};
use super::{DirFd, Entry, File, Metadata, OpenFile, OpenFlags, devices};
use crate::prelude::*;

const IS_A_DIRECTORY: Error = EISDIR.because("a directory can only be opened for reading");

/// The flags that mean something together with `O_PATH`.
pub(super) const WITH_PATH: OpenFlags =
    OpenFlags::O_PATH.union(OpenFlags::O_DIRECTORY).union(OpenFlags::O_NOFOLLOW).union(OpenFlags::O_CLOEXEC);

/// What an `O_PATH` description is open on. Descriptors refuse it for all but a few calls.
struct PathOnly(Metadata);

impl File for PathOnly {
    fn metadata(&self) -> Metadata {
        self.0
    }
}

pub(super) fn open(
    task: &Task,
    dir: DirFd,
    path: &[u8],
    flags: OpenFlags,
    mode: u32,
    rules: Resolve,
) -> Result<Arc<OpenFile>> {
    let flags = normalize(flags)?;
    let mut walk = Walk::new_as(task, Identity::effective(task), dir, path, rules)?;
    let perm = task.process.directories.apply_umask(mode);
    let exclusive = flags.contains(OpenFlags::O_CREAT | OpenFlags::O_EXCL);
    let target = loop {
        let entry = if flags.contains(OpenFlags::O_CREAT) && walk.has_ordinary_name() {
            match find_or_create(&walk, perm, exclusive)? {
                (entry, true) => return open_entry(task, entry, flags - OpenFlags::O_TRUNC),
                (entry, false) => entry,
            }
        } else {
            walk.step()?
        };
        if exclusive {
            return Err(EXISTS);
        }
        if let Some(target) = walk.arrive(entry, !flags.contains(OpenFlags::O_NOFOLLOW))? {
            break target;
        }
    };

    let target = if flags.contains(OpenFlags::O_DIRECTORY) { Target::Entry(target.directory()?) } else { target };
    match target {
        _ if flags.contains(OpenFlags::O_PATH) => {
            let file = Box::new(PathOnly(target.metadata()?));
            Ok(OpenFile::at(target.entry_or(EBADF).ok(), file, flags))
        }
        Target::Anonymous(file) => Ok(OpenFile::at(None, file.file().reopen(task, flags)?, flags)),
        Target::Entry(dir) if flags.contains(OpenFlags::O_TMPFILE) => {
            let entry = create_temporary(&walk.who, &dir, perm)?;
            entry.inode.linkable.store(!flags.contains(OpenFlags::O_EXCL), Relaxed);
            open_entry(task, entry, flags)
        }
        Target::Entry(entry) => {
            if flags.contains(OpenFlags::O_CREAT)
                && !matches!(entry.kind(), Kind::Regular | Kind::Fifo | Kind::Directory)
            {
                walk.who.check_not_planted(&walk.dir.inode.attr()?, &entry.inode.attr()?)?;
            }
            check_openable(task, &walk.who, &entry, flags)?;
            // Links can have made its path long, and opening a FIFO may wait for ever.
            drop(walk);
            open_entry(task, entry, flags)
        }
    }
}

/// Drops the flags that have no effect, and refuses those that contradict each other.
fn normalize(flags: OpenFlags) -> Result<OpenFlags> {
    let mut flags = OpenFlags::from_bits_truncate(flags.bits()) | OpenFlags::O_LARGEFILE;
    if flags.contains(OpenFlags::O_PATH) {
        return Ok(flags & WITH_PATH);
    }
    if flags.intersects(OpenFlags::O_SYNC) {
        flags |= OpenFlags::O_DSYNC;
    }
    if flags.contains(OpenFlags::O_CREAT | OpenFlags::O_DIRECTORY) {
        return Err(EINVAL.because("open cannot create a directory"));
    }
    let writes = flags.intersects(OpenFlags::O_WRONLY | OpenFlags::O_RDWR);
    if flags.contains(OpenFlags::O_TMPFILE) && !(writes && flags.contains(OpenFlags::O_DIRECTORY)) {
        return Err(EINVAL.because("O_TMPFILE needs O_DIRECTORY and write access"));
    }
    Ok(flags)
}

/// The file of the walk's last name, and whether this call made it.
fn find_or_create(walk: &Walk, perm: u16, exclusive: bool) -> Result<(Arc<Entry>, bool)> {
    if walk.has_trailing_slash() {
        return Err(IS_A_DIRECTORY);
    }
    loop {
        if !exclusive {
            match walk.step() {
                Err(error) if error.errno == ENOENT => {}
                found => return Ok((found?, false)),
            }
        }
        match walk.create(walk.who.new_node(Kind::Regular, perm)) {
            // Someone else has just created it.
            Err(error) if error.errno == EEXIST && !exclusive => walk.task.check_signals()?,
            created => return Ok((created?, true)),
        }
    }
}

fn create_temporary(who: &Identity, dir: &Arc<Entry>, perm: u16) -> Result<Arc<Entry>> {
    let mut node = who.new_node(Kind::Regular, perm);
    let parent = dir.mount().query(|fs| {
        check_editable(fs, who, dir)?;
        fs.check_writable(dir.inode.ino)?;
        dir.inode.attr_in(fs)
    })?;
    who.inherit_group(&parent, &mut node);
    dir.create_unnamed(b"#unnamed", &node)
}

fn check_openable(task: &Task, who: &Identity, entry: &Entry, flags: OpenFlags) -> Result<()> {
    let wanted = Access::for_opening(flags);
    match entry.kind() {
        Kind::Symlink => return Err(ELOOP.because("the file is a symbolic link, and O_NOFOLLOW was given")),
        Kind::Directory if wanted.contains(Access::W_OK) || flags.contains(OpenFlags::O_CREAT) => {
            return Err(IS_A_DIRECTORY);
        }
        Kind::CharDevice | Kind::BlockDevice if entry.mount().medium == Medium::Host => {
            return Err(EACCES.because("the host's devices cannot be opened"));
        }
        _ => {}
    }
    if entry.mount().medium == Medium::Proc {
        proc().check_access(task, entry.inode.ino)?;
    }
    who.check_inode(&entry.inode, wanted)?;
    if flags.contains(OpenFlags::O_NOATIME) { who.check_owner(&entry.inode.attr()?) } else { Ok(()) }
}

/// Opens a file that the caller may open.
pub(super) fn open_entry(task: &Task, entry: Arc<Entry>, flags: OpenFlags) -> Result<Arc<OpenFile>> {
    let file: Box<dyn File> = match entry.kind() {
        Kind::Regular if entry.mount().medium == Medium::Proc => proc().open_file(entry.inode.ino),
        Kind::Regular => Box::new(RegularFile::open(task, &entry, flags)?),
        Kind::Directory => Box::new(Directory::new(task, entry.clone())),
        Kind::Fifo => super::special::open_fifo(task, &entry.inode, flags)?,
        Kind::CharDevice => devices::open(task, &entry, flags)?,
        Kind::BlockDevice | Kind::Socket | Kind::Symlink => {
            return Err(ENXIO.because("a socket or a block device cannot be opened"));
        }
    };
    inotify::report(&entry, Mask::IN_OPEN);
    let file = OpenFile::at(Some(entry), file, flags);
    if flags.contains(OpenFlags::O_TRUNC)
        && let Some(regular) = file.downcast::<RegularFile>()
    {
        regular.entry().truncate(task, 0)?;
    }
    Ok(file)
}
