//! The real rings of AF_XDP against a model of the host, which judges every access. A hostile host answers each load
//! afresh. An honest one follows the kernel's rules, in any order.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use occlum_abi::xdp::{FRAME_SIZE, RingLayout};
use occlum_ring::xsk::{Receiver, Ring, Sender};
use occlum_ring::{Memory, Violation};

use super::choices::{self, choose, pick, word};

/// The producer shares its word with something of the host's, and the consumer too.
const LAYOUT: RingLayout = RingLayout { address: 0, size: 0, producer: 4, consumer: 8, entries: 16 };
/// The first frame that is used. Those below and above belong to the other direction.
const FIRST: u32 = 1;
const SENT_LENGTH: u32 = 60;

/// The enclave gives frames through one ring, and has them back through another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Way {
    Out,
    Back,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Host {
    is_hostile: bool,
    receives: bool,
    length: u32,
    frames: u32,
    /// The two ends of each ring. A hostile host's are the last that it gave and that were possible.
    pub given: u32,
    taken: u32,
    returned: u32,
    reaped: u32,
    /// Entries that the enclave has read, and not yet moved its index past.
    read: u32,
    entries: BTreeMap<u64, u64>,
    /// The frames that the enclave has published and has not been given back.
    held: BTreeSet<u64>,
    /// What an honest host has taken, and what it has put into the ring.
    working: Vec<u64>,
    replies: VecDeque<u64>,
    /// The offset of a descriptor, between the enclave's two loads, and the packet of the last whole one.
    reading: Option<u64>,
    packet: Option<(u64, u64)>,
    has_cheated: bool,
}

thread_local! {
    static HOST: RefCell<Host> = RefCell::default();
}

/// An index from `first` to `count` after it, or one that is impossible.
fn any_index(first: u32, count: u32) -> u32 {
    let possible: Vec<u64> = (0..=count.into()).collect();
    first.wrapping_add(word(&possible, &[u64::from(count) + 1, 1 << 31, u32::MAX.into()]) as u32)
}

impl Host {
    fn entry_size(&self, way: Way) -> u64 {
        if self.receives == (way == Way::Back) { 16 } else { 8 }
    }

    fn place(&self, way: Way, index: u32) -> u64 {
        16 + u64::from(index % self.length) * self.entry_size(way)
    }

    fn load_index(&mut self, way: Way, offset: u64) -> u64 {
        let (index, limit, shift) = match (way, offset) {
            (Way::Out, 8) => (&mut self.taken, self.given, 0),
            (Way::Back, 0) => (&mut self.returned, self.reaped.wrapping_add(self.length), 32),
            _ => panic!("the enclave reads back nothing that it wrote"),
        };
        if self.is_hostile {
            let (before, span) = (*index, limit.wrapping_sub(*index));
            *index = any_index(before, span);
            self.has_cheated |= index.wrapping_sub(before) > span;
        }
        (u64::from(*index) | 0xBAD << 32).rotate_left(shift)
    }

    fn load_entry(&mut self, offset: u64) -> u64 {
        let index = self.reaped.wrapping_add(self.read);
        assert_ne!(index, self.returned, "only a posted entry is read");
        assert_eq!(offset, self.place(Way::Back, index) + self.reading.map_or(0, |_| 8), "each word is read once");
        let Some(start) = self.reading.take() else {
            let start = self.any_offset();
            if self.receives {
                self.reading = Some(start);
            } else {
                self.give_back(start, start.is_multiple_of(FRAME_SIZE));
            }
            return start;
        };
        let room = FRAME_SIZE - start % FRAME_SIZE;
        let length = if self.is_hostile { word(&[0, room], &[room + 1, 1 << 32, u64::MAX]) } else { room };
        self.give_back(start, length <= room);
        self.packet = Some((start, length));
        length
    }

    fn any_offset(&mut self) -> u64 {
        if !self.is_hostile {
            return self.replies.pop_front().expect("it was posted");
        }
        let within = if self.receives { FRAME_SIZE - 1 } else { 0 };
        let held: Vec<u64> = self.held.iter().map(|frame| frame + within).collect();
        let all = (0..=FIRST + self.frames).map(|number| u64::from(number) * FRAME_SIZE);
        word(&held, &all.chain([u64::from(FIRST) * FRAME_SIZE + 1, u64::MAX]).collect::<Vec<_>>())
    }

    fn give_back(&mut self, offset: u64, is_well_formed: bool) {
        self.read += 1;
        self.has_cheated |= !(is_well_formed && self.held.remove(&(offset / FRAME_SIZE * FRAME_SIZE)));
    }

    fn store(&mut self, offset: u64, value: u64) {
        let after_taken = (((offset - 16) / self.entry_size(Way::Out)) as u32).wrapping_sub(self.taken) % self.length;
        assert!(after_taken >= self.given.wrapping_sub(self.taken), "no entry is overwritten before it is taken");
        self.entries.insert(offset, value);
    }

    fn flip(&mut self, way: Way, offset: u64, bits: u64) {
        assert!(!self.has_cheated, "the enclave goes no further after an impossible value");
        match (way, offset, bits as u32, (bits >> 32) as u32) {
            (Way::Out, 0, 0, producer) => self.publish_until(self.given ^ producer),
            (Way::Back, 8, consumer, 0) => {
                assert_eq!(self.reaped ^ consumer, self.reaped.wrapping_add(std::mem::take(&mut self.read)));
                self.reaped ^= consumer;
            }
            _ => panic!("the enclave changed something of the host's"),
        }
    }

