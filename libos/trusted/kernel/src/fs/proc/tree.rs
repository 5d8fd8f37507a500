//! The names and attributes in /proc and /sys. Contents depend on who reads them, so they do not come through here.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use occlum_fs::Errno::{EINVAL, ENOENT, EPERM};
use occlum_fs::{
    Attr, DirEntry, Error, Fallocate, FileSystem, Ino, Kind, NewNode, ROOT, RenameMode, Result, Seek, SetAttr, StatFs,
};

use super::node::{CPU, CPUS, DESCRIPTION, DESCRIPTIONS, DESCRIPTOR, DESCRIPTORS, Node, PROCESS, SYS, THREADS};
use crate::vfs::{Fd, metadata};
use crate::{process, sched};

const NOT_FOUND: Error = ENOENT.because("no such file or process");
const FIXED: Error = EPERM.because("nothing in /proc can be changed but comm and oom_score_adj");
const NOT_STORED: Error = EINVAL.because("a file in /proc has no stored content");
/// A listing has `.`, `..` and the named files below this cookie, and each numbered one that far above it.
const FIRST_NUMBERED: u64 = 256;

/// The two differ only in the row that is their root.
pub enum ProcFs {
    Proc,
    Sys,
}

impl ProcFs {
    fn directory(&self, ino: Ino) -> Node {
        if matches!((self, ino), (Self::Sys, ROOT)) { Node::at(SYS, 0, false) } else { Node::from_ino(ino) }
    }
}

/// What comes before the number in the names of `dir`'s numbered files.
fn prefix(dir: Node) -> &'static str {
    if dir.path() == CPUS { "cpu" } else { "" }
}

/// The files in `dir` whose names are numbers, in order, from `lowest` on.
fn numbered_children(dir: Node, lowest: i32) -> Box<dyn Iterator<Item = (i32, Node)>> {
    let by_id = |mut ids: Vec<i32>, is_thread| -> Box<dyn Iterator<Item = _>> {
        ids.sort_unstable();
        Box::new(ids.into_iter().filter(move |&id| id >= lowest).map(move |id| (id, Node::at(PROCESS, id, is_thread))))
    };
    match (dir.path(), dir.subject()) {
        ("", _) => by_id(process::all().iter().map(|process| process.id).collect(), false),
        (THREADS, Ok(subject)) => by_id(subject.process.threads().iter().map(|thread| thread.id()).collect(), true),
        (DESCRIPTORS | DESCRIPTIONS, Ok(subject)) => {
            let first = subject.process.files.next_open(lowest as usize);
            let descriptors =
                core::iter::successors(first, move |&fd| subject.process.files.next_open(usize::from(fd) + 1));
            Box::new(descriptors.map(move |fd| (fd.0, descriptor(dir, fd))))
        }
        (CPUS, _) => Box::new((lowest..sched::cpu_count() as i32).map(move |index| (index, dir.numbered(CPU, index)))),
        _ => Box::new(core::iter::empty()),
    }
}

fn descriptor(dir: Node, fd: Fd) -> Node {
    dir.numbered(if dir.path() == DESCRIPTORS { DESCRIPTOR } else { DESCRIPTION }, fd.0)
}

fn numbered_child(dir: Node, name: &[u8]) -> Option<Node> {
    let name = name.strip_prefix(prefix(dir).as_bytes())?;
    let number: i32 = str::from_utf8(name).ok()?.parse().ok()?;
    if number < 0 || format!("{number}").as_bytes() != name {
        return None;
    }
    match dir.path() {
        // As on Linux, a thread's id works at the top too, though it is not listed there.
        "" if process::find(number).is_ok() => Some(Node::at(PROCESS, number, false)),
        "" => process::find_thread(number).ok().map(|_| Node::at(PROCESS, number, true)),
        THREADS => dir.subject().ok()?.process.thread(number).map(|_| Node::at(PROCESS, number, true)),
        CPUS => (number < sched::cpu_count() as i32).then(|| dir.numbered(CPU, number)),
        DESCRIPTORS | DESCRIPTIONS => {
            dir.subject().ok()?.process.files.is_close_on_exec(Fd(number)).ok().map(|_| descriptor(dir, Fd(number)))
        }
        _ => None,
    }
}

