use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use occlum_abi::ring::{Opcode, RECEIVE_BUFFERS, Reply, SUBMISSION_SIZE, SUBMISSIONS, Submission};
use occlum_abi::shared::{BUFFER_HEAP, SIZE};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::*;
use crate::confine::grants::Kind;

/// The broker, with this test in the enclave's place.
struct Rig {
    broker: Broker,
    shared: Shared,
    grants: Arc<Grants>,
}

impl Rig {
    /// One for each path that this host has.
    fn each() -> impl Iterator<Item = Self> {
        [None].into_iter().chain(Kernel::new().ok().map(Some)).map(|kernel| {
            let (shared, grants) = (Shared::new().unwrap(), Arc::<Grants>::default());
            Self { broker: Broker::new(shared, grants.clone(), kernel).unwrap(), shared, grants }
        })
    }

    /// The peer's end, and the enclave's number for its own.
    fn connect(&self) -> (TcpStream, u32) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (peer, self.grants.give(OwnedFd::from(listener.accept().unwrap().0), Kind::Socket) as u32)
    }

    fn submit(&self, submissions: impl IntoIterator<Item = (u64, Submission)>) {
        let memory = &self.broker.memory;
        for (token, submission) in submissions {
            let position = memory.word(memory.layout.submission_tail).fetch_add(1, SeqCst) % SUBMISSIONS;
            let entry = memory.layout.submissions + u64::from(position) * SUBMISSION_SIZE;
            for (address, word) in (entry..).step_by(8).zip(submission.encode(token)) {
                // SAFETY: the word lies in the submissions, which stay mapped.
                unsafe { AtomicU64::from_ptr(address as *mut u64) }.store(word, SeqCst);
            }
        }
        self.broker.submit(|| {}).unwrap();
    }

    fn is_ready(&self, seconds: i64) -> bool {
        let mut fds: Vec<_> = self.broker.fds().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        poll(&mut fds, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })).unwrap() > 0
    }

    fn reap(&self) -> Vec<Reply> {
        let memory = &self.broker.memory;
        let take = |_| memory.completion(memory.word(memory.layout.completion_head).fetch_add(1, SeqCst));
        (0..memory.unreaped()).map(take).collect()
    }
}

fn receive(fd: u32) -> Submission {
    Submission { length: 1, ..Submission::new(Opcode::Recv, fd) }
}

#[test]
fn a_receive_waits_and_what_nobody_waits_for_wakes_nobody() {
    for rig in Rig::each() {
        let (mut peer, fd) = rig.connect();
        rig.submit([(7, receive(fd))]);
        assert!(rig.reap().is_empty() && !rig.is_ready(0));
        peer.write_all(b"xy").unwrap();
        assert!(rig.is_ready(10));
        rig.broker.look();
        assert_eq!(rig.reap(), [Reply { token: 7, result: 1, buffer: Some(0) }]);

        rig.broker.look();
        assert!(!rig.is_ready(0));
        rig.submit([(8, receive(fd))]);
        assert_eq!(rig.reap(), [Reply { token: 8, result: 1, buffer: Some(0) }]);
    }
}

#[test]
fn no_buffer_is_lent_again_before_its_reply_is_taken() {
    for rig in Rig::each() {
        let (mut peer, fd) = rig.connect();
        peer.write_all(&[1; 1000]).unwrap();
        rig.submit([(0, receive(fd))]);
        while rig.broker.memory.unreaped() == 0 && rig.is_ready(10) {
            rig.broker.look();
        }
        let once = Submission { flags: Submission::ONCE, ..receive(fd) };
        rig.submit((1..=RECEIVE_BUFFERS.into()).map(|token| (token, once)));
        let (lent, refused): (Vec<_>, Vec<_>) = rig.reap().into_iter().partition(|reply| reply.buffer.is_some());
        assert!(lent.iter().map(|reply| reply.buffer.unwrap()).eq(0..RECEIVE_BUFFERS));
        assert_eq!(refused, [Reply { token: RECEIVE_BUFFERS.into(), result: -libc::ENOBUFS, buffer: None }]);
        rig.submit([(0, once)]);
        assert_eq!(rig.reap()[0].result, 1);
    }
}

