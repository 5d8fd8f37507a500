//! The host's own copy of an [envelope](occlum_abi::ring::envelope), which is all that its kernel sees of one.

use std::mem;

use occlum_abi::ring::envelope::{ADDRESS, ADDRESS_LENGTH, CONTROL, MAX_ADDRESS, MAX_CONTROL};

use crate::confine::rule::{BrokenRule, require};
use crate::shared::Span;

#[derive(Clone)]
pub struct Message {
    header: libc::msghdr,
    vector: libc::iovec,
    address: [u64; MAX_ADDRESS / 8],
    control: [u64; MAX_CONTROL / 8],
}

// SAFETY: its pointers are set anew for each use, and lead only into itself and the shared memory.
unsafe impl Send for Message {}

impl Message {
    fn with_lengths(address: usize, control: usize) -> Self {
        // SAFETY: zeros are a valid value of each field.
        let mut message: Self = unsafe { mem::zeroed() };
        (message.header.msg_namelen, message.header.msg_controllen) = (address as u32, control);
        message
    }

    /// Room for what comes with a datagram or a connection.
    pub fn empty() -> Self {
        Self::with_lengths(MAX_ADDRESS, MAX_CONTROL)
    }

    pub fn copy_from(envelope: Span) -> Result<Self, BrokenRule> {
        let mut lengths = [0; 2];
        envelope.load(ADDRESS_LENGTH, &mut lengths);
        let [address, control] = lengths.map(|length| length as usize);
        require(address <= MAX_ADDRESS && control <= MAX_CONTROL, "an envelope's contents do not fit it")?;
        let mut message = Self::with_lengths(address, control);
        envelope.load(ADDRESS, &mut message.address[..address.div_ceil(8)]);
        envelope.load(CONTROL, &mut message.control[..control.div_ceil(8)]);
        let family = i32::from(message.address[0] as u16);
        require(address == 0 || [libc::AF_INET, libc::AF_INET6].contains(&family), "an address is not one of IP")?;
        require(are_harmless(&message.control, control), "a control message is not one that UDP has")?;
        Ok(message)
    }

    pub fn address(&self) -> Option<Vec<u8>> {
        let bytes = self.address.iter().flat_map(|word| word.to_ne_bytes());
        (self.header.msg_namelen > 0).then(|| bytes.take(self.header.msg_namelen as usize).collect())
    }

    pub fn copy_to(&self, envelope: Span) {
        let (address, control) = (self.header.msg_namelen as usize, self.header.msg_controllen);
        envelope.store(ADDRESS_LENGTH, &[address as u64, control as u64]);
        envelope.store(ADDRESS, &self.address[..address.min(MAX_ADDRESS).div_ceil(8)]);
        envelope.store(CONTROL, &self.control[..control.min(MAX_CONTROL).div_ceil(8)]);
    }

    /// The header is valid until the message moves.
    pub fn header(&mut self, data: Span) -> &mut libc::msghdr {
        self.vector = libc::iovec { iov_base: data.pointer(), iov_len: data.length() };
        (self.header.msg_iov, self.header.msg_iovlen) = (&raw mut self.vector, 1);
        if self.header.msg_namelen > 0 {
            self.header.msg_name = self.address.as_mut_ptr().cast();
        }
        self.header.msg_control = self.control.as_mut_ptr().cast();
        &mut self.header
    }
}

/// Whether the first `length` bytes are whole control messages that only set fields of an IP header.
fn are_harmless(words: &[u64], length: usize) -> bool {
    use libc::{IP_PKTINFO, IP_TOS, IP_TTL, IPPROTO_IP, IPPROTO_IPV6, IPV6_HOPLIMIT, IPV6_PKTINFO, IPV6_TCLASS};
    const HEADER: usize = size_of::<libc::cmsghdr>();
    let mut start = 0;
    while start + HEADER <= length {
        let (size, name) = (words[start / 8] as usize, words[start / 8 + 1]);
        let is_listed = matches!(
            (name as i32, (name >> 32) as i32),
            (IPPROTO_IP, IP_PKTINFO | IP_TTL | IP_TOS) | (IPPROTO_IPV6, IPV6_PKTINFO | IPV6_HOPLIMIT | IPV6_TCLASS)
        );
        if !is_listed || !(HEADER..=length - start).contains(&size) {
            return false;
        }
        start += size.next_multiple_of(8);
    }
    start >= length
}
