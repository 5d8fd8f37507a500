//! The ELF rules of docs/internals/abi.md. The verifier has applied the same ones, but the loader takes no field on
//! trust, so a disagreement between the two is a refusal and not a hole.

use core::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use occlum_abi::pool::MARGIN;
use occlum_abi::sgx::Rights;
use occlum_abi::{Guards, PAGE};
use occlum_platform::code::has_label;

use super::{Headers, Layout, Segment};
use crate::base::*;

const ABI_VERSION: u32 = 1;
const LOADABLE: Range<u64> = 0x2_0000..0x8000_0000;
const MAX_HEADERS: usize = 64;
/// Of a note segment or the dynamic table.
const MAX_TABLE_SIZE: u64 = 1 << 16;
const MAX_RELOCATIONS: u64 = 1 << 22;

type Header = ProgramHeader64<LE>;

fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(ENOEXEC.because(otherwise)) }
}

fn malformed<E>(_: E) -> Error {
    ENOEXEC.because("the ELF file is malformed")
}

/// A `PT_LOAD` segment that lies within the file and the loadable range.
struct Load<'a> {
    address: u64,
    offset: u64,
    data: &'a [u8],
    pages: Range<u64>,
    rights: Rights,
}

impl Load<'_> {
    /// Where the `length` bytes at `address` are in `data`, if they are all there.
    fn find(&self, address: u64, length: u64) -> Option<Range<usize>> {
        let start = address.checked_sub(self.address)?;
        let end = start.checked_add(length).filter(|&end| end <= self.data.len() as u64)?;
        Some(start as usize..end as usize)
    }
}

pub(super) fn parse(file: &[u8], guards: Guards) -> Result<Layout> {
    let header = FileHeader64::<LE>::parse(file).map_err(malformed)?;
    let is_ours =
        header.is_little_endian() && header.e_machine(LE) == elf::EM_X86_64 && header.e_type(LE) == elf::ET_DYN;
    require(is_ours, "the program is not a static PIE for x86-64")?;
    require(usize::from(header.e_phnum(LE)) <= MAX_HEADERS, "the program has too many headers")?;
    let headers = header.program_headers(LE, file).map_err(malformed)?;
    let of_type = |wanted| headers.iter().filter(move |header| header.p_type(LE) == wanted);
    require(of_type(elf::PT_INTERP).next().is_none(), "the program needs a dynamic linker")?;
    require(of_type(elf::PT_DYNAMIC).count() <= 1, "the program has two dynamic segments")?;
    require(
        of_type(elf::PT_NOTE).chain(of_type(elf::PT_DYNAMIC)).all(|header| header.p_filesz(LE) <= MAX_TABLE_SIZE),
        "a note segment or the dynamic table is larger than 64 KiB",
    )?;
    check_notes(file, guards, of_type(elf::PT_NOTE))?;

    let loads = of_type(elf::PT_LOAD).map(|header| load(file, header)).collect::<Result<Vec<_>>>()?;
    require(
        loads.windows(2).all(|pair| pair[0].pages.end <= pair[1].pages.start),
        "segments overlap or are out of order",
    )?;
    // Each is copied, and the caller has made sure of room for one copy of the file.
    require(loads.iter().map(|load| load.data.len()).sum::<usize>() <= file.len(), "segments repeat the file")?;
    let mut executable = loads.iter().filter(|load| load.rights == Rights::READ_EXECUTE);
    let (Some(code), None) = (executable.next(), executable.next()) else {
        return Err(ENOEXEC.because("the program does not have exactly one code segment"));
    };
    if guards == Guards::Mpx {
        let has_margin = |data: &Load| data.pages.start >= code.pages.end + MARGIN;
        require(loads.get(1).is_some_and(has_margin), "the code is not first, with a margin before the data")?;
    }

    let mut segments: Vec<_> = loads.iter().map(segment).collect();
    let table = of_type(elf::PT_DYNAMIC).next().map_or(Ok(&[][..]), |dynamic| relocations(file, dynamic, &loads))?;
    let relative = table.iter().filter(|relocation| relocation.r_type(LE, false) != elf::R_X86_64_NONE);
    relocate(relative.clone(), &loads, &mut segments)?;
    let address = loads.iter().find_map(|load| {
        let start = header.e_phoff(LE).checked_sub(load.offset)?.checked_add(load.address)?;
        load.find(start, size_of_val(headers) as u64).map(|_| start)
    });
    let (copy, relocations) = match guards {
        Guards::Window => Default::default(),
        Guards::Mpx => (
            object::pod::bytes_of_slice(headers).to_vec(),
            relative.map(|relocation| (relocation.r_offset.get(LE), relocation.r_addend.get(LE) as u64)).collect(),
        ),
    };
    let headers = Headers { count: headers.len() as u64, address: address.unwrap_or(0), copy };

    let entry = skip_host_stub(code, header.e_entry(LE));
    require(has_label(code.data, entry.wrapping_sub(code.address)), "the entry point is not a label")?;
    Ok(Layout { segments, entry, headers, relocations })
}

