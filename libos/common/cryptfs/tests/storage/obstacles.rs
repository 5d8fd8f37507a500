//! A call that avoids waits leaves them to its caller. It has then changed nothing, and gets further the next time.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::ops::{Driver, Op, START};
use crate::support::retrying::Retrying;
use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

const LARGE: usize = 12 << 20;

/// A device with a large file, a link, and more small files than a few leaves hold.
fn populated() -> Device {
    let device = logged_device();
    let mut fs = BuiltImage::of(&[]).mount(&device);
    fs.put("large", &noise(1, LARGE)).unwrap();
    fs.make("dir", &DIRECTORY).unwrap();
    for index in 0..600 {
        fs.put(&format!("dir/{index}"), b"small").unwrap();
        if index == 300 {
            fs.make("link", &NewNode::symlink(b"target")).unwrap();
        }
    }
    fs.close().unwrap();
    device
}

/// Mounts a copy, and makes the first change, whose sync is not avoided.
fn cold(device: &Device) -> Retrying {
    let copy = Device::holding(device.contents()).with_log(logged_device().intent_log());
    let volume = Volume::open(Box::new(copy.clone()), &mut Keys::image_key(&KEY), options(DEFAULT_CACHE_BYTES));
    let mut fs = BuiltImage::of(&[]).under(volume.unwrap());
    fs.set_attr(ROOT, &SetAttr::default()).unwrap();
    Retrying::new(fs, &copy)
}

#[test]
fn calls_that_give_up_agree_with_the_model_even_after_a_kill() {
    let (image, mut waits) = (BuiltImage::of(START), 0);
    for seed in 0..30 {
        let (mut rng, mut model, mut device) = (Rng::with_seed(seed), Driver::model(), logged_device());
        for round in 0..8 {
            let mut driver = Driver::new(Retrying::new(image.mount(&device), &device));
            for _ in 0..60 {
                NOW.set(NOW.get() + 1);
                let op = Op::random(&mut rng, 400_000);
                assert!(driver.apply(&op) == model.apply(&op), "seed {seed}: {op:?}");
            }
            model.close_all();
            let (expected, context) = (snapshot(&mut model.fs).unwrap(), format!("seed {seed}, round {round}"));
            assert_same(&snapshot(&mut driver.fs).unwrap(), &expected, &context);
            waits += driver.fs.tally.waits;

            device = Device::holding(device.contents()).with_log(device.intent_log());
            let mut fs = image.mount(&device);
            assert_same(&snapshot(&mut fs).unwrap(), &expected, &context);
            assert_sound(fs);
        }
    }
    assert!(waits > 1000, "{waits}");
}

#[test]
fn no_common_call_waits_for_what_is_not_cached() {
    type Case = (&'static str, fn(&mut Retrying) -> Result<()>);
    let cases: [Case; 11] = [
        ("stat", |fs| fs.stat("dir/400").map(drop)),
        ("list", |fs| fs.stat("dir").and_then(|dir| fs.names(dir.ino)).map(|names| assert_eq!(names.len(), 600))),
        ("read a link", |fs| {
            fs.stat("link").and_then(|link| fs.read_link(link.ino)).map(|to| assert_eq!(to, b"target"))
        }),
        ("stream", |fs| {
            let (ino, mut seen) = (fs.stat("large")?.ino, vec![0; LARGE]);
            let mut parts = (0..).step_by(1 << 16).zip(seen.chunks_mut(1 << 16));
            parts.try_for_each(|(offset, part)| fs.read(ino, offset, part).map(drop))?;
            assert!(seen == noise(1, LARGE));
            Ok(())
        }),
        ("seek", |fs| fs.stat("large").and_then(|file| fs.seek(file.ino, 0, Seek::Hole)).map(drop)),
        ("overwrite", |fs| fs.stat("large").and_then(|file| fs.write_all(file.ino, 5_000_000, &[1; 200_000]))),
        ("truncate", |fs| fs.stat("large").and_then(|file| fs.truncate(file.ino, 5_000_000)).map(drop)),
        ("punch", |fs| fs.stat("large").and_then(|file| fs.fallocate(file.ino, 100, 5_000_000, Fallocate::PunchHole))),
        ("create", |fs| fs.put("dir/new", b"new").map(drop)),
        ("rename", |fs| fs.mv("dir/100", "dir/500", RenameMode::Replace)),
        ("remove", |fs| fs.remove("large")),
    ];
    let device = populated();
    for (name, case) in cases {
        let mut fs = cold(&device);
        case(&mut fs).unwrap();
        assert!(fs.tally.waits > 0 && fs.tally.waits_inside == 0, "{name}: {:?}", fs.tally);
        assert_sound(fs.fs);
    }
}

#[test]
fn a_writer_leaves_forced_commits_and_waits_for_buffers_to_its_caller() {
    // Whole blocks use up the volume's free ones. Parts of a block fill the log.
    for (len, span) in [(16 * BLOCK_SIZE, 1 << 20), (BLOCK_SIZE - 1, 1)] {
        let mut fs = cold(&Device::default());
        let (ino, data) = (fs.put("file", b"").unwrap(), noise(1, len));
        for done in (0..LOG_SIZE).step_by(len) {
            fs.write_all(ino, done % span, &data).unwrap();
        }
        assert!(fs.tally.commits > 0 && fs.tally.waits_inside == 0, "{len}: {:?}", fs.tally);
        assert_sound(fs.fs);
    }
}

#[test]
fn a_damaged_node_fails_the_wait_and_then_the_call_that_may_wait() {
    let mut fs = cold(&populated());
    let dir = fs.stat("dir").unwrap().ino;
    fs.volume.state().blocks.fill(vec![0; BLOCK_SIZE].into());
    assert_eq!(errno(fs.lookup(dir, b"400")), Some(Errno::EIO));
    assert_eq!(errno(fs.fs.lookup(dir, b"400")), Some(Errno::EIO));
}

#[test]
fn a_read_without_a_view_takes_one_transfer_of_its_own_blocks_each_time() {
    const CHUNK: usize = 4 * BLOCK_SIZE;
    let contents = noise(1, 20 * CHUNK + 100);
    let image = BuiltImage::of(&[("program", &contents)]);
    let device = Device::holding(image.blocks);
    let mut fs = Image::open(Box::new(device.clone()), &KEY, &image.digest, DEFAULT_CACHE_BYTES).unwrap().into_fs();
    let ino = fs.stat("program").unwrap().ino;
    fs.seek(ino, 0, Seek::Hole).unwrap();
    for size in [CHUNK, CHUNK, CHUNK, 8 * CHUNK] {
        for (offset, expected) in (0..).step_by(size).zip(contents.chunks(size)) {
            let (mut buffer, mut sink) = (vec![0; size], DirectSink::none());
            device.take_counts();
            fs.avoid_waits();
            let (count, remainder) = fs.start_read(ino, offset, &mut buffer, &mut sink, None).unwrap();
            assert!(fs.take_obstacle().is_none());
            remainder.expect("nothing is cached")(&mut buffer[..count], &mut sink).unwrap();
            let counts = device.take_counts();
            assert!(buffer[..count] == *expected);
            assert_eq!((counts.calls, counts.blocks_read as usize), (1, count.div_ceil(BLOCK_SIZE)));
        }
    }
}
