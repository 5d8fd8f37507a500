//! Everything that can be seen in a file system, in a form that does not depend on inode numbers.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use occlum_cryptfs::*;

use super::ByPath;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub attr: Attr,
    /// A hash of the contents or the link's target, and of the extended attributes.
    pub contents: u64,
    /// The first path that leads to the same inode.
    pub first_path: String,
}

pub type Snapshot = BTreeMap<String, Seen>;

pub fn snapshot(fs: &mut dyn FileSystem) -> Result<Snapshot> {
    let mut all = Snapshot::new();
    let mut first_paths = HashMap::new();
    let mut pending = vec![(String::new(), fs.attr(ROOT)?, ROOT)];
    while let Some((path, attr, parent)) = pending.pop() {
        if attr.is_dir() {
            assert_eq!(fs.lookup(attr.ino, b"..")?.ino, parent, "{path}/..");
            for name in fs.names(attr.ino)? {
                pending.push((format!("{path}/{name}"), fs.lookup(attr.ino, name.as_bytes())?, attr.ino));
            }
        }
        let first_path = first_paths.entry(attr.ino).or_insert_with(|| path.clone()).clone();
        let seen = Seen { attr: Attr { ino: 0, ..attr }, contents: hash_contents(fs, &attr)?, first_path };
        assert!(all.insert(path, seen).is_none(), "a name is listed twice");
    }
    Ok(all)
}

/// Holes and blocks of zeros count the same.
fn hash_contents(fs: &mut dyn FileSystem, attr: &Attr) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    match fs.xattrs(attr.ino) {
        Err(NO_XATTRS) => BTreeMap::new(),
        result => result?,
    }
    .hash(&mut hasher);
    if attr.kind == Kind::Symlink {
        hasher.write(&fs.read_link(attr.ino)?);
    }
    let mut offset = 0;
    while attr.kind == Kind::Regular && offset < attr.size {
        offset = match fs.seek(attr.ino, offset, Seek::Data) {
            Err(error) if error.errno == Errno::ENXIO => break,
            result => result?,
        };
        let mut block = [0; BLOCK_SIZE];
        fs.read(attr.ino, offset, &mut block)?;
        if block != [0; BLOCK_SIZE] {
            hasher.write_u64(offset);
            hasher.write(&block);
        }
        offset += BLOCK_SIZE as u64;
    }
    Ok(hasher.finish())
}

/// Names the first path at which two snapshots differ.
pub fn assert_same(actual: &Snapshot, expected: &Snapshot, context: &str) {
    for path in actual.keys().chain(expected.keys()) {
        assert_eq!(actual.get(path), expected.get(path), "{context}: {path}");
    }
}
