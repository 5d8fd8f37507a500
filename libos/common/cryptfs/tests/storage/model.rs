//! Seeded random operations: the model against Linux, and the overlay against the model.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::linux::{Linux, comparable};
use crate::support::ops::{Driver, Op, START};
use crate::support::snapshot::{assert_same, snapshot};
use crate::support::*;

#[test]
fn the_model_behaves_as_linux_does() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (mut model, mut linux) = (Driver::model(), Driver::new(Linux::new()));
        linux.fs.populate(START);
        for step in 0..400 {
            let op = Op::random(&mut rng, 100_000);
            assert_eq!(model.apply(&op), linux.apply(&op), "seed {seed}, step {step}: {op:?}");
        }
        let mut seen = snapshot(&mut model.fs).unwrap();
        seen.values_mut().for_each(|seen| seen.attr = comparable(seen.attr));
        assert_same(&seen, &snapshot(&mut linux.fs).unwrap(), &format!("seed {seed}"));
    }
}

#[test]
fn the_overlay_behaves_as_the_model_does() {
    let image = BuiltImage::of(START);
    for seed in 0..104 {
        let mut rng = Rng::with_seed(seed);
        // Short runs meet more of the image, and long ones grow deeper trees.
        let (steps, large) = if seed < 100 { (200, 400_000) } else { (3000, 2_000_000) };
        let device = Device::default();
        let (mut model, mut overlay) = (Driver::model(), Driver::new(image.mount(&device)));
        for step in 0..steps {
            NOW.set(2 + step);
            let op = Op::random(&mut rng, large);
            assert!(overlay.apply(&op) == model.apply(&op), "seed {seed}, step {step}: {op:?}");
            if rng.u8(..40) == 0 {
                overlay.fs.sync().unwrap();
            }
            if rng.u8(..) == 0 || step == steps - 1 {
                let (expected, context) = (snapshot(&mut model.fs).unwrap(), format!("seed {seed}, step {step}"));
                assert_same(&snapshot(&mut overlay.fs).unwrap(), &expected, &context);
                assert_sound(overlay.fs);
                model.close_all();
                overlay = Driver::new(image.mount(&device));
                assert_same(&snapshot(&mut overlay.fs).unwrap(), &expected, &context);
            }
        }
    }
}

#[test]
fn removing_everything_frees_everything() {
    fn clear(fs: &mut OverlayFs, dir: Ino) {
        for name in fs.names(dir).unwrap() {
            let attr = fs.lookup(dir, name.as_bytes()).unwrap();
            if attr.is_dir() {
                clear(fs, attr.ino);
                fs.rmdir(dir, name.as_bytes()).unwrap();
            } else {
                fs.unlink(dir, name.as_bytes()).unwrap();
            }
        }
    }
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let mut driver = Driver::new(BuiltImage::of(START).mount(&Device::default()));
        for _ in 0..1500 {
            let _ = driver.apply(&Op::random(&mut rng, 2_000_000));
        }
        driver.close_all();
        clear(&mut driver.fs, ROOT);
        let report = assert_sound(driver.fs);
        assert_eq!((report.files, report.blocks), (1, 1), "seed {seed}: only the root and its one node remain");
    }
}
