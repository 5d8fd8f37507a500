//! Rules that random operations on a few short names do not reach. Each holds in memory and in the overlay.

use std::collections::HashMap;

use fastrand::Rng;
use occlum_cryptfs::Errno::*;
use occlum_cryptfs::RenameMode::*;
use occlum_cryptfs::*;

use crate::support::linux::Linux;
use crate::support::ops::{Driver, START};
use crate::support::*;

fn on_ours(test: impl Fn(&mut dyn FileSystem)) {
    test(&mut Driver::model().fs);
    test(&mut BuiltImage::of(START).mount(&Device::default()));
}

fn on_ours_and_linux(test: impl Fn(&mut dyn FileSystem)) {
    let mut linux = Linux::new();
    linux.populate(START);
    test(&mut linux);
    on_ours(test);
}

#[test]
fn names_are_bytes_within_limits() {
    on_ours_and_linux(|fs| {
        for name in [&b"\xff\x01 \n"[..], &[b'x'; 255], b"..."] {
            let ino = fs.create(ROOT, name, &FILE).unwrap().ino;
            assert_eq!(fs.lookup(ROOT, name).unwrap().ino, ino);
        }
        assert_eq!(errno(fs.create(ROOT, &[b'x'; 256], &FILE)), Some(ENAMETOOLONG));
        assert_eq!(errno(fs.lookup(ROOT, &[b'x'; 256])), Some(ENAMETOOLONG));
        assert_eq!(errno(fs.create(ROOT, b"", &FILE)), Some(ENOENT));
        assert_eq!(errno(fs.make("link", &NewNode::symlink(b""))), Some(ENOENT));
        assert_eq!(errno(fs.make("link", &NewNode::symlink(&[b'x'; 4096]))), Some(ENAMETOOLONG));
        let link = fs.make("link", &NewNode::symlink(&[b'x'; 4095])).unwrap();
        assert_eq!(fs.read_link(link).unwrap(), [b'x'; 4095]);
    });
    on_ours(|fs| assert_eq!([b"a/b", b"a\0b"].map(|name| errno(fs.create(ROOT, name, &FILE))), [Some(EINVAL); 2]));
}

#[test]
fn dots_cannot_be_made_moved_or_removed() {
    on_ours_and_linux(|fs| {
        assert_eq!([".", "a/.."].map(|path| errno(fs.make(path, &DIRECTORY))), [Some(EEXIST); 2]);
        assert_eq!(["a/.", "a/./", "a/../"].map(|path| errno(fs.remove(path))), [EISDIR, EINVAL, ENOTEMPTY].map(Some));
        assert_eq!(errno(fs.mv("a/.", "d", Replace)), Some(EBUSY));
        assert_eq!([Replace, NoReplace].map(|mode| errno(fs.mv("b", "a/..", mode))), [EBUSY, EEXIST].map(Some));
    });
}

#[test]
fn a_removed_directory_that_is_open_stays_empty() {
    on_ours_and_linux(|fs| {
        let dir = fs.stat("a/c").unwrap().ino;
        fs.open(dir);
        fs.remove("a/c/").unwrap();
        assert_eq!(fs.attr(dir).unwrap().nlink, 0);
        assert_eq!(errno(fs.create(dir, b"file", &FILE)), Some(ENOENT));
        assert_eq!(errno(fs.rename(ROOT, b"b", dir, b"b", Replace)), Some(ENOENT));
    });
}

#[test]
fn seeking_finds_data_and_holes() {
    const FAR: u64 = 5 << 30;
    on_ours_and_linux(|fs| {
        let ino = fs.put("sparse", &[1; 3 * BLOCK_SIZE]).unwrap();
        fs.write_all(ino, FAR, b"end").unwrap();
        fs.fallocate(ino, 4000, 5000, Fallocate::PunchHole).unwrap();
        let mut seek = |offset, target| fs.seek(ino, offset, target).map_err(|error| error.errno);
        let offsets = [5, 4096, 8192, 20000, FAR + 2, FAR + 3];
        assert_eq!(
            offsets.map(|at| seek(at, Seek::Data)),
            [Ok(5), Ok(8192), Ok(8192), Ok(FAR), Ok(FAR + 2), Err(ENXIO)]
        );
        let holes = [Ok(4096), Ok(4096), Ok(12288), Ok(20000), Ok(FAR + 3), Err(ENXIO)];
        assert_eq!(offsets.map(|at| seek(at, Seek::Hole)), holes);
    });
}

