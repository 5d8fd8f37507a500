//! What the model cannot show: the image-only directories, and a volume that outlives its image.

use fastrand::Rng;
use occlum_cryptfs::RenameMode::{Exchange, Replace};
use occlum_cryptfs::*;

use crate::support::ops::{Driver, Op};
use crate::support::snapshot::snapshot;
use crate::support::*;

const FIRST: Tree =
    &[("etc/", b""), ("etc/conf", b"1"), ("opt/", b""), ("opt/app/", b""), ("opt/app/a", b"a1"), ("opt/app/b", b"b1")];

/// Commits, and mounts the same volume over another image.
fn rebuild(fs: OverlayFs, device: &Device, tree: Tree) -> OverlayFs {
    assert_sound(fs);
    BuiltImage::of(tree).mount(device)
}

fn first() -> (OverlayFs, Device) {
    let device = Device::default();
    (BuiltImage::of(FIRST).mount(&device), device)
}

#[test]
fn nothing_changes_an_image_only_directory() {
    let (mut fs, _) = first();
    let conf = fs.stat("etc/conf").unwrap().ino;
    fs.make("empty", &DIRECTORY).unwrap();
    let results = [
        fs.check_writable(conf),
        fs.write(conf, 0, b"x").map(drop),
        fs.truncate(conf, 0).map(drop),
        fs.fallocate(conf, 0, 1, Fallocate::PunchHole),
        fs.link(conf, ROOT, b"alias").map(drop),
        fs.make("etc/new", &FILE).map(drop),
        fs.remove("etc/conf"),
        fs.remove("etc/"),
        fs.mv("etc", "moved", Replace),
        fs.mv("empty", "etc", Replace),
        fs.mv("empty", "etc", Exchange),
        fs.mv("opt/app/a", "etc/conf", Replace),
    ];
    assert_eq!(results.map(errno), [Some(Errno::EROFS); 12]);
}

#[test]
fn a_stale_copy_cannot_hide_an_image_only_file() {
    let device = Device::default();
    let mut fs = BuiltImage::of(&[]).mount(&device);
    // This image lacks /etc, so the name can be made in the volume.
    fs.create(ROOT, b"etc", &DIRECTORY).unwrap();
    fs.put("etc/conf", b"stale").unwrap();
    let mut fs = rebuild(fs, &device, FIRST);
    assert_eq!(fs.get("etc/conf").unwrap(), b"1");
    assert_eq!(fs.names(ROOT).unwrap(), ["etc", "opt"]);
}

#[test]
fn a_rebuild_updates_what_was_not_changed_and_keeps_what_was() {
    let (mut fs, device) = first();
    let ino = fs.stat("opt/app/a").unwrap().ino;
    assert_eq!(fs.put("opt/app/a", b"mine").unwrap(), ino, "a copy-up keeps the inode number");
    fs.mv("opt/app", "moved", Replace).unwrap();

    let second: Tree =
        &[("opt/", b""), ("opt/app/", b""), ("opt/app/0/", b""), ("opt/app/a", b"a2"), ("opt/app/b", b"b2")];
    let mut fs = rebuild(fs, &device, second);
    assert_eq!(errno(fs.stat("opt/app")), Some(Errno::ENOENT));
    assert_eq!((fs.get("moved/a").unwrap(), fs.get("moved/b").unwrap()), (b"mine".to_vec(), b"b2".to_vec()));
    assert_eq!(fs.stat("moved/a").unwrap().ino, ino);
    assert_eq!(fs.stat("moved").unwrap().nlink, 3);
}

#[test]
fn data_stays_in_reach_when_its_directories_leave_the_image() {
    for later in [&[][..], &[("opt", &b"now a file"[..])]] {
        let (mut fs, device) = first();
        fs.put("opt/app/data", b"precious").unwrap();
        let mut fs = rebuild(fs, &device, later);
        assert_eq!(fs.get("opt/app/data").unwrap(), b"precious");
        assert_eq!(errno(fs.stat("opt/app/a")), Some(Errno::ENOENT));
    }
}

#[test]
fn a_file_that_moved_never_returns_under_its_first_name() {
    let (mut fs, device) = first();
    fs.mv("opt/app/a", "moved", Replace).unwrap();
    let mut fs = rebuild(fs, &device, &FIRST[..4]);
    fs.put("opt/app/a", b"").unwrap();
    fs.remove("opt/app/a").unwrap();
    let mut fs = rebuild(fs, &device, FIRST);
    assert_eq!(errno(fs.stat("opt/app/a")), Some(Errno::ENOENT));
    assert_eq!(fs.get("moved").unwrap(), b"a1");
}

#[test]
fn removing_or_emptying_a_file_of_the_image_copies_no_data() {
    let (contents, device) = (noise(1, 1 << 20), Device::default());
    let mut fs = BuiltImage::of(&[("a", &contents), ("b", &contents)]).mount(&device);
    let ino = fs.stat("a").unwrap().ino;
    fs.remove("a").unwrap();
    assert_eq!(errno(fs.attr(ino)), Some(Errno::ENOENT));
    fs.put("b", b"").unwrap();
    fs.sync().unwrap();
    assert!(device.take_counts().blocks_written < 10);
}

fn random_image(rng: &mut Rng) -> BuiltImage {
    let mut paths = vec![String::new()];
    let mut next = 0;
    while let Some(dir) = paths.get(next).cloned() {
        next += 1;
        let depth = dir.matches('/').count();
        if (dir.is_empty() || dir.ends_with('/')) && depth < 3 {
            let entry = |name| rng.choice([None, Some(""), Some("/")]).unwrap().map(|end| format!("{dir}{name}{end}"));
            paths.extend(["a", "b", "c", "d"].into_iter().filter_map(entry));
        }
    }
    let tree: Vec<_> =
        paths[1..].iter().map(|path| (path.as_str(), if path.ends_with('/') { &[][..] } else { b"image" })).collect();
    BuiltImage::of(&tree)
}

#[test]
fn random_rebuilds_keep_every_changed_file_and_every_link_count_right() {
    for seed in 0..100 {
        let (mut rng, device) = (Rng::with_seed(seed), Device::default());
        let mut changed = Vec::new();
        NOW.set(2);
        for _ in 0..8 {
            let mut driver = Driver::new(random_image(&mut rng).mount(&device));
            let seen = snapshot(&mut driver.fs).unwrap();
            for (path, contents) in changed {
                assert_eq!(seen.get(&path).map(|seen| seen.contents), Some(contents), "seed {seed}: {path}");
            }
            for (path, file) in &seen {
                let is_link = |(other, seen): &(&String, &snapshot::Seen)| match file.attr.is_dir() {
                    true => seen.attr.is_dir() && other.rsplit_once('/').is_some_and(|(dir, _)| dir == path),
                    false => seen.first_path == file.first_path,
                };
                let links = seen.iter().filter(is_link).count() + 2 * usize::from(file.attr.is_dir());
                assert_eq!(file.attr.nlink as usize, links, "seed {seed}: {path}");
            }
            (0..40).for_each(|_| drop(driver.apply(&Op::random(&mut rng, 8000))));
            let after = snapshot(&mut driver.fs).unwrap().into_iter();
            changed =
                after.filter(|(_, seen)| seen.attr.ctime.secs == 2).map(|(path, seen)| (path, seen.contents)).collect();
            assert_sound(driver.fs);
        }
    }
}
