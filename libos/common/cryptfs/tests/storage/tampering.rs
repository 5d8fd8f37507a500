//! A flipped, swapped or replayed block gives an error or the right data, and never wrong data.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::device::Block;
use crate::support::ops::START;
use crate::support::snapshot::{Snapshot, snapshot};
use crate::support::*;

struct Scene {
    image: BuiltImage,
    /// The volume after each of three commits.
    versions: Vec<Vec<Block>>,
    last: Snapshot,
    blocks_in_use: usize,
}

impl Scene {
    fn new() -> Self {
        let (image, device) = (BuiltImage::of(&START[..5]), Device::default());
        let mut versions = Vec::new();
        for round in 0..3 {
            let mut fs = image.mount(&device);
            fs.put("large", &noise(round, 40_000)).unwrap();
            for index in 0..30 {
                fs.put(&format!("a/{round}{index:x>200}"), &noise(round, index % 8 / 7)).unwrap();
            }
            fs.sync().unwrap();
            versions.push(device.contents());
        }
        let mut fs = image.mount(&device);
        let last = snapshot(&mut fs).unwrap();
        // The space map adds one bitmap and one index block.
        Self { image, versions, last, blocks_in_use: assert_sound(fs).blocks as usize + 2 }
    }

    /// Whether the damage shows. If it does not, everything must read as it was written.
    fn is_detected(&self, damage: impl FnOnce(&mut Vec<Block>)) -> bool {
        let mut blocks = self.versions[2].clone();
        damage(&mut blocks);
        let device = Device::holding(blocks);
        let seen = open_volume(&device).and_then(|volume| snapshot(&mut self.image.under(volume)));
        let problems = open_volume(&device).map(|mut volume| volume.check(&mut |_| {}).unwrap().problems);
        let is_sound = problems.as_ref().is_ok_and(Vec::is_empty);
        let is_harmless = |problem: &Problem| problem.reason.starts_with("the space map is damaged");
        let is_whole = problems.is_ok_and(|problems| problems.iter().all(is_harmless));
        assert_eq!(is_whole, seen.is_ok(), "a check finds what a reader does");
        match seen {
            Ok(seen) => assert!(seen == self.last, "wrong data was returned"),
            Err(error) => assert_eq!(error.errno, Errno::EIO, "{error}"),
        }
        !is_sound
    }

    /// The blocks that were ever written.
    fn written(&self) -> Vec<usize> {
        (0..self.versions[2].len()).filter(|address| self.versions[2][*address].iter().any(|byte| *byte != 0)).collect()
    }
}

fn flip(block: &mut Block, bit: usize) {
    let mut bytes = block.to_vec();
    bytes[bit / 8] ^= 1 << (bit % 8);
    *block = bytes.into();
}

#[test]
fn a_flip_in_any_block_in_use_is_detected() {
    let (scene, mut rng) = (Scene::new(), Rng::with_seed(1));
    for _ in 0..4 {
        let flips =
            |address: &usize| scene.is_detected(|blocks| flip(&mut blocks[*address], rng.usize(..8 * BLOCK_SIZE)));
        assert_eq!(scene.written().into_iter().filter(flips).count(), scene.blocks_in_use);
    }
}

#[test]
fn one_damaged_root_is_not_taken_for_a_torn_commit() {
    let scene = Scene::new();
    for root in 0..4 {
        for byte in (0..400).step_by(7).chain([2000, BLOCK_SIZE - 40, BLOCK_SIZE - 1]) {
            assert!(!scene.is_detected(|blocks| flip(&mut blocks[root], 8 * byte)));
        }
    }
}

#[test]
fn swapped_blocks_are_detected() {
    let (scene, mut rng) = (Scene::new(), Rng::with_seed(2));
    let written = scene.written();
    let mut detected = 0;
    for &first in &written {
        for second in [rng.usize(..4), *rng.choice(&written).unwrap(), *rng.choice(&written).unwrap()] {
            detected += usize::from(scene.is_detected(|blocks| blocks.swap(first, second)));
        }
    }
    assert!(detected >= 2 * scene.blocks_in_use);
}