    fn publish_until(&mut self, producer: u32) {
        assert!(producer.wrapping_sub(self.taken) <= self.length, "the ring does not overflow");
        while self.given != producer {
            let place = self.place(Way::Out, self.given);
            let frame = self.entries[&place];
            assert!(frame.is_multiple_of(FRAME_SIZE) && (frame / FRAME_SIZE - u64::from(FIRST)) < self.frames.into());
            assert!(self.receives || self.entries[&(place + 8)] == SENT_LENGTH.into());
            assert!(self.held.insert(frame), "no frame is with the host twice");
            self.given = self.given.wrapping_add(1);
        }
    }

    /// What an honest host can do now: take a frame, or give back one of those that it has taken.
    fn moves(&self) -> usize {
        let has_room = self.returned.wrapping_sub(self.reaped) < self.length;
        usize::from(self.taken != self.given) + if has_room { self.working.len() } else { 0 }
    }

    fn make_a_move(&mut self) {
        let index = choose(self.moves());
        if self.taken != self.given && index + 1 == self.moves() {
            self.working.push(self.entries[&self.place(Way::Out, self.taken)]);
            self.taken = self.taken.wrapping_add(1);
        } else {
            self.replies.push_back(self.working.remove(index) + if self.receives { 256 } else { 0 });
            self.returned = self.returned.wrapping_add(1);
        }
    }
}

impl Way {
    fn access<T>(self, offset: u64, access: impl FnOnce(&mut Host) -> T) -> T {
        assert!(offset.is_multiple_of(8) && offset < self.size(), "an access is aligned, and inside its area");
        HOST.with_borrow_mut(access)
    }
}

impl Memory for Way {
    fn size(&self) -> u64 {
        HOST.with_borrow(|host| 16 + u64::from(host.length) * host.entry_size(*self))
    }

    fn load(&self, offset: u64) -> u64 {
        let is_entry = *self == Self::Back && offset >= 16;
        self.access(offset, |host| if is_entry { host.load_entry(offset) } else { host.load_index(*self, offset) })
    }

    fn store(&self, offset: u64, value: u64) {
        assert!(*self == Self::Out && offset >= 16, "the enclave stores only its own entries");
        self.access(offset, |host| host.store(offset, value));
    }

    fn flip(&self, offset: u64, bits: u64) {
        self.access(offset, |host| host.flip(*self, offset, bits));
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Enclave {
    Receiving(Receiver<Way>),
    Sending(Sender<Way>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct World {
    enclave: Enclave,
    pub host: Host,
}

impl World {
    /// The host is honest until the rings are set up.
    pub fn new(is_hostile: bool, receives: bool, length: u32, frames: u32, start: u32) -> Self {
        let [given, taken, returned, reaped] = [start; 4];
        HOST.set(Host { receives, length, frames, given, taken, returned, reaped, ..Host::default() });
        let [out, back] = [Way::Out, Way::Back].map(|way| Ring::new(&LAYOUT, way, length, start).expect("it fits"));
        let enclave = match receives {
            true => Receiver::new(out, back, FIRST..FIRST + frames).map(Enclave::Receiving),
            false => Sender::new(out, back, FIRST..FIRST + frames).map(Enclave::Sending),
        };
        Self { enclave: enclave.expect("the host is honest"), host: Host { is_hostile, ..HOST.take() } }
    }

    /// Takes any one step. Fails if the enclave stops.
    pub fn step(&mut self) -> Result<(), Violation> {
        if !self.host.is_hostile && self.host.moves() > 0 && pick(&[true, false]) {
            self.host.make_a_move();
            return Ok(());
        }
        HOST.set(std::mem::take(&mut self.host));
        let result = match &mut self.enclave {
            Enclave::Receiving(receiver) => receiver.receive(pick(&[64, 1]), check_packet).map(drop),
            Enclave::Sending(sender) => sender.send(SENT_LENGTH, check_frame).map(drop),
        };
        self.host = HOST.take();
        assert_eq!(result.is_err(), self.host.has_cheated, "the enclave stops if, and only if, the host cheats");
        assert!(result.is_err() || self.host.packet.is_none(), "no packet is skipped");
        result
    }

    /// With an honest host that gives no more back: the enclave goes on to lend it every frame.
    pub fn check_that_no_frame_is_lost(mut self) {
        let (frames, mut most) = (self.host.frames as usize, 0);
        for _ in 0..4 * frames {
            // The host only takes, and the enclave makes its first choice.
            while self.host.taken != self.host.given {
                choices::use_bytes(&[self.host.moves() as u8 - 1]);
                self.host.make_a_move();
            }
            choices::use_bytes(&[1; 1][..usize::from(self.host.moves() > 0)]);
            self.step().expect("the host is honest");
            most = most.max(self.host.held.len());
        }
        assert_eq!(most, frames);
    }
}

fn check_packet(bytes: std::ops::Range<u64>) {
    HOST.with_borrow_mut(|host| {
        assert!(!host.has_cheated, "the enclave reads only a frame that the host had, and only within it");
        assert_eq!(host.packet.take(), Some((bytes.start, bytes.end - bytes.start)));
    });
}

fn check_frame(offset: u64) {
    HOST.with_borrow(|host| assert!(!host.held.contains(&offset), "the enclave writes no frame that the host has"));
}

/// Plays out the choices in `bytes`, and returns how many frames the host was given.
pub fn play(bytes: &[u8]) -> u32 {
    choices::use_bytes(bytes);
    let (length, start) = (1 << choose(4), pick(&[0, u32::MAX - 5, (1 << 31) - 5]));
    let mut world = World::new(pick(&[true, false]), pick(&[true, false]), length, 1 + choose(8) as u32, start);
    while choices::has_bytes() && world.step().is_ok() {}
    let given = world.host.given.wrapping_sub(start);
    if !world.host.is_hostile {
        world.check_that_no_frame_is_lost();
    }
    given
}
