//! Creates an enclave, adds its pages and initialises it.

use std::io;

use sgx_isa::{Secs, Sigstruct};

use super::Problem;
use super::driver::{Driver, request};
use super::uapi::{AddPages, Create, Init, PAGE_MEASURE};
use crate::load::{Blueprint, Pages};

/// The most bytes that one request adds.
const BATCH: usize = 1 << 20;

/// The driver takes whole, aligned pages, from a mapping that is not a `noexec` file's.
#[repr(C, align(4096))]
struct Source([u8; BATCH]);

#[repr(C, align(64))]
struct SecInfo([u64; 8]);

pub fn build(driver: &dyn Driver, base: u64, blueprint: &Blueprint, signature: &Sigstruct) -> Result<(), Problem> {
    let secs = Secs {
        size: blueprint.size,
        baseaddr: base,
        ssaframesize: blueprint.ssa_frame_pages,
        miscselect: blueprint.miscselect,
        attributes: blueprint.attributes,
        ..Secs::default()
    };
    request(driver, &mut Create { secs: &raw const secs as u64 }).map_err(|error| explain_create(error, blueprint))?;

    // SAFETY: zeros are valid bytes.
    let mut source = unsafe { Box::<Source>::new_zeroed().assume_init() };
    for pages in &blueprint.pages {
        add(driver, pages, &mut source).map_err(|error| explain("add the enclave's pages", error))?;
    }

    let mut init = Init { sigstruct: &raw const *signature as u64 };
    loop {
        match request(driver, &mut init) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map_err(explain_init),
        }
    }
}

/// A signal makes the driver stop early: with success and a short count, or with `EINTR` if it has added nothing.
fn add(driver: &dyn Driver, pages: &Pages, source: &mut Source) -> io::Result<()> {
    let secinfo = SecInfo([pages.secinfo_flags(), 0, 0, 0, 0, 0, 0, 0]);
    let mut done = 0;
    while done < pages.size {
        let batch = &mut source.0[..BATCH.min((pages.size - done) as usize)];
        let contents = pages.contents.get(done as usize..).unwrap_or_default();
        let (filled, zeros) = batch.split_at_mut(contents.len().min(batch.len()));
        filled.copy_from_slice(&contents[..filled.len()]);
        zeros.fill(0);

        let mut add_pages = AddPages {
            source: batch.as_ptr() as u64,
            offset: pages.offset + done,
            length: batch.len() as u64,
            secinfo: &raw const secinfo as u64,
            flags: if pages.measured { PAGE_MEASURE } else { 0 },
            count: 0,
        };
        match request(driver, &mut add_pages) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => done += add_pages.count,
        }
    }
    Ok(())
}

/// For a failure that means the same at every step.
fn explain(step: &str, error: io::Error) -> Problem {
    let fix = match error.raw_os_error() {
        Some(libc::ENOMEM) => "stop other enclaves, or give SGX more memory in the firmware's settings (PRMRR size)",
        Some(libc::EIO) => "if the machine has just slept, run the program again, and otherwise look in `dmesg`",
        _ => "run `occlum doctor`, and look in `dmesg`",
    };
    Problem::new(format!("the SGX driver could not {step}: {error}"), fix)
}

fn explain_create(error: io::Error, blueprint: &Blueprint) -> Problem {
    if error.raw_os_error() != Some(libc::EIO) {
        return explain("create the enclave", error);
    }
    let cause = format!(
        "the CPU refused to create an enclave of 2^{} bytes with XFRM {:#x} and MISCSELECT {:#x}",
        blueprint.size.ilog2(),
        blueprint.attributes.xfrm,
        blueprint.miscselect.bits()
    );
    Problem::new(cause, "`occlum doctor` shows what it allows")
}

fn explain_init(error: io::Error) -> Problem {
    match error.raw_os_error() {
        Some(libc::EPERM) => {
            Problem::new("the CPU found that the enclave does not match its signature", "run `occlum build` again")
        }
        Some(libc::EINVAL | libc::EACCES) => Problem::new(
            "the enclave's signature demands an attribute that this CPU or the SGX driver does not allow",
            "run `occlum doctor`",
        ),
        _ => explain("initialise the enclave", error),
    }
}
