//! Random operations on a few names, so that they often collide, and a driver that applies them to any file system.

use fastrand::Rng;
use occlum_cryptfs::*;

use super::{ByPath, DIRECTORY, FILE, NOW, Tree, noise};

const HANDLES: usize = 3;
/// What the operations start from. It uses their names.
pub const START: Tree = &[
    ("a/", b""),
    ("a/a/", b""),
    ("a/a/b", &[1; 20000]),
    ("a/b", b"short"),
    ("a/c/", b""),
    ("b", &[2; 300_000]),
    ("c/", b""),
    ("c/c", b""),
];

#[derive(Clone, Debug)]
pub enum Target {
    Path(String),
    /// An open file, which may have lost its name.
    Handle(usize),
}

#[derive(Clone, Debug)]
pub enum Op {
    Create(String, Kind),
    Link(String, String),
    Unlink(String),
    Rmdir(String),
    Rename(String, String, RenameMode),
    Open(usize, String),
    OpenUnnamed(usize, Option<String>),
    Close(usize),
    Write(Target, u64, usize),
    Read(Target, u64, usize),
    Truncate(Target, u64),
    Fallocate(Target, u64, u64, Fallocate),
    Chmod(Target, u16),
    /// Creates, or removes, this many files with long names in a directory.
    Crowd(String, usize, bool),
}

fn path(rng: &mut Rng) -> String {
    let depth = [1, 1, 2, 2, 2, 3][rng.usize(..6)];
    (0..depth).map(|_| ["a", "b", "c", "d"][rng.usize(..4)]).collect::<Vec<_>>().join("/")
}

/// A size or an offset: often on or beside a block boundary, and now and then large.
fn amount(rng: &mut Rng, large: usize) -> usize {
    match rng.u8(..10) {
        0..3 => rng.usize(..300),
        3..6 => rng.usize(..6) * BLOCK_SIZE,
        6 => rng.usize(1..4) * BLOCK_SIZE + rng.usize(..3) - 1,
        7..9 => rng.usize(..30_000),
        _ => rng.usize(..large),
    }
}

impl Op {
    /// `large` bounds the size of writes.
    pub fn random(rng: &mut Rng, large: usize) -> Self {
        let (first, second, handle) = (path(rng), path(rng), rng.usize(..HANDLES));
        let target = if rng.bool() { Target::Handle(handle) } else { Target::Path(first.clone()) };
        let offset = amount(rng, large) as u64 + if rng.u8(..20) == 0 { 5 << 30 } else { 0 };
        let (len, keep_size) = (amount(rng, large), rng.bool());
        let fallocate = [Fallocate::Allocate { keep_size }, Fallocate::ZeroRange { keep_size }, Fallocate::PunchHole];
        let rename = [RenameMode::Replace, RenameMode::Replace, RenameMode::NoReplace, RenameMode::Exchange];
        match rng.u8(..100) {
            0..10 => Self::Create(first, Kind::Regular),
            10..16 => Self::Create(first, Kind::Directory),
            16..18 => Self::Create(first, [Kind::Symlink, Kind::Fifo, Kind::Socket][rng.usize(..3)]),
            18..22 => Self::Link(first, second),
            22..28 => Self::Unlink(first),
            28..32 => Self::Rmdir(first),
            32..46 => Self::Rename(first, second, rename[rng.usize(..4)]),
            46..52 => Self::Open(handle, first),
            52..54 => Self::OpenUnnamed(handle, rng.bool().then_some(first)),
            54 => Self::Close(handle),
            55..77 => Self::Write(target, offset, len),
            77..86 => Self::Read(target, offset, len),
            86..90 => Self::Truncate(target, offset),
            90..95 => Self::Fallocate(target, offset, len as u64, fallocate[rng.usize(..3)]),
            95..97 => Self::Chmod(target, 0o700 | rng.u16(..0o100) | if rng.bool() { 0o2000 } else { 0 }),
            _ => Self::Crowd(first, rng.usize(..large / 4000), rng.bool()),
        }
    }
}

pub struct Driver<F> {
    pub fs: F,
    handles: [Option<Ino>; HANDLES],
}

