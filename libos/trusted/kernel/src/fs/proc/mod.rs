//! /proc and /sys: what shells, monitors, runtimes and libc read.
//!
//! SIPs are isolated from each other whatever their user ids. So of another SIP, one can read only what `ps` shows:
//! not its environment, its memory map or its descriptors, and no link of its can be followed.

mod node;
mod process_files;
mod system_files;
mod text;
mod tree;

use occlum_fs::Ino;

use self::node::{Content, Node};
pub(super) use self::tree::ProcFs;
use crate::prelude::*;
use crate::process::Process;
use crate::vfs::walk::{Link, Target};
use crate::vfs::{Fd, File, Proc};

const PRIVATE: Error = EACCES.because("this is another SIP's own business");

fn check_access(task: &Task, ino: Ino) -> Result<()> {
    let node = Node::from_ino(ino);
    if node.is_private() { check_own(task, node) } else { Ok(()) }
}

fn check_own(task: &Task, node: Node) -> Result<()> {
    if Arc::ptr_eq(&node.subject()?.process, &task.process) { Ok(()) } else { Err(PRIVATE) }
}

fn link(task: &Task, node: Node) -> Result<Link> {
    Ok(match node.content() {
        Content::Alias(path) => Link::Path(path(task).into_bytes()),
        Content::Place(find) => Link::Direct(Target::Entry(find(&node.subject()?.process)?)),
        Content::Descriptor => Link::Direct(Target::of(task.files().get_any(Fd(node.number)).map_err(|_| node::GONE)?)),
        _ => return Err(EINVAL.because("not a symbolic link")),
    })
}

impl Proc for ProcFs {
    fn check_access(&self, task: &Task, ino: Ino) -> Result<()> {
        check_access(task, ino)
    }

    fn open_file(&self, ino: Ino) -> Box<dyn File> {
        text::open(ino)
    }

    fn process_of(&self, ino: Ino) -> Option<Arc<Process>> {
        let node = Some(Node::from_ino(ino)).filter(|node| node.path() == node::PROCESS && !node.is_thread)?;
        node.subject().ok().map(|subject| subject.process)
    }

    fn follow_link(&self, task: &Task, ino: Ino) -> Result<Link> {
        let node = Node::from_ino(ino);
        if !matches!(node.content(), Content::Alias(_)) {
            check_own(task, node)?;
        }
        link(task, node)
    }

    fn link_text(&self, task: &Task, ino: Ino) -> Result<Vec<u8>> {
        let node = Node::from_ino(ino);
        check_access(task, ino)?;
        if matches!(node.content(), Content::Place(_)) && !task.process.may_inspect(&node.subject()?.process) {
            return Err(PRIVATE);
        }
        match link(task, node)? {
            Link::Path(path) => Ok(path),
            Link::Direct(Target::Entry(entry)) => entry.describe(&task.process.directories.root()?),
            Link::Direct(Target::Anonymous(file)) => Ok(file.file().name()),
        }
    }
}
