//! Keeps the symbolic links of a `hostfs` mount beneath it. The host chooses their targets, and could otherwise have a
//! program that serves or writes the host's files do so with the instance's.
//!
//! Nothing here asks the host: where a mount ends is known from the tree of entries.

use core::iter::successors;

use crate::prelude::*;
use crate::vfs::Entry;

/// The error is the one that Linux has for a link that `fs.protected_symlinks` distrusts.
pub const LEAVES_MOUNT: Error = EACCES.because("a symbolic link in a hostfs mount cannot lead out of that mount");

/// For the absolute `target` of `link`: the directory in its mount at which to go on, and the path from there. The
/// target must spell the way to the mount plainly, so that no name outside is looked up for the host.
pub fn enter<'a>(link: &Arc<Entry>, target: &'a [u8], root: &Arc<Entry>) -> Result<(Arc<Entry>, &'a [u8])> {
    if root.mount().is(link.mount()) {
        return Ok((root.clone(), target));
    }
    let above = successors(link.parent(), |dir| dir.parent());
    let top = above.take_while(|dir| dir.mount().is(link.mount())).last().ok_or(LEAVES_MOUNT)?;
    let (path, is_reachable) = top.path_from(root)?;
    match target.strip_prefix(&path[..]) {
        Some(rest @ ([] | [b'/', ..])) if is_reachable => Ok((top, rest)),
        _ => Err(LEAVES_MOUNT),
    }
}

/// Checks a target before a program is told it, since `realpath`, SQLite and others follow links by themselves.
pub fn check_readable(link: &Arc<Entry>, target: &[u8], root: &Arc<Entry>) -> Result<()> {
    // No path leads above the process's root.
    if root.mount().is(link.mount()) {
        return Ok(());
    }
    let (mut dir, path) = match target {
        [b'/', ..] => enter(link, target, root)?,
        _ => (link.parent().ok_or(LEAVES_MOUNT)?, target),
    };
    let mut names = path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).peekable();
    while names.next_if_eq(&&b".."[..]).is_some() {
        dir = dir.parent().filter(|parent| parent.mount().is(link.mount())).ok_or(LEAVES_MOUNT)?;
    }
    let covered = names.peek().and_then(|name| dir.mount().names.get(&dir, name));
    // After a name, which may be another link, nothing tells where `..` leads.
    if covered.is_some_and(|entry| !entry.mount().is(link.mount())) || names.any(|name| name == b"..") {
        return Err(LEAVES_MOUNT);
    }
    Ok(())
}