impl Driver<MemoryFs> {
    /// The model, in the state of an image of [`START`].
    pub fn model() -> Self {
        NOW.set(1);
        let mut fs = MemoryFs::new(super::clock(), None);
        fs.set_attr(ROOT, &SetAttr { perm: Some(0o755), ..SetAttr::default() }).unwrap();
        fs.populate(START);
        Self::new(fs)
    }
}

impl<F: FileSystem> Driver<F> {
    pub fn new(fs: F) -> Self {
        Self { fs, handles: [None; HANDLES] }
    }

    pub fn close_all(&mut self) {
        (0..HANDLES).for_each(|handle| self.hold(handle, None).unwrap());
    }

    fn hold(&mut self, handle: usize, opened: Option<Ino>) -> Result<()> {
        std::mem::replace(&mut self.handles[handle], opened).map_or(Ok(()), |ino| self.fs.release(ino))
    }

    pub fn file(&mut self, target: &Target) -> Result<Ino> {
        let attr = match target {
            Target::Path(path) => self.fs.stat(path)?,
            Target::Handle(handle) => self.fs.attr(self.handles[*handle].ok_or(Errno::ENOENT.because("closed"))?)?,
        };
        if attr.kind == Kind::Regular { Ok(attr.ino) } else { Err(Errno::EINVAL.because("not a regular file")) }
    }

    /// Applies an operation at the time [`NOW`], and returns what it read.
    pub fn apply(&mut self, op: &Op) -> std::result::Result<Vec<u8>, Errno> {
        let mut data = Vec::new();
        self.run(op, &mut data).map(|()| data).map_err(|error| error.errno)
    }

    fn run(&mut self, op: &Op, data: &mut Vec<u8>) -> Result<()> {
        match op {
            Op::Create(path, Kind::Symlink) => self.fs.make(path, &NewNode::symlink(path.as_bytes())).map(drop),
            Op::Create(path, kind) => self.fs.make(path, &NewNode { kind: *kind, ..DIRECTORY }).map(drop),
            Op::Link(from, to) => {
                let (ino, (dir, name)) = (self.fs.stat(from)?.ino, self.fs.place(to)?);
                self.fs.link(ino, dir, name).map(drop)
            }
            Op::Unlink(path) => self.fs.remove(path),
            Op::Rmdir(path) => self.fs.remove(&format!("{path}/")),
            Op::Rename(from, to, mode) => self.fs.mv(from, to, *mode),
            Op::Open(handle, path) => {
                let ino = self.fs.stat(path)?.ino;
                self.fs.open(ino);
                self.hold(*handle, Some(ino))
            }
            Op::OpenUnnamed(handle, path) => {
                let ino = self.fs.create_unnamed(&FILE)?.ino;
                self.hold(*handle, Some(ino))?;
                let Some(path) = path else { return Ok(()) };
                let (dir, name) = self.fs.place(path)?;
                self.fs.link(ino, dir, name).map(drop)
            }
            Op::Close(handle) => self.hold(*handle, None),
            Op::Write(target, offset, len) => {
                self.file(target).and_then(|ino| self.fs.write_all(ino, *offset, &noise(NOW.get() as u64, *len)))
            }
            Op::Read(target, offset, len) => {
                data.resize(*len, 0xAA);
                let count = self.file(target).and_then(|ino| self.fs.read(ino, *offset, data))?;
                data.truncate(count);
                Ok(())
            }
            Op::Truncate(target, size) => self.file(target).and_then(|ino| self.fs.truncate(ino, *size)).map(drop),
            Op::Fallocate(target, offset, len, mode) => {
                self.file(target).and_then(|ino| self.fs.fallocate(ino, *offset, *len, *mode))
            }
            Op::Chmod(target, perm) => {
                let ino = if let Target::Path(path) = target { self.fs.stat(path)?.ino } else { self.file(target)? };
                if self.fs.attr(ino)?.kind != Kind::Symlink {
                    self.fs.set_attr(ino, &SetAttr { perm: Some(*perm), ..SetAttr::default() })?;
                }
                Ok(())
            }
            Op::Crowd(dir, count, add) => (0..*count).try_for_each(|index| {
                let path = format!("{dir}/{index:x>200}");
                if *add { self.fs.put(&path, path.as_bytes()).map(drop) } else { self.fs.remove(&path) }
            }),
        }
    }
}
