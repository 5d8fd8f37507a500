//! Reads the file to be translated. Only its program headers must be sound: sections and symbols are hints.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym};

use crate::abi::{FIXED_END, FIXED_START, MAX_CODE_SIZE, MAX_FILE_SIZE, MOVABLE_END, PAGE};

const MAX_SEGMENTS: usize = 48;

pub struct Segment<'a> {
    pub addresses: Range<u32>,
    /// The rest is zeros.
    pub bytes: &'a [u8],
    pub is_writable: bool,
    is_executable: bool,
}

/// The code, from its first byte to its last.
pub struct Text {
    pub start: u32,
    pub bytes: Vec<u8>,
    /// The parts that may hold instructions, in order.
    pub ranges: Vec<Range<u32>>,
}

impl Text {
    pub fn end(&self) -> u32 {
        self.start + self.bytes.len() as u32
    }

    /// `address`, if it may be an instruction's.
    pub fn find(&self, address: u64) -> Option<u32> {
        let address = u32::try_from(address).ok().filter(|address| (self.start..self.end()).contains(address))?;
        let range = self.ranges.get(self.ranges.partition_point(|range| range.end <= address))?;
        range.contains(&address).then_some(address)
    }
}

pub struct Input<'a> {
    pub is_movable: bool,
    pub segments: Vec<Segment<'a>>,
    pub text: Text,
    pub entry: u32,
    /// The address of the program headers, and their number.
    pub headers: (u32, u32),
    /// The address of the interpreter's path, or zero.
    pub interpreter: u32,
    /// The pages that the dynamic linker makes read-only.
    pub relro: Range<u32>,
    pub wants_executable_stack: bool,
    pub is_go: bool,
    /// The functions that symbols name.
    pub functions: Vec<u64>,
    /// By the address of a slot of the PLT, the object's own function that it holds unless another object's takes over.
    pub own_slots: HashMap<u64, u64>,
    /// The address of `.eh_frame`, or else of its index.
    pub frames: Option<Frames>,
}

#[derive(Clone, Copy)]
pub enum Frames {
    Section(u64),
    Index(u64),
}

type Sections<'a> = SectionTable<'a, FileHeader64<LE>>;

impl<'a> Input<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        ensure!(file.len() <= MAX_FILE_SIZE, "it is larger than 1 GiB");
        let header = FileHeader64::<LE>::parse(file).ok().filter(|header| header.is_little_endian());
        let header = header.filter(|header| header.e_machine(LE) == elf::EM_X86_64);
        let header = header.context("it is not a 64-bit ELF file for x86-64")?;
        let is_movable = header.e_type(LE) == elf::ET_DYN;
        ensure!(is_movable || header.e_type(LE) == elf::ET_EXEC, "it is neither a program nor a shared object");
        let headers = header.program_headers(LE, file).ok().context("its program headers are damaged")?;
        let of_type = |wanted| headers.iter().filter(move |header| header.p_type(LE) == wanted);

        let allowed = if is_movable { 0..MOVABLE_END } else { FIXED_START..FIXED_END };
        let loads = of_type(elf::PT_LOAD).filter(|header| header.p_memsz(LE) != 0);
        ensure!((1..=MAX_SEGMENTS).contains(&loads.clone().count()), "it has no segment, or over {MAX_SEGMENTS}");
        let segments = loads.clone().map(|header| segment(file, header, &allowed)).collect::<Result<Vec<_>>>()?;
        let ascend = segments.windows(2).all(|pair| pair[0].addresses.end <= pair[1].addresses.start);
        ensure!(ascend, "its segments overlap or are out of order");
        if of_type(elf::PT_DYNAMIC).any(|header| has_text_relocations(file, header)) {
            bail!("it changes its own code when it is loaded (TEXTREL); link it from code compiled with -fPIC");
        }

        let sections = header.sections(LE, file).unwrap_or_default();
        let section = |name: &str| sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section);
        let first = |wanted| of_type(wanted).next();
        let in_segment = |header: &ProgramHeader64<LE>| {
            let offset = header_offset(header, file)?;
            Some(header.p_vaddr(LE) + offset)
        };
        let relro = first(elf::PT_GNU_RELRO).map(|it| (it.p_vaddr(LE), it.p_vaddr(LE).wrapping_add(it.p_memsz(LE))));
        Ok(Self {
            is_movable,
            text: text(&segments, &sections)?,
            segments,
            entry: header.e_entry(LE) as u32,
            headers: (loads.clone().find_map(in_segment).unwrap_or(0) as u32, headers.len() as u32),
            interpreter: first(elf::PT_INTERP).map_or(0, |header| header.p_vaddr(LE) as u32),
            relro: relro.map_or(0..0, |(start, end)| start as u32 / PAGE * PAGE..end as u32 / PAGE * PAGE),
            wants_executable_stack: first(elf::PT_GNU_STACK).is_none_or(|it| it.p_flags(LE).contains(elf::PF_X)),
            is_go: section(".go.buildinfo").or(section(".gopclntab")).is_some(),
            functions: functions(file, &sections),
            own_slots: own_slots(file, &sections).unwrap_or_default(),
            frames: section(".eh_frame")
                .map(|section| Frames::Section(section.sh_addr(LE)))
                .or(first(elf::PT_GNU_EH_FRAME).map(|header| Frames::Index(header.p_vaddr(LE)))),
        })
    }

    /// Where the last segment's pages end.
    pub fn end(&self) -> u32 {
        self.segments.last().map_or(0, |last| last.addresses.end.next_multiple_of(PAGE))
    }

    /// What the file has from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        let rest = |segment: &Segment<'a>| {
            let offset = usize::try_from(address.checked_sub(segment.addresses.start.into())?).ok()?;
            segment.bytes.get(offset..).filter(|rest| !rest.is_empty())
        };
        self.segments.iter().find_map(rest).unwrap_or_default()
    }
}

