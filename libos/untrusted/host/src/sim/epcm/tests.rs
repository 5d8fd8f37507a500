//! The rules for dynamic pages, each against the state one step away in which the operation is allowed.

use std::sync::{Mutex, MutexGuard, OnceLock};

use occlum_abi::layout::ENCLAVE_SIZE;
use occlum_abi::sgx::secinfo::{MODIFIED, PENDING, RESTRICTED, TYPE_REGULAR, TYPE_TRIM};

use super::*;

const ADD: u64 = TYPE_REGULAR | PENDING | 3;

fn reserve(size: u64, has_dynamic_pages: bool) -> Epcm {
    Epcm::new(crate::backend::reserve_addresses(size).unwrap(), size, has_dynamic_pages).unwrap()
}

/// Reserving takes a quarter of the address space, so the tests share one enclave, and each uses its own `page`.
fn enclave(page: u64) -> (MutexGuard<'static, Epcm>, Range<u64>, u64) {
    static EPCM: OnceLock<Mutex<Epcm>> = OnceLock::new();
    let epcm = EPCM.get_or_init(|| Mutex::new(reserve(ENCLAVE_SIZE, true))).lock().unwrap();
    let address = epcm.base + page * PAGE;
    (epcm, page * PAGE..(page + 1) * PAGE, address)
}

/// What the real mapping allows at `address`.
fn mapping(address: u64) -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let holds = |line: &&str| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        (u64::from_str_radix(start, 16).unwrap()..u64::from_str_radix(end, 16).unwrap()).contains(&address)
    };
    maps.lines().find(holds).unwrap().split(' ').nth(1).unwrap()[..3].to_string()
}

#[test]
fn a_page_is_out_of_reach_until_accepted_and_is_accepted_once() {
    let (mut epcm, page, address) = enclave(10);
    assert_eq!(mapping(address), "---");
    assert_eq!(epcm.extend(1, address), Err(Refusal::PageFault(address)));
    assert!(epcm.restrict(page, Rights::READ).is_err());
    assert_eq!(epcm.accept(ADD & !2, address), Err(Refusal::Mismatch));
    assert_eq!(epcm.accept(ADD & !PENDING, address), Err(Refusal::GeneralProtection));
    assert_eq!(epcm.accept(ADD, address + 8), Err(Refusal::GeneralProtection));
    assert_eq!(epcm.accept(ADD, address + ENCLAVE_SIZE), Err(Refusal::GeneralProtection));
    assert_eq!(epcm.accept(ADD, address), Ok(()));
    assert_eq!(mapping(address), "rw-");
    assert_eq!(epcm.accept(ADD, address), Err(Refusal::Mismatch));
}

#[test]
fn only_the_driver_takes_rights_away_and_only_the_enclave_adds_them() {
    let (mut epcm, page, address) = enclave(20);
    epcm.accept(ADD, address).unwrap();
    assert_eq!(epcm.accept(TYPE_REGULAR | RESTRICTED | 1, address), Err(Refusal::Mismatch));
    epcm.extend(1, address).unwrap();
    assert_eq!(mapping(address), "rw-");
    assert!(epcm.restrict(page.clone(), Rights::WRITE).is_err());
    epcm.restrict(page.clone(), Rights::READ).unwrap();
    assert_eq!(epcm.accept(TYPE_REGULAR | RESTRICTED | 1, address), Ok(()));
    epcm.restrict(page.clone(), Rights::ALL).unwrap();
    epcm.protect(page, Rights::ALL).unwrap();
    assert_eq!(mapping(address), "r--");
    epcm.extend(3, address).unwrap();
    assert_eq!(mapping(address), "rw-");
}

#[test]
fn the_hosts_page_tables_are_a_second_limit() {
    let (mut epcm, page, address) = enclave(30);
    epcm.accept(ADD, address).unwrap();
    epcm.protect(page.clone(), Rights::NONE).unwrap();
    assert_eq!(mapping(address), "---");
    assert_eq!(epcm.extend(3, address), Err(Refusal::PageFault(address)));
    epcm.protect(page, Rights::ALL).unwrap();
    assert_eq!(mapping(address), "rw-");
}

