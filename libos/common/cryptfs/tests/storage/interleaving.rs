//! Views, the remainders of reads and the waits of commits run beside other calls. That loses and mixes up nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::ops::{Driver, Op, START, Target};
use crate::support::reader::Read;
use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

/// A volume and its model, with reads under way.
struct World {
    rng: Rng,
    model: Driver<MemoryFs>,
    driver: Driver<OverlayFs>,
    views: BTreeMap<Ino, Arc<CacheView>>,
    /// Each with what its file held when it started, and the time of that.
    reads: Vec<(Read, Vec<u8>, i64)>,
    in_view: usize,
    overtaken: usize,
}

impl World {
    fn new(seed: u64, fs: OverlayFs) -> Self {
        let (views, reads, in_view, overtaken) = Default::default();
        let (rng, model, driver) = (Rng::with_seed(seed), Driver::model(), Driver::new(fs));
        Self { rng, model, driver, views, reads, in_view, overtaken }
    }

    fn change(&mut self) {
        NOW.set(NOW.get() + 1);
        let op = Op::random(&mut self.rng, 400_000);
        assert!(self.driver.apply(&op) == self.model.apply(&op), "{op:?}");
    }

    /// Starts a few reads of one file, and finishes some of all that are under way.
    fn read(&mut self) {
        let rng = &mut self.rng;
        let target = match rng.usize(..9) {
            handle @ 0..3 => Target::Handle(handle),
            other => Target::Path(["a/a/b", "a/b", "b", "c/c", "d", "c"][other - 3].into()),
        };
        if let (Ok(ino), Ok(twin)) = (self.driver.file(&target), self.model.file(&target)) {
            // The kernel makes a new view if it has forgotten the file meanwhile.
            if rng.u8(..30) == 0 {
                self.views.remove(&ino);
            }
            for _ in 0..3 {
                let (reach, most) = *rng.choice(&[(1, 30_000), (30_000, 9000), (300_000, 200_000)]).unwrap();
                let (offset, mut expected) = (rng.u64(..reach), vec![0; rng.usize(..most)]);
                let (len, appetite) = (expected.len(), [0, rng.usize(..most), usize::MAX][rng.usize(..3)]);
                let count = self.model.fs.read(twin, offset, &mut expected).unwrap();
                expected.truncate(count);
                let read =
                    Read::start(&mut self.driver.fs, self.views.entry(ino).or_default(), ino, offset, len, appetite);
                self.in_view += usize::from(read.was_in_view && count > 0);
                self.reads.push((read, expected, NOW.get()));
            }
        }
        while !self.reads.is_empty() && rng.u8(..3) > 0 {
            let (read, expected, time) = self.reads.swap_remove(rng.usize(..self.reads.len()));
            self.overtaken += usize::from(read.has_remainder() && time < NOW.get());
            assert!(read.finish(&expected).is_ok() || time < NOW.get(), "only a change can make a remainder fail");
        }
    }

    /// Commits, with reads on both sides of each wait. `pause` is told whether the commit has finished.
    fn commit(&mut self, mut pause: impl FnMut(&mut Rng, bool)) {
        let mut next = self.driver.fs.start_sync().unwrap();
        while let Some(wait) = next {
            self.read();
            pause(&mut self.rng, false);
            assert_eq!(errno(self.driver.fs.create_unnamed(&FILE)), Some(Errno::EBUSY));
            assert_eq!(errno(self.driver.fs.sync()), Some(Errno::EBUSY));
            let waited = wait();
            self.read();
            pause(&mut self.rng, false);
            next = self.driver.fs.continue_sync(waited).unwrap();
        }
        pause(&mut self.rng, true);
    }
}

#[test]
fn a_read_gives_what_its_file_held_when_it_started() {
    let image = BuiltImage::of(START);
    let (mut in_view, mut overtaken) = (0, 0);
    for seed in 0..60 {
        let mut world = World::new(seed, image.mount(&Device::default()));
        for _ in 0..600 {
            match world.rng.u8(..40) {
                0 => world.commit(|_, _| {}),
                1..20 => world.change(),
                _ => world.read(),
            }
        }
        let expected = snapshot(&mut world.model.fs).unwrap();
        assert_same(&snapshot(&mut world.driver.fs).unwrap(), &expected, &format!("seed {seed}"));
        assert_sound(world.driver.fs);
        (in_view, overtaken) = (in_view + world.in_view, overtaken + world.overtaken);
    }
    assert!(in_view > 500 && overtaken > 200, "{in_view} reads in view, {overtaken} overtaken by a change");
}

#[test]
fn a_kill_between_the_steps_of_a_commit_loses_nothing_and_a_power_cut_only_that_commit() {
    let image = BuiltImage::of(START);
    let mut outcomes = [0; 2];
    for seed in 0..24 {
        let device = logged_device();
        device.state().log = Some(Vec::new());
        let mut world = World::new(seed, image.mount(&device));
        let mut old = snapshot(&mut world.model.fs).unwrap();
        for round in 0..5 {
            (0..20).for_each(|_| world.change());
            let (new, context) = (snapshot(&mut world.model.fs).unwrap(), format!("seed {seed}, round {round}"));
            world.commit(|rng, has_finished| {
                let killed = Device::holding(device.contents()).with_log(device.intent_log());
                let mut fs = image.mount(&killed);
                assert_same(&snapshot(&mut fs).unwrap(), &new, &context);
                assert_sound(fs);

                let mut fs = image.mount(&Device::after_power_cut(device.state().log.as_ref().unwrap(), rng));
                let state = snapshot(&mut fs).unwrap();
                assert!(state == new || (state == old && !has_finished), "{context}");
                outcomes[usize::from(state == new)] += usize::from(!has_finished && old != new);
                assert_sound(fs);
            });
            old = new;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 50), "{outcomes:?}");
}