/// How far into a loaded segment the program headers are, if it has them.
fn header_offset(segment: &ProgramHeader64<LE>, file: &[u8]) -> Option<u64> {
    let offset = FileHeader64::<LE>::parse(file).ok()?.e_phoff(LE).checked_sub(segment.p_offset(LE))?;
    (offset < segment.p_filesz(LE)).then_some(offset)
}

fn segment<'a>(file: &'a [u8], header: &ProgramHeader64<LE>, allowed: &Range<u32>) -> Result<Segment<'a>> {
    let (start, size) = (header.p_vaddr(LE), header.p_memsz(LE));
    let fits = start >= allowed.start.into() && start.checked_add(size).is_some_and(|end| end <= allowed.end.into());
    ensure!(
        fits,
        "its segment of {size:#x} bytes at {start:#x} is not within {:#x}..{:#x}, which is all that a process of 4 GiB \
         has for it; link it lower, or allocate its large arrays at run time",
        allowed.start,
        allowed.end
    );
    let bytes = header.data(LE, file).ok().filter(|bytes| bytes.len() as u64 <= size);
    Ok(Segment {
        addresses: start as u32..(start + size) as u32,
        bytes: bytes.context("it is cut short, or a segment is damaged")?,
        is_writable: header.p_flags(LE).contains(elf::PF_W),
        is_executable: header.p_flags(LE).contains(elf::PF_X),
    })
}

fn has_text_relocations(file: &[u8], dynamic: &ProgramHeader64<LE>) -> bool {
    const DF_TEXTREL: u64 = 4;
    let entries = dynamic.dynamic(LE, file).ok().flatten().unwrap_or_default();
    entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL).any(|entry| {
        entry.d_tag(LE) == elf::DT_TEXTREL || (entry.d_tag(LE) == elf::DT_FLAGS && entry.d_val(LE) & DF_TEXTREL != 0)
    })
}

/// The executable sections, as far as executable segments hold them. A segment that has none is taken whole.
fn text(segments: &[Segment], sections: &Sections) -> Result<Text> {
    let code = sections.iter().filter(|section| section.sh_flags(LE).contains(elf::SHF_EXECINSTR));
    let mut code: Vec<_> = code.map(|it| (it.sh_addr(LE), it.sh_addr(LE).saturating_add(it.sh_size(LE)))).collect();
    code.sort_unstable();
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for segment in segments.iter().filter(|segment| segment.is_executable && !segment.bytes.is_empty()) {
        let whole = segment.addresses.start..segment.addresses.start + segment.bytes.len() as u32;
        let count = ranges.len();
        for &(start, end) in &code {
            let least = ranges.last().map_or(0, |last| last.end).max(whole.start);
            let (start, end) = (start.max(least.into()), end.min(whole.end.into()));
            if start < end {
                ranges.push(start as u32..end as u32);
            }
        }
        if ranges.len() == count {
            ranges.push(whole);
        }
    }
    let (start, end) = ranges.first().zip(ranges.last()).map_or((0, 0), |(first, last)| (first.start, last.end));
    let size = (end - start) as usize;
    ensure!(size <= MAX_CODE_SIZE, "it has {} MiB of code, and the limit is {} MiB", size >> 20, MAX_CODE_SIZE >> 20);

    let mut bytes = vec![0; size];
    for segment in segments {
        let from = segment.addresses.start.max(start);
        let to = (segment.addresses.start + segment.bytes.len() as u32).min(end);
        if from < to {
            let part = &segment.bytes[(from - segment.addresses.start) as usize..][..(to - from) as usize];
            bytes[(from - start) as usize..][..part.len()].copy_from_slice(part);
        }
    }
    Ok(Text { start, bytes, ranges })
}

fn functions(file: &[u8], sections: &Sections) -> Vec<u64> {
    let tables = [elf::SHT_SYMTAB, elf::SHT_DYNSYM].map(|kind| sections.symbols(LE, file, kind).unwrap_or_default());
    let symbols = tables.iter().flat_map(|table| table.iter());
    let functions = symbols.filter(|symbol| [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type()));
    functions.map(|symbol| symbol.st_value(LE)).collect()
}

fn own_slots(file: &[u8], sections: &Sections) -> Option<HashMap<u64, u64>> {
    let (relocations, table) = sections.section_by_name(LE, b".rela.plt")?.1.rela(LE, file).ok()??;
    let symbols = sections.symbol_table_by_index(LE, file, table).ok()?;
    let own = relocations.iter().filter_map(|relocation| {
        let symbol = symbols.symbol(relocation.symbol(LE, false)?).ok()?;
        let is_own = symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE);
        is_own.then(|| (relocation.r_offset(LE), symbol.st_value(LE)))
    });
    Some(own.collect())
}
