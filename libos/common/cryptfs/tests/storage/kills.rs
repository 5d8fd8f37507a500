//! With a log, a killed process loses no change that had finished, and a power cut none that was synced.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::device::IntentLog;
use crate::support::ops::{Driver, Op, START};
use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

fn work(driver: &mut Driver<OverlayFs>, model: &mut Driver<MemoryFs>, rng: &mut Rng, large: usize) {
    for _ in 0..rng.usize(..60) {
        NOW.set(NOW.get() + 1);
        let op = Op::random(rng, large);
        assert!(driver.apply(&op) == model.apply(&op), "{op:?}");
        if rng.u8(..40) == 0 {
            driver.fs.sync().unwrap();
        }
    }
}

#[test]
fn a_kill_loses_nothing_even_if_the_recovery_is_killed_too() {
    let image = BuiltImage::of(START);
    let mut recoveries_killed = 0;
    for seed in 0..48 {
        let mut rng = Rng::with_seed(seed);
        // Some logs fill up, and some cannot be made at all.
        let limit = [None, None, Some(LOGGED_BUFFERS_SIZE + (1 << 20)), Some(0)][seed as usize / 2 % 4];
        let device = Device::default().with_log(IntentLog { is_mapped: seed % 2 == 0, limit, ..Default::default() });
        let (mut model, mut driver) = (Driver::model(), Driver::new(image.mount(&device)));
        for round in 0..6 {
            work(&mut driver, &mut model, &mut rng, 600_000);
            model.close_all();
            let (expected, context) = (snapshot(&mut model.fs).unwrap(), format!("seed {seed}, round {round}"));
            device.take_counts();
            assert_same(&snapshot(&mut image.under(read_volume(&device))).unwrap(), &expected, &context);
            assert_eq!(device.take_counts().blocks_written, 0);

            device.state().calls_left = Some(rng.u64(..8));
            recoveries_killed += usize::from(open_volume(&device).is_err());
            device.state().calls_left = None;
            driver = Driver::new(image.mount(&device));
            assert_same(&snapshot(&mut driver.fs).unwrap(), &expected, &context);
        }
        assert_sound(driver.fs);
    }
    assert!(recoveries_killed > 50, "{recoveries_killed}");
}

#[test]
fn blocks_that_have_left_the_buffers_survive_too() {
    let (image, device) = (BuiltImage::of(&[]), logged_device());
    let mut fs = image.mount(&device);
    let contents = noise(1, 9 << 20);
    fs.put("dropped", &noise(2, 1 << 20)).unwrap();
    fs.remove("dropped").unwrap();
    fs.put("large", &contents).unwrap();
    assert_eq!(device.take_counts().syncs, 1, "only the new volume's root is synced");
    let mut fs = image.mount(&device);
    assert!(fs.get("large").unwrap() == contents);
    assert_sound(fs);
}

#[test]
fn a_full_log_starts_again_after_a_commit() {
    let (image, device) = (BuiltImage::of(&[]), logged_device());
    let mut fs = image.mount(&device);
    let (ino, contents) = (fs.make("file", &FILE).unwrap(), noise(1, 30 << 20));
    for (index, part) in contents.chunks(3000).enumerate() {
        fs.write_all(ino, index as u64 * 3000, part).unwrap();
    }
    assert_eq!((device.take_counts().syncs, device.intent_log().reserved), (3, LOG_SIZE));
    assert!(image.mount(&device).get("file").unwrap() == contents);
}

/// Each write is one change, so its number says how far the log reached.
#[test]
fn a_power_cut_leaves_the_last_sync_and_some_of_the_changes_after_it_in_order() {
    const SIZE: usize = 10_000;
    let image = BuiltImage::of(&[]);
    let mut reached = std::collections::BTreeSet::new();
    for seed in 0..200 {
        let (mut rng, device) = (Rng::with_seed(seed), logged_device());
        device.state().log = Some(Vec::new());
        let mut fs = image.mount(&device);
        let (ino, contents) = (fs.make("file", &FILE).unwrap(), noise(seed, 200 * SIZE));
        let mut older = IntentLog::default();
        for (index, part) in contents.chunks(SIZE).enumerate() {
            fs.write_all(ino, (index * SIZE) as u64, part).unwrap();
            if index == 19 {
                older = device.intent_log();
                fs.sync().unwrap();
            }
        }
        let mut log = device.intent_log();
        for (number, page) in log.pages.iter_mut().filter(|_| rng.u8(..40) == 0) {
            *page = older.pages.get(number).cloned().unwrap_or(vec![0; BLOCK_SIZE]);
        }
        let events = device.state().log.take().unwrap();
        let mut fs = image.mount(&Device::after_power_cut(&events, &mut rng).with_log(log));
        let kept = fs.get("file").unwrap();
        assert!(
            kept.len() >= 20 * SIZE && kept.len().is_multiple_of(SIZE) && contents.starts_with(&kept),
            "seed {seed}"
        );
        reached.insert(kept.len());
        assert_sound(fs);
    }
    assert!(reached.len() > 30, "{reached:?}");
}

