//! Reads and authenticates every block in use, and checks that the records agree with each other.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{vec, vec::Vec};

use super::blocks::Blocks;
use super::codec::{MALFORMED, Reader};
use super::crypto::Pointer;
use super::items::{self, Entry, Item, ORPHAN_KEYS};
use super::space::is_fixed;
use super::tree::ItemKey;
use super::{Disk, State, xattrs};
use crate::store::BLOCK;
use crate::{Attr, BLOCK_SIZE, Ino, MAX_TRANSFER, ROOT, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The file at fault, if it is known.
    pub ino: Option<Ino>,
    pub reason: &'static str,
}

#[derive(Debug, Default)]
pub struct Report {
    pub files: u64,
    /// The blocks of data and of the tree.
    pub blocks: u64,
    pub problems: Vec<Problem>,
    /// One copy of the root is torn or damaged. Nothing is lost, and the next change writes it again.
    pub spare_root_missing: bool,
}

/// What the items say about one inode.
#[derive(Default)]
struct Tally {
    attr: Option<Attr>,
    names: u64,
    blocks: u64,
    /// The bytes that the heads of its extended attributes promise, less those that were found.
    xattr_bytes_missing: i64,
    is_orphan: bool,
}

#[derive(Default)]
struct Checker {
    report: Report,
    /// The addresses that are pointed to, 64 to an entry.
    reached: BTreeMap<u64, u64>,
    inodes: BTreeMap<Ino, Tally>,
    damaged: BTreeSet<Ino>,
    /// Blocks that wait to be read in one call.
    pending: Vec<(Ino, Pointer)>,
}

impl Checker {
    fn problem(&mut self, ino: Option<Ino>, reason: &'static str) {
        if ino.is_none_or(|ino| self.damaged.insert(ino)) {
            self.report.problems.push(Problem { ino, reason });
        }
    }

    fn is_reached(&self, address: u64) -> bool {
        self.reached.get(&(address / 64)).is_some_and(|word| word >> (address % 64) & 1 != 0)
    }

    fn reach(&mut self, ino: Option<Ino>, address: u64) {
        if is_fixed(address) || self.is_reached(address) {
            self.problem(ino, "a block is used twice");
        }
        *self.reached.entry(address / 64).or_default() |= 1 << (address % 64);
        self.report.blocks += 1;
    }

    fn item(&mut self, key: ItemKey, value: &[u8]) -> Result<()> {
        if ORPHAN_KEYS.contains(&key) {
            self.inodes.entry(key as Ino).or_default().is_orphan = true;
            return Ok(());
        }
        let (ino, item, index) = Item::parse(key);
        let tally = self.inodes.entry(ino).or_default();
        match item.ok_or(MALFORMED)? {
            Item::Inode => tally.attr = Some(items::decode_inode(ino, value)?.attr),
            Item::Note => {}
            Item::Xattr => tally.xattr_bytes_missing += xattrs::bytes_promised(index, value)?,
            Item::Entry => {
                if let Some(link) = Entry::decode(value)?.0.link {
                    self.inodes.entry(link.ino).or_default().names += 1;
                }
            }
            Item::Block => {
                tally.blocks += 1;
                let pointer = Pointer::decode(&mut Reader(value))?;
                self.reach(Some(ino), pointer.address);
                self.pending.push((ino, pointer));
            }
        }
        Ok(())
    }

    fn read_pending(&mut self, blocks: &mut Blocks, progress: &mut dyn FnMut(u64)) {
        let mut plain = vec![0; BLOCK_SIZE];
        blocks.prefetch(self.pending.iter().map(|(_, pointer)| *pointer));
        progress(self.pending.len() as u64 * BLOCK);
        for (ino, pointer) in core::mem::take(&mut self.pending) {
            if let Err(error) = blocks.read(&pointer, &mut plain) {
                self.problem(Some(ino), error.reason);
            }
        }
    }

    fn compare_tallies(&mut self) {
        for (ino, tally) in core::mem::take(&mut self.inodes) {
            self.report.files += u64::from(tally.attr.is_some());
            if let Some(reason) = tally.contradiction(ino) {
                self.problem(Some(ino), reason);
            }
        }
    }
}

impl Tally {
    fn contradiction(&self, ino: Ino) -> Option<&'static str> {
        let Some(attr) = self.attr else {
            // A copy from the image that was cut short leaves an orphan with blocks and no inode.
            return (!self.is_orphan || self.names > 0).then_some("its inode is missing");
        };
        let names = if attr.is_dir() { u32::from(attr.nlink > 0 && ino != ROOT) } else { attr.nlink };
        if self.names != u64::from(names) {
            Some("its link count differs from its number of names")
        } else if self.is_orphan != (attr.nlink == 0) {
            Some("the list of orphans is wrong about it")
        } else if self.blocks * (BLOCK / 512) != attr.sectors {
            Some("its block count is wrong")
        } else if self.xattr_bytes_missing != 0 {
            Some("one of its extended attributes is not whole")
        } else {
            None
        }
    }
}

impl Disk {
    /// Commits, then checks. `progress` is told of each amount of data read, in bytes.
    pub fn check(&mut self, progress: &mut dyn FnMut(u64)) -> Result<Report> {
        self.commit()?;
        let mut checker = Checker::default();
        self.tree.walk_nodes(&mut |address, result| {
            checker.reach(None, address);
            if result.is_err() {
                checker.problem(None, "a node of the tree is damaged: the files that it describes cannot be read");
            }
        });
        if !checker.report.problems.is_empty() {
            return Ok(checker.report);
        }
        self.tree.scan(0..ItemKey::MAX, &mut |blocks, key, value| {
            if let Err(error) = checker.item(key, value) {
                checker.problem(Some(Item::parse(key).0), error.reason);
            }
            if checker.pending.len() == MAX_TRANSFER {
                checker.read_pending(blocks, progress);
            }
            Ok(true)
        })?;
        checker.read_pending(self.blocks(), progress);
        checker.compare_tallies();

        let space = &self.tree.pager.blocks.space;
        if (0..space.size()).any(|address| !is_fixed(address) && space.is_used(address) != checker.is_reached(address))
        {
            checker.problem(None, "the space map disagrees with the tree");
        }
        if space.was_rebuilt {
            checker.problem(None, "the space map is damaged: nothing is lost, and the next change writes it again");
        }
        if checker.report.files != self.root.files {
            checker.problem(None, "the root's count of files is wrong");
        }
        if self.root.generation > 0 && matches!(&self.state, State::Opened { missing, .. } if !missing.is_empty()) {
            checker.report.spare_root_missing = true;
        }
        Ok(checker.report)
    }
}
