//! What must hold for any submission at all: if it is accepted, it names only what the enclave has been given.

use std::fs::File;
use std::sync::LazyLock;

use occlum_abi::ring::{Opcode, RECEIVE_SIZE, Submission, envelope};
use occlum_abi::shared;

use super::operation::Operation;
use crate::confine::grants::{Grants, Kind};
use crate::shared::{Shared, Span};

const KINDS: [Kind; 8] = {
    use Kind::*;
    [Socket, ReadOnlyDisk, Disk, Pipe, StreamSocket, File, Device, Polled]
};
/// A submission's words, and an envelope.
pub const INPUT_SIZE: usize = 32 + envelope::SIZE;

/// A descriptor of each kind. Nothing is done with them.
static WORLD: LazyLock<(Shared, Grants, [u64; 8])> = LazyLock::new(|| {
    let grants = Grants::default();
    let fds = KINDS.map(|kind| grants.give(File::open("/dev/null").expect("it exists").into(), kind));
    (Shared::new().expect("there are addresses"), grants, fds)
});

/// Returns whether the submission was accepted. Descriptors and addresses count from the real ones, so that a fuzzer
/// finds them.
pub fn check(bytes: &[u8]) -> bool {
    let (memory, grants, fds) = &*WORLD;
    let mut words = [0; INPUT_SIZE / 8];
    words.iter_mut().zip(bytes.as_chunks().0).for_each(|(word, bytes)| *word = u64::from_le_bytes(*bytes));
    let [first, offset, address, sizes, contents @ ..] = words;
    let Some(given) = Submission::decode([first, offset, address, sizes, 0]) else { return false };
    let buffers = memory.address() + shared::BUFFER_HEAP..memory.address() + shared::SIZE;
    memory.span(buffers.start, envelope::SIZE as u64).expect("it is a buffer").store(0, &contents);
    let fd = fds.get(given.fd as usize).map_or(given.fd - 8.min(given.fd), |&fd| fd as u32);
    let [offset, address] = [offset, address].map(|it| buffers.start.wrapping_add(it));
    let Ok(mut operation) = Operation::check(0, Submission { fd, offset, address, ..given }, grants, memory) else {
        return false;
    };

    let kind = KINDS[fds.iter().position(|&granted| granted == fd.into()).expect("the descriptor was granted")];
    let is_inside = |span: Span| {
        let start = u128::from(span.pointer() as u64);
        span == Span::default() || start >= buffers.start.into() && start + span.length() as u128 <= buffers.end.into()
    };
    assert!(operation.grant.raw() as u32 == fd && is_inside(operation.data) && is_inside(operation.envelope));
    match operation.opcode {
        Opcode::Write => assert!([Kind::Disk, Kind::Pipe, Kind::Device].contains(&kind)),
        Opcode::Sync | Opcode::Commit | Opcode::WriteBack => assert_eq!(kind, Kind::Disk),
        Opcode::Close | Opcode::Accept | Opcode::SendMsg | Opcode::Shutdown => assert_eq!(kind, Kind::Socket),
        Opcode::Recv | Opcode::RecvMsg => assert!(operation.length <= RECEIVE_SIZE && operation.data.length() == 0),
        _ => {}
    }
    if let Some(message) = &mut operation.message {
        let header = message.header(operation.data);
        assert!(header.msg_namelen as usize <= envelope::MAX_ADDRESS && header.msg_controllen <= envelope::MAX_CONTROL);
        // SAFETY: the header is valid, and the C library's walk stays within its control messages.
        unsafe {
            let mut next = libc::CMSG_FIRSTHDR(header);
            while let Some(control) = next.as_ref() {
                assert!([libc::IPPROTO_IP, libc::IPPROTO_IPV6].contains(&control.cmsg_level));
                next = libc::CMSG_NXTHDR(header, next);
            }
        }
    }
    true
}
