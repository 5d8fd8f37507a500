//! The relocations of a program with MPX guards. With window guards an object relocates itself, if it has to.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, Rela64};
use object::pod::slice_from_all_bytes;
use object::read::elf::Dyn;
use occlum_abi::sgx::Rights;

use super::Segment;
use super::elf::{Header, MALFORMED, Reader, require};
use crate::base::*;

const MAX_COUNT: u64 = 1 << 22;
const ENTRY_SIZE: u64 = size_of::<Rela64<LE>>() as u64;

/// The address and the addend of each word that takes the bias.
pub(super) fn read<'a>(
    file: &mut Reader,
    mut dynamic: impl Iterator<Item = &'a Header>,
    segments: &[Segment],
) -> Result<Vec<(u64, u64)>> {
    let Some(header) = dynamic.next() else { return Ok(Vec::new()) };
    require(dynamic.next().is_none(), "the program has two dynamic segments")?;
    let Some((address, size)) = find_table(&file.table(header)?)? else { return Ok(Vec::new()) };
    require(size / ENTRY_SIZE <= MAX_COUNT, "the program has too many relocations")?;
    let holder = |start: u64, length: u64| {
        segments.iter().find(|it| it.filled.start <= start && start.saturating_add(length) <= it.filled.end)
    };
    let table = file.at(holder(address, size).ok_or(MALFORMED)?, address, size)?;

    let check = |relocation: &Rela64<LE>| {
        require(relocation.r_type(LE, false) == elf::R_X86_64_RELATIVE, "a relocation is not R_X86_64_RELATIVE")?;
        let target = relocation.r_offset.get(LE);
        let is_writable = holder(target, 8).is_some_and(|segment| segment.rights == Rights::READ_WRITE);
        require(is_writable, "a relocation is not to writable data")
            .and(Ok((target, relocation.r_addend.get(LE) as u64)))
    };
    let entries = slice_from_all_bytes::<Rela64<LE>>(&table).map_err(|()| MALFORMED)?;
    entries.iter().filter(|relocation| relocation.r_type(LE, false) != elf::R_X86_64_NONE).map(check).collect()
}

/// The address and the size that the dynamic table gives.
fn find_table(dynamic: &[u8]) -> Result<Option<(u64, u64)>> {
    let entries = slice_from_all_bytes::<Dyn64<LE>>(dynamic).map_err(|()| MALFORMED)?;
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
    require(entry_size.is_none_or(|size| size == ENTRY_SIZE), "relocations have an odd size")?;
    match (address, size, entry_size) {
        (None, None, None) => Ok(None),
        (Some(address), Some(size), _) => Ok(Some((address, size))),
        _ => Err(ENOEXEC.because("the relocations lack an address or a size")),
    }
}
