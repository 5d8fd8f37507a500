//! Transfers that are under way together, and that finish in any order, lose and mix up nothing.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::*;

const FILE_BYTES: usize = 3 << 20;

/// Overwrites, zeros or reads a long stretch of the file, and of its model.
fn churn(fs: &mut OverlayFs, ino: Ino, model: &mut [u8], rng: &mut Rng) -> Result<()> {
    let start = rng.usize(..model.len());
    let part = &mut model[start..][..rng.usize(1..=FILE_BYTES - start)];
    match rng.u8(..5) {
        0 => fs
            .fallocate(ino, start as u64, part.len() as u64, Fallocate::ZeroRange { keep_size: true })
            .map(|()| part.fill(0)),
        1 | 2 => {
            let data = noise(rng.u64(..), part.len());
            fs.write(ino, start as u64, &data).map(|count| part[..count].copy_from_slice(&data[..count]))
        }
        _ => {
            let mut seen = [0; 1 << 15];
            for (offset, expected) in (start as u64..).step_by(seen.len()).zip(part.chunks(seen.len())) {
                fs.read(ino, offset, &mut seen).unwrap();
                assert!(seen.starts_with(expected), "wrong data at {offset}");
            }
            Ok(())
        }
    }
}

#[test]
fn addresses_that_are_used_again_while_in_flight_hold_their_last_block() {
    let image = BuiltImage::of(&[]);
    for seed in 0..10 {
        let (device, mut model, mut rng) = (Device::default(), noise(seed, FILE_BYTES), Rng::with_seed(seed));
        let mut fs = image.mount(&device);
        let ino = fs.put("file", &model).unwrap();
        (0..30).try_for_each(|_| churn(&mut fs, ino, &mut model, &mut rng)).unwrap();
        assert_sound(fs);
        assert!(image.mount(&device).get("file").unwrap() == model, "seed {seed}");
    }
}

#[test]
fn a_power_cut_amid_many_writes_keeps_the_last_commit() {
    let (image, device, mut rng) = (BuiltImage::of(&[]), Device::default(), Rng::with_seed(1));
    device.state().log = Some(Vec::new());
    let (mut fs, mut model) = (image.mount(&device), noise(1, FILE_BYTES));
    let ino = fs.put("file", &model).unwrap();
    for _ in 0..10 {
        fs.sync().unwrap();
        let committed = model.clone();
        for _ in 0..4 {
            let cut = Device::after_power_cut(device.state().log.as_ref().unwrap(), &mut rng);
            assert!(image.mount(&cut).get("file").unwrap() == committed);
            churn(&mut fs, ino, &mut model, &mut rng).unwrap();
        }
    }
}

#[test]
fn writes_that_fail_in_the_background_are_tried_again() {
    let (image, device, mut rng) = (BuiltImage::of(&[]), Device::default(), Rng::with_seed(2));
    let (mut fs, mut model) = (image.mount(&device), noise(2, FILE_BYTES));
    let ino = fs.put("file", &model).unwrap();
    let mut refusals = 0;
    for _ in 0..100 {
        device.state().refuse_writes = rng.u8(..3) > 0;
        let (offset, data) = (rng.usize(..FILE_BYTES / 2), noise(rng.u64(..), FILE_BYTES / 2));
        let count = fs.write(ino, offset as u64, &data).inspect_err(|error| assert_eq!(error.errno, Errno::ENOSPC));
        let count = count.unwrap_or(0);
        refusals += usize::from(count < data.len());
        model[offset..][..count].copy_from_slice(&data[..count]);
        assert!(fs.get("file").unwrap() == model);
    }
    assert!(refusals > 10, "{refusals}");
    device.state().refuse_writes = false;
    assert_sound(fs);
    assert!(image.mount(&device).get("file").unwrap() == model);
}

#[test]
fn fallocate_claims_blocks_without_moving_them() {
    const BYTES: usize = 32 << 20;
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    let mut fs = image.mount(&device);
    fs.put("file", &noise(1, 1 << 20)).unwrap();
    fs.sync().unwrap();
    let ino = fs.put("file", b"").unwrap();
    fs.sync().unwrap();
    device.take_counts();
    fs.fallocate(ino, 0, BYTES as u64, Fallocate::Allocate { keep_size: false }).unwrap();
    assert_sound(fs);
    assert!(image.mount(&device).get("file").unwrap() == vec![0; BYTES], "the blocks' old contents do not show");
    let counts = device.take_counts();
    assert!(device.len() > BYTES / BLOCK_SIZE && counts.blocks_written + counts.blocks_read < 800, "{counts:?}");
}

#[test]
fn a_reader_gets_each_byte_from_its_sink_or_its_buffer_and_none_of_a_damaged_block() {
    let (image, device, contents) = (BuiltImage::of(&[]), Device::default(), noise(1, 40_000));
    let mut fs = image.mount(&device);
    let ino = fs.put("file", &contents).unwrap();
    fs.sync().unwrap();
    let read = |fs: &mut OverlayFs, appetite: usize| {
        let (mut seen, mut buffer) = (Vec::<u8>::new(), vec![0; 50_000]);
        let mut taker = |piece: &[u8]| {
            let count = piece.len().min(appetite - seen.len());
            seen.extend(&piece[..count]);
            count
        };
        if let Ok(length) = fs.read_direct(ino, 100, &mut buffer, &mut DirectSink::to(&mut taker)) {
            seen.extend(&buffer[seen.len()..length]);
        }
        seen
    };
    for appetite in [0, 1, BLOCK_SIZE - 100, 10_000, usize::MAX] {
        let mut fs = image.mount(&device);
        // The blocks are decrypted in the buffer, then put in the cache, and then found there.
        (0..3).for_each(|_| assert!(read(&mut fs, appetite) == contents[100..]));
    }
    // A new volume's first data follows its eight fixed blocks.
    device.state().blocks[8 + 5] = vec![0; BLOCK_SIZE].into();
    assert!(read(&mut image.mount(&device), usize::MAX) == contents[100..5 * BLOCK_SIZE]);
}