#[test]
fn the_largest_offsets_do_not_overflow() {
    on_ours(|fs| {
        let ino = fs.make("huge", &FILE).unwrap();
        fs.write_all(ino, MAX_FILE_SIZE - 3, b"end").unwrap();
        assert_eq!([MAX_FILE_SIZE, u64::MAX].map(|offset| errno(fs.write(ino, offset, b"x"))), [Some(EFBIG); 2]);
        assert_eq!(errno(fs.truncate(ino, u64::MAX)), Some(EFBIG));
        assert_eq!(errno(fs.fallocate(ino, 1, u64::MAX, Fallocate::PunchHole)), Some(EFBIG));
        assert_eq!([MAX_FILE_SIZE - 3, u64::MAX].map(|offset| fs.read(ino, offset, &mut [0; 9])), [Ok(3), Ok(0)]);
        assert_eq!(fs.truncate(ino, MAX_FILE_SIZE).unwrap().sectors, 8);
        assert_eq!(fs.truncate(ino, 0).unwrap().sectors, 0);
        fs.read_dir(ROOT, u64::MAX, &mut |entry| panic!("{entry:?}")).unwrap();
    });
}

#[test]
fn each_change_sets_the_times_that_linux_sets() {
    on_ours(|fs| {
        let times =
            |fs: &mut dyn FileSystem, path| fs.stat(path).map(|attr| (attr.mtime.secs, attr.ctime.secs)).unwrap();
        let ino = fs.stat("a/b").unwrap().ino;
        NOW.set(10);
        fs.write(ino, 0, b"x").unwrap();
        assert_eq!([times(fs, "a/b"), times(fs, "a")], [(10, 10), (1, 1)]);
        NOW.set(11);
        fs.mv("a/b", "c/b", Replace).unwrap();
        assert_eq!([times(fs, "c/b"), times(fs, "a"), times(fs, "c")], [(10, 11), (11, 11), (11, 11)]);
        NOW.set(12);
        let mtime = Timestamp { secs: -5, nanos: 999_999_999 };
        fs.set_attr(ino, &SetAttr { mtime: Some(mtime), uid: Some(7), gid: Some(8), ..SetAttr::default() }).unwrap();
        let attr = fs.attr(ino).unwrap();
        assert_eq!((attr.mtime, attr.ctime.secs, attr.atime.secs, attr.uid, attr.gid), (mtime, 12, 1, 7, 8));
    });
}

#[test]
fn a_listing_shows_each_lasting_entry_once_while_the_directory_changes() {
    let names: Vec<_> = (0..600).map(|index| format!("entry-{index}")).collect();
    let tree: Vec<_> = names[..300].iter().map(|name| (name.as_str(), &b"data"[..])).collect();
    let (mut memory, mut overlay) = (MemoryFs::new(clock(), None), BuiltImage::of(&tree).mount(&Device::default()));
    memory.populate(&tree);
    for fs in [&mut memory as &mut dyn FileSystem, &mut overlay] {
        for name in &names[300..] {
            fs.make(name, &FILE).unwrap();
        }
        let (mut rng, mut listed, mut cookie) = (Rng::with_seed(1), HashMap::<_, u32>::new(), Some(0));
        while let Some(from) = cookie.take() {
            let mut take_one = |entry: DirEntry| {
                *listed.entry(entry.name.to_vec()).or_default() += 1;
                cookie = Some(entry.next);
                false
            };
            fs.read_dir(ROOT, from, &mut take_one).unwrap();
            // Names with an odd index come and go. The others are only rewritten, which copies them up.
            let index = rng.usize(..names.len());
            if index % 2 == 0 || fs.remove(&names[index]).is_err() {
                fs.put(&names[index], b"new").unwrap();
            }
        }
        assert!(names.iter().step_by(2).all(|name| listed.get(name.as_bytes()) == Some(&1)));
    }
}

#[test]
fn memory_is_limited_and_comes_back() {
    let mut fs = MemoryFs::new(clock(), Some(1 << 20));
    let ino = fs.make("file", &FILE).unwrap();
    assert_eq!(fs.write(ino, 0, &vec![1; 2 << 20]), Ok(1 << 20));
    assert_eq!(errno(fs.write(ino, 1 << 20, b"x")), Some(ENOSPC));
    assert_eq!(fs.write(ino, 0, &vec![2; 1 << 20]), Ok(1 << 20), "overwriting needs no room");
    fs.open(ino);
    fs.remove("file").unwrap();
    assert_eq!(fs.statfs().unwrap().free_blocks, 0);
    fs.release(ino).unwrap();
    let usage = fs.statfs().unwrap();
    assert_eq!(usage.free_blocks, 256);
    let created = (0..10_000).take_while(|index| fs.make(&index.to_string(), &FILE).is_ok()).count();
    assert_eq!(created as u64, usage.free_files);
}