/// Linux may have an entry point of its own, which starts with `lea entry(%rip),%rax`.
fn skip_host_stub(code: &Load, entry: u64) -> u64 {
    match code.find(entry, 7).map(|place| &code.data[place]) {
        Some(&[0x48, 0x8D, 0x05, a, b, c, d]) => {
            (entry + 7).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())
        }
        _ => entry,
    }
}

fn check_notes<'a>(file: &[u8], guards: Guards, headers: impl Iterator<Item = &'a Header>) -> Result<()> {
    let expected = [ABI_VERSION.to_le_bytes(), (guards as u32).to_le_bytes()];
    let mut found = false;
    for header in headers {
        for note in header.notes(LE, file).map_err(malformed)?.into_iter().flatten() {
            let note = note.map_err(malformed)?;
            if note.name() == b"Occlum" && note.n_type(LE).0 == 1 {
                require(note.desc() == expected.as_flattened(), "the program is for another ABI or kind of guard")?;
                found = true;
            }
        }
    }
    require(found, "the program was not built by occlum-gcc")
}

fn load<'a>(file: &'a [u8], header: &Header) -> Result<Load<'a>> {
    let (address, size) = (header.p_vaddr(LE), header.p_memsz(LE));
    let data = header.data(LE, file).map_err(malformed)?;
    require(LOADABLE.contains(&address) && (1..=LOADABLE.end - address).contains(&size), "a segment is out of range")?;
    require(data.len() as u64 <= size, "a segment is larger in the file than in memory")?;
    let rights = match header.p_flags(LE).0 {
        4 => Rights::READ,
        5 => Rights::READ_EXECUTE,
        6 => Rights::READ_WRITE,
        _ => return Err(ENOEXEC.because("a segment's rights are not R, RW or RX")),
    };
    if rights == Rights::READ_EXECUTE {
        require(
            address.is_multiple_of(PAGE) && data.len() as u64 == size,
            "the code is not all in the file, from a page boundary",
        )?;
    }
    let pages = address / PAGE * PAGE..(address + size).next_multiple_of(PAGE);
    Ok(Load { address, offset: header.p_offset(LE), data, pages, rights })
}

fn segment(load: &Load) -> Segment {
    let mut bytes = Vec::new();
    if load.rights != Rights::READ_EXECUTE && !load.data.is_empty() {
        let start = (load.address - load.pages.start) as usize;
        bytes = vec![0; (start + load.data.len()).next_multiple_of(PAGE as usize)];
        bytes[start..][..load.data.len()].copy_from_slice(load.data);
    }
    Segment { pages: load.pages.clone(), rights: load.rights, bytes }
}

fn relocations<'a>(file: &[u8], dynamic: &Header, loads: &[Load<'a>]) -> Result<&'a [Rela64<LE>]> {
    let entries = dynamic.dynamic(LE, file).map_err(malformed)?.unwrap_or_default();
    let (mut address, mut size, mut entry_size) = (None, None, None);
    for entry in entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL) {
        let set_once = |field: &mut Option<u64>| {
            require(field.replace(entry.d_val(LE)).is_none(), "the relocations are described twice")
        };
        match entry.d_tag(LE) {
            elf::DT_RELA => set_once(&mut address)?,
            elf::DT_RELASZ => set_once(&mut size)?,
            elf::DT_RELAENT => set_once(&mut entry_size)?,
            elf::DT_NEEDED | elf::DT_TEXTREL | elf::DT_REL | elf::DT_RELR | elf::DT_JMPREL => {
                return Err(ENOEXEC.because("the program needs a library, or relocations of another kind"));
            }
            _ => {}
        }
    }
    require(entry_size.is_none_or(|size| size == size_of::<Rela64<LE>>() as u64), "relocations have an odd size")?;
    let (address, size) = match (address, size, entry_size) {
        (None, None, None) => return Ok(&[]),
        (Some(address), Some(size), _) => (address, size),
        _ => return Err(ENOEXEC.because("the relocations lack an address or a size")),
    };
    require(size / size_of::<Rela64<LE>>() as u64 <= MAX_RELOCATIONS, "the program has too many relocations")?;
    let table = loads.iter().find_map(|load| Some(&load.data[load.find(address, size)?]));
    object::pod::slice_from_all_bytes(table.ok_or(()).map_err(malformed)?).map_err(malformed)
}

/// Without a bias, a relocated word is just its addend.
fn relocate<'a>(
    relocations: impl Iterator<Item = &'a Rela64<LE>>,
    loads: &[Load],
    segments: &mut [Segment],
) -> Result<()> {
    for relocation in relocations {
        require(relocation.r_type(LE, false) == elf::R_X86_64_RELATIVE, "a relocation is not R_X86_64_RELATIVE")?;
        let target = relocation.r_offset.get(LE);
        let holder = loads.iter().position(|load| load.rights == Rights::READ_WRITE && load.find(target, 8).is_some());
        let segment = &mut segments[holder.ok_or(ENOEXEC.because("a relocation is not to writable data"))?];
        let start = (target - segment.pages.start) as usize;
        segment.bytes[start..start + 8].copy_from_slice(&relocation.r_addend.get(LE).to_le_bytes());
    }
    Ok(())
}