#[test]
fn closing_ends_the_waits_and_a_late_cancellation_is_harmless() {
    for rig in Rig::each() {
        let (_peer, fd) = rig.connect();
        let cancel = Submission { offset: 1, ..Submission::new(Opcode::Cancel, fd) };
        rig.submit([(1, receive(fd)), (2, Submission::new(Opcode::Close, fd)), (3, cancel)]);
        let results: Vec<_> = rig.reap().iter().map(|reply| (reply.token, reply.result)).collect();
        assert_eq!(results, [(1, -libc::ECANCELED), (2, 0), (3, 0)]);
        assert!(rig.grants.get(fd.into()).is_err());
    }
}

#[test]
fn a_commit_waits_for_a_thread_and_stops_at_a_step_that_fails() {
    for (rig, flags) in Rig::each().zip([Submission::SYNC_BETWEEN, 0]) {
        let (file, (socket, _peer)) = (tempfile::NamedTempFile::new().unwrap(), UnixStream::pair().unwrap());
        let address = rig.shared.address() + BUFFER_HEAP;
        rig.shared.span(address, 8).unwrap().store(0, &[u64::from_le_bytes(*b"the root")]);
        let commit = |fd: OwnedFd| {
            let new = Submission::new(Opcode::Commit, rig.grants.give(fd, Kind::Disk) as u32);
            Submission { address, length: 8, offset: 1, flags, ..new }
        };
        rig.submit([(1, commit(file.reopen().unwrap().into())), (2, commit(socket.into()))]);
        assert!(rig.reap().is_empty());
        while rig.broker.make_next_sync() {}
        assert!(matches!(rig.reap()[..], [Reply { token: 1, result: 0, .. }, Reply { token: 2, result: ..0, .. }]));
        assert_eq!(std::fs::read(file.path()).unwrap(), b"\0the rootthe root");
    }
}

#[test]
fn the_kernel_refuses_an_operation_that_its_ring_was_not_made_for() {
    let Ok(ring) = attempt::new_ring() else { return eprintln!("this host has no usable io_uring") };
    let file = std::fs::File::open("/dev/null").unwrap();
    // SAFETY: the entry names no memory.
    assert!(unsafe { ring.push(uring::Entry::new(rustix::io_uring::IoringOp::Read, file.as_raw_fd(), 0)) });
    ring.enter(1);
    assert_eq!(ring.pop().unwrap().1.unwrap_err().raw_os_error(), Some(libc::EACCES));
}

#[test]
fn random_submissions_are_refused_or_stay_within_the_grants() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut any = || {
        let mut pick =
            |words: &[u64]| random.choice(words).copied().filter(|_| random.u8(..) > 8).unwrap_or(random.u64(..));
        let (opcode, fd) = (pick(&Vec::from_iter(0..16)), pick(&[0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 500]));
        let places = [0, 0, 0, 4, SIZE - BUFFER_HEAP - 8, SIZE - BUFFER_HEAP, 8u64.wrapping_neg()];
        let (length, flags) = (pick(&[0, 8, 9, 1 << 16, 1 << 17, u32::MAX.into()]), pick(&[0, 0, 1, 2, 0x40, 0x41]));
        let mut words = vec![opcode | fd << 32, pick(&places), pick(&places), length | flags << 32];
        words.extend([pick(&[0, 16, 129]), pick(&[0, 20, 24, 48, 257]), pick(&[1, 2, 2, 10])]);
        words.resize(4 + 18, 0);
        (0..3).for_each(|_| words.extend([pick(&[0, 20, 20, 24]), pick(&[2 << 32, 2 << 32, 1 << 32 | 1]), 0]));
        words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>()
    };
    let accepted = (0..200_000).filter(|_| fuzzing::check(&any())).count();
    assert!((5000..100_000).contains(&accepted), "{accepted}");
}
