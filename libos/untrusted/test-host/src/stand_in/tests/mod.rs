//! The stand-in refuses each broken rule, and accepts the same request with the rule kept. The real back end then
//! meets what a run of the LibOS does not show.

mod building;
mod mapping;
mod running;

use std::sync::LazyLock;

use occlum_abi::layout::{self, per_cpu};
use occlum_abi::sgx::XFRM;
use occlum_host::Blueprint;
use occlum_host::load::{PageKind, Pages};
use occlum_sign::SigningKey;
use sgx_isa::{Attributes, AttributesFlags, Miscselect, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, Sigstruct, Tcs};

use super::*;

const SIZE: u64 = 1 << 30;
const CPU: SimulatedCpu = SimulatedCpu { secret: [0; 32], version: 0 };
const OBLIGING: Machine = Machine { is_awkward: false, ..Machine::USUAL };

static KEY: LazyLock<SigningKey> = LazyLock::new(SigningKey::generate);

fn errno<T>(result: io::Result<T>) -> Option<c_int> {
    result.err().map(|error| error.raw_os_error().expect("it is an errno"))
}

fn pages(offset: u64, count: u64, contents: &[u8], kind: PageKind) -> Pages<'static> {
    Pages { offset, size: count * PAGE, contents: contents.to_vec().into(), kind, measured: true }
}

/// A page of `code`, and one virtual CPU.
fn blueprint(code: &[u8]) -> Blueprint<'static> {
    let cpu = layout::cpu(0);
    let block = cpu + per_cpu::BLOCK;
    let tcs = Tcs { ossa: cpu + per_cpu::SSA, nssa: 2, ofsbasgx: block, ogsbasgx: block, ..Tcs::default() };
    Blueprint {
        size: SIZE,
        ssa_frame_pages: 1,
        attributes: Attributes { flags: AttributesFlags::MODE64BIT, xfrm: XFRM },
        miscselect: Miscselect::EXINFO,
        dynamic_pages: true,
        pages: vec![
            pages(0, 1, code, PageKind::Regular(Rights::READ_EXECUTE)),
            pages(cpu + per_cpu::TCS, 1, tcs.as_ref(), PageKind::Tcs),
            pages(cpu + per_cpu::SSA, 3, &[], PageKind::Regular(Rights::READ_WRITE)),
        ],
    }
}

fn unsigned(blueprint: &Blueprint) -> Sigstruct {
    Sigstruct {
        header: SIGSTRUCT_HEADER1,
        header2: SIGSTRUCT_HEADER2,
        miscselect: blueprint.miscselect,
        miscmask: u32::MAX,
        attributes: blueprint.attributes,
        attributemask: [u64::MAX; 2],
        enclavehash: blueprint.measure(),
        ..Sigstruct::default()
    }
}

/// Builds with the real back end. Returns the enclave's base too.
fn start(machine: Machine, blueprint: &Blueprint) -> (&'static StandIn, &'static Hardware, u64) {
    let stand_in = StandIn::open(machine, CPU);
    let hardware = Hardware::start(stand_in, blueprint, &KEY.sign(unsigned(blueprint))).unwrap();
    let base = stand_in.state().enclave.as_ref().unwrap().addresses().start;
    (stand_in, hardware, base)
}
