extern crate std;

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use fastrand::Rng;

use super::*;

fn cipher() -> WideGcm {
    let is_present = std::is_x86_feature_detected!("vaes") && std::is_x86_feature_detected!("vpclmulqdq");
    assert!(is_present, "this CPU lacks VAES or VPCLMULQDQ");
    WideGcm(())
}

fn random<const N: usize>(rng: &mut Rng) -> [u8; N] {
    core::array::from_fn(|_| rng.u8(..))
}

#[test]
#[cfg_attr(lacks_vaes, ignore = "this CPU lacks VAES or VPCLMULQDQ")]
fn it_agrees_with_the_library() {
    let cipher = cipher();
    let mut rng = Rng::with_seed(1);
    let extremes = [0, 0xFF].map(|byte| ([byte; _], [byte; _], [byte; _]));
    let random_cases = (0..2000).map(|_| (random(&mut rng), random(&mut rng), random(&mut rng)));
    for (key, nonce, plain) in extremes.into_iter().chain(random_cases) {
        let (mut page, mut expected): (Page, Page) = (plain, plain);
        let tag = cipher.encrypt(&key, &nonce, &mut page);
        let library = Aes128Gcm::new(&key.into());
        let expected_tag = library.encrypt_inout_detached(&nonce.into(), &[], (&mut expected[..]).into()).unwrap();
        assert!(page == expected && tag == expected_tag[..]);
        assert!(cipher.decrypt(&key, &nonce, &mut page, &tag, 0) && page == plain);
    }
}

#[test]
#[cfg_attr(lacks_vaes, ignore = "this CPU lacks VAES or VPCLMULQDQ")]
fn any_flipped_bit_is_refused_and_nothing_is_decrypted() {
    let cipher = cipher();
    let mut rng = Rng::with_seed(2);
    let (key, nonce, mut page) = (random(&mut rng), random(&mut rng), random(&mut rng));
    let tag = cipher.encrypt(&key, &nonce, &mut page);
    for bit in 0..8 * (page.len() + tag.len() + nonce.len()) {
        let (mut page, mut tag, mut nonce) = (page, tag, nonce);
        *page.iter_mut().chain(&mut tag).chain(&mut nonce).nth(bit / 8).unwrap() ^= 1 << (bit % 8);
        let given = page;
        assert!(!cipher.decrypt(&key, &nonce, &mut page, &tag, 0) && page == given, "bit {bit}");
    }
}

/// Test case 3 of the GCM specification that was submitted to NIST. Its message is shorter than a page, so its tag is
/// out of reach, but its ciphertext is a page's start.
#[test]
#[cfg_attr(lacks_vaes, ignore = "this CPU lacks VAES or VPCLMULQDQ")]
fn it_gives_the_specifications_ciphertext() {
    let cipher = cipher();
    let key = 0xfeffe9928665731c6d6a8f9467308308_u128.to_be_bytes();
    let nonce = *0xcafebabefacedbaddecaf888_u128.to_be_bytes().last_chunk().unwrap();
    let plain = [
        0xd9313225f88406e5a55909c5aff5269a,
        0x86a7a9531534f7da2e4c303d8a318a72,
        0x1c3c0c95956809532fcf0e2449a6b525,
        0xb16aedf5aa0de657ba637b391aafd255,
    ];
    let expected = [
        0x42831ec2217774244b7221b784d0d49c,
        0xe3aa212f2c02a4e035c17e2329aca12e,
        0x21d514b25466931c7d8f6a5aac84aa05,
        0x1ba30b396a0aac973d58e091473f5985,
    ];
    let mut page = [0; _];
    page[..64].copy_from_slice(plain.map(u128::to_be_bytes).as_flattened());
    cipher.encrypt(&key, &nonce, &mut page);
    assert!(page.starts_with(expected.map(u128::to_be_bytes).as_flattened()));
}