/// A device whose log has three changes of "file", over a commit in which that holds "0".
fn killed(image: &BuiltImage) -> Device {
    let device = logged_device();
    let mut fs = image.mount(&device);
    let ino = fs.put("file", b"0").unwrap();
    fs.sync().unwrap();
    for (offset, byte) in (1..).zip(b"123") {
        fs.write_all(ino, offset, &[*byte]).unwrap();
    }
    device
}

#[test]
fn a_host_that_edits_the_log_can_only_cut_it_short() {
    let image = BuiltImage::of(&[]);
    let device = killed(&image);
    let seen_after = |edit: &dyn Fn(&mut Vec<u8>)| {
        let mut log = device.intent_log();
        edit(log.pages.get_mut(&(LOGGED_BUFFERS_SIZE as usize / BLOCK_SIZE)).unwrap());
        let volume = open_volume(&Device::holding(device.contents()).with_log(log));
        volume.map(|volume| String::from_utf8(image.under(volume).get("file").unwrap()).unwrap())
    };
    let (header, record) = (64, 192);
    for byte in (0..12).chain(32..header + 3 * record + 8) {
        match seen_after(&|page| page[byte] ^= 1) {
            Err(error) => assert!((8..12).contains(&byte) && error.reason.contains("another version")),
            Ok(seen) => assert_eq!(seen, "0123"[..1 + byte.saturating_sub(header) / record], "byte {byte}"),
        }
    }
    let swapped = seen_after(&|page| page[header + record..header + 3 * record].rotate_left(record));
    assert_eq!(swapped.unwrap(), "01");
}

#[test]
fn a_log_counts_only_over_its_own_commit() {
    let image = BuiltImage::of(&[]);
    let device = killed(&image);
    let stale = device.intent_log();
    let mut fs = image.mount(&device);
    fs.put("file", b"newer").unwrap();
    fs.close().unwrap();
    assert!(device.intent_log().pages.is_empty());
    assert_eq!(image.mount(&device.with_log(stale.clone())).get("file").unwrap(), b"newer");
    assert_eq!(errno(image.mount(&Device::default().with_log(stale)).get("file")), Some(Errno::ENOENT));
}

#[test]
fn a_pinned_digest_admits_no_logged_change() {
    let device = killed(&BuiltImage::of(&[]));
    let open = |device: &Device, pinned| {
        Volume::open(Box::new(device.clone()), &mut Keys::image_key(&KEY), VolumeOptions { pinned, ..options(0) })
    };
    let committed = read_volume(&device).digest();
    assert!(open(&device, Some(committed)).err().unwrap().reason.contains("changed since"));
    let recovered = open(&device, None).unwrap().digest();
    assert!(recovered != committed && open(&device, Some(recovered)).is_ok());
}

#[test]
fn the_log_holds_no_plaintext() {
    let device = logged_device();
    let mut fs = BuiltImage::of(&[]).mount(&device);
    fs.put("secret", &b"secret".repeat(2000)).unwrap();
    let log = device.intent_log().pages.into_values().flatten().collect::<Vec<_>>();
    assert!(log.iter().filter(|byte| **byte != 0).count() > 10_000);
    assert!(!log.windows(6).any(|bytes| bytes == b"secret"));
}

#[test]
fn deferred_changes_happen_together_or_not_at_all() {
    let (image, device) = (BuiltImage::of(&[]), logged_device());
    let mut fs = image.mount(&device);
    fs.put("file", &noise(1, 12 << 20)).unwrap();
    fs.close().unwrap();
    for (finishes, expected) in [(false, 1), (true, 2)] {
        let mut volume = open_volume(&device).unwrap();
        volume.defer_commits();
        let mut fs = image.under(volume);
        fs.put("file", &noise(2, 12 << 20)).unwrap();
        if finishes {
            fs.close().unwrap();
        }
        assert!(image.mount(&device).get("file").unwrap() == noise(expected, 12 << 20));
    }
}
