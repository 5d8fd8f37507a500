//! Large directories and files, measured in block operations.

use occlum_cryptfs::*;

use crate::support::device::Counts;
use crate::support::*;

/// Creates, looks up, lists and removes `count` files with the smallest cache, and returns the blocks moved per file.
fn blocks_per_file(count: u64) -> f64 {
    let device = Device::default();
    let mut fs = BuiltImage::of(&[]).mount(&device);
    let name = |index: u64| format!("file-{index}").into_bytes();
    let inos: Vec<_> = (0..count).map(|index| fs.create(ROOT, &name(index), &FILE).unwrap().ino).collect();
    fs.sync().unwrap();
    (0..count).for_each(|index| assert_eq!(fs.lookup(ROOT, &name(index)).unwrap().ino, inos[index as usize]));
    assert_eq!(fs.names(ROOT).unwrap().len() as u64, count);
    (0..count).for_each(|index| fs.unlink(ROOT, &name(index)).unwrap());
    assert_eq!(assert_sound(fs).blocks, 1);
    let Counts { blocks_read, blocks_written, .. } = device.take_counts();
    (blocks_read + blocks_written) as f64 / count as f64
}

#[test]
fn a_directory_of_100_000_files_costs_a_few_blocks_for_each() {
    // Each of the three passes reads at most a branch and a leaf, and two of them write both back.
    let (small, large) = (blocks_per_file(10_000), blocks_per_file(100_000));
    assert!(small > 1.0, "the cache must be too small for the directory: {small}");
    assert!(large < 10.0, "{large}");
}

#[test]
fn a_sequential_file_moves_in_large_transfers_that_are_not_waited_for() {
    // Large enough to outweigh the start of a read, where up to 30 nodes are fetched one at a time.
    const BLOCKS: u64 = 32768;
    for step in [1000, BLOCK_SIZE, 1 << 16, 1 << 20] {
        let (image, device, contents) =
            (BuiltImage::of(&[]), Device::default(), noise(1, BLOCKS as usize * BLOCK_SIZE));
        let mut fs = image.mount(&device);
        let ino = fs.make("file", &FILE).unwrap();
        for (index, part) in contents.chunks(step).enumerate() {
            fs.write_all(ino, (index * step) as u64, part).unwrap();
        }
        fs.sync().unwrap();
        let written = device.take_counts();
        assert!(written.blocks_written < BLOCKS * 104 / 100 && written.calls < BLOCKS / 100, "{step}: {written:?}");

        let (mut fs, mut buffer) = (image.mount(&device), vec![0; step]);
        for (index, part) in contents.chunks(step).enumerate() {
            let count = fs.read(ino, (index * step) as u64, &mut buffer).unwrap();
            assert!(buffer[..count] == *part);
        }
        let read = device.take_counts();
        assert!(read.blocks_read < BLOCKS * 104 / 100 && read.calls < BLOCKS / 100, "{step}: {read:?}");
        assert!(written.stalls < written.calls / 10, "{step}: too little overlaps: {written:?}");
        assert!(read.stalls < read.calls * 2 / 5, "{step}: too little overlaps: {read:?}");
    }
}

#[test]
fn the_cache_keeps_what_is_read_again_but_only_up_to_its_limit() {
    for (file_bytes, stays) in [(4 << 20, true), (16 << 20, false)] {
        let device = Device::default();
        let volume = Volume::open(Box::new(device.clone()), &mut Keys::image_key(&KEY), options(8 << 20)).unwrap();
        let mut fs = BuiltImage::of(&[]).under(volume);
        fs.put("file", &noise(1, file_bytes)).unwrap();
        for _ in 0..3 {
            device.take_counts();
            assert!(fs.get("file").unwrap() == noise(1, file_bytes));
        }
        let missed = device.take_counts().blocks_read as usize * BLOCK_SIZE;
        assert!(if stays { missed == 0 } else { missed >= 8 << 20 }, "{file_bytes}: {missed}");
    }
}

#[test]
fn freed_space_is_used_again_with_or_without_syncs() {
    for sync_every in [1, 7, usize::MAX] {
        let (device, contents) = (Device::default(), noise(1, 1 << 20));
        let mut fs = BuiltImage::of(&[]).mount(&device);
        for round in 0..60 {
            fs.put("file", &contents).unwrap();
            if round % sync_every == 0 {
                fs.sync().unwrap();
            }
        }
        assert!(device.len() <= 1024, "{} blocks", device.len());
    }
}

#[test]
fn a_small_commit_writes_a_few_blocks() {
    let device = Device::default();
    let mut fs = BuiltImage::of(&[]).mount(&device);
    let ino = fs.put("database", &noise(1, 32 << 20)).unwrap();
    fs.sync().unwrap();
    device.take_counts();
    fs.write_all(ino, 16 << 20, &[1; BLOCK_SIZE]).unwrap();
    fs.sync().unwrap();
    let counts = device.take_counts();
    assert!(counts.blocks_written <= 10 && counts.syncs == 1, "{counts:?}");
}
