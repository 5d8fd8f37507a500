//! The ELF rules of docs/internals/abi.md. The verifier has applied the same ones, but the loader takes no field on
//! trust, so a disagreement between the two is a refusal and not a hole.

use core::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use occlum_abi::pool::MARGIN;
use occlum_abi::sgx::Rights;
use occlum_abi::{Guards, PAGE};
use occlum_platform::code::{self, CODE_OFFSETS, is_label};

use super::{Headers, Layout, Segment, relocations};
use crate::base::*;

const ABI_VERSION: u32 = 2;
const ABI_NOTE: u32 = 1;
const INTERPRETER_NOTE: u32 = 2;
const MOVABLE: Range<u64> = 0..0x4000_0000;
const WITH_MPX: Range<u64> = 0x2_0000..0x8000_0000;
const MAX_PATH: usize = 4096;
/// Of a note segment or the dynamic table.
pub(super) const MAX_TABLE_SIZE: u64 = 1 << 16;

pub(super) type Header = ProgramHeader64<LE>;

pub(super) fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(ENOEXEC.because(otherwise)) }
}

pub(super) const MALFORMED: Error = ENOEXEC.because("the ELF file is malformed");

/// A file's bytes.
pub(super) struct Reader<'a> {
    pub size: u64,
    /// It is asked only for what lies in the file.
    pub read: &'a mut dyn FnMut(Range<u64>) -> Result<Vec<u8>>,
}

impl Reader<'_> {
    fn range(&self, offset: u64, length: u64) -> Result<Range<u64>> {
        match offset.checked_add(length) {
            _ if length == 0 => Ok(0..0),
            end => end.filter(|&end| end <= self.size).map(|end| offset..end).ok_or(MALFORMED),
        }
    }

    /// The contents of a note segment or the dynamic table.
    pub fn table(&mut self, header: &Header) -> Result<Vec<u8>> {
        let (offset, length) = header.file_range(LE);
        require(length <= MAX_TABLE_SIZE, "a note segment or the dynamic table is larger than 64 KiB")?;
        let range = self.range(offset, length)?;
        (self.read)(range)
    }

    /// What `segment` has from the file at `address`, up to `length` bytes.
    pub fn at(&mut self, segment: &Segment, address: u64, length: u64) -> Result<Vec<u8>> {
        match segment.in_file(&(address..address.saturating_add(length))) {
            Some((start, range)) if start == address => (self.read)(range),
            _ => Ok(Vec::new()),
        }
    }
}

pub(super) fn parse(mut file: Reader, guards: Guards) -> Result<Layout> {
    let code::Headers { file: header, segments: headers } =
        code::Headers::read(file.size, &mut *file.read)?.ok_or(MALFORMED)?;
    let is_ours =
        header.is_little_endian() && header.e_machine(LE) == elf::EM_X86_64 && header.e_type(LE) == elf::ET_DYN;
    require(is_ours, "the file is not a PIE or a shared object for x86-64")?;
    let of_type = |wanted| headers.iter().filter(move |header| header.p_type(LE) == wanted);
    require(of_type(elf::PT_INTERP).next().is_none(), "the program needs Linux's dynamic linker")?;
    let interpreter = read_notes(&mut file, guards, of_type(elf::PT_NOTE))?;

    let is_movable = of_type(elf::PT_LOAD).next().is_some_and(|first| first.p_vaddr(LE) == 0);
    let allowed = match guards {
        Guards::Mpx => WITH_MPX,
        Guards::Window if is_movable => MOVABLE,
        Guards::Window => CODE_OFFSETS,
    };
    let segments = of_type(elf::PT_LOAD).map(|header| segment(&file, header, &allowed)).collect::<Result<Vec<_>>>()?;
    require(
        segments.windows(2).all(|pair| pair[0].pages.end <= pair[1].pages.start),
        "segments overlap or are out of order",
    )?;
    let mut executable = segments.iter().filter(|segment| segment.is_code());
    let (Some(code), None) = (executable.next(), executable.next()) else {
        return Err(ENOEXEC.because("the file does not have exactly one code segment"));
    };

    let (mut copy, mut relocations) = Default::default();
    if guards == Guards::Mpx {
        require(interpreter.is_none(), "with MPX guards there are no shared objects")?;
        let has_margin = |data: &Segment| data.pages.start >= code.pages.end + MARGIN;
        require(segments.get(1).is_some_and(has_margin), "the code is not first, with a margin before the data")?;
        // All are kept in memory, which is charged for by the file's size.
        let filled: u64 = segments.iter().map(|segment| segment.filled.end - segment.filled.start).sum();
        require(filled <= file.size, "segments repeat the file")?;
        relocations = relocations::read(&mut file, of_type(elf::PT_DYNAMIC), &segments)?;
        copy = object::pod::bytes_of_slice(&headers).to_vec();
    }
    let address = segments.iter().find_map(|segment| {
        let start = header.e_phoff(LE).checked_sub(segment.file_offset)? + segment.filled.start;
        (start + size_of_val(&headers[..]) as u64 <= segment.filled.end).then_some(start)
    });
    let entry = match header.e_entry(LE) {
        0 if is_movable => None,
        entry => Some(find_entry(&mut file, code, entry)?),
    };
    let headers = Headers { count: headers.len() as u64, address, copy };
    Ok(Layout { segments, entry, headers, interpreter, relocations })
}