#[test]
fn a_failure_at_any_step_of_a_commit_leaves_the_volume_readable_and_whole() {
    let (image, old, new) = (BuiltImage::of(&[]), noise(1, 50_000), noise(2, 50_000));
    for calls in 0..4 {
        let device = logged_device();
        let mut fs = image.mount(&device);
        fs.put("file", &old).unwrap();
        fs.sync().unwrap();
        fs.put("file", &new).unwrap();
        device.state().calls_left = Some(calls);
        assert_eq!(errno(fs.sync()), Some(Errno::EIO));
        device.state().calls_left = None;
        assert!(fs.get("file").unwrap() == new);
        assert_eq!(errno(fs.sync()), (calls > 0).then_some(Errno::EIO), "only the first step can be tried again");
        assert!(image.mount(&device).get("file").unwrap() == new);
    }
}

#[test]
fn the_file_system_itself_waits_for_no_data_and_no_commit() {
    let (image, device, contents) = (BuiltImage::of(&[]), Device::default(), noise(1, 200_000));
    let mut fs = image.mount(&device);
    let ino = fs.put("file", &contents).unwrap();
    device.take_counts();
    let (mut next, mut syncs) = (fs.start_sync().unwrap(), 0);
    while let Some(wait) = next {
        let counts = device.take_counts();
        assert_eq!((counts.waits, counts.syncs), (0, 0));
        let waited = wait();
        syncs += device.take_counts().syncs;
        next = fs.continue_sync(waited).unwrap();
    }
    assert_eq!(syncs, 2);

    let (mut fs, view) = (image.mount(&device), Arc::default());
    fs.attr(ino).unwrap();
    device.take_counts();
    // The blocks are decrypted in the buffer, then for the cache, then found there, and then found in the view.
    for expected in [(true, false), (true, false), (false, false), (false, true)] {
        let read = Read::start(&mut fs, &view, ino, 0, 1 << 18, usize::MAX);
        assert_eq!((read.has_remainder(), read.was_in_view), expected);
        read.finish(&contents).unwrap();
    }
    assert_eq!(device.take_counts().waits, 0);
}

#[test]
fn more_readers_than_buffers_all_get_their_bytes() {
    const PART: usize = 5 * BLOCK_SIZE;
    let (image, device, contents) = (BuiltImage::of(&[]), Device::default(), noise(1, 4 * BUFFERS * PART));
    let mut fs = image.mount(&device);
    let ino = fs.put("file", &contents).unwrap();
    fs.sync().unwrap();
    let (view, starts) = (Arc::default(), (0..contents.len()).step_by(2 * PART));
    let reads: Vec<_> = starts.map(|start| (start, Read::start(&mut fs, &view, ino, start as u64, PART, 0))).collect();
    for (start, read) in reads {
        read.finish(&contents[start..][..PART]).unwrap();
    }
}

#[test]
fn a_remainder_gives_nothing_of_a_damaged_block() {
    let (image, device, contents) = (BuiltImage::of(&[]), Device::default(), noise(1, 40_000));
    let mut fs = image.mount(&device);
    let ino = fs.put("file", &contents).unwrap();
    fs.sync().unwrap();
    // A new volume's first data follows its eight fixed blocks.
    device.state().blocks[8 + 5] = vec![0; BLOCK_SIZE].into();
    let view = Arc::default();
    for _ in 0..4 {
        let read = Read::start(&mut fs, &view, ino, 0, contents.len(), usize::MAX);
        assert_eq!(errno(read.finish(&contents[..5 * BLOCK_SIZE])), Some(Errno::EIO));
    }
}

#[test]
fn a_thread_that_reads_a_view_sees_each_write_whole() {
    const SIZE: usize = 3 * BLOCK_SIZE + 100;
    let mut fs = BuiltImage::of(&[]).mount(&Device::default());
    let (ino, view, is_over) =
        (fs.put("file", &[0; SIZE]).unwrap(), Arc::<CacheView>::default(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..20_000_u32 {
                let contents = [round as u8; SIZE];
                fs.write_all(ino, 0, &contents).unwrap();
                Read::start(&mut fs, &view, ino, 0, SIZE, 0).finish(&contents).unwrap();
            }
        });
        scope.spawn(|| {
            let mut seen = [0; SIZE];
            while !is_over.load(Relaxed) {
                if let Some(count) = view.read(0, &mut seen, &mut DirectSink::none()) {
                    assert!(count == SIZE && seen == [seen[0]; SIZE]);
                }
            }
        });
        let written = writer.join();
        is_over.store(true, Relaxed);
        written.unwrap();
    });
}
