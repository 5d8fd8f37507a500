//! `mmap` and `mprotect` on the device.

use libc::{EACCES, ENOMEM, EPERM, MAP_FIXED, MAP_PRIVATE, MAP_SHARED};

use super::*;
use crate::stand_in::machine::XEON_E_2276G;
use crate::stand_in::mappings::MAX_MAPPINGS;

const UNUSED: u64 = SIZE / 2;

fn map(device: &StandIn, page: u64, rights: Rights, flags: c_int) -> Option<c_int> {
    // SAFETY: a stand-in whose simulator has not started maps nothing.
    errno(unsafe { device.mmap(page..page + PAGE, rights, flags | MAP_FIXED) })
}

fn protect(device: &StandIn, page: u64, rights: Rights) -> Option<c_int> {
    // SAFETY: as in `map`.
    errno(unsafe { device.mprotect(page..page + PAGE, rights) })
}

fn rights_at(device: &StandIn, address: u64) -> Rights {
    let state = device.state();
    state.mappings.rights_at(address, state.enclave.as_ref().unwrap())
}

#[test]
fn a_page_is_mapped_shared_and_with_no_more_rights_than_it_was_added_with() {
    let (device, _, base) = start(OBLIGING, &blueprint(&[]));
    let tcs = base + layout::cpu(0);
    for (page, most) in [(base, Rights::READ_EXECUTE), (tcs, Rights::READ_WRITE), (tcs + PAGE, Rights::READ_WRITE)] {
        assert_eq!(rights_at(device, page), most);
        assert_eq!([map(device, page, Rights::ALL, MAP_SHARED), protect(device, page, Rights::ALL)], [Some(EACCES); 2]);
        assert_eq!([map(device, page, most, MAP_SHARED), protect(device, page, most)], [None; 2]);
        assert_eq!(map(device, page, most, MAP_PRIVATE), Some(EINVAL));
    }
    assert_eq!(map(device, base + SIZE - PAGE, Rights::ALL, MAP_SHARED), None);
    assert_eq!(map(device, base + SIZE, Rights::ALL, MAP_SHARED), Some(EACCES));
}

#[test]
fn a_mapping_that_was_made_early_with_too_many_rights_gets_no_page() {
    let (built, _, base) = start(OBLIGING, &blueprint(&[]));
    for (rights, granted) in [(Rights::ALL, Rights::NONE), (Rights::READ, Rights::READ)] {
        let mut early = Mappings::default();
        early.map(&(base..base + PAGE), rights, None).unwrap();
        assert_eq!(early.rights_at(base, built.state().enclave.as_ref().unwrap()), granted);
    }
}

#[test]
fn nothing_on_a_noexec_mount_is_executable() {
    let device = StandIn::open(Machine { is_noexec: true, ..OBLIGING }, CPU);
    assert_eq!(
        [Rights::READ, Rights::READ_EXECUTE].map(|rights| map(device, SIZE, rights, MAP_SHARED)),
        [None, Some(EPERM)]
    );
}

#[test]
fn mappings_never_merge_and_the_back_end_does_not_run_out_of_them() {
    let scattered = || (0..MAX_MAPPINGS as u64 / 2 + 1).map(|index| UNUSED + 2 * index * PAGE);
    let (device, _, base) = start(OBLIGING, &blueprint(&[]));
    let mut toggles = scattered().flat_map(|page| [Rights::NONE, Rights::ALL].map(|rights| (base + page, rights)));
    assert_eq!(toggles.find_map(|(page, rights)| protect(device, page, rights)), Some(ENOMEM));

    let (device, hardware, base) = start(OBLIGING, &blueprint(&[]));
    hardware.protect(PAGE..2 * PAGE, Rights::NONE).unwrap();
    for page in scattered() {
        hardware.protect(page..page + PAGE, Rights::NONE).unwrap();
        hardware.protect(page..page + PAGE, Rights::ALL).unwrap();
    }
    assert_eq!(
        [0, PAGE, UNUSED].map(|page| rights_at(device, base + page)),
        [Rights::READ_EXECUTE, Rights::NONE, Rights::ALL]
    );
}

#[test]
fn without_dynamic_pages_the_back_end_leaves_the_gaps_out_of_reach() {
    let mut blueprint = Blueprint { miscselect: Miscselect::empty(), dynamic_pages: false, ..blueprint(&[]) };
    blueprint.attributes.xfrm = 0x1F;
    let mut machine = OBLIGING;
    machine.survey.cpu = XEON_E_2276G;
    let (device, hardware, base) = start(machine, &blueprint);
    hardware.protect(0..2 * PAGE, Rights::ALL).unwrap();
    assert_eq!([0, PAGE].map(|page| rights_at(device, base + page)), [Rights::READ_EXECUTE, Rights::NONE]);
    assert!(hardware.protect(SIZE..SIZE + PAGE, Rights::NONE).is_err());
}

#[test]
fn the_back_end_stops_splitting_before_linux_would_and_can_still_join() {
    let (_, hardware, _) = start(OBLIGING, &blueprint(&[]));
    let pages = |index: u64| UNUSED + 4 * index * PAGE..UNUSED + (4 * index + 3) * PAGE;
    let refused = (0..).find(|&index| hardware.protect(pages(index), Rights::NONE).is_err()).unwrap();
    assert!((1000..=MAX_MAPPINGS as u64 / 4 + 1).contains(&refused));
    assert_eq!(errno(hardware.protect(UNUSED + PAGE..UNUSED + 2 * PAGE, Rights::ALL)), Some(ENOMEM));
    hardware.protect(pages(0), Rights::ALL).unwrap();
    hardware.protect(pages(refused), Rights::NONE).unwrap();
}

#[test]
fn the_survey_refuses_a_size_at_the_limit_as_ecreate_does() {
    let survey = OBLIGING.survey;
    assert_eq!([1, 0].map(|less| survey.check_size(1 << (survey.cpu.max_size_log2 - less)).is_ok()), [true, false]);
}
