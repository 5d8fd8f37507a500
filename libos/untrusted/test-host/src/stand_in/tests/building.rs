//! `CREATE`, `ADD_PAGES` and `INIT`.

use libc::{EACCES, EINTR, EIO, ENODEV, EPERM};
use occlum_abi::sgx::secinfo::{PENDING, TYPE_REGULAR, TYPE_TCS, TYPE_TRIM};
use occlum_host::sgx::uapi::PAGE_MEASURE;
use occlum_host::sgx::{knows_dynamic_pages, request};
use sgx_isa::Secs;

use super::*;
use crate::stand_in::machine::XEON_E_2276G;

#[repr(C, align(4096))]
struct Source([u8; 2 * PAGE as usize]);

/// The arguments that build an enclave of two pages, each of which a test can spoil.
struct Recipe {
    machine: Machine,
    secs: Secs,
    source: Box<Source>,
    secinfo: [u64; 8],
    add: AddPages,
    body: Sigstruct,
    after_signing: fn(&mut Sigstruct),
}

impl Recipe {
    fn new() -> Self {
        let source = Box::new(Source([7; _]));
        let mut blueprint = blueprint(&[]);
        blueprint.pages = vec![pages(PAGE, 2, &source.0, PageKind::Regular(Rights::READ))];
        let (miscselect, attributes) = (blueprint.miscselect, blueprint.attributes);
        let secs = Secs { size: SIZE, baseaddr: SIZE, ssaframesize: 1, miscselect, attributes, ..Secs::default() };
        let address = source.0.as_ptr() as u64;
        let add =
            AddPages { source: address, offset: PAGE, length: 2 * PAGE, flags: PAGE_MEASURE, ..Default::default() };
        let secinfo = [TYPE_REGULAR | 1, 0, 0, 0, 0, 0, 0, 0];
        Self { machine: OBLIGING, secs, source, secinfo, add, body: unsigned(&blueprint), after_signing: |_| {} }
    }

    fn create(&self, device: &StandIn) -> Option<c_int> {
        errno(request(device, &mut Create { secs: &raw const self.secs as u64 }))
    }

    fn add(&self, device: &StandIn) -> (Option<c_int>, u64) {
        let mut add = AddPages { secinfo: self.secinfo.as_ptr() as u64, ..self.add };
        (errno(request(device, &mut add)), add.count)
    }

    fn initialise(&self, device: &StandIn) -> Option<c_int> {
        let mut signature = KEY.sign(self.body.clone());
        (self.after_signing)(&mut signature);
        errno(request(device, &mut Init { sigstruct: &raw const signature as u64 }))
    }

    /// The first step that fails, and how.
    fn build(&self) -> Option<(&'static str, c_int)> {
        let device = StandIn::open(self.machine, CPU);
        let created = self.create(device).map(|errno| ("create", errno));
        created
            .or_else(|| self.add(device).0.map(|errno| ("add", errno)))
            .or_else(|| self.initialise(device).map(|errno| ("init", errno)))
    }
}

