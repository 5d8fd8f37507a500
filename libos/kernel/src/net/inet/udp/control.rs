//! The control messages that pass between a UDP socket and the host. Any other could name a descriptor of the host's.

use linux_raw_sys::net as linux;

use crate::net::control::{self, Message};
use crate::net::inet::options::{IP, IPV6};
use crate::prelude::*;

/// Room for one of each kind.
pub const MAX_LENGTH: usize = 256;

/// The sizes of `in_pktinfo`, `in6_pktinfo`, and `timeval` or `timespec`.
const IP_INFO: usize = 12;
const IPV6_INFO: usize = 20;
const TIME: usize = 16;
const INT: usize = size_of::<i32>();

fn is_allowed(message: &Message) -> bool {
    matches!(
        (message.level, message.kind, message.body.len()),
        (IP, linux::IP_PKTINFO, IP_INFO)
            | (IP, linux::IP_TTL, INT)
            | (IP, linux::IP_TOS, 1 | INT)
            | (IPV6, linux::IPV6_PKTINFO, IPV6_INFO)
            | (IPV6, linux::IPV6_HOPLIMIT | linux::IPV6_TCLASS, INT)
            | (linux::SOL_SOCKET, linux::SO_TIMESTAMP_OLD | linux::SO_TIMESTAMPNS_OLD, TIME)
    )
}

/// As in Linux, the messages of other protocols are ignored.
pub fn for_host(messages: &[Message]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for message in messages.iter().filter(|message| [IP, IPV6].contains(&message.level)) {
        bytes.extend(control::encode(message.level, message.kind, &message.body));
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        if !is_allowed(message) || bytes.len() > MAX_LENGTH {
            return Err(EINVAL.because("UDP has no such control message, or not so many"));
        }
    }
    Ok(bytes)
}

pub fn from_host(bytes: &[u8]) -> Result<Vec<Message>> {
    let messages = control::parse(bytes).ok().filter(|messages| messages.iter().all(is_allowed));
    messages.ok_or(EIO.because("the host gave a control message that UDP does not have"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptors_pass_in_neither_direction() {
        let rights = control::encode(linux::SOL_SOCKET, linux::SCM_RIGHTS, &[1, 0, 0, 0]);
        assert!(from_host(&rights).is_err());
        assert_eq!(for_host(&control::parse(&rights).unwrap()), Ok(Vec::new()));
    }

    #[test]
    fn damaged_messages_from_the_host_are_refused_or_keep_a_known_shape() {
        let valid = [control::encode(IPV6, linux::IPV6_PKTINFO, &[7; 20]), vec![0; 4]].concat().repeat(2);
        assert_eq!(from_host(&valid).unwrap().len(), 2);
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = valid[..random.usize(1..=valid.len())].to_vec();
            let position = random.usize(..bytes.len());
            bytes[position] = random.u8(..);
            match from_host(&bytes) {
                Ok(messages) => assert!(messages.iter().all(|found| found.level == IPV6 && found.body.len() <= 20)),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 5000);
    }
}
