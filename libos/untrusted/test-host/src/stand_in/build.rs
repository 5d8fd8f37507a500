//! `ECREATE`, `EADD`, `EEXTEND` and `EINIT`, behind the driver's own checks. The measurement is of what arrives here,
//! and shares no code with the one that was signed.

use std::io;
use std::ops::Range;

use libc::{EACCES, EBUSY, EINTR, EINVAL, EIO, ENOMEM, EPERM};
use occlum_abi::PAGE;
use occlum_abi::sgx::{Rights, secinfo};
use occlum_host::load::{PageKind, Pages};
use occlum_host::sgx::uapi::{AddPages, Create, Init, PAGE_MEASURE};
use occlum_host::sim::Simulator;
use occlum_host::{Blueprint, SimulatedCpu};
use rangemap::RangeMap;
use sgx_isa::{AttributesFlags, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, Secs, Sigstruct, Tcs};
use sha2::{Digest, Sha256};

use super::machine::Machine;
use super::{refuse, require};

const MPX: u64 = 0x18;
const ZEROS: [u8; PAGE as usize] = [0; _];

pub struct Enclave {
    secs: Box<Secs>,
    measurement: Sha256,
    pages: Vec<Pages<'static>>,
    added: u64,
    /// The most rights with which each of those pages may be mapped, by its address.
    pub limits: RangeMap<u64, Rights>,
    /// From `EINIT` on.
    signature: Option<Box<Sigstruct>>,
}

fn are_zero(fields: &[&[u8]]) -> bool {
    fields.iter().all(|field| field.iter().all(|&byte| byte == 0))
}

/// A block of the measurement: the leaf's name, and then its operands.
fn block(name: &str, operands: &[&[u8]]) -> Vec<u8> {
    let mut block = format!("{name:\0<8}").into_bytes();
    block.extend(operands.concat());
    block.resize(64, 0);
    block
}

fn page_kind(secinfo: [u64; 8]) -> io::Result<PageKind> {
    let [flags, reserved @ ..] = secinfo;
    let rights = Rights::from_bits(flags);
    require(reserved == [0; 7] && (rights.contains(Rights::READ) || !rights.contains(Rights::WRITE)), EINVAL)?;
    match flags {
        secinfo::TYPE_TCS => Ok(PageKind::Tcs),
        _ if flags == secinfo::TYPE_REGULAR | rights.bits() => Ok(PageKind::Regular(rights)),
        _ => refuse(EINVAL),
    }
}

impl Enclave {
    /// # Safety
    ///
    /// The request must point at a `SECS`.
    pub unsafe fn create(request: &Create, machine: &Machine) -> io::Result<Self> {
        // SAFETY: by this function's contract.
        let secs = Box::new(unsafe { (request.secs as *const Secs).read_unaligned() });
        let (cpu, xfrm) = (machine.survey.cpu, secs.attributes.xfrm);
        let is_legal = secs.size.is_power_of_two()
            && (2 * PAGE..1 << cpu.max_size_log2).contains(&secs.size)
            && secs.baseaddr.is_multiple_of(secs.size)
            && secs.baseaddr < 1 << 47
            && xfrm & 3 == 3
            && xfrm & !cpu.xfrm == 0
            && matches!(xfrm & MPX, 0 | MPX)
            && secs.miscselect.bits() & !cpu.miscselect == 0
            && secs.ssaframesize > 0
            && secs.attributes.flags.contains(AttributesFlags::MODE64BIT)
            && !secs.attributes.flags.contains(AttributesFlags::INIT)
            && are_zero(&[&secs._reserved1, &secs._reserved2, &secs._reserved3, &secs.padding]);
        require(is_legal, EIO)?;
        let first = block("ECREATE", &[&secs.ssaframesize.to_le_bytes(), &secs.size.to_le_bytes()]);
        let measurement = Sha256::new_with_prefix(first);
        Ok(Self { secs, measurement, pages: Vec::new(), added: 0, limits: RangeMap::new(), signature: None })
    }

    pub fn addresses(&self) -> Range<u64> {
        self.secs.baseaddr..self.secs.baseaddr + self.secs.size
    }

    pub fn is_initialised(&self) -> bool {
        self.signature.is_some()
    }

    pub fn check_range(&self, offset: u64, length: u64) -> io::Result<()> {
        let is_inside = offset.checked_add(length).is_some_and(|end| end <= self.secs.size);
        require(is_inside && length != 0 && (offset | length).is_multiple_of(PAGE), EINVAL)
    }