impl FileSystem for ProcFs {
    fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Attr> {
        let dir = self.directory(dir);
        let named = || dir.named_children().find(|child| child.0.as_bytes() == name).map(|child| child.1);
        self.attr(numbered_child(dir, name).or_else(named).ok_or(NOT_FOUND)?.ino())
    }

    fn attr(&mut self, ino: Ino) -> Result<Attr> {
        let node = Node::from_ino(ino);
        let (perm, nlink) = match node.kind() {
            Kind::Directory => (0o555, 2),
            Kind::Symlink => (0o777, 1),
            _ if node.is_writable() => (0o644, 1),
            _ => (0o444, 1),
        };
        let perm = if node.is_private() { perm & 0o700 } else { perm };
        let mut attr = Attr { nlink, ..metadata::plain_attr(ino, node.kind(), perm, metadata::now()) };
        if node.id != 0 {
            let process = node.subject().map_err(|_| NOT_FOUND)?.process;
            let owner = process.credentials();
            (attr.uid, attr.gid) = (owner.user.effective, owner.group.effective);
            if node.path() == THREADS {
                attr.nlink += process.threads().len() as u32;
            }
        }
        Ok(attr)
    }

    fn read_dir(&mut self, dir: Ino, cookie: u64, emit: &mut dyn FnMut(DirEntry) -> bool) -> Result<()> {
        self.attr(dir)?;
        let (itself, dir) = (Node::from_ino(dir), self.directory(dir));
        let mut emit = |name: &str, node: Node, next| {
            emit(DirEntry { name: name.as_bytes(), ino: node.ino(), kind: node.kind(), next })
        };
        let dots = [(".", itself), ("..", dir.parent().map_err(|_| NOT_FOUND)?)];
        let mut named = dots.into_iter().chain(dir.named_children()).zip(1..).skip(cookie as usize);
        if named.all(|((name, node), next)| emit(name, node, next))
            && let Ok(lowest) = cookie.saturating_sub(FIRST_NUMBERED).try_into()
        {
            numbered_children(dir, lowest).all(|(number, node)| {
                emit(&format!("{}{number}", prefix(dir)), node, FIRST_NUMBERED + number as u64 + 1)
            });
        }
        Ok(())
    }

    fn statfs(&mut self) -> Result<StatFs> {
        Ok(StatFs { blocks: 0, free_blocks: 0, files: 0, free_files: 0, read_only: false })
    }

    fn open(&mut self, _ino: Ino) {}

    fn release(&mut self, _ino: Ino) -> Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn check_writable(&mut self, ino: Ino) -> Result<()> {
        if Node::from_ino(ino).is_writable() { Ok(()) } else { Err(occlum_fs::Errno::EACCES.because(FIXED.reason)) }
    }

    fn read(&mut self, _ino: Ino, _offset: u64, _buffer: &mut [u8]) -> Result<usize> {
        Err(NOT_STORED)
    }

    fn read_link(&mut self, _ino: Ino) -> Result<Vec<u8>> {
        Err(NOT_STORED)
    }

    fn seek(&mut self, _ino: Ino, _offset: u64, _target: Seek) -> Result<u64> {
        Err(NOT_STORED)
    }

    fn set_attr(&mut self, _ino: Ino, _changes: &SetAttr) -> Result<Attr> {
        Err(FIXED)
    }

    fn write(&mut self, _ino: Ino, _offset: u64, _data: &[u8]) -> Result<usize> {
        Err(FIXED)
    }

    fn fallocate(&mut self, _ino: Ino, _offset: u64, _length: u64, _mode: Fallocate) -> Result<()> {
        Err(FIXED)
    }

    fn create(&mut self, _dir: Ino, _name: &[u8], _node: &NewNode) -> Result<Attr> {
        Err(FIXED)
    }

    fn create_unnamed(&mut self, _node: &NewNode) -> Result<Attr> {
        Err(FIXED)
    }

    fn link(&mut self, _ino: Ino, _dir: Ino, _name: &[u8]) -> Result<Attr> {
        Err(FIXED)
    }

    fn unlink(&mut self, _dir: Ino, _name: &[u8]) -> Result<()> {
        Err(FIXED)
    }

    fn rmdir(&mut self, _dir: Ino, _name: &[u8]) -> Result<()> {
        Err(FIXED)
    }

    fn rename(&mut self, _dir: Ino, _name: &[u8], _new_dir: Ino, _new_name: &[u8], _mode: RenameMode) -> Result<()> {
        Err(FIXED)
    }
}