type Mistake = (&'static str, fn(&mut Recipe));

fn assert_refused(step: &str, errno: c_int, mistakes: &[Mistake]) {
    assert_eq!(Recipe::new().build(), None);
    for (name, spoil) in mistakes {
        let mut recipe = Recipe::new();
        spoil(&mut recipe);
        assert_eq!(recipe.build(), Some((step, errno)), "{name}");
    }
}

#[test]
fn the_cpu_refuses_a_bad_secs() {
    let mistakes: [Mistake; _] = [
        ("a size that is no power of two", |it| (it.secs.size, it.secs.baseaddr) = (3 * SIZE, 3 * SIZE)),
        ("a size of one page", |it| it.secs.size = PAGE),
        ("a size at the CPU's limit", |it| it.machine.survey.cpu.max_size_log2 = SIZE.ilog2()),
        ("a base that is no multiple of the size", |it| it.secs.baseaddr += SIZE / 2),
        ("a base that is not canonical", |it| it.secs.baseaddr = 1 << 60),
        ("no SSE", |it| it.secs.attributes.xfrm = 1),
        ("MPX on a CPU without it", |it| it.secs.attributes.xfrm = 0x1F),
        ("half of MPX", |it| (it.machine.survey.cpu.xfrm, it.secs.attributes.xfrm) = (0x1F, 0xF)),
        ("EXINFO on a CPU without it", |it| it.machine.survey.cpu = XEON_E_2276G),
        ("no room in an SSA frame", |it| it.secs.ssaframesize = 0),
        ("initialised already", |it| it.secs.attributes.flags |= AttributesFlags::INIT),
        ("a reserved byte", |it| it.secs.padding[9] = 1),
    ];
    assert_refused("create", EIO, &mistakes);
}

#[test]
fn the_driver_refuses_bad_pages() {
    let mistakes: [Mistake; _] = [
        ("an unaligned source", |it| it.add.source += 8),
        ("an unaligned offset", |it| it.add.offset += 8),
        ("part of a page", |it| it.add.length -= 8),
        ("no pages", |it| it.add.length = 0),
        ("a page past the end", |it| it.add.offset = SIZE - PAGE),
        ("a range that wraps", |it| it.add.offset = PAGE.wrapping_neg()),
        ("writing without reading", |it| it.secinfo[0] = TYPE_REGULAR | 2),
        ("a TCS with rights", |it| it.secinfo[0] = TYPE_TCS | 3),
        ("a trimmed page", |it| it.secinfo[0] = TYPE_TRIM),
        ("a pending page", |it| it.secinfo[0] |= PENDING),
        ("a reserved word", |it| it.secinfo[7] = 1),
    ];
    assert_refused("add", EINVAL, &mistakes);
    assert_refused("add", EIO, &[("a TCS with reserved bytes", |it| it.secinfo[0] = TYPE_TCS)]);
    assert_refused("add", libc::ENOMEM, &[("room for one page", |it| it.machine.room = PAGE)]);
}

#[test]
fn einit_refuses_whatever_differs_from_what_was_signed() {
    let mistakes: [Mistake; _] = [
        ("one bit of a page", |it| it.source.0[5000] ^= 1),
        ("a page's place", |it| it.add.offset = 0),
        ("a page's rights", |it| it.secinfo[0] |= 2),
        ("a page less", |it| it.add.length = PAGE),
        ("pages that are not measured", |it| it.add.flags = 0),
        ("the size", |it| it.secs.size /= 2),
        ("the size of an SSA frame", |it| it.secs.ssaframesize = 2),
        ("a debug enclave", |it| it.secs.attributes.flags |= AttributesFlags::DEBUG),
        ("no AVX", |it| it.secs.attributes.xfrm = 3),
        ("no EXINFO", |it| it.secs.miscselect = Miscselect::empty()),
        ("the header", |it| it.body.header[0] = 7),
        ("a reserved byte", |it| it.body._reserved4[0] = 1),
        ("the version, after signing", |it| it.after_signing = |signature| signature.isvsvn += 1),
        ("the signature", |it| it.after_signing = |signature| signature.signature[0] ^= 1),
        ("a quotient", |it| it.after_signing = |signature| signature.q2[0] ^= 1),
    ];
    assert_refused("init", EPERM, &mistakes);
}

#[test]
fn the_driver_refuses_attributes_that_it_does_not_grant() {
    assert_refused("init", EACCES, &[("provisioning", |it| it.secs.attributes.flags |= AttributesFlags::PROVISIONKEY)]);
    assert_refused(
        "init",
        EINVAL,
        &[("a vendor", |it| it.body.vendor = 1), ("MPX", |it| it.body.attributes.xfrm = 0x1F)],
    );
}

#[test]
fn the_steps_come_in_order_and_once() {
    let (recipe, device) = (Recipe::new(), StandIn::open(OBLIGING, CPU));
    let remove = || errno(request(device, &mut RemovePages { offset: PAGE, length: PAGE, count: 0 }));
    assert_eq!([recipe.add(device).0, recipe.initialise(device), remove()], [Some(EINVAL); 3]);
    assert_eq!([recipe.create(device), recipe.create(device)], [None, Some(EINVAL)]);
    assert_eq!([recipe.add(device), recipe.add(device)], [(None, 2 * PAGE), (Some(EBUSY), 0)]);
    assert_eq!([remove(), recipe.initialise(device)], [Some(EINVAL), None]);
    assert_eq!([recipe.initialise(device), recipe.add(device).0], [Some(EINVAL); 2]);
}

#[test]
fn a_signal_stops_the_adding_of_pages_early() {
    let (mut recipe, device) = (Recipe::new(), StandIn::open(Machine::USUAL, CPU));
    recipe.create(device);
    let results = [0, 2, 4].map(|page| {
        recipe.add.offset = page * PAGE;
        recipe.add(device)
    });
    assert_eq!(results, [(None, 2 * PAGE), (Some(EINTR), 0), (None, PAGE)]);
}

#[test]
fn one_request_runs_at_a_time() {
    let (recipe, device) = (Recipe::new(), StandIn::open(OBLIGING, CPU));
    for (is_busy, result) in [(true, Some(EBUSY)), (false, None)] {
        device.in_ioctl.store(is_busy, Relaxed);
        assert_eq!(recipe.create(device), result);
    }
}

#[test]
fn dynamic_pages_need_both_the_cpu_and_the_driver() {
    let [usual, old_cpu, old_linux] = ["", "xeon-e", "linux-5.15"]
        .map(|name| StandIn::open(Machine { is_awkward: false, ..Machine::named(name).unwrap() }, CPU));
    assert_eq!([usual, old_cpu, old_linux].map(|device| knows_dynamic_pages(device)), [true, true, false]);
    assert_eq!(errno(request(old_cpu, &mut RemovePages::default())), Some(ENODEV));
}

#[test]
fn the_back_end_adds_every_byte_of_a_long_run_however_often_it_is_stopped() {
    let contents: Vec<u8> = (0..700 * PAGE + 5).map(|index| (index % 251) as u8).collect();
    let mut blueprint = blueprint(&[]);
    blueprint.pages.push(pages(PAGE, 1000, &contents, PageKind::Regular(Rights::READ)));
    blueprint.pages.push(Pages { measured: false, ..pages(SIZE / 2, 300, &[], PageKind::Regular(Rights::ALL)) });
    let (stand_in, ..) = start(Machine::USUAL, &blueprint);
    assert!(stand_in.requests.load(Relaxed) > 2 * ALLOWANCES.len());
    assert!(stand_in.state().enclave.as_ref().unwrap().is_initialised());
}
