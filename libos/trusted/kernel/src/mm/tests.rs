use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;

use super::*;
use crate::account::Account;
use crate::loader::{Opened, fake};
use crate::testing::on_strand;

const START: u64 = 0x2_0000;
const CODE: u64 = START + fake::CODE;
const DATA: u64 = START + fake::DATA;
const SECRET: u8 = 0x5E;
const RW: Rights = Rights::READ_WRITE;

/// Its data is one page of sevens, and one of zeros.
fn program() -> Opened {
    fake::object(START, 7).0
}

struct Sip {
    space: Arc<AddressSpace>,
    account: Arc<Account>,
}

impl Sip {
    fn of(program: &Opened) -> Self {
        let account = Account::new(0);
        Self { space: AddressSpace::load(program.clone(), None, 1 << 20, &account).unwrap().0, account }
    }

    fn load(&self, object: &Opened, is_public: bool) -> u64 {
        let limits = Limits { total: u64::MAX, data: u64::MAX, locked: 0, account: &self.account };
        self.space.map_object(object, is_public, &limits).unwrap()
    }

    /// As a guard would find it, in whatever is loaded.
    fn finds_label(&self, address: u64) -> bool {
        self.space.domain().label(address).is_ok_and(|label| label.is_some())
    }

    fn fork(&self) -> Self {
        Self { space: self.space.fork(&self.account, false).unwrap().0, account: self.account.clone() }
    }

    fn try_map(&self, address: Address, pages: u64, kind: Kind) -> Result<Range<u64>> {
        let limits = Limits { total: u64::MAX, data: u64::MAX, locked: 0, account: &self.account };
        self.space.map(address, pages * PAGE, Region::new(RW, kind), &limits).map(|start| start..start + pages * PAGE)
    }

    fn map_filled(&self, pages: u64, byte: u8) -> Range<u64> {
        let range = self.try_map(Address::Hint(0), pages, Kind::Anonymous).unwrap();
        self.space.write(range.start, &vec![byte; (pages * PAGE) as usize]).unwrap();
        range
    }

    fn byte_at(&self, address: u64) -> core::result::Result<u8, Cause> {
        let mut byte = [0];
        self.space.read(address, &mut byte).map(|()| byte[0]).map_err(|fault| fault.cause)
    }
}

#[derive(Default)]
struct TestFile {
    bytes: SpinLock<Vec<u8>>,
    is_full: AtomicBool,
    object: MemoryObject,
}

impl TestFile {
    fn new() -> Arc<Self> {
        Arc::new(Self { bytes: SpinLock::new(vec![1; PAGE as usize]), ..Self::default() })
    }

    fn shared(self: &Arc<Self>) -> Kind {
        Kind::File(View::new(self.clone(), 0, true, true))
    }
}

impl Backing for TestFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        crate::arg::Source::take(&mut self.bytes.lock().get(offset as usize..).unwrap_or_default(), bytes)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        if self.is_full.load(Relaxed) {
            return Err(ENOSPC.because("the test says so"));
        }
        self.bytes.lock()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn reserve(&self, _offset: u64) -> Result<()> {
        Ok(())
    }

    fn await_changes(&self) {}

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn without_description(self: Arc<Self>) -> Arc<dyn Backing> {
        self
    }

    fn object(&self) -> &MemoryObject {
        &self.object
    }

    fn path(&self) -> Vec<u8> {
        Vec::new()
    }
}

#[test]
fn a_copy_reaches_only_what_is_mapped_with_the_rights() {
    on_strand(|| {
        let sip = Sip::of(&program());
        assert_eq!([DATA, DATA + PAGE, 0].map(|at| sip.byte_at(at)), [Ok(7), Ok(0), Err(Cause::Unmapped)]);
        assert_eq!(sip.space.write(CODE, &[0]).unwrap_err().cause, Cause::Forbidden);
        assert_eq!(sip.try_map(Address::Replacing(CODE), 1, Kind::Anonymous).unwrap_err().errno, EPERM);

        let range = sip.map_filled(3, 9);
        sip.space.protect(range.start..range.start + PAGE, Rights::NONE, &sip.account).unwrap();
        sip.space.unmap(range.end - PAGE..range.end, true, &sip.account).unwrap();
        let found = [0, 1, 2].map(|page| sip.byte_at(range.start + page * PAGE));
        assert_eq!(found, [Err(Cause::Forbidden), Ok(9), Err(Cause::Unmapped)]);
    });
}

#[test]
fn a_forked_child_has_a_copy_that_heeds_the_advice() {
    on_strand(|| {
        let parent = Sip::of(&program());
        let [copied, wiped, left_out] = [1, 2, 3].map(|byte| parent.map_filled(1, byte));
        parent.space.advise(wiped.clone(), Advice::WipeOnFork, &parent.account).unwrap();
        parent.space.advise(left_out.clone(), Advice::DontFork, &parent.account).unwrap();
        let child = parent.fork();
        parent.space.write(copied.start, &[4]).unwrap();
        assert_eq!(
            [copied, wiped, left_out].map(|range| child.byte_at(range.start)),
            [Ok(1), Ok(0), Err(Cause::Unmapped)]
        );
    });
}