#[test]
fn replayed_blocks_are_detected() {
    let scene = Scene::new();
    let replays = scene.versions[..2].iter().flat_map(|old| scene.written().into_iter().map(move |at| (at, &old[at])));
    let detected = replays.filter(|(address, old)| scene.is_detected(|blocks| blocks[*address] = Block::clone(old)));
    assert!(detected.count() >= scene.blocks_in_use);
}

#[test]
fn a_rewritten_root_is_refused_even_with_a_matching_checksum() {
    use sha2::Digest as _;
    let scene = Scene::new();
    for (byte, reason) in [
        (8, "altered"),
        (9, "another version"),
        (12, "an image"),
        (17, "altered"),
        (250, "wrong key"),
        (900, "altered"),
    ] {
        let mut blocks = scene.versions[2].clone();
        let mut root = blocks[2].to_vec();
        root[byte] ^= 1;
        let checksum = sha2::Sha256::digest(&root[..BLOCK_SIZE - 32]);
        root[BLOCK_SIZE - 32..].copy_from_slice(&checksum);
        blocks[2..4].fill(root.into());
        let error = open_volume(&Device::holding(blocks)).err().unwrap();
        assert!(error.reason.contains(reason), "byte {byte}: {error}");
    }
}

#[test]
fn a_cut_or_blanked_file_is_never_taken_for_a_new_volume() {
    let scene = Scene::new();
    for len in [1, 2, 3, 4, 100] {
        assert!(scene.is_detected(|blocks| blocks.truncate(len)));
    }
    assert!(scene.is_detected(|blocks| blocks[..4].fill(vec![0; BLOCK_SIZE].into())));
}

#[test]
fn a_pinned_digest_detects_a_rollback() {
    let scene = Scene::new();
    let pinned = Some(open_volume(&Device::holding(scene.versions[2].clone())).unwrap().digest());
    let open = |blocks: &[Block]| {
        let options = VolumeOptions { pinned, ..options(SMALL_CACHE) };
        Volume::open(Box::new(Device::holding(blocks.to_vec())), &mut Keys::image_key(&KEY), options).err()
    };
    assert_eq!(open(&scene.versions[2]), None);
    let mut both_roots_lost = scene.versions[2].clone();
    both_roots_lost[2..4].fill(vec![0; BLOCK_SIZE].into());
    for blocks in [&scene.versions[1][..], &both_roots_lost, &[]] {
        assert!(open(blocks).unwrap().reason.contains("rolled back"));
    }
}

#[test]
fn a_change_that_meets_damage_is_never_committed_in_part() {
    let scene = Scene::new();
    let mut stopped = 0;
    for address in scene.written() {
        let device = Device::holding(scene.versions[2].clone());
        let intact = device.contents()[address].clone();
        flip(&mut device.state().blocks[address], 0);
        let Ok(volume) = open_volume(&device) else { continue };
        let mut fs = scene.image.under(volume);
        let ino = fs.stat("large").map_or(0, |attr| attr.ino);
        let _ = (fs.write(ino, 100, &[1; 9000]), fs.mv("large", "a/b", RenameMode::Replace));
        if fs.sync().is_err() {
            stopped += 1;
            device.state().blocks[address] = intact;
            assert!(snapshot(&mut scene.image.mount(&device)).unwrap() == scene.last);
        }
    }
    assert!(stopped > 0);
}

#[test]
fn any_flip_in_an_image_is_detected_or_harmless() {
    let image = BuiltImage::of(START);
    let expected = snapshot(&mut image.open().unwrap().into_fs()).unwrap();
    let detected = (0..image.blocks.len()).filter(|address| {
        let mut damaged = image.clone();
        flip(&mut damaged.blocks[*address], 999);
        let seen = damaged.open().and_then(|image| snapshot(&mut image.into_fs()));
        seen.inspect(|seen| assert!(*seen == expected)).is_err()
    });
    assert_eq!(detected.count() as u64, image.open().unwrap().check(&mut |_| {}).unwrap().blocks);

    let other = BuiltImage { digest: image.digest, ..BuiltImage::of(&START[..3]) };
    assert!(other.open().err().unwrap().reason.contains("not the image that was built"));
}