#[test]
fn a_page_is_removed_only_after_its_trimming_is_accepted_and_comes_back_as_zeros() {
    let (mut epcm, page, address) = enclave(40);
    let contents = vec![7; 64].into();
    epcm.add(&Pages {
        offset: page.start,
        size: PAGE,
        contents,
        kind: PageKind::Regular(Rights::READ),
        measured: true,
    })
    .unwrap();
    assert_eq!(epcm.read(address), Ok([7; 64]));
    assert!(epcm.remove(page.clone()).is_err());
    epcm.trim(page.clone()).unwrap();
    assert_eq!(mapping(address), "---");
    assert!(epcm.remove(page.clone()).is_err());
    epcm.accept(TYPE_TRIM | MODIFIED, address).unwrap();
    assert_eq!(epcm.accept(ADD, address), Err(Refusal::Mismatch));
    epcm.remove(page).unwrap();
    epcm.accept(ADD, address).unwrap();
    assert_eq!(epcm.read(address), Ok([0; 64]));
}

#[test]
fn a_copy_fills_only_a_pending_page_from_a_readable_one() {
    let (mut epcm, page, source) = enclave(50);
    let target = source + PAGE;
    assert_eq!(epcm.accept_copy(TYPE_REGULAR | 5, target, source), Err(Refusal::PageFault(source)));
    let contents = vec![0xCC; 64].into();
    epcm.add(&Pages {
        offset: page.start,
        size: PAGE,
        contents,
        kind: PageKind::Regular(Rights::READ),
        measured: true,
    })
    .unwrap();
    assert_eq!(epcm.accept_copy(TYPE_REGULAR | 2, target, source), Err(Refusal::GeneralProtection));
    assert_eq!(epcm.accept_copy(TYPE_REGULAR | 5, target, source), Ok(()));
    assert_eq!((mapping(target).as_str(), epcm.read(target)), ("r-x", Ok([0xCC; 64])));
    assert_eq!(epcm.accept_copy(TYPE_REGULAR | 5, target, source), Err(Refusal::Mismatch));
}

#[test]
fn without_dynamic_pages_none_is_added_or_changed() {
    let mut epcm = reserve(1 << 20, false);
    let (page, address) = (0..PAGE, epcm.base);
    let kind = PageKind::Regular(Rights::READ_WRITE);
    epcm.add(&Pages { offset: 0, size: PAGE, contents: Vec::new().into(), kind, measured: false }).unwrap();

    assert_eq!(epcm.accept(ADD, address + PAGE), Err(Refusal::GeneralProtection));
    assert_eq!(epcm.accept_copy(TYPE_REGULAR | 5, address + PAGE, address), Err(Refusal::GeneralProtection));
    assert_eq!(epcm.extend(4, address), Err(Refusal::GeneralProtection));
    assert!(epcm.restrict(page.clone(), Rights::READ).is_err() && epcm.trim(page.clone()).is_err());
    assert!(epcm.protect(page.clone(), Rights::ALL).is_err());
    assert_eq!((mapping(address), mapping(address + PAGE)), ("rw-".into(), "---".into()));

    epcm.protect(0..2 * PAGE, Rights::READ).unwrap();
    assert_eq!((mapping(address), mapping(address + PAGE)), ("r--".into(), "---".into()));
}

#[test]
fn more_runs_than_linux_has_mappings_are_evicted_and_come_back() {
    let (mut epcm, _, first) = enclave(occlum_abi::layout::WINDOWS / PAGE);
    let addresses = || (0..40_000).map(|index| first + 2 * index * PAGE);
    for address in addresses() {
        epcm.accept(ADD, address).unwrap();
        // SAFETY: the page has just been mapped.
        unsafe { (address as *mut u64).write(address) };
    }
    for address in addresses() {
        assert!(epcm.restore(address, Rights::WRITE));
        // SAFETY: as above.
        assert_eq!(unsafe { (address as *const u64).read() }, address);
    }
    assert!(!epcm.restore(first, Rights::EXECUTE) && !epcm.restore(first + PAGE, Rights::READ));
}
