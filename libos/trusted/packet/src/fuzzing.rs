//! What must hold for any frame at all.

use crate::{Datagram, parse};

/// Returns whether the frame was accepted.
pub fn check(frame: &[u8]) -> bool {
    let Ok(datagram) = parse(frame) else { return false };
    for end in [datagram.source, datagram.destination] {
        let ip = end.ip().to_canonical();
        assert!(ip == end.ip() && !ip.is_loopback() && !ip.is_unspecified() && !ip.is_multicast());
    }
    let within = frame.as_ptr_range();
    let payload = datagram.payload.as_ptr_range();
    assert!(within.start <= payload.start && payload.end <= within.end);

    // What it builds reads the same, and holds nothing of what was in the room before.
    let mut rooms = [[0; 2048], [0xFF; 2048]];
    let lengths = rooms.each_mut().map(|room| datagram.build([1; 6], [2; 6], room));
    match lengths {
        [Some(length), _] => {
            assert_eq!((lengths[1], &rooms[1][..length]), (Some(length), &rooms[0][..length]));
            assert_eq!(parse(&rooms[0][..length]), Ok(datagram));
        }
        _ => assert!(datagram.packet_length() > 2048 - 14),
    }
    let other = if datagram.source.is_ipv4() { "[2001:db8::1]:1" } else { "192.0.2.1:1" };
    let mixed = Datagram { source: other.parse().expect("it is an address"), ..datagram };
    assert_eq!(mixed.build([1; 6], [2; 6], &mut rooms[0]), None);
    true
}