    /// Adds pages until a signal arrives, which is after `allowance` bytes.
    ///
    /// # Safety
    ///
    /// The request must point at its pages and at a `SECINFO`.
    pub unsafe fn add(&mut self, request: &mut AddPages, allowance: u64, machine: &Machine) -> io::Result<()> {
        require(request.source.is_multiple_of(PAGE), EINVAL)?;
        self.check_range(request.offset, request.length)?;
        // SAFETY: by this function's contract.
        let secinfo = unsafe { (request.secinfo as *const [u64; 8]).read_unaligned() };
        let (kind, measured) = (page_kind(secinfo)?, request.flags & PAGE_MEASURE != 0);
        request.count = 0;
        require(allowance != 0, EINTR)?;
        while request.count < allowance {
            require(self.added < machine.room, ENOMEM)?;
            // SAFETY: by this function's contract.
            let contents = unsafe { &*((request.source + request.count) as *const [u8; PAGE as usize]) };
            let offset = request.offset + request.count;
            self.add_page(offset, contents, kind, measured)?;
            self.measurement.update(block("EADD", &[&offset.to_le_bytes(), &secinfo[0].to_le_bytes()]));
            for (offset, chunk) in (offset..).step_by(256).zip(contents.chunks(256)).filter(|_| measured) {
                self.measurement.update(block("EEXTEND", &[&offset.to_le_bytes()]));
                self.measurement.update(chunk);
            }
            request.count += PAGE;
        }
        Ok(())
    }

    fn add_page(&mut self, offset: u64, contents: &[u8], kind: PageKind, measured: bool) -> io::Result<()> {
        let address = self.secs.baseaddr + offset;
        require(!self.limits.contains_key(&address), EBUSY)?;
        let limit = match kind {
            PageKind::Regular(rights) => rights,
            PageKind::Tcs => {
                require(are_zero(&[&Tcs::try_copy_from(contents).expect("it is a page")._reserved3]), EIO)?;
                Rights::READ_WRITE
            }
        };
        self.limits.insert(address..address + PAGE, limit);
        self.added += PAGE;

        let is_blank = contents == ZEROS && kind != PageKind::Tcs;
        match self.pages.last_mut() {
            Some(last) if is_blank && last.kind == kind && last.offset + last.size == offset => last.size += PAGE,
            _ => self.pages.push(Pages { offset, size: PAGE, contents: contents.to_vec().into(), kind, measured }),
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The request must point at a `SIGSTRUCT`.
    pub unsafe fn initialise(&mut self, request: &Init, machine: &Machine) -> io::Result<()> {
        // SAFETY: by this function's contract.
        let signature = Box::new(unsafe { (request.sigstruct as *const Sigstruct).read_unaligned() });
        let (cpu, own, signed) = (machine.survey.cpu, self.secs.attributes, signature.attributes);
        let [flags_mask, xfrm_mask] = signature.attributemask;

        require(matches!(signature.vendor, 0 | 0x8086), EINVAL)?;
        // The others need /dev/sgx_provision.
        require(
            (AttributesFlags::DEBUG | AttributesFlags::MODE64BIT | AttributesFlags::KSS).contains(own.flags),
            EACCES,
        )?;
        require(signed.xfrm & xfrm_mask & !cpu.xfrm == 0, EINVAL)?;
        require(signature.miscselect.bits() & signature.miscmask & !cpu.miscselect == 0, EINVAL)?;

        let is_valid = (signature.header, signature.header2) == (SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2)
            && are_zero(&[&signature._reserved1, &signature._reserved3, &signature._reserved4])
            && occlum_sign::is_signed(&signature)
            && signature.enclavehash[..] == self.measurement.clone().finalize()[..]
            && (own.flags.bits() ^ signed.flags.bits()) & flags_mask == 0
            && (own.xfrm ^ signed.xfrm) & xfrm_mask == 0
            && (self.secs.miscselect.bits() ^ signature.miscselect.bits()) & signature.miscmask == 0;
        require(is_valid, EPERM)?;
        self.signature = Some(signature);
        Ok(())
    }

    pub fn simulate(&self, cpu: SimulatedCpu, machine: &Machine) -> io::Result<&'static Simulator> {
        let pages = self.pages.iter().map(|pages| Pages { contents: pages.contents[..].into(), ..*pages });
        let blueprint = Blueprint {
            size: self.secs.size,
            ssa_frame_pages: self.secs.ssaframesize,
            attributes: self.secs.attributes,
            miscselect: self.secs.miscselect,
            dynamic_pages: machine.survey.cpu.has_sgx2,
            pages: pages.collect(),
        };
        let signature = self.signature.as_ref().expect("the enclave is initialised");
        Simulator::start_at(self.secs.baseaddr, &blueprint, signature, cpu)
    }
}
