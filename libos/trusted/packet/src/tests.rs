extern crate std;

use std::vec::Vec;

use super::*;

const IP: usize = ETHERNET_HEADER_LEN;

fn datagram(is_v4: bool, payload: &[u8]) -> Datagram<'_> {
    let [source, destination] = match is_v4 {
        true => ["192.0.2.1:1000", "192.0.2.2:2000"],
        false => ["[2001:db8::1]:1000", "[2001:db8::2]:2000"],
    }
    .map(|text| text.parse().unwrap());
    Datagram { source, destination, hop_limit: 7, class: 0xB9, payload }
}

fn frame(is_v4: bool, payload: &[u8]) -> Vec<u8> {
    let mut room = [0; 2048];
    let length = datagram(is_v4, payload).build([2; 6], [4; 6], &mut room).unwrap();
    room[..length].to_vec()
}

/// Parses a frame with these bytes changed, and an IPv4 header's checksum made good again.
fn parse_with(is_v4: bool, offset: usize, bytes: &[u8]) -> Result<usize, Fault> {
    let mut frame = frame(is_v4, &[5; 40]);
    frame[offset..][..bytes.len()].copy_from_slice(bytes);
    if is_v4 && offset != IP + 10 {
        Ipv4Packet::new_unchecked(&mut frame[IP..]).fill_checksum();
    }
    parse(&frame).map(|datagram| datagram.payload.len())
}

#[test]
fn every_length_goes_there_and_back() {
    let payload: Vec<u8> = (0..=255).cycle().take(1986).collect();
    for (is_v4, length) in [true, false].into_iter().flat_map(|is_v4| (0..=1986).map(move |it| (is_v4, it))) {
        let frame = frame(is_v4, &payload[..length]);
        assert_eq!(parse(&frame), Ok(datagram(is_v4, &payload[..length])));
        assert!(frame.len() >= MIN_FRAME && fuzzing::check(&frame));
    }
    assert_eq!(datagram(false, &[0; 1987]).build([2; 6], [4; 6], &mut [0; 2048]), None);
}

#[test]
fn each_false_field_of_ipv4_is_named() {
    use Fault::*;
    const UDP: usize = IP + IPV4_HEADER_LEN;
    let cases: [(usize, &[u8], _); 20] = [
        (12, &[0x08, 0x06], Err(NotPlainUdp)),
        (IP, &[0x65], Err(NotPlainUdp)),
        (IP, &[0x46], Err(NotPlainUdp)),
        (IP + 2, &[0, 69], Err(Truncated)),
        (IP + 2, &[0, 67], Err(Truncated)),
        (IP + 2, &[0, 19], Err(Truncated)),
        (IP + 6, &[0x20, 0], Err(NotPlainUdp)),
        (IP + 6, &[0, 1], Err(NotPlainUdp)),
        (IP + 9, &[6], Err(NotPlainUdp)),
        (IP + 10, &[1, 1], Err(Checksum)),
        (IP + 12, &[127, 0, 0, 1], Err(Address)),
        (IP + 12, &[0, 0, 0, 0], Err(Address)),
        (IP + 12, &[255; 4], Err(Address)),
        (IP + 16, &[127, 9, 9, 9], Err(Address)),
        (IP + 16, &[224, 0, 0, 1], Err(Address)),
        (UDP + 2, &[0, 1], Err(Checksum)),
        (UDP + 4, &[0, 49], Err(Truncated)),
        (UDP + 4, &[0, 7], Err(Truncated)),
        (UDP + 6, &[0, 0], Ok(40)),
        (UDP + 8, &[6], Err(Checksum)),
    ];
    for (offset, bytes, expected) in cases {
        assert_eq!(parse_with(true, offset, bytes), expected, "{bytes:?} at {offset}");
    }
}

#[test]
fn each_false_field_of_ipv6_is_named() {
    use Fault::*;
    const UDP: usize = IP + IPV6_HEADER_LEN;
    for text in ["::1", "::", "::ffff:127.0.0.1", "::ffff:192.0.2.1", "::127.0.0.1", "ff02::1", "fe80::1"] {
        let address = text.parse::<core::net::Ipv6Addr>().unwrap().octets();
        assert_eq!([8, 24].map(|field| parse_with(false, IP + field, &address)), [Err(Address); 2], "{text}");
    }
    let cases: [(usize, &[u8], _); 6] = [
        (IP, &[0x40], NotPlainUdp),
        (IP + 4, &[0, 49], Truncated),
        (IP + 4, &[0, 47], Truncated),
        (IP + 6, &[44], NotPlainUdp),
        (UDP + 6, &[0, 0], Checksum),
        (UDP + 8, &[6], Checksum),
    ];
    for (offset, bytes, expected) in cases {
        assert_eq!(parse_with(false, offset, bytes), Err(expected), "{bytes:?} at {offset}");
    }
}

#[test]
fn a_checksum_that_a_virtual_device_has_left_unfinished_passes() {
    let begun: u16 = (0xC000 + 0x0201 + 0xC000 + 0x0202 + 17 + 48 - 0xFFFF) as u16;
    assert_eq!(parse_with(true, IP + IPV4_HEADER_LEN + 6, &begun.to_be_bytes()), Ok(40));
}

#[test]
fn damaged_frames_are_dropped_or_make_sense() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut damaged = || {
        let mut frame = frame(random.bool(), &[9; 30]);
        for _ in 0..random.usize(1..4) {
            let position = random.usize(..frame.len());
            frame[position] = random.u8(..);
        }
        frame.truncate(random.usize(..4 * frame.len()));
        frame
    };
    let accepted = (0..50_000).filter(|_| fuzzing::check(&damaged())).count();
    assert!((1000..25_000).contains(&accepted), "{accepted}");
}
