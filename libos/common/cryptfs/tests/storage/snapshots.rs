//! A reader sees one state of a volume, and copies it, whatever the writer does meanwhile.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::ops::{Driver, Op, START};
use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

fn copy_of(volume: &mut Volume) -> Device {
    let copy = Device::default();
    let blocks = volume.copy_to(Box::new(copy.clone()), options(0).random, &mut |_| {}).unwrap();
    assert_eq!(copy.len() as u64, blocks);
    copy
}

#[test]
fn a_copy_holds_the_state_at_its_start_through_commits_and_restarts() {
    let image = BuiltImage::of(START);
    for seed in 0..20 {
        let (mut rng, device) = (Rng::with_seed(seed), logged_device());
        let mut driver = Driver::new(image.mount(&device));
        let mut work = |driver: &mut Driver<OverlayFs>| {
            for count in 0..150 {
                let _ = driver.apply(&Op::random(&mut rng, 300_000));
                if count % 20 == 0 {
                    driver.fs.maintain().unwrap();
                }
            }
        };
        work(&mut driver);
        device.state().has_readers = true;
        let (expected, mut reader) = (snapshot(&mut driver.fs).unwrap(), read_volume(&device));
        work(&mut driver);
        driver = Driver::new(image.mount(&device));
        work(&mut driver);

        let mut restored = image.mount(&copy_of(&mut reader));
        assert_same(&snapshot(&mut restored).unwrap(), &expected, &format!("seed {seed}"));
        restored.put("new", b"it can be written").unwrap();
        assert_sound(restored);

        device.state().has_readers = false;
        work(&mut driver);
        assert_sound(driver.fs);
    }
}

#[test]
fn a_copy_leaves_out_unused_space_and_files_with_no_name() {
    let (image, device) = (BuiltImage::of(&[]), logged_device());
    let mut fs = image.mount(&device);
    let unlinked = fs.put("unlinked", &noise(1, 8 << 20)).unwrap();
    fs.put("small", b"data").unwrap();
    fs.open(unlinked);
    fs.remove("unlinked").unwrap();
    let copy = copy_of(&mut read_volume(&device));
    assert_eq!(copy.len(), 64);
    assert_eq!(assert_sound(image.mount(&copy)).files, 2);
    assert_eq!(copy_of(&mut read_volume(&Device::default())).len(), 0);
}

#[test]
fn the_space_that_was_held_for_a_reader_comes_back_on_a_full_disk() {
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    device.state().capacity = Some(1024);
    device.state().has_readers = true;
    let mut fs = image.mount(&device);
    while fs.put("file", &noise(1, 400_000)).is_ok() {
        fs.sync().unwrap();
    }
    fs.sync().unwrap();
    device.state().has_readers = false;
    fs.put("file", &noise(1, 2 << 20)).unwrap();
    assert_sound(fs);
}
