//! The rings and frames of one queue of AF_XDP, in plain memory, with this host in the kernel's place.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use occlum_abi::xdp::{ENTRIES, FRAMES_SIZE, Queue, RingLayout};

const HEADROOM: u64 = 256;

fn allocate(size: u64) -> u64 {
    Vec::leak(vec![0u64; size as usize / 8]).as_mut_ptr() as u64
}

fn new_ring(entry_size: u32) -> RingLayout {
    let size = 320 + ENTRIES * entry_size;
    RingLayout { address: allocate(size.into()), size, producer: 0, consumer: 128, entries: 320 }
}

fn index(ring: &RingLayout, offset: u32) -> &'static AtomicU32 {
    // SAFETY: the word lies in the ring, which is never freed.
    unsafe { AtomicU32::from_ptr((ring.address + u64::from(offset)) as *mut u32) }
}

pub fn producer(ring: &RingLayout) -> &'static AtomicU32 {
    index(ring, ring.producer)
}

pub fn consumer(ring: &RingLayout) -> &'static AtomicU32 {
    index(ring, ring.consumer)
}

fn entry<const WORDS: usize>(ring: &RingLayout, position: u32) -> [&'static AtomicU64; WORDS] {
    let first = (ring.address + u64::from(ring.entries)) as *mut u64;
    // SAFETY: as in `index`.
    std::array::from_fn(|word| unsafe { AtomicU64::from_ptr(first.add((position % ENTRIES) as usize * WORDS + word)) })
}

pub fn produce<const WORDS: usize>(ring: &RingLayout, words: [u64; WORDS]) {
    entry::<WORDS>(ring, producer(ring).load(SeqCst)).iter().zip(words).for_each(|(to, word)| to.store(word, SeqCst));
    producer(ring).fetch_add(1, SeqCst);
}

fn consume<const WORDS: usize>(ring: &RingLayout) -> Option<[u64; WORDS]> {
    let has_entries = producer(ring).load(SeqCst) != consumer(ring).load(SeqCst);
    has_entries.then(|| entry(ring, consumer(ring).fetch_add(1, SeqCst)).map(|word| word.load(SeqCst)))
}

pub struct Device(pub Queue);

impl Device {
    pub fn new() -> Self {
        let [fill, receive, transmit, completion] = [8, 16, 16, 8].map(new_ring);
        Self(Queue { frames: allocate(FRAMES_SIZE), fill, receive, transmit, completion })
    }

    /// Puts a packet into a frame from the fill ring, and gives its descriptor.
    pub fn place(&self, packet: &[u8]) -> [u64; 2] {
        let [frame] = consume(&self.0.fill).expect("the enclave keeps the ring full");
        // SAFETY: an honest enclave gives frames that exist, and the tests' packets are short.
        unsafe { ((self.0.frames + frame + HEADROOM) as *mut u8).copy_from(packet.as_ptr(), packet.len()) };
        [frame + HEADROOM, packet.len() as u64]
    }

    /// The offset and the bytes of the next frame that the enclave has sent.
    pub fn take_sent(&self) -> Option<(u64, Vec<u8>)> {
        let [offset, length] = consume(&self.0.transmit)?;
        assert!(offset + length <= FRAMES_SIZE);
        // SAFETY: that lies among the frames.
        Some((
            offset,
            unsafe { std::slice::from_raw_parts((self.0.frames + offset) as *const u8, length as usize) }.to_vec(),
        ))
    }
}
