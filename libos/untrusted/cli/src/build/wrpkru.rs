//! Finds code that spells `wrpkru` by chance. The verifier has seen that no instruction starts there, but a host that
//! cannot trust the verifier lets no such page be executed.

use std::fs;

use anyhow::Result;
use memchr::memmem;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, elf};
use occlum_abi::inspector;

use super::objects::Objects;
use super::sign::Signer;
use crate::files::PathContext;

/// Where the bytes first are in an object's code.
fn find(file: &[u8]) -> Option<String> {
    let file = ElfFile64::<LE>::parse(file).ok()?;
    let mut code = file.elf_program_headers().iter().filter(|segment| segment.p_flags(LE).contains(elf::PF_X));
    let address = code.find_map(|segment| {
        let offset = memmem::find(segment.data(LE, file.data()).ok()?, &inspector::wrpkru())?;
        Some(segment.p_vaddr(LE) + offset as u64)
    })?;
    let symbol = file.symbols().find(|symbol| address.wrapping_sub(symbol.address()) < symbol.size());
    let name = symbol.and_then(|symbol| symbol.name().ok());
    Some(name.map_or_else(|| format!("at {address:#x}"), |name| format!("in {}", name.escape_debug())))
}

/// Notes each object that has them, and returns whether any does.
pub fn report(objects: &Objects, signer: &Signer) -> Result<bool> {
    let mut is_found = false;
    for (path, object) in objects {
        let Some(signed) = signer.signed_copy(object) else { continue };
        if let Some(place) = find(&fs::read(&signed).cannot("read", &signed)?) {
            is_found = true;
            eprintln!(
                "occlum: note: the code of {} spells wrpkru {place}, so hosts run this instance without protection \
                 keys, and --untrusted stops it there; compile that file with other options",
                object.shown(path)
            );
        }
    }
    Ok(is_found)
}
