//! A volume that is mostly unused gives its space back, and loses nothing on the way.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

/// A volume of 60 MiB in which only every sixteenth file is left, some of them with blocks that were never written.
fn thinned_out(image: &BuiltImage, device: &Device) -> OverlayFs {
    let mut fs = image.mount(device);
    for index in 0..1500 {
        let ino = fs.put(&format!("{index:x>100}"), &noise(index, 30_000)).unwrap();
        fs.fallocate(ino, 40_000, 5000, Fallocate::Allocate { keep_size: false }).unwrap();
    }
    fs.sync().unwrap();
    (0..1500).filter(|index| index % 16 != 0).for_each(|index| fs.remove(&format!("{index:x>100}")).unwrap());
    fs
}

#[test]
fn an_emptied_volume_is_as_small_as_a_new_one() {
    let (image, device) = (BuiltImage::of(&[]), logged_device());
    let mut fs = image.mount(&device);
    // This reaches into a second group of the space map.
    let ino = fs.make("large", &FILE).unwrap();
    fs.fallocate(ino, 0, 150 << 20, Fallocate::Allocate { keep_size: false }).unwrap();
    fs.put("last", b"behind the large file").unwrap();
    fs.close().unwrap();
    for _ in 0..2 {
        let mut fs = image.mount(&device);
        fs.truncate(ino, 0).unwrap();
        fs.close().unwrap();
        assert_eq!(device.len(), 320);
        assert_eq!(fs.get("last").unwrap(), b"behind the large file");
        fs.fallocate(ino, 0, 150 << 20, Fallocate::Allocate { keep_size: false }).unwrap();
        assert_sound(fs);
        assert_sound(image.mount(&device));
    }
}

#[test]
fn a_power_cut_while_scattered_files_move_loses_none() {
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    device.state().log = Some(Vec::new());
    let mut fs = thinned_out(&image, &device);
    fs.sync().unwrap();
    let (expected, start) = (snapshot(&mut fs).unwrap(), device.state().log.as_ref().unwrap().len());
    fs.close().unwrap();
    assert!(device.len() < 1600, "{}", device.len());

    let (events, mut rng) = (device.state().log.take().unwrap(), Rng::with_seed(1));
    for cut in (start..events.len()).step_by(80).chain(events.len() - 14..=events.len()) {
        let mut fs = image.mount(&Device::after_power_cut(&events[..cut], &mut rng));
        assert_same(&snapshot(&mut fs).unwrap(), &expected, &format!("cut {cut}"));
        assert_sound(fs);
    }
}

#[test]
fn much_data_moves_in_short_steps_with_changes_between_them() {
    let (image, device) = (BuiltImage::of(&[]), logged_device());
    let mut fs = image.mount(&device);
    let ino = fs.make("dropped", &FILE).unwrap();
    fs.fallocate(ino, 0, 100 << 20, Fallocate::Allocate { keep_size: false }).unwrap();
    let contents = noise(1, 40 << 20);
    fs.put("kept", &contents).unwrap();
    fs.remove("dropped").unwrap();
    fs.sync().unwrap();
    let mut steps = 0;
    while (device.take_counts(), fs.maintain().unwrap()).1 {
        assert!(device.take_counts().blocks_written < 4500);
        fs.put(&format!("between{steps}"), &noise(steps, 9000)).unwrap();
        steps += 1;
    }
    assert!(steps == 2 && device.len() < (48 << 20) / BLOCK_SIZE, "{steps} steps to {} blocks", device.len());
    let mut fs = image.mount(&device);
    assert!(fs.get("kept").unwrap() == contents && fs.get("between1").unwrap() == noise(1, 9000));
    assert_sound(fs);
}

#[test]
fn a_damaged_block_stays_where_it_is_and_the_volume_goes_on() {
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    let mut fs = image.mount(&device);
    fs.put("dropped", &noise(1, 16 << 20)).unwrap();
    fs.put("kept", &noise(2, 1 << 20)).unwrap();
    fs.remove("dropped").unwrap();
    fs.sync().unwrap();
    device.state().blocks[4200] = vec![0; BLOCK_SIZE].into();
    assert_eq!(fs.maintain(), Ok(false));
    fs.put("more", b"data").unwrap();
    fs.close().unwrap();
    let problems = fs.into_layers().1.check(&mut |_| {}).unwrap().problems;
    assert!(problems.len() == 1 && problems[0].reason.contains("failed authentication"), "{problems:?}");
}
