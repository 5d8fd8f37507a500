//! A disk that holds one strand at each of its waits, until another has used the same file system.

use alloc::format;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use occlum_cryptfs::{
    self as cryptfs, BLOCK_SIZE, BUFFERS, Block, BlockDevice, BlockFile, Blocking, BlockingFile, DEFAULT_CACHE_BYTES,
    Direction, Image, ImageBuilder, Key, Keys, OverlayFs, Random, RootWait, Run, Syncs, Transfer, Volume,
    VolumeOptions,
};
use occlum_fs::{FileSystem, Kind, NewNode, ROOT};

use super::{Medium, Mount};
use crate::prelude::*;
use crate::sched::{self, Strand};
use crate::testing::on_strand;
use crate::time::SECOND;
use crate::vfs::{Entry, metadata};

const KEY: Key = [7; 32];
const FILE: NewNode = NewNode::new(Kind::Regular, 0o644);
const FILES: u32 = 2000;
const MIB: usize = 1 << 20;
const LARGE: usize = 14 * MIB;

#[derive(Clone, Default)]
struct HostFile(Arc<SpinLock<Vec<Block>>>);

impl BlockFile for HostFile {
    fn sync(&mut self) -> cryptfs::Result<()> {
        Ok(())
    }

    fn reserve(&mut self, run: Run) -> cryptfs::Result<()> {
        let blocks = self.blocks()?;
        self.truncate(blocks.max(run.end()))
    }

    fn blocks(&mut self) -> cryptfs::Result<u64> {
        Ok(self.0.lock().len() as u64)
    }

    fn available(&mut self) -> cryptfs::Result<u64> {
        Ok(1 << 20)
    }

    fn truncate(&mut self, blocks: u64) -> cryptfs::Result<()> {
        self.0.lock().resize(blocks as usize, [0; BLOCK_SIZE]);
        Ok(())
    }
}

impl BlockingFile for HostFile {
    fn read_at(&mut self, first: u64, blocks: &mut [Block]) -> cryptfs::Result<()> {
        blocks.copy_from_slice(&self.0.lock()[first as usize..][..blocks.len()]);
        Ok(())
    }

    fn write_at(&mut self, first: u64, blocks: &[Block]) -> cryptfs::Result<()> {
        self.reserve(Run { first, count: blocks.len() as u32 })?;
        self.0.lock()[first as usize..][..blocks.len()].copy_from_slice(blocks);
        Ok(())
    }
}

/// The strand that the disk holds, and the root of its mount.
static HELD: SpinLock<Option<(Arc<Strand>, Arc<Entry>)>> = SpinLock::new(None);
/// How often it was held, and how often the other strand got its work done meanwhile.
static HOLDS: AtomicU32 = AtomicU32::new(0);
static OVERTAKEN: AtomicU32 = AtomicU32::new(0);

/// Reads a file that is not cached and, outside a commit, writes to it.
fn other_work(root: &Arc<Entry>, number: u32) -> Result<bool> {
    let file = root.child(format!("{}", number * 97 % FILES).as_bytes())?;
    let count = file.inode.read_stored(0, &mut [0; 16])?;
    if !root.mount().fs.is_committing() {
        file.inode.change(|fs| fs.write_all(file.inode.ino, 0, b"SMALL"))?;
    }
    Ok(count == 5)
}

fn hold() {
    static DONE: WaitQueue = WaitQueue::new();

    let held = HELD.lock().clone();
    let Some((_, root)) = held.filter(|(strand, _)| Arc::ptr_eq(strand, &sched::current())) else { return };
    let number = HOLDS.fetch_add(1, SeqCst);
    let overtake = move || {
        OVERTAKEN.fetch_add((other_work(&root, number) == Ok(true)).into(), SeqCst);
        DONE.notify();
    };
    Strand::spawn(overtake).unwrap();
    let overtaken =
        DONE.wait_uninterruptibly(Deadline::after(20 * SECOND), || (OVERTAKEN.load(SeqCst) > number).then_some(()));
    if overtaken.is_none() {
        HELD.lock().take();
    }
}

/// It is also the transfer of one of its buffers.
#[derive(Clone)]
struct SlowDisk {
    device: Arc<SpinLock<Blocking<HostFile>>>,
    under_way: Arc<[AtomicBool; BUFFERS]>,
    buffer: usize,
}

impl BlockFile for SlowDisk {
    fn sync(&mut self) -> cryptfs::Result<()> {
        hold();
        Ok(())
    }

    fn reserve(&mut self, run: Run) -> cryptfs::Result<()> {
        self.device.lock().reserve(run)
    }

    fn blocks(&mut self) -> cryptfs::Result<u64> {
        self.device.lock().blocks()
    }

    fn available(&mut self) -> cryptfs::Result<u64> {
        self.device.lock().available()
    }

    fn truncate(&mut self, blocks: u64) -> cryptfs::Result<()> {
        self.device.lock().truncate(blocks)
    }
}

