//! Trees of files that the LibOS puts together and that no program can change: a shield's root, and secrets.

use occlum_fs::{Kind, NewNode};

use super::{Entry, Executable};
use crate::prelude::*;

impl Entry {
    /// The directory `name` in this one, which is created if it is missing.
    pub fn make_directory(self: &Arc<Self>, name: &str, perm: u16) -> Result<Arc<Self>> {
        let dir = match self.child(name.as_bytes()) {
            Err(error) if error.errno == ENOENT => {
                self.create_in(&mut self.mount().lock(), name.as_bytes(), &NewNode::new(Kind::Directory, perm))?
            }
            found => found?,
        };
        dir.check_directory().and(Ok(dir))
    }

    /// Creates a file that only its owner may read.
    pub fn make_file(self: &Arc<Self>, name: &str, (uid, gid): (u32, u32), contents: &[u8]) -> Result<()> {
        let mut fs = self.mount().lock();
        let node = NewNode { uid, gid, ..NewNode::new(Kind::Regular, 0o400) };
        let file = self.create_in(&mut fs, name.as_bytes(), &node)?;
        fs.will_change(&file.inode);
        match fs.write(file.inode.ino, 0, contents)? == contents.len() {
            true => Ok(()),
            false => Err(ENOSPC.because("the file does not fit in memory")),
        }
    }

    /// Follows `names` down from here. It follows no symbolic link, and finds what is hidden from programs too.
    pub fn find(self: &Arc<Self>, names: &[&str]) -> Result<Arc<Self>> {
        names.iter().try_fold(self.clone(), |dir, name| dir.check_directory().and_then(|()| dir.child(name.as_bytes())))
    }

    /// Shows `source` as `name` in this directory, for as long as the result is kept. From there `..` leads back here.
    /// Nothing may be looked up through `source` itself afterwards, or a name would have two entries.
    pub fn bind(self: &Arc<Self>, name: &str, source: &Self) -> Result<Arc<Self>> {
        let mut fs = self.mount().lock();
        self.create_in(&mut fs, name.as_bytes(), &NewNode::new(source.kind(), 0))?;
        Ok(self.adopt(&fs, name.as_bytes(), source.inode.clone()))
    }

    pub fn as_program(self: &Arc<Self>) -> Result<Executable> {
        Executable::claim(self.clone())
    }
}
