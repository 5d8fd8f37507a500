//! The file of a program or a shared object. The verifier vouches for its code and its segments; the rest may be
//! anything. Its methods take and give addresses with the bias.

use std::ops::Range;
use std::path::PathBuf;
use std::{env, fs};

use ::object::LittleEndian as LE;
use ::object::elf::{self, FileHeader64};
use ::object::read::elf::{FileHeader, ProgramHeader, Sym};
use anyhow::{Context, Result};
use occlum_abi::Guards;
use occlum_abi::debug::ProgramId;
use occlum_fs_tools::atomic::Scratch;

pub struct Object {
    pub id: ProgramId,
    /// Its path in the instance.
    pub name: Vec<u8>,
    pub bias: u64,
    file: Vec<u8>,
    /// Holds a copy for the tools that want a path. It is decrypted, so it must not outlive this process.
    directory: Scratch,
    /// Each segment's address, and its place in the file.
    segments: Vec<(u64, Range<usize>)>,
    pub code: Range<u64>,
    /// The address of `.eh_frame_hdr`.
    pub unwind_index: Option<u64>,
    /// The address of the dynamic table.
    pub dynamic: u64,
}

/// The signature's trailer has the kind, 24 bytes from the end.
pub fn guards_of(file: &[u8]) -> Guards {
    let is_mpx = file.last_chunk::<24>().is_some_and(|trailer| trailer[0] == Guards::Mpx as u8);
    if is_mpx { Guards::Mpx } else { Guards::Window }
}

impl Object {
    pub fn parse(id: ProgramId, name: Vec<u8>, bias: u64, file: Vec<u8>) -> Result<Self> {
        const UNREADABLE: &str = "the program's file cannot be read";
        let header = FileHeader64::<LE>::parse(&*file).ok().context(UNREADABLE)?;
        let (mut segments, mut code, mut unwind_index, mut dynamic) = (Vec::new(), None, None, 0);
        for segment in header.program_headers(LE, &*file).ok().context(UNREADABLE)? {
            let address = segment.p_vaddr(LE).wrapping_add(bias);
            match segment.p_type(LE) {
                elf::PT_GNU_EH_FRAME => unwind_index = Some(address),
                elf::PT_DYNAMIC => dynamic = address,
                elf::PT_LOAD => {
                    let size = segment.data(LE, &*file).ok().context(UNREADABLE)?.len();
                    let offset = segment.p_offset(LE) as usize;
                    segments.push((address, offset..offset + size));
                    if segment.p_flags(LE).0 & elf::PF_X.0 != 0 {
                        code = Some(address..address + size as u64);
                    }
                }
                _ => {}
            }
        }
        let directory = Scratch::inside(&env::temp_dir()).context("cannot make a temporary directory")?;
        let code = code.context(UNREADABLE)?;
        let object = Self { id, name, bias, file, directory, segments, code, unwind_index, dynamic };
        fs::write(object.path(), &object.file).with_context(|| format!("cannot write {}", object.path().display()))?;
        Ok(object)
    }

    /// Of the copy. It keeps as much of the file's name as is harmless anywhere.
    pub fn path(&self) -> PathBuf {
        let name = self.name.rsplit(|&byte| byte == b'/').next().unwrap_or_default().iter().take(100);
        let name: String =
            name.map(|&byte| char::from(byte)).filter(|c| c.is_ascii_alphanumeric() || ".-_+".contains(*c)).collect();
        self.directory.path().join(if name.trim_matches('.').is_empty() { "object" } else { &name })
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
        let is_before = |value: u64| value <= address - self.bias;
        let before =
            symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && is_before(symbol.st_value(LE)));
        before.max_by_key(|symbol| symbol.st_value(LE))?.name(LE, symbols.strings()).ok()
    }
}
