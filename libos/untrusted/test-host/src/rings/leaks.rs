//! Searches the memory that the enclave has shared for what it should have kept.

use std::ops::Range;

use occlum_abi::{PAGE, shared};

/// The tests' program fills its memory and its files with this.
const SECRET: &[u8] = b"top secret";

pub fn report(address: u64, enclave: &Range<u64>) {
    let mut is_resident = vec![0u8; (shared::SIZE / PAGE) as usize];
    // SAFETY: the range is mapped, and the vector has a byte for each of its pages.
    assert_eq!(unsafe { libc::mincore(address as *mut _, shared::SIZE as usize, is_resident.as_mut_ptr()) }, 0);
    let (mut secrets, mut addresses) = (0, 0);
    for (page, _) in (address..).step_by(PAGE as usize).zip(is_resident).filter(|(_, flags)| flags & 1 != 0) {
        // SAFETY: the page is mapped. It is copied with volatile reads, since a lying thread may be changing it.
        let page = unsafe { (page as *const [u8; PAGE as usize]).read_volatile() };
        secrets += page.windows(SECRET.len()).filter(|&bytes| bytes == SECRET).count();
        // An address of the enclave image or the heap. Ciphertext would often pass for one in the whole range.
        let low = enclave.start..enclave.start + (1 << 32);
        addresses += page.as_chunks().0.iter().filter(|&&word| low.contains(&u64::from_ne_bytes(word))).count();
    }
    eprintln!("host: secrets: {secrets}\nhost: addresses: {addresses}");
}
