//! A program's file. The verifier vouches for its code and its segments; the rest may be anything.

use std::ops::Range;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use occlum_abi::Guards;
use occlum_fs_tools::atomic::Scratch;

use crate::code::Code;

pub struct Program {
    file: Vec<u8>,
    /// Holds a copy for the tools that want a path. It is decrypted, so it must not outlive this process.
    directory: Scratch,
    /// Each segment's address, and its place in the file.
    segments: Vec<(u64, Range<usize>)>,
    pub code: Code,
    pub entry: u64,
    pub guards: Guards,
    /// The address of `.eh_frame_hdr`.
    pub unwind_index: Option<u64>,
}

impl Program {
    pub fn parse(file: Vec<u8>) -> Result<Self> {
        const UNREADABLE: &str = "the program's file cannot be read";
        let header = FileHeader64::<LE>::parse(&*file).ok().context(UNREADABLE)?;
        let (mut segments, mut code, mut unwind_index) = (Vec::new(), None, None);
        for segment in header.program_headers(LE, &*file).ok().context(UNREADABLE)? {
            let address = segment.p_vaddr(LE);
            if segment.p_type(LE) == elf::PT_GNU_EH_FRAME {
                unwind_index = Some(address);
            } else if segment.p_type(LE) == elf::PT_LOAD {
                let bytes = segment.data(LE, &*file).ok().context(UNREADABLE)?;
                let offset = segment.p_offset(LE) as usize;
                segments.push((address, offset..offset + bytes.len()));
                if segment.p_flags(LE).0 & elf::PF_X.0 != 0 {
                    code = Some(Code::new(address, bytes.to_vec()));
                }
            }
        }
        // The signature's trailer has the kind, 16 bytes from the end.
        let is_mpx = file.last_chunk::<16>().is_some_and(|trailer| trailer[0] == Guards::Mpx as u8);
        let guards = if is_mpx { Guards::Mpx } else { Guards::Window };
        let directory = Scratch::inside(&env::temp_dir()).context("cannot make a temporary directory")?;
        let code = code.context(UNREADABLE)?;
        let entry = match (header.e_entry(LE), code.bytes_from(header.e_entry(LE))) {
            // The stub for Linux, which starts with `lea entry(%rip),%rax`.
            (stub, [0x48, 0x8D, 0x05, ..]) => code.decode(stub).ip_rel_memory_address(),
            (entry, _) => entry,
        };
        let program = Self { code, file, directory, segments, entry, guards, unwind_index };
        fs::write(program.path(), &program.file)
            .with_context(|| format!("cannot write {}", program.path().display()))?;
        Ok(program)
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("program")
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.segments.iter().find_map(|(start, place)| {
            let rest = self.file.get(place.clone())?.get(address.checked_sub(*start)? as usize..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    /// The name in the symbol table of the function that starts closest before `address`.
    pub fn function_at(&self, address: u64) -> Option<&[u8]> {
        let sections = FileHeader64::<LE>::parse(&*self.file).ok()?.sections(LE, &*self.file).ok()?;
        let symbols = sections.symbols(LE, &*self.file, elf::SHT_SYMTAB).ok()?;
        let before =
            symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && symbol.st_value(LE) <= address);
        before.max_by_key(|symbol| symbol.st_value(LE))?.name(LE, symbols.strings()).ok()
    }
}