#[test]
fn a_warm_domain_holds_nothing_of_its_last_sip() {
    on_strand(|| {
        let (program, mut random) = (program(), fastrand::Rng::with_seed(1));
        let clean = Sip::of(&program);
        for round in 0..100 {
            let last = Sip::of(&program);
            last.space.write(DATA, &[SECRET; 2 * PAGE as usize]).unwrap();
            let ranges: Vec<_> = (0..8).map(|_| last.map_filled(random.u64(1..100), SECRET)).collect();
            for range in ranges.iter().cloned() {
                let changed = match random.u32(..6) {
                    0 => last.space.protect(range, Rights::NONE, &last.account),
                    1 => last.space.protect(range, Rights::READ, &last.account),
                    2 => last.space.unmap(range, random.bool(), &last.account),
                    3 => last.space.advise(range, Advice::DontNeed, &last.account),
                    4 => (last.space.protect(range.clone(), Rights::READ, &last.account))
                        .and_then(|()| last.space.unmap(range, true, &last.account)),
                    _ => Ok(()),
                };
                changed.unwrap();
            }
            let window = core::ptr::from_ref(last.space.domain());
            drop(last);

            let next = if round % 2 == 0 { Sip::of(&program) } else { clean.fork() };
            assert_eq!(core::ptr::from_ref(next.space.domain()), window, "the domain was not used again");
            assert_eq!([DATA, DATA + PAGE].map(|at| next.byte_at(at)), [Ok(7), Ok(0)]);
            // A SIP's own loads reach the pages that nothing has mapped yet, and so does this.
            for address in ranges.into_iter().flat_map(|range| range.step_by(PAGE as usize)) {
                assert_ne!(next.byte_at(address), Ok(SECRET));
            }
        }
    });
}

#[test]
fn a_public_object_has_one_place_and_one_copy_of_its_code() {
    on_strand(|| {
        let (program, [one, other]) = (program(), [1, 2].map(|byte| fake::object(0, byte).0));
        let [first, second] = [(); 2].map(|()| Sip::of(&program));
        let bias = first.load(&one, true);
        assert!(first.space.label(bias + fake::CODE).is_some());
        assert_ne!(second.load(&other, true), bias);
        assert!(second.load(&one, true) == bias && second.finds_label(bias + fake::CODE));

        first.space.write(bias + fake::DATA, &[9]).unwrap();
        assert_eq!([&first, &second].map(|sip| sip.byte_at(bias + fake::DATA)), [Ok(9), Ok(1)]);
        assert_eq!((first.load(&one, true), first.byte_at(bias + fake::DATA)), (bias, Ok(1)));
    });
}

#[test]
fn a_private_object_reaches_no_sibling_no_earlier_child_and_no_later_sip() {
    on_strand(|| {
        let (program, [one, other]) = (program(), [SECRET; 2].map(|byte| fake::object(0, byte).0));
        let [owner, sibling] = [(); 2].map(|()| Sip::of(&program));
        let first = owner.load(&one, false);
        let child = owner.fork();
        let second = owner.load(&other, false);
        for bias in [first, second] {
            assert!(owner.space.label(bias + fake::CODE).is_some() && !sibling.finds_label(bias + fake::CODE));
            assert_eq!(owner.byte_at(bias + fake::FILLING), Ok(SECRET));
        }
        assert!(child.space.label(first + fake::CODE).is_some() && !child.finds_label(second + fake::CODE));

        let window = core::ptr::from_ref(owner.space.domain());
        drop(owner);
        let next = Sip::of(&program);
        assert_eq!(core::ptr::from_ref(next.space.domain()), window, "the domain was not used again");
        assert!(!next.finds_label(first + fake::CODE) && next.byte_at(first + fake::FILLING).is_err());
        assert_eq!(next.load(&fake::object(0, 3).0, true), first);
        assert_eq!(next.byte_at(first + fake::FILLING), Ok(3));
    });
}

#[test]
fn a_chunk_that_changes_after_loading_is_never_seen() {
    on_strand(|| {
        let (sip, (object, file)) = (Sip::of(&program()), fake::object(0, 1));
        let bias = sip.load(&object, true);
        let places = [fake::FILLING, fake::CODE + 100, fake::DATA];
        places.iter().for_each(|&place| file.bytes.lock()[place as usize] = 2);
        assert_eq!(places.map(|place| sip.byte_at(bias + place)), [Err(Cause::NoData); 3]);
        assert!(sip.space.label(bias + fake::CODE).is_none());
    });
}

