//! Extended attributes on the volume.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::ops::{Driver, Op, START};
use crate::support::retrying::Retrying;
use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

#[test]
fn they_follow_their_files_through_kills_and_copies() {
    let image = BuiltImage::of(START);
    for seed in 0..6 {
        let (mut rng, device, mut model) = (Rng::with_seed(seed), logged_device(), Driver::model());
        for _ in 0..4 {
            let mut driver = Driver::new(Retrying::new(image.mount(&device), &device));
            for _ in 0..100 {
                NOW.set(NOW.get() + 1);
                let op = Op::random(&mut rng, 30_000);
                assert!(driver.apply(&op) == model.apply(&op), "{op:?}");

                let path = ["", "a", "a/b", "a/a/b", "b", "c/c", "d"][rng.usize(..7)];
                let name = vec![b'n'; [1, 7, NAME_MAX][rng.usize(..3)]];
                // Among these are the lengths at which a record needs a second piece.
                let lengths = [0, 9, 252, 253, 506, 507, 5000, XATTR_SIZE_MAX];
                let value = lengths.get(rng.usize(..10)).map(|&length| noise(rng.u64(..), length));
                let set = |fs: &mut dyn FileSystem| {
                    errno(fs.stat(path).and_then(|file| fs.set_xattr(file.ino, &name, value.as_deref())))
                };
                assert_eq!(set(&mut driver.fs), set(&mut model.fs));
                if rng.u8(..40) == 0 {
                    driver.fs.sync().unwrap();
                }
            }
            model.close_all();
            let (expected, copy) = (snapshot(&mut model.fs).unwrap(), Device::default());
            read_volume(&device).copy_to(Box::new(copy.clone()), options(0).random, &mut |_| {}).unwrap();
            for volume in [&device, &copy] {
                let mut fs = image.mount(volume);
                assert_same(&snapshot(&mut fs).unwrap(), &expected, &format!("seed {seed}"));
                assert_sound(fs);
                assert!([2, 4].contains(&version(volume)));
            }
        }
    }
}

#[test]
fn only_a_volume_that_has_had_one_gets_the_second_version() {
    let (image, device) = (BuiltImage::of(&[("etc/", b""), ("file", b"data")]), logged_device());
    let mut fs = image.mount(&device);
    let (etc, file) = (fs.stat("etc").unwrap().ino, fs.put("file", b"new").unwrap());
    assert_eq!(errno(fs.set_xattr(etc, b"user.a", Some(b""))), Some(Errno::EROFS));
    assert_eq!(errno(fs.set_xattr(file, b"user.a", Some(&noise(1, XATTR_SIZE_MAX + 1)))), Some(Errno::EINVAL));
    fs.sync().unwrap();
    assert_eq!(version(&device), 1);

    fs.set_xattr(file, b"user.a", Some(b"kept")).unwrap();
    let mut volume = open_volume(&device).unwrap();
    assert_eq!(version(&device), 2, "the log alone had the attribute");
    volume.rewrap(&mut Keys::image_key(&[8; 32])).unwrap();
    let volume = Volume::open(Box::new(device.clone()), &mut Keys::image_key(&[8; 32]), options(0)).unwrap();
    assert_eq!(image.under(volume).xattr(file, b"user.a").unwrap().unwrap(), b"kept");
}

#[test]
fn they_take_no_space_once_their_file_is_gone() {
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    let mut fs = image.mount(&device);
    let file = fs.put("file", b"").unwrap();
    (0..50).for_each(|index| fs.set_xattr(file, &[b'0' + index], Some(&noise(1, XATTR_SIZE_MAX))).unwrap());
    assert!(assert_sound(fs).blocks > 800);
    let mut fs = image.mount(&device);
    fs.remove("file").unwrap();
    assert!(assert_sound(fs).blocks < 5);
}
