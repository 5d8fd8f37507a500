//! Which keys open a volume, and how they change.

use std::collections::HashSet;

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::ops::START;
use crate::support::*;

const OTHER_KEY: Key = [8; 32];

/// The secret of the CPU whose enclave keeps the image key.
const KEEPER: u8 = 3;

/// Like a CPU, it gives an enclave the keys of its own security version and of older ones.
struct Cpu {
    secret: u8,
    version: u8,
}

impl Sealer for Cpu {
    fn current_request(&mut self) -> KeyRequest {
        [self.version; 64]
    }

    fn admit(&mut self, _: &KeyRequest) -> Result<()> {
        Ok(())
    }

    fn key(&mut self, request: &KeyRequest) -> Result<SealingKey> {
        let key = std::array::from_fn(|index| if index == 0 { self.secret } else { request[index] });
        if request[0] <= self.version {
            Ok(SealingKey::new(key))
        } else {
            Err(Errno::EKEYREJECTED.because("wrong key: a newer one"))
        }
    }

    fn keeps_image_key(&self) -> bool {
        self.secret == KEEPER
    }
}

fn open(device: &Device, keys: &mut Keys) -> Result<Volume> {
    Volume::open(Box::new(device.clone()), keys, options(SMALL_CACHE))
}

fn volume_under(keys: &mut Keys) -> Device {
    let device = Device::default();
    let mut fs = BuiltImage::of(&[]).under(open(&device, keys).unwrap());
    fs.put("file", b"data").unwrap();
    fs.sync().unwrap();
    device
}

fn opens(device: &Device, keys: &mut Keys) -> bool {
    match open(device, keys) {
        Ok(volume) => assert_eq!(BuiltImage::of(&[]).under(volume).get("file").unwrap(), b"data"),
        Err(error) => {
            assert!(error.errno == Errno::EKEYREJECTED && error.reason.starts_with("wrong key"), "{error}");
            return false;
        }
    }
    true
}

/// An enclave that is given no key has only its sealing key.
fn sealing(cpu: &mut Cpu) -> Keys<'_> {
    Keys::for_enclave(cpu, None)
}

#[test]
fn only_the_keys_that_the_enclave_chose_open_its_volume() {
    let mut cpu = Cpu { secret: 1, version: 1 };
    for image_key in [None, Some(&KEY)] {
        let mut device = volume_under(&mut Keys::for_enclave(&mut cpu, image_key));
        let locks = Volume::locks(&mut device).unwrap().unwrap();
        assert_eq!((locks.sealing, locks.image_key), (Some(cpu.current_request()), image_key.is_some()));
        assert_eq!(locks.kept_key(&mut cpu).unwrap(), None);
        assert!(opens(&device, &mut sealing(&mut cpu)));
        assert_eq!(opens(&device, &mut Keys::image_key(&KEY)), image_key.is_some());
        assert!(!opens(&device, &mut Keys::image_key(&OTHER_KEY)));
        assert!(!opens(&device, &mut sealing(&mut Cpu { secret: 2, version: 1 })));
    }
}

#[test]
fn a_kept_key_is_for_its_enclave_alone_until_the_volume_is_unsealed() {
    let mut keeper = Cpu { secret: KEEPER, version: 1 };
    let device = volume_under(&mut Keys::for_enclave(&mut keeper, Some(&KEY)));
    let kept = |cpu: &mut Cpu| Volume::locks(&mut device.clone()).unwrap().unwrap().kept_key(cpu).unwrap();
    assert_eq!(kept(&mut keeper).as_deref(), Some(&KEY));
    assert_eq!(kept(&mut Cpu { secret: 1, version: 1 }), None);
    assert!(!device.contents().concat().windows(KEY.len()).any(|bytes| bytes == KEY));
    open_volume(&device).unwrap().rewrap(&mut Keys::image_key(&KEY)).unwrap();
    assert_eq!(kept(&mut keeper), None);
}

#[test]
fn an_upgrade_keeps_the_data_and_shuts_the_old_version_out() {
    let (mut old, mut new) = (Cpu { secret: 1, version: 1 }, Cpu { secret: 1, version: 2 });
    let device = volume_under(&mut sealing(&mut old));
    device.take_counts();
    open(&device, &mut sealing(&mut old)).unwrap().rewrap(&mut sealing(&mut old)).unwrap();
    assert_eq!(device.take_counts().blocks_written, 0);

    open(&device, &mut sealing(&mut new)).unwrap().rewrap(&mut sealing(&mut new)).unwrap();
    assert!(opens(&device, &mut sealing(&mut new)));
    for root in 0..4 {
        let mut blocks = device.contents();
        let only_root = blocks[root].clone();
        blocks[..4].fill(only_root);
        assert!(!opens(&Device::holding(blocks), &mut sealing(&mut old)));
    }
}

#[test]
fn a_tool_with_the_image_key_keeps_the_sealing_slot() {
    let mut cpu = Cpu { secret: 1, version: 1 };
    let device = volume_under(&mut Keys::for_enclave(&mut cpu, Some(&KEY)));
    let mut fs = BuiltImage::of(&[]).mount(&device);
    fs.put("imported", b"").unwrap();
    fs.sync().unwrap();
    assert!(opens(&device, &mut sealing(&mut cpu)));
}

#[test]
fn a_power_cut_during_a_change_of_key_leaves_one_key_that_works() {
    let device = Device::default();
    device.state().log = Some(Vec::new());
    let mut fs = BuiltImage::of(&[]).mount(&device);
    fs.put("file", b"data").unwrap();
    fs.sync().unwrap();
    let start = device.state().log.as_ref().unwrap().len();
    open_volume(&device).unwrap().rewrap(&mut Keys::image_key(&OTHER_KEY)).unwrap();

    let (log, mut rng) = (device.state().log.take().unwrap(), Rng::with_seed(1));
    for cut in (start..=log.len()).cycle().take(200) {
        let device = Device::after_power_cut(&log[..cut], &mut rng);
        assert_ne!(opens(&device, &mut Keys::image_key(&KEY)), opens(&device, &mut Keys::image_key(&OTHER_KEY)));
    }
}

#[test]
fn no_ciphertext_repeats_even_after_a_rollback() {
    let (image, start) = (BuiltImage::of(&[]), volume_under(&mut Keys::image_key(&KEY)).contents());
    let mut seen = HashSet::new();
    for _ in 0..3 {
        let device = Device::holding(start.clone());
        let mut fs = image.mount(&device);
        fs.put("same", &[1; 20 * BLOCK_SIZE]).unwrap();
        fs.sync().unwrap();
        // Block 1 is the second copy of block 0.
        for (address, block) in device.contents().into_iter().enumerate() {
            assert!(block == start[address] || address == 1 || seen.insert(block[BLOCK_SIZE / 2..][..16].to_vec()));
        }
    }
    assert!(seen.len() > 60);
}

#[test]
fn an_image_is_reproducible_and_needs_its_key() {
    let image = BuiltImage::of(START);
    assert!(image.blocks == BuiltImage::of(START).blocks);
    let opened = Image::open(Box::new(Device::holding(image.blocks)), &OTHER_KEY, &image.digest, SMALL_CACHE);
    assert_eq!(errno(opened), Some(Errno::EKEYREJECTED));
}
