//! The committed samples of each version of the format, which every later release must still open.

use std::path::{Path, PathBuf};

use occlum_cryptfs::*;

use crate::support::device::Block;
use crate::support::*;

const TREE: Tree =
    &[("etc/", b""), ("etc/hosts", b"localhost\n"), ("opt/", b""), ("opt/changed", b"old"), ("opt/removed", b"")];
/// The sample leaves out the zeros at the end of the volume.
const VOLUME_BLOCKS: usize = 256;
const FAR: u64 = 5 << 30;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name)
}

fn read_sample(name: &str) -> Vec<Block> {
    std::fs::read(sample(name)).unwrap().chunks(BLOCK_SIZE).map(Block::from).collect()
}

fn sample_volume(name: &str) -> Device {
    let mut blocks = read_sample(name);
    blocks.resize(VOLUME_BLOCKS, vec![0; BLOCK_SIZE].into());
    Device::holding(blocks)
}

#[test]
fn the_builder_still_writes_the_sample_image() {
    assert!(BuiltImage::of(TREE).blocks == read_sample("v1.image"));
}

#[test]
fn the_sample_volume_opens_over_the_sample_image() {
    let blocks = read_sample("v1.image");
    let image = BuiltImage { digest: *blocks[2].last_chunk().unwrap(), blocks };
    let mut fs = image.mount(&sample_volume("v1.volume"));

    assert_eq!(fs.get("etc/hosts").unwrap(), b"localhost\n");
    let (opt, link, changed) = (fs.stat("opt").unwrap(), fs.stat("link").unwrap(), fs.stat("twin").unwrap());
    assert_eq!(fs.names(opt.ino).unwrap(), ["changed"]);
    assert_eq!(fs.read_link(link.ino).unwrap(), b"opt/changed");
    assert_eq!((changed.nlink, changed.size, changed.sectors, changed.mtime.secs), (2, FAR + 3, 16, 1_700_000_000));
    for (offset, expected) in [(0, b"new"), (FAR, b"end")] {
        let mut buffer = [0; 3];
        fs.read(changed.ino, offset, &mut buffer).unwrap();
        assert_eq!(&buffer, expected);
    }
    fs.put("more", b"data").unwrap();
    assert_sound(fs);
}

#[test]
fn the_sample_volume_with_extended_attributes_opens() {
    let long: Vec<_> = (0..=u8::MAX).cycle().take(2000).collect();
    let mut fs = BuiltImage::of(TREE).mount(&sample_volume("v2.volume"));

    let changed = fs.stat("opt/changed").unwrap().ino;
    assert_eq!(
        fs.xattrs(changed).unwrap(),
        [(b"user.empty".to_vec(), Vec::new()), (b"user.long".to_vec(), long)].into()
    );
    assert_eq!(fs.get("opt/changed").unwrap(), b"old");
    assert_sound(fs);
}

/// A power cut has left the root of a commit that changed the file to `new`, but not all the blocks that it lists.
#[test]
fn the_sample_volume_with_an_unfinished_commit_opens_at_the_one_before() {
    let mut fs = BuiltImage::of(&[]).mount(&sample_volume("v1-unfinished.volume"));
    assert_eq!(fs.get("file").unwrap(), b"old");
    assert_sound(fs);
}

/// Their roots list changes to the space map. The second has had an extended attribute.
#[test]
fn the_sample_volumes_that_were_never_closed_open() {
    for (name, xattrs) in [("v3.volume", 0), ("v4.volume", 1)] {
        let mut fs = BuiltImage::of(&[]).mount(&sample_volume(name));
        let file = fs.stat("file").unwrap().ino;
        assert_eq!((fs.get("file").unwrap(), fs.xattrs(file).unwrap().len()), (b"new".to_vec(), xattrs));
        assert_sound(fs);
    }
}