#[test]
fn pages_of_zeros_are_given_back_and_no_others() {
    on_strand(|| {
        let sip = Sip::of(&program());
        let (zeros, ones) = (sip.map_filled(64, 0), sip.map_filled(64, 1));
        while sip.space.give_back_some() {}
        assert_eq!([sip.space.residency(zeros.clone()), sip.space.residency(ones.clone())], [[0; 64], [1; 64]]);
        assert_eq!([zeros, ones].map(|range| sip.byte_at(range.start)), [Ok(0), Ok(1)]);
    });
}

#[test]
fn a_file_and_its_shared_mapping_see_each_others_changes() {
    on_strand(|| {
        let (sip, file) = (Sip::of(&program()), TestFile::new());
        let range = sip.try_map(Address::Hint(0), 2, file.shared()).unwrap();
        assert_eq!(sip.byte_at(range.start + PAGE), Err(Cause::NoData));
        sip.space.write(range.start, &[2]).unwrap();
        file.object.write(1, &[3], || file.write_at(1, &[3]).and(Ok(1))).unwrap();
        assert_eq!(sip.byte_at(range.start + 1), Ok(3));
        file.object.before_read(0..PAGE).unwrap();
        assert_eq!(file.bytes.lock()[..3], [2, 3, 1]);

        let other = Sip::of(&program());
        sip.space.write(range.start + 2, &[4]).unwrap();
        let second = other.try_map(Address::Hint(0), 2, file.shared()).unwrap();
        other.space.write(second.start + 3, &[5]).unwrap();
        file.object.write(4, &[6], || file.write_at(4, &[6]).and(Ok(1))).unwrap();
        assert_eq!([2, 3, 4].map(|at| sip.byte_at(range.start + at)), [Ok(4), Ok(5), Ok(6)]);
        assert_eq!(other.byte_at(second.start + PAGE), Err(Cause::NoData));
        drop((sip, other));
        assert_eq!(file.bytes.lock()[..6], [2, 3, 4, 5, 6, 1]);
    });
}

#[test]
fn shared_memory_goes_to_a_child_and_not_to_the_next_sip_of_its_window() {
    on_strand(|| {
        let program = program();
        let parent = Sip::of(&program);
        let range = parent.try_map(Address::Hint(0), 1000, Kind::SharedAnonymous(View::anonymous())).unwrap();
        let last = range.end - 1;
        parent.space.write(last, &[SECRET]).unwrap();
        let child = parent.fork();
        child.space.write(range.start, &vec![1; 999 * PAGE as usize]).unwrap();
        assert_eq!([parent.byte_at(last - PAGE), child.byte_at(last)], [Ok(1), Ok(SECRET)]);
        child.space.protect(range.clone(), Rights::READ, &child.account).unwrap();
        assert_eq!(child.space.write(last, &[0]).unwrap_err().cause, Cause::Forbidden);
        drop(child);
        assert_eq!(Sip::of(&program).byte_at(last), Err(Cause::Unmapped));
    });
}

#[test]
fn a_failed_write_back_sticks_until_one_sync_has_reported_it() {
    on_strand(|| {
        let (sip, file) = (Sip::of(&program()), TestFile::new());
        let range = sip.try_map(Address::Hint(0), 1, file.shared()).unwrap();
        file.is_full.store(true, Relaxed);
        sip.space.write(range.start, &[2]).unwrap();
        sip.space.unmap(range, true, &sip.account).unwrap();
        assert_eq!([(); 2].map(|()| file.object.before_sync().map_err(|error| error.errno)), [Err(ENOSPC), Ok(())]);
    });
}

#[test]
fn a_page_that_the_host_refuses_fails_only_the_access_that_needs_it_even_if_it_was_promised() {
    on_strand(|| {
        for refused in (500..520).map(|index| index * PAGE) {
            let sip = Sip::of(&program());
            let range = sip.try_map(Address::Hint(0), 700, Kind::Anonymous).unwrap();
            let refused = range.start + refused;
            occlum_platform::fake::refuse_page(refused);
            let touch = |page| sip.space.prefault(page..page + PAGE, RW).map(|()| sip.space.write(page, &[9]).unwrap());
            assert!((range.start..refused).step_by(PAGE as usize).all(|page| touch(page).is_ok()));
            // Mapping it again zeroes what exists.
            sip.try_map(Address::Replacing(refused), 2, Kind::Anonymous).unwrap();
            assert_eq!(touch(refused).unwrap_err().errno, ENOMEM);
            touch(refused + PAGE).unwrap();
            occlum_platform::fake::refuse_page(0);
            let child = sip.fork();
            assert_eq!([refused - PAGE, refused, refused + PAGE].map(|at| child.byte_at(at)), [Ok(9), Ok(0), Ok(9)]);
        }
    });
}
