//! Entry points for fuzzing. No input may cause a panic.
//!
//! Damage from outside fails authentication and never reaches a parser. But a host that has the default key can forge
//! any record, so these change plaintext and encrypt it again.

use alloc::collections::BTreeMap;
use alloc::{boxed::Box, vec, vec::Vec};

use super::blocks::Blocks;
use super::codec::Reader;
use super::crypto::{self, KeySource, Pointer};
use super::log::{PREFIX, Records};
use super::{Disk, Role, RootBlock};
use crate::posix::Posix;
use crate::store::{Inode, Need, Store};
use crate::*;

const KEY: Key = [1; 32];
const FILES: u8 = 48;

/// Only the blocks that were written take memory.
#[derive(Default)]
pub struct MemoryFile {
    written: BTreeMap<u64, Box<Block>>,
    len: u64,
    log: MemoryLog,
}

impl MemoryFile {
    pub fn device() -> Box<dyn BlockDevice> {
        Box::new(Blocking::new(Self::default()))
    }
}

impl BlockingFile for MemoryFile {
    fn read_at(&mut self, first: u64, blocks: &mut [Block]) -> Result<()> {
        for (address, block) in (first..).zip(blocks) {
            *block = self.written.get(&address).map_or([0; BLOCK_SIZE], |written| **written);
        }
        Ok(())
    }

    fn write_at(&mut self, first: u64, blocks: &[Block]) -> Result<()> {
        self.written.extend((first..).zip(blocks.iter().copied().map(Box::new)));
        self.reserve(Run { first, count: blocks.len() as u32 })
    }
}

impl BlockFile for MemoryFile {
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn reserve(&mut self, run: Run) -> Result<()> {
        self.len = self.len.max(run.end());
        Ok(())
    }

    fn blocks(&mut self) -> Result<u64> {
        Ok(self.len)
    }

    fn available(&mut self) -> Result<u64> {
        Ok(10_000)
    }

    fn truncate(&mut self, blocks: u64) -> Result<()> {
        self.written.split_off(&blocks);
        self.len = blocks;
        Ok(())
    }

    fn log(&mut self) -> Option<&mut dyn LogFile> {
        Some(&mut self.log)
    }
}

/// It leaves out the room for the outgoing buffers.
#[derive(Default)]
struct MemoryLog(Vec<u8>);

impl LogFile for MemoryLog {
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let stored = self.0.get(offset.wrapping_sub(LOGGED_BUFFERS_SIZE) as usize..).unwrap_or_default();
        let count = stored.len().min(bytes.len());
        bytes[..count].copy_from_slice(&stored[..count]);
        bytes[count..].fill(0);
        Ok(())
    }

    fn reserve(&mut self, _len: u64) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.0.resize((offset - LOGGED_BUFFERS_SIZE) as usize, 0);
        self.0.extend(bytes);
        Ok(())
    }

    fn holds_buffers(&self) -> bool {
        false
    }

    fn remove(&mut self) {
        self.0.clear();
    }
}

/// Makes every run repeat exactly.
struct Counter(u8);

impl Random for Counter {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0 = self.0.wrapping_add(1);
        bytes.fill(self.0);
    }
}

fn open(device: Box<dyn BlockDevice>) -> Result<Posix<Disk>> {
    let options = VolumeOptions { random: Box::new(Counter(0)), cache_bytes: 0, pinned: None };
    let volume = Volume::open(device, &mut Keys::image_key(&KEY), options)?;
    Ok(Posix::over(volume.0, Box::new(Timestamp::default)))
}

fn name(index: u8) -> Vec<u8> {
    vec![b'A' + index; 1 + 5 * usize::from(index)]
}

/// A committed volume with every kind of item, in a tree of two levels.
fn sample() -> Result<Disk> {
    let mut fs = open(MemoryFile::device())?;
    fs.store.change(Need::Name, |disk| disk.put_inode(&Inode::root(0o755, Timestamp::default())))?;
    for index in 0..FILES {
        let nodes = [NewNode::new(Kind::Directory, 0), NewNode::new(Kind::Regular, 0), NewNode::symlink(b"target")];
        let attr = fs.create(ROOT, &name(index), &nodes[usize::from(index % 3)])?;
        if index % 12 == 1 {
            fs.write(attr.ino, 4000, &[index; 200])?;
        }
    }
    fs.create_unnamed(&NewNode::new(Kind::Regular, 0))?;
    fs.sync()?;
    Ok(fs.store)
}

/// Tries every operation. Any may fail.
fn exercise(device: Box<dyn BlockDevice>) {
    let Ok(mut fs) = open(device) else { return };
    let _ = (fs.store.check(&mut |_| {}), fs.statfs(), fs.read_dir(ROOT, 0, &mut |_| true));
    for index in 0..FILES {
        let (ino, name) = (u64::from(index) + 2, name(index));
        let _ = (fs.lookup(ROOT, &name), fs.lookup(ino, b".."), fs.read_link(ino), fs.read(ino, 1, &mut [0; 9000]));
        let _ = (fs.seek(ino, 0, Seek::Data), fs.seek(ino, 0, Seek::Hole), fs.write(ino, 4090, b"across blocks"));
        let _ = fs.fallocate(ino, 100, 5000, Fallocate::PunchHole);
        let _ = (fs.link(ino, ROOT, b"link"), fs.create(ino, b"new", &NewNode::new(Kind::Directory, 0)));
        let _ = fs.rename(ROOT, &name, ino + 3, b"moved", RenameMode::Replace);
        let _ = fs.set_attr(ino, &SetAttr { size: Some(10), ..SetAttr::default() });
        let _ = (fs.unlink(ROOT, b"link"), fs.rmdir(ino, b"new"), fs.unlink(ino + 3, b"moved"), fs.rmdir(ROOT, &name));
    }
    let _ = (fs.close(), fs.store.check(&mut |_| {}));
    let _ = fs.store.copy_to(MemoryFile::device(), KeySource::Convergent(KEY.into()), &mut |_| {});
}