/// Linux may have an entry point of its own, which starts with `lea entry(%rip),%rax`.
fn find_entry(file: &mut Reader, code: &Segment, entry: u64) -> Result<u64> {
    let entry = match file.at(code, entry, 7)?[..] {
        [0x48, 0x8D, 0x05, a, b, c, d] => (entry + 7).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        _ => entry,
    };
    require(is_label(&file.at(code, entry, 8)?), "the entry point is not a label").and(Ok(entry))
}

/// Checks the ABI's note, and returns the interpreter's path if another has one.
fn read_notes<'a>(
    file: &mut Reader,
    guards: Guards,
    headers: impl Iterator<Item = &'a Header>,
) -> Result<Option<Vec<u8>>> {
    let expected = [ABI_VERSION.to_le_bytes(), (guards as u32).to_le_bytes()];
    let (mut found, mut interpreter) = (false, None);
    for header in headers {
        let notes = file.table(header)?;
        for note in NoteIterator::<FileHeader64<LE>>::new(LE, header.p_align(LE), &notes).map_err(|_| MALFORMED)? {
            let note = note.map_err(|_| MALFORMED)?;
            match (note.name(), note.n_type(LE).0, note.desc()) {
                (b"Occlum", ABI_NOTE, contents) => {
                    require(contents == expected.as_flattened(), "the file is for another ABI or kind of guard")?;
                    found = true;
                }
                (b"Occlum", INTERPRETER_NOTE, [path @ .., 0])
                    if path.starts_with(b"/") && path.len() < MAX_PATH && !path.contains(&0) =>
                {
                    require(interpreter.replace(path.to_vec()).is_none(), "two notes name an interpreter")?;
                }
                (b"Occlum", INTERPRETER_NOTE, _) => return Err(MALFORMED),
                _ => {}
            }
        }
    }
    require(found, "the file was not built by occlum-gcc").and(Ok(interpreter))
}

fn segment(file: &Reader, header: &Header, allowed: &Range<u64>) -> Result<Segment> {
    let (address, size, (offset, length)) = (header.p_vaddr(LE), header.p_memsz(LE), header.file_range(LE));
    require(allowed.contains(&address) && (1..=allowed.end - address).contains(&size), "a segment is out of range")?;
    require(length <= size, "a segment is larger in the file than in memory")?;
    let rights = match header.p_flags(LE).0 {
        4 => Rights::READ,
        5 => Rights::READ_EXECUTE,
        6 => Rights::READ_WRITE,
        _ => return Err(ENOEXEC.because("a segment's rights are not R, RW or RX")),
    };
    require(
        rights != Rights::READ_EXECUTE || (address.is_multiple_of(PAGE) && length == size),
        "the code is not all in the file, from a page boundary",
    )?;
    let pages = address / PAGE * PAGE..(address + size).next_multiple_of(PAGE);
    Ok(Segment { pages, rights, filled: address..address + length, file_offset: file.range(offset, length)?.start })
}
