//! What the tables for exceptions say: where functions are, and where the unwinder lands. Damage only ends the reading.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DwEhPe, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Pointer, Reader, UnwindSection,
};

use crate::input::{Frames, Input};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Default)]
pub struct Unwinding {
    pub functions: Vec<Range<u64>>,
    pub landing_pads: Vec<u64>,
}

pub fn read(input: &Input) -> Unwinding {
    let mut found = Unwinding::default();
    let Some(address) = frames_address(input) else { return found };
    let bases = BaseAddresses::default().set_eh_frame(address);
    let frames = EhFrame::new(input.bytes_at(address), LittleEndian);
    let mut entries = frames.entries(&bases);
    // Functions could all name one long table.
    let mut budget = input.text.bytes.len();
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        // That of the signal restorer starts a byte before its code.
        let parsed = partial.parse(EhFrame::cie_from_offset).ok();
        let Some(function) = parsed.filter(|function| !function.is_signal_trampoline()) else { continue };
        let start = function.initial_address();
        found.functions.push(start..start.saturating_add(function.len()));
        if let Some(Pointer::Direct(table)) = function.lsda() {
            let table = Bytes::new(input.bytes_at(table), LittleEndian);
            let _ = read_call_sites(table, start, &mut found.landing_pads, &mut budget);
        }
    }
    found.functions.sort_unstable_by_key(|function| function.start);
    found
}

fn frames_address(input: &Input) -> Option<u64> {
    match input.frames? {
        Frames::Section(address) => Some(address),
        Frames::Index(address) => {
            let bases = BaseAddresses::default().set_eh_frame_hdr(address);
            let index = EhFrameHdr::new(input.bytes_at(address), LittleEndian).parse(&bases, 8).ok()?;
            index.eh_frame_ptr().direct().ok()
        }
    }
}

/// Reads the language-specific data that C++, Rust and C's cleanups share.
fn read_call_sites(mut table: Bytes, function: u64, pads: &mut Vec<u64>, budget: &mut usize) -> gimli::Result<()> {
    if DwEhPe(table.read_u8()?) != gimli::DW_EH_PE_omit {
        // The pads are in another section, where they follow jumps.
        return Ok(());
    }
    if DwEhPe(table.read_u8()?) != gimli::DW_EH_PE_omit {
        table.read_uleb128()?;
    }
    let encoding = DwEhPe(table.read_u8()?);
    let length = table.read_uleb128()?;
    let mut sites = table.split(length as usize)?;
    while !sites.is_empty() && *budget > 0 {
        *budget -= 1;
        let mut number = || match encoding.format() {
            gimli::DW_EH_PE_uleb128 => sites.read_uleb128(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => sites.read_u32().map(u64::from),
            _ => sites.read_u64(),
        };
        let (_start, _length, pad) = (number()?, number()?, number()?);
        let _action = sites.read_uleb128()?;
        if pad != 0 {
            pads.push(function.wrapping_add(pad));
        }
    }
    Ok(())
}