/// Each four bytes of an input change one byte: which block, the offset in it, and a mask.
struct Edits<'a> {
    input: &'a [u8],
    /// How many blocks have been passed.
    blocks: u8,
}

impl Edits<'_> {
    const TARGETS: u8 = 12;

    fn apply(&mut self, bytes: &mut [u8]) {
        for &[target, low, high, mask] in self.input.as_chunks().0 {
            if target % Self::TARGETS == self.blocks {
                bytes[usize::from(u16::from_le_bytes([low, high])) % bytes.len()] ^= mask;
            }
        }
        self.blocks += 1;
    }

    /// Rewrites a block, and first those to which it points at the offsets that `pointers` gives.
    fn forge(&mut self, blocks: &mut Blocks, pointer: &Pointer, pointers: fn(&[u8]) -> Vec<usize>) -> Result<Pointer> {
        let mut block = vec![0; BLOCK_SIZE];
        blocks.read(pointer, &mut block)?;
        for offset in pointers(&block) {
            let forged = self.forge(blocks, &Pointer::decode(&mut Reader(&block[offset..]))?, |_| Vec::new())?;
            block[offset..][..Pointer::SIZE].copy_from_slice(&forged.encode());
        }
        self.apply(&mut block);
        blocks.write_at(pointer.address, &block)
    }
}

/// A volume whose tree, space map and root are authentic but arbitrary.
pub fn forged_volume(input: &[u8]) {
    let forge = || {
        let Disk { mut root, tree, .. } = sample()?;
        let (mut blocks, mut edits) = (tree.pager.blocks, Edits { input, blocks: 0 });
        let mut counts = [root.size, root.next_ino, root.files].map(u64::to_le_bytes);
        edits.apply(counts.as_flattened_mut());
        [root.size, root.next_ino, root.files] = counts.map(u64::from_le_bytes);
        root.map[0] = edits.forge(&mut blocks, &root.map[0], |_| vec![0])?;
        let children = |branch: &[u8]| (0..usize::from(branch[1])).map(|index| 3 + 56 * index + 16).collect();
        root.tree = edits.forge(&mut blocks, &root.tree, children)?;
        blocks.flush()?;
        let block = root.encode(&mut KeySource::Convergent(KEY.into()));
        blocks.device.write(root.home().first, &block.0.repeat(2)).map(|()| blocks.device)
    };
    exercise(forge().expect("the sample is sound"));
}

/// A root block as anyone can make it: any header and slots, with the right checksum.
pub fn forged_root(input: &[u8]) {
    let mut disk = sample().expect("the sample is sound");
    let mut block = disk.root.encode(&mut KeySource::Convergent(KEY.into()));
    let (contents, checksum) = block.0.split_at_mut(BLOCK_SIZE - size_of::<Digest>());
    contents.iter_mut().zip(input).for_each(|(byte, mask)| *byte ^= mask);
    checksum.copy_from_slice(&crypto::hash(contents));
    let is_unchanged = block == disk.root.encode(&mut KeySource::Convergent(KEY.into()));
    assert_eq!(RootBlock::decode(&block, Role::Volume, &mut Keys::image_key(&KEY)).is_ok(), is_unchanged);
    disk.tree.pager.blocks.device.write(disk.root.home().first, &block.0.repeat(2)).expect("memory does not fail");
    exercise(disk.tree.pager.blocks.device);
}

/// A log whose records are authentic but arbitrary: those of some real changes, with edits.
pub fn forged_log(input: &[u8]) {
    let forge = || {
        let mut fs = Posix::over(sample()?, Box::new(Timestamp::default));
        let ino = fs.create(ROOT, b"logged", &NewNode::new(Kind::Regular, 0))?.ino;
        fs.write(ino, 4000, &[1; 8200])?;
        fs.fallocate(ino, 8000, 20_000, Fallocate::ZeroRange { keep_size: false })?;
        fs.set_attr(ino, &SetAttr { size: Some(5000), ..SetAttr::default() })?;
        fs.rename(ROOT, b"logged", ROOT, &name(1), RenameMode::Replace)?;

        let start = fs.store.find_log()?.expect("the changes are logged");
        let (mut records, mut cursor, mut forged) = (Records::from(start.clone()), start, Vec::new());
        let (mut device, mut edits) = (fs.store.tree.pager.blocks.device, Edits { input, blocks: 0 });
        let file = device.log().expect("it has one");
        while let Some(steps) = records.next(file)? {
            forged.push([&[0; PREFIX], steps].concat());
        }
        for mut record in forged {
            edits.apply(&mut record);
            cursor.append(file, &mut record)?;
        }
        Result::Ok(device)
    };
    exercise(forge().expect("the sample is sound"));
}

#[test]
fn seeded_forgeries_cause_no_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..3000 {
        let mut input = vec![0; 4 * (round % 12)];
        rng.fill(&mut input);
        // Half of the edits go to the first bytes of a block, where its structure is.
        input.iter_mut().skip(2).step_by(8).for_each(|high| *high = 0);
        match round % 10 {
            0 => forged_root(&input),
            1..4 => forged_log(&input),
            _ => forged_volume(&input),
        }
    }
}
