//! The lies about AF_XDP, by name. Those on a ring are named `RING-FIELD`.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use occlum_abi::PAGE;
use occlum_abi::xdp::{ENTRIES, FRAME_SIZE, FRAMES_SIZE, Layout, MAX_QUEUES, Queue, RingLayout, Route};

use super::device::{Device, consumer, produce, producer};

const FIRST_SENDING: u64 = ENTRIES as u64 * FRAME_SIZE;

fn ring_named<'a>(queue: &'a mut Queue, name: &'a str) -> Option<(&'a mut RingLayout, &'a str)> {
    let (ring, field) = name.split_once('-')?;
    let ring = match ring {
        "fill" => &mut queue.fill,
        "receive" => &mut queue.receive,
        "transmit" => &mut queue.transmit,
        "completion" => &mut queue.completion,
        _ => return None,
    };
    Some((ring, field))
}

/// Each of these gives nothing for a lie of another kind.
pub fn about_layout(name: &str, layout: &mut Layout, enclave: &Range<u64>) -> Option<()> {
    let honest = layout.queues[0];
    match (name, ring_named(&mut layout.queues[0], name)) {
        (_, Some((ring, "inside"))) => ring.address = enclave.start + PAGE,
        (_, Some((ring, "unaligned"))) => (ring.address, ring.size) = (ring.address + 4, ring.size - 8),
        (_, Some((ring, "among-frames"))) => ring.address = honest.frames + FRAMES_SIZE - 8,
        (_, Some((ring, "small"))) => ring.size -= 8,
        (_, Some((ring, "producer-outside"))) => ring.producer = ring.size,
        (_, Some((ring, "consumer-unaligned"))) => ring.consumer += 2,
        (_, Some((ring, "entries-outside"))) => ring.entries = u32::MAX - 7,
        ("frames-inside", _) => layout.queues[0].frames = enclave.start - 8,
        ("frames-wrap", _) => layout.queues[0].frames = u64::MAX - 7,
        ("same-ring-twice", _) => layout.queues[0].completion = honest.fill,
        ("same-queue-twice", _) => layout.queues.push(honest),
        ("no-queues", _) => layout.queues.clear(),
        ("too-many-queues", _) => layout.queues.resize_with(MAX_QUEUES + 1, || Device::new().0),
        _ => return None,
    }
    Some(())
}

pub fn about_route(name: &str, route: &mut Route) -> Option<()> {
    match name {
        "route-from-loopback" => route.source = [127, 0, 0, 1].into(),
        "route-of-other-family" => route.source = [0x2001, 0xDB8, 0, 0, 0, 0, 0, 1].into(),
        "route-without-room" => route.mtu = 0,
        _ => return None,
    }
    Some(())
}

/// `packet` is an honest one, and `sent` a frame that the enclave has had back already.
pub fn about_rings(name: &str, device: &Device, packet: &[u8], sent: u64) -> Option<()> {
    let (mut queue, receive, completion) = (device.0, &device.0.receive, &device.0.completion);
    let received = |change: fn([u64; 2]) -> [u64; 2]| produce(receive, change(device.place(packet)));
    match (name, ring_named(&mut queue, name)) {
        (_, Some((ring, "producer-ahead"))) => _ = producer(ring).fetch_add(ENTRIES + 1, SeqCst),
        (_, Some((ring, "producer-behind"))) => {
            producer(ring).store(consumer(ring).load(SeqCst).wrapping_sub(2), SeqCst)
        }
        (_, Some((ring, "consumer-ahead"))) => _ = consumer(ring).fetch_add(ENTRIES + 1, SeqCst),
        (_, Some((ring, "consumer-behind"))) => _ = consumer(ring).fetch_sub(8, SeqCst),
        ("receive-sending-frame", _) => received(|[_, length]| [FIRST_SENDING, length]),
        ("receive-beyond-frames", _) => received(|[_, length]| [u64::MAX - FRAME_SIZE + 1, length]),
        ("receive-long", _) => received(|[offset, _]| [offset, FRAME_SIZE - offset % FRAME_SIZE + 1]),
        ("receive-options", _) => received(|[offset, length]| [offset, length | 1 << 32]),
        ("receive-empty", _) => received(|[offset, _]| [offset, 0]),
        ("receive-short", _) => received(|[offset, _]| [offset, 41]),
        ("receive-twice", _) => [device.place(packet); 2].into_iter().for_each(|entry| produce(receive, entry)),
        ("completion-receiving-frame", _) => produce(completion, [0]),
        ("completion-beyond-frames", _) => produce(completion, [FRAMES_SIZE]),
        ("completion-inside-frame", _) => produce(completion, [sent + 8]),
        ("completion-twice", _) => produce(completion, [sent]),
        _ => return None,
    }
    Some(())
}

/// `OFFSET=HEX` puts those bytes there. No checksum gives it away, unless it is the checksum that is false.
pub fn about_packet(name: &str, packet: &mut [u8]) -> Option<()> {
    let (offset, hex) = name.split_once('=')?;
    let offset: usize = offset.parse().ok()?;
    let is_v4 = packet[12] == 0x08;
    if is_v4 {
        packet[40..42].fill(0);
    }
    for (byte, digits) in packet[offset..].iter_mut().zip(hex.as_bytes().chunks(2)) {
        *byte = u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    }
    let sum = |bytes: &[u8], more: u32| {
        let words = bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1]));
        ((words.sum::<u32>() + more - 1) % 0xFFFF + 1) as u16
    };
    if is_v4 && offset != 24 {
        packet[24..26].fill(0);
        let checksum = !sum(&packet[14..34], 0);
        packet[24..26].copy_from_slice(&checksum.to_be_bytes());
    } else if !is_v4 && offset != 60 {
        let unfinished = sum(&packet[22..54], 17 + u32::from(u16::from_be_bytes([packet[58], packet[59]])));
        packet[60..62].copy_from_slice(&unfinished.to_be_bytes());
    }
    Some(())
}

/// Has another thread turn the source of whatever packet lies at this address into the loopback and back, for ever.
pub fn keep_changing_source(packet: u64) {
    // SAFETY: the word lies in a frame, which is never freed.
    let word = unsafe { AtomicU64::from_ptr((packet + 24) as *mut u64) };
    thread::spawn(move || {
        loop {
            word.fetch_xor((192 ^ 127) << 16, SeqCst);
        }
    });
}
