//! A full host disk gives `ENOSPC` and loses nothing.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::ops::{Driver, Op, START};
use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

fn disk_of(blocks: u64) -> Device {
    let device = Device::default();
    device.state().capacity = Some(blocks);
    device
}

/// Appends to a new file until the disk is full, and returns what was accepted.
fn fill(fs: &mut OverlayFs, path: &str, step: usize) -> Vec<u8> {
    let (ino, mut accepted) = (fs.make(path, &FILE).unwrap(), Vec::new());
    loop {
        let data = noise(accepted.len() as u64, step);
        match fs.write(ino, accepted.len() as u64, &data) {
            Ok(count) => accepted.extend(&data[..count]),
            Err(error) => {
                assert_eq!(error.errno, Errno::ENOSPC);
                return accepted;
            }
        }
    }
}

#[test]
fn every_accepted_write_commits_and_removal_makes_room_again() {
    let (image, device) = (BuiltImage::of(&[]), disk_of(2048));
    for step in [1000, 4096, 100_000, 1 << 20] {
        let mut fs = image.mount(&device);
        let accepted = fill(&mut fs, "file", step);
        assert!(accepted.len() > 1800 * BLOCK_SIZE, "only {} bytes fit", accepted.len());
        assert!(fs.statfs().unwrap().free_blocks < 4);
        fs.sync().unwrap();

        let mut fs = image.mount(&device);
        assert!(fs.get("file").unwrap() == accepted);
        fs.remove("file").unwrap();
        assert_sound(fs);
    }
}

#[test]
fn a_volume_full_of_names_can_be_emptied() {
    let mut fs = BuiltImage::of(&[]).mount(&disk_of(320));
    let name = |index: usize| format!("{index:x>200}");
    let count = (0..).take_while(|index| fs.make(&name(*index), &FILE).is_ok()).count();
    assert_eq!(errno(fs.make(&name(count), &FILE)), Some(Errno::ENOSPC));
    assert!(count > 1000);
    (0..count).for_each(|index| fs.remove(&name(index)).unwrap());
    assert_eq!(assert_sound(fs).blocks, 1);
}

#[test]
fn random_work_on_a_tight_disk_always_commits_what_it_shows() {
    let image = BuiltImage::of(START);
    let mut refusals = 0;
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let device = disk_of(rng.u64(192..400));
        let mut driver = Driver::new(image.mount(&device));
        for _ in 0..400 {
            let op = Op::random(&mut rng, 400_000);
            let error = driver.apply(&op).err();
            assert_ne!(error, Some(Errno::EIO), "seed {seed}: {op:?}");
            refusals += usize::from(error == Some(Errno::ENOSPC));
        }
        let shown = snapshot(&mut driver.fs).unwrap();
        assert_sound(driver.fs);
        assert_same(&snapshot(&mut image.mount(&device)).unwrap(), &shown, &format!("seed {seed}"));
    }
    assert!(refusals > 100, "the disk was rarely full: {refusals}");
}

#[test]
fn a_commit_that_the_host_refuses_can_be_tried_again() {
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    let mut fs = image.mount(&device);
    fs.put("early", &noise(1, 50_000)).unwrap();
    device.state().refuse_writes = true;
    let accepted = fill(&mut fs, "late", 10_000);
    assert_eq!(errno(fs.sync()), Some(Errno::ENOSPC));
    assert!(fs.get("late").unwrap() == accepted);

    device.state().refuse_writes = false;
    assert_sound(fs);
    let mut fs = image.mount(&device);
    assert!(fs.get("early").unwrap() == noise(1, 50_000) && fs.get("late").unwrap() == accepted);
}

#[test]
fn a_copy_up_that_does_not_fit_leaves_the_images_file() {
    let contents = noise(1, 4 << 20);
    let mut fs = BuiltImage::of(&[("large", &contents)]).mount(&disk_of(512));
    let ino = fs.stat("large").unwrap().ino;
    assert_eq!(errno(fs.write(ino, 0, b"x")), Some(Errno::ENOSPC));
    assert!(fs.get("large").unwrap() == contents);
    assert_eq!(assert_sound(fs).blocks, 1);
}

#[test]
fn allocated_blocks_can_be_written_on_a_full_disk() {
    let mut fs = BuiltImage::of(&[]).mount(&disk_of(1024));
    let (ino, contents) = (fs.make("allocated", &FILE).unwrap(), noise(1, 2 << 20));
    fs.fallocate(ino, 0, contents.len() as u64, Fallocate::Allocate { keep_size: false }).unwrap();
    fill(&mut fs, "filler", 4096);
    for step in [1 << 20, 4096, 1000] {
        for (index, part) in contents.chunks(step).enumerate() {
            fs.write_all(ino, (index * step) as u64, part).unwrap();
        }
    }
    assert!(fs.get("allocated").unwrap() == contents);
    fs.remove("filler").unwrap();
    assert_sound(fs);
}

#[test]
fn an_impossible_fallocate_is_refused_before_it_writes() {
    let device = disk_of(4096);
    let mut fs = BuiltImage::of(&[]).mount(&device);
    let ino = fs.make("file", &FILE).unwrap();
    device.take_counts();
    assert_eq!(errno(fs.fallocate(ino, 0, 1 << 40, Fallocate::Allocate { keep_size: false })), Some(Errno::ENOSPC));
    assert_eq!(device.take_counts().blocks_written, 0);
}
