//! What the tests share: devices, a sample tree, and short ways to use a file system by path.

pub mod device;
pub mod linux;
pub mod ops;
pub mod reader;
pub mod retrying;
pub mod snapshot;

use std::cell::Cell;
use std::collections::BTreeMap;

pub use device::Device;
use fastrand::Rng;
use occlum_cryptfs::*;

pub const KEY: Key = [7; 32];
pub const FILE: NewNode = NewNode::new(Kind::Regular, 0o644);
pub const DIRECTORY: NewNode = NewNode::new(Kind::Directory, 0o755);
/// Gives the smallest caches, so that even short tests evict.
pub const SMALL_CACHE: usize = 0;

thread_local! {
    /// The time in seconds, which only the test moves. It starts at the time of an image's files.
    pub static NOW: Cell<i64> = const { Cell::new(1) };
    static NEXT_SEED: Cell<u64> = const { Cell::new(0) };
}

pub fn clock() -> Box<dyn Clock> {
    Box::new(|| Timestamp { secs: NOW.get(), nanos: 0 })
}

struct Seeded(Rng);

impl Random for Seeded {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill(bytes);
    }
}

pub fn options(cache_bytes: usize) -> VolumeOptions {
    let random = Box::new(Seeded(Rng::with_seed(NEXT_SEED.replace(NEXT_SEED.get() + 1))));
    VolumeOptions { random, cache_bytes, pinned: None }
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn errno<T>(result: Result<T>) -> Option<Errno> {
    result.err().map(|error| error.errno)
}

/// Paths with their contents. A path that ends in `/` is a directory, and comes before what is in it.
pub type Tree<'a> = &'a [(&'a str, &'a [u8])];

#[derive(Clone)]
pub struct BuiltImage {
    pub blocks: Vec<device::Block>,
    pub digest: Digest,
}

impl BuiltImage {
    /// In it, `/etc` comes from the image alone.
    pub fn of(tree: Tree) -> Self {
        let device = Device::default();
        let mut builder = ImageBuilder::new(Box::new(device.clone()), &KEY, &[b"etc"]).unwrap();
        let mut directories = std::collections::HashMap::from([("", ROOT)]);
        for (path, contents) in tree {
            let (dir, name) = split(path);
            let node = if path.ends_with('/') { &DIRECTORY } else { &FILE };
            let ino = builder.create(directories[dir], name, node).unwrap();
            directories.insert(path.trim_end_matches('/'), ino);
            builder.write(ino, 0, contents).unwrap();
        }
        let (digest, len) = builder.finish().unwrap();
        Self { blocks: device.contents()[..len as usize].to_vec(), digest }
    }

    pub fn open(&self) -> Result<Image> {
        Image::open(Box::new(Device::holding(self.blocks.clone())), &KEY, &self.digest, SMALL_CACHE)
    }

    pub fn under(&self, volume: Volume) -> OverlayFs {
        OverlayFs::new(self.open().unwrap(), volume, clock())
    }

    pub fn mount(&self, volume: &Device) -> OverlayFs {
        self.under(open_volume(volume).unwrap())
    }
}

pub fn open_volume(device: &Device) -> Result<Volume> {
    Volume::open(Box::new(device.clone()), &mut Keys::image_key(&KEY), options(SMALL_CACHE))
}

/// The volume with the changes in its log, as a backup reads it.
pub fn read_volume(device: &Device) -> Volume {
    let mut volume = Volume::open_read_only(Box::new(device.clone()), &mut Keys::image_key(&KEY)).unwrap();
    volume.apply_log().unwrap();
    volume
}

/// An empty device with a log as an enclave has it.
pub fn logged_device() -> Device {
    Device::default().with_log(device::IntentLog { is_mapped: true, ..Default::default() })
}

/// The format's version, by the newer root.
pub fn version(device: &Device) -> u8 {
    let roots = &device.contents()[..4];
    roots.iter().max_by_key(|root| u64::from_le_bytes(root[16..24].try_into().unwrap())).unwrap()[8]
}

/// Commits, and asserts that the volume's records all agree.
pub fn assert_sound(fs: OverlayFs) -> Report {
    let report = fs.into_layers().1.check(&mut |_| {}).unwrap();
    assert_eq!(report.problems, []);
    report
}

fn split(path: &str) -> (&str, &[u8]) {
    let path = path.trim_end_matches('/');
    let (dir, name) = path.rsplit_once('/').unwrap_or(("", path));
    (dir, name.as_bytes())
}

pub trait ByPath: FileSystem {
    fn stat(&mut self, path: &str) -> Result<Attr> {
        let root = self.attr(ROOT)?;
        path.split_terminator('/').try_fold(root, |dir, name| self.lookup(dir.ino, name.as_bytes()))
    }

    /// A path's directory and last name.
    fn place<'a>(&mut self, path: &'a str) -> Result<(Ino, &'a [u8])> {
        let (dir, name) = split(path);
        Ok((self.stat(&format!("{dir}/.")[usize::from(dir.is_empty())..])?.ino, name))
    }

    fn make(&mut self, path: &str, node: &NewNode) -> Result<Ino> {
        let (dir, name) = self.place(path)?;
        Ok(self.create(dir, name, node)?.ino)
    }

    fn put(&mut self, path: &str, contents: &[u8]) -> Result<Ino> {
        let ino = self.stat(path).map(|attr| attr.ino).or_else(|_| self.make(path, &FILE))?;
        self.truncate(ino, 0)?;
        self.write_all(ino, 0, contents).map(|()| ino)
    }

    fn get(&mut self, path: &str) -> Result<Vec<u8>> {
        let attr = self.stat(path)?;
        let mut contents = vec![0; attr.size as usize];
        self.read(attr.ino, 0, &mut contents).map(|_| contents)
    }

    fn truncate(&mut self, ino: Ino, size: u64) -> Result<Attr> {
        self.set_attr(ino, &SetAttr { size: Some(size), ..SetAttr::default() })
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        let (dir, name) = self.place(path)?;
        if path.ends_with('/') { self.rmdir(dir, name) } else { self.unlink(dir, name) }
    }

    fn mv(&mut self, from: &str, to: &str, mode: RenameMode) -> Result<()> {
        let ((dir, name), (new_dir, new_name)) = (self.place(from)?, self.place(to)?);
        self.rename(dir, name, new_dir, new_name, mode)
    }

    /// The names in a directory, sorted, without `.` and `..`.
    fn names(&mut self, dir: Ino) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.read_dir(dir, 0, &mut |entry| {
            names.push(String::from_utf8(entry.name.to_vec()).unwrap());
            true
        })?;
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(names)
    }

    /// All of a file's extended attributes.
    fn xattrs(&mut self, ino: Ino) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut names = Vec::new();
        self.xattr_names(ino, &mut |name| {
            names.push(name.to_vec());
            true
        })?;
        names.into_iter().map(|name| self.xattr(ino, &name).map(|value| (name, value.unwrap()))).collect()
    }

    fn populate(&mut self, tree: Tree) {
        for (path, contents) in tree {
            if path.ends_with('/') { self.make(path, &DIRECTORY) } else { self.put(path, contents) }.unwrap();
        }
    }
}

impl<F: FileSystem + ?Sized> ByPath for F {}