impl BlockDevice for SlowDisk {
    fn put(&mut self, buffer: usize, index: usize, block: &Block) {
        self.device.lock().put(buffer, index, block);
    }

    fn get(&mut self, buffer: usize, index: usize, block: &mut Block) {
        self.device.lock().get(buffer, index, block);
    }

    fn start(&mut self, buffer: usize, direction: Direction, runs: &[Run]) {
        self.under_way[buffer].store(true, SeqCst);
        self.device.lock().start(buffer, direction, runs);
    }

    fn finish(&mut self, buffer: usize) -> cryptfs::Result<()> {
        if self.under_way[buffer].swap(false, SeqCst) {
            hold();
        }
        self.device.lock().finish(buffer)
    }

    fn watch(&mut self, buffer: usize) -> Option<Box<dyn Transfer>> {
        Some(Box::new(Self { buffer, ..self.clone() }))
    }

    fn start_root(&mut self, first: u64, root: &Block, syncs: Syncs) -> RootWait {
        let (mut disk, root) = (self.clone(), *root);
        Box::new(move || disk.store_root(first, &root, syncs))
    }
}

impl Transfer for SlowDisk {
    fn wait(&mut self) -> cryptfs::Result<()> {
        self.finish(self.buffer)
    }

    fn get(&mut self, index: usize, block: &mut Block) {
        self.device.lock().get(self.buffer, index, block);
    }
}

struct Seeded(fastrand::Rng);

impl Random for Seeded {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill(bytes);
    }
}

fn open(file: HostFile) -> OverlayFs {
    let image = HostFile::default();
    let (digest, _) = ImageBuilder::new(Box::new(Blocking::new(image.clone())), &KEY, &[]).unwrap().finish().unwrap();
    let image = Image::open(Box::new(Blocking::new(image)), &KEY, &digest, 0).unwrap();
    let disk = SlowDisk { device: Arc::new(SpinLock::new(Blocking::new(file))), under_way: Arc::default(), buffer: 0 };
    let random = Box::new(Seeded(fastrand::Rng::with_seed(1)));
    let options = VolumeOptions { random, cache_bytes: DEFAULT_CACHE_BYTES, pinned: None };
    let volume = Volume::open(Box::new(disk), &mut Keys::image_key(&KEY), options).unwrap();
    OverlayFs::new(image, volume, Box::new(metadata::now))
}

fn populated() -> Vec<Block> {
    let file = HostFile::default();
    let mut fs = open(file.clone());
    let mut put = |name: &str, contents: &[u8]| {
        fs.create(ROOT, name.as_bytes(), &FILE).and_then(|attr| fs.write_all(attr.ino, 0, contents)).unwrap();
    };
    (0..FILES).for_each(|index| put(&format!("{index}"), b"small"));
    put("large", &vec![1; LARGE]);
    fs.close().unwrap();
    core::mem::take(&mut file.0.lock())
}

#[test]
fn others_use_a_file_system_while_its_disk_holds_a_reader_a_writer_or_a_committer() {
    type Case = (&'static str, fn(&Arc<Entry>, &Arc<Entry>) -> Result<()>);
    let cases: [Case; 7] = [
        ("lookup", |root, _| root.child(b"1234").map(drop)),
        ("read", |_, large| large.inode.read_stored(MIB as u64, &mut vec![0; MIB]).map(drop)),
        ("read once", |_, large| large.inode.read_once(MIB as u64, &mut vec![0; MIB]).map(drop)),
        ("write", |_, large| large.inode.change(|fs| fs.write_all(large.inode.ino, 5_000_000, b"part"))),
        ("remove", |root, _| root.mount().change(|fs| Ok(fs.unlink(ROOT, b"large")?))),
        ("sync", |root, _| root.mount().sync()),
        ("wait for a buffer", |_, large| {
            let (inode, data) = (&large.inode, vec![2; MIB / 8]);
            let mut offsets = (0..6 * MIB as u64).step_by(data.len());
            offsets.try_for_each(|offset| inode.change(|fs| fs.write_all(inode.ino, offset, &data)))
        }),
    ];
    on_strand(move || {
        let blocks = populated();
        for (name, case) in cases {
            let fs = open(HostFile(Arc::new(SpinLock::new(blocks.clone()))));
            let root = Entry::mount_root(Mount::new(Medium::Volume, Box::new(fs), false), None).unwrap();
            // A run's first change syncs under the lock.
            root.create_in(&mut root.mount().lock(), b"first", &FILE).unwrap();
            let (large, before) = (root.child(b"large").unwrap(), HOLDS.load(SeqCst));
            *HELD.lock() = Some((sched::current(), root.clone()));
            case(&root, &large).unwrap();
            assert!(HELD.lock().take().is_some(), "{name} kept another strand waiting");
            assert!(HOLDS.load(SeqCst) > before, "{name} did not wait for the disk");
        }
    });
}
