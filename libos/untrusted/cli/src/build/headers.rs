//! What an ELF file says of how it is linked. Only the verifier judges it, so a damaged file just says less.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64, NoteType, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

const NOTE_OWNER: &[u8] = b"Occlum";
const ABI_NOTE: NoteType = NoteType(1);
const INTERPRETER_NOTE: NoteType = NoteType(2);
/// A larger note segment or dynamic table is not read.
const MAX_TABLE_SIZE: u64 = 64 << 10;

#[derive(Default)]
pub struct Headers {
    /// Whether it claims to have guards, of whatever ABI.
    pub has_note: bool,
    /// Whether it is a program or a shared object for x86-64.
    pub is_loadable: bool,
    /// Whether it is linked at 0, as a shared object is.
    pub is_movable: bool,
    pub interpreter: Option<PathBuf>,
    /// `DT_NEEDED`.
    pub needed: Vec<PathBuf>,
    /// `DT_RUNPATH`, or else `DT_RPATH`.
    pub run_path: OsString,
    /// Whether that is `DT_RUNPATH`.
    pub has_run_path: bool,
    /// `PT_INTERP`.
    pub linux_interpreter: Option<PathBuf>,
}

type Segment = ProgramHeader64<LE>;

impl Headers {
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut headers = Self::default();
        headers.fill(&ReadCache::new(File::open(path)?));
        Ok(headers)
    }

    fn fill(&mut self, file: &ReadCache<File>) -> Option<()> {
        let header = FileHeader64::<LE>::parse(file).ok().filter(|header| header.e_machine(LE) == elf::EM_X86_64)?;
        let segments = header.program_headers(LE, file).ok()?;
        self.is_loadable = [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE));
        self.is_movable = loads(segments).next()?.p_vaddr(LE) == 0 && header.e_type(LE) == elf::ET_DYN;
        let tables = || segments.iter().filter(|segment| segment.p_filesz(LE) <= MAX_TABLE_SIZE);
        let interpreter = tables().find_map(|segment| segment.interpreter(LE, file).ok()?);
        self.linux_interpreter = interpreter.map(|path| OsStr::from_bytes(path).into());
        for notes in tables().filter_map(|segment| segment.notes(LE, file).ok()?) {
            for note in notes.map_while(Result::ok).filter(|note| note.name() == NOTE_OWNER) {
                self.has_note |= note.n_type(LE) == ABI_NOTE;
                if note.n_type(LE) == INTERPRETER_NOTE {
                    self.interpreter = note.desc().strip_suffix(b"\0").map(|path| OsStr::from_bytes(path).into());
                }
            }
        }

        let dynamic = tables().find_map(|segment| segment.dynamic(LE, file).ok()?)?;
        let entries = || dynamic.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        let values = |tag| entries().filter(move |entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE));
        let strings = values(elf::DT_STRTAB).next()?;
        let string = |offset: u64| string_at(file, segments, strings.checked_add(offset)?);
        self.needed = values(elf::DT_NEEDED).filter_map(string).map(PathBuf::from).collect();
        self.has_run_path = values(elf::DT_RUNPATH).next().is_some();
        self.run_path = values(elf::DT_RUNPATH).chain(values(elf::DT_RPATH)).next().and_then(string)?;
        Some(())
    }
}

fn loads(segments: &[Segment]) -> impl Iterator<Item = &Segment> {
    segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
}

fn string_at(file: &ReadCache<File>, segments: &[Segment], address: u64) -> Option<OsString> {
    loads(segments).find_map(|segment| {
        let (start, size) = segment.file_range(LE);
        let offset = address.checked_sub(segment.p_vaddr(LE)).filter(|offset| *offset < size)?;
        let bytes = file.read_bytes_at_until(start.checked_add(offset)?..start.checked_add(size)?, 0).ok()?;
        Some(OsStr::from_bytes(bytes).to_owned())
    })
}
