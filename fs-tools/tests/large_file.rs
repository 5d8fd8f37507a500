//! A file past 4 GiB on a real disk. It is alone in its process, whose peak memory it measures.

use std::fs;
use std::os::unix::fs::MetadataExt;

use occlum_cryptfs::*;
use occlum_fs_tools::{SystemRandom, empty_image, file_device, lock_volume, system_time};

const MIB: usize = 1 << 20;
const FILE_MIB: usize = 4096 + 16;
const CACHE: usize = 16 * MIB;

/// A number from a file in /proc/self.
fn statistic(file: &str, name: &str) -> usize {
    let text = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    text.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap().parse().unwrap()
}

#[test]
#[ignore = "writes 4 GiB"]
fn a_4_gib_file_takes_linear_work_and_bounded_memory() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = directory.path().join("volume");
    let mount = || {
        let options = VolumeOptions { random: Box::new(SystemRandom), cache_bytes: CACHE, pinned: None };
        let volume = Volume::open(file_device(lock_volume(&path).unwrap()), &mut Keys::image_key(&[0; 32]), options);
        OverlayFs::new(empty_image().unwrap(), volume.unwrap(), Box::new(system_time))
    };
    let chunk = |index: usize| (index as u64).to_le_bytes().repeat(MIB / 8);

    let mut fs = mount();
    let ino = fs.create(ROOT, b"large", &NewNode::new(Kind::Regular, 0o644)).unwrap().ino;
    (0..FILE_MIB).for_each(|index| fs.write_all(ino, (index * MIB) as u64, &chunk(index)).unwrap());
    fs.sync().unwrap();
    drop(fs);

    let (mut fs, mut buffer) = (mount(), vec![0; MIB]);
    for index in 0..FILE_MIB {
        assert_eq!(fs.read(ino, (index * MIB) as u64, &mut buffer), Ok(MIB));
        assert!(buffer == chunk(index));
    }
    assert_eq!(fs.seek(ino, 0, Seek::Hole), Ok((FILE_MIB * MIB) as u64));
    fs.unlink(ROOT, b"large").unwrap();
    let report = fs.into_layers().1.check(&mut |_| {}).unwrap();
    assert_eq!((report.blocks, report.problems), (1, vec![]));

    let budget = FILE_MIB * MIB / 100 * 106;
    assert!(statistic("io", "rchar:") < budget && statistic("io", "wchar:") < budget);
    assert!((path.metadata().unwrap().size() as usize) < budget);
    assert!(statistic("status", "VmHWM:") * 1024 < CACHE + 16 * MIB);
}
