//! Damage costs only what the damaged block holds.

use occlum_cryptfs::*;

use crate::support::*;

const FILES: usize = 100;

fn name(index: usize) -> String {
    format!("{index:x>200}")
}

fn filled(image: &BuiltImage) -> Device {
    let device = Device::default();
    let mut fs = image.mount(&device);
    for index in 0..FILES {
        fs.put(&name(index), name(index).as_bytes()).unwrap();
    }
    fs.sync().unwrap();
    device
}

#[test]
fn a_damaged_space_map_is_made_again_from_the_tree() {
    let image = BuiltImage::of(&[]);
    for home in [4, 6] {
        let device = filled(&image);
        device.state().blocks[home] = vec![1; BLOCK_SIZE].into();
        let problems = open_volume(&device).unwrap().check(&mut |_| {}).unwrap().problems;
        assert!(problems.len() == 1 && problems[0].reason.contains("nothing is lost"), "{problems:?}");
        let mut fs = image.mount(&device);
        fs.put("more", &noise(1, 1 << 20)).unwrap();
        fs.sync().unwrap();
        assert_eq!(assert_sound(image.mount(&device)).files, FILES as u64 + 2);
    }
}

#[test]
fn one_bad_block_hides_only_its_own_names_and_says_so() {
    let image = BuiltImage::of(&[]);
    let mut intact = filled(&image).contents();
    intact.truncate(intact.iter().rposition(|block| block.iter().any(|byte| *byte != 0)).unwrap() + 1);
    let mut listings_cut = 0;
    // The last block is the top of the tree.
    for address in 4..intact.len() - 1 {
        let device = Device::holding(intact.clone());
        device.state().blocks[address] = vec![1; BLOCK_SIZE].into();
        let mut volume = read_volume(&device);
        volume.skip_damage();
        let mut fs = image.under(volume);
        if let Ok(names) = fs.names(ROOT) {
            assert!(names.len() >= FILES - 20, "block {address}");
            assert_eq!(fs.take_skipped() > 0, names.len() < FILES, "block {address}");
            listings_cut += usize::from(names.len() < FILES);
        }
        assert!(fs.volume_inodes().unwrap().len() >= FILES - 26, "block {address}");
    }
    assert!(listings_cut >= 4, "{listings_cut}");
}
