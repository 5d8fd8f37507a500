//! Writes the translation: the guest's segments at their own addresses, then the code, then the tables.
//!
//! The tables' segment comes first in the file. It starts with the ELF header, the descriptor and the program headers,
//! so whoever knows the address of those finds the descriptor just before.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Result, ensure};

use crate::abi::{FIXED_END, GRANULE, MAX_FILE_SIZE, MOVABLE_END, PAGE};
use crate::emit::Code;
use crate::input::Input;
use crate::tables::{self, DESCRIPTOR_SIZE};

const HEADER_SIZE: u32 = 64;
const PROGRAM_HEADER_SIZE: u32 = 56;
const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const READ: u32 = 4;
const READ_EXECUTE: u32 = 5;
const READ_WRITE: u32 = 6;
/// For version 2 of the ABI, with window guards.
const NOTE: &[u8] = b"\x07\0\0\0\x08\0\0\0\x01\0\0\0Occlum\0\0\x02\0\0\0\x01\0\0\0\0\0\0\0";
const NOTE_LENGTH: u32 = 28;

struct Segment<'a> {
    addresses: Range<u32>,
    bytes: Cow<'a, [u8]>,
    rights: u32,
}

pub fn write(input: &Input, code: &Code) -> Result<Vec<u8>> {
    let mut segments = guest_segments(input)?;
    let code_addresses = input.end()..input.end() + code.bytes.len() as u32;
    let start = code_addresses.end.next_multiple_of(PAGE);
    segments.push(Segment { addresses: code_addresses, bytes: code.bytes.as_slice().into(), rights: READ_EXECUTE });

    let count = segments.len() as u32 + 2;
    let note_at = HEADER_SIZE + DESCRIPTOR_SIZE + count * PROGRAM_HEADER_SIZE;
    let tables_at = note_at + NOTE.len() as u32;
    let tables = tables::build(input, code, start + HEADER_SIZE, start + tables_at);
    let size = tables_at as usize + tables.bytes.len();
    let limit = if input.is_movable { MOVABLE_END } else { FIXED_END };
    ensure!(
        start as usize + size + GRANULE as usize <= limit as usize,
        "with its translation it would reach beyond {limit:#x}; allocate its large arrays at run time"
    );

    let mut file = file_header(input.end(), count);
    file.extend(tables.descriptor);
    let mut offset = size;
    for Segment { addresses, bytes, rights } in &segments {
        offset = offset.next_multiple_of(PAGE as usize);
        ensure!(offset + bytes.len() <= MAX_FILE_SIZE, "its translation would be larger than 1 GiB");
        file.extend(program_header(PT_LOAD, *rights, offset..offset + bytes.len(), addresses));
        offset += bytes.len();
    }
    file.extend(program_header(PT_LOAD, READ, 0..size, &(start..start + size as u32 + GRANULE)));
    let note = note_at..note_at + NOTE_LENGTH;
    let in_file = note.start as usize..note.end as usize;
    file.extend(program_header(PT_NOTE, READ, in_file, &(start + note.start..start + note.end)));
    file.extend(NOTE);
    file.extend(tables.bytes);
    for segment in &segments {
        file.resize(file.len().next_multiple_of(PAGE as usize), 0);
        file.extend_from_slice(&segment.bytes);
    }
    Ok(file)
}

/// None is executable, and those that share a page are joined.
fn guest_segments<'a>(input: &Input<'a>) -> Result<Vec<Segment<'a>>> {
    let mut segments = Vec::new();
    if input.is_movable && input.segments[0].addresses.start != 0 {
        segments.push(Segment { addresses: 0..1, bytes: Cow::default(), rights: READ });
    }
    for guest in &input.segments {
        let rights = if guest.is_writable { READ_WRITE } else { READ };
        match segments.last_mut().filter(|last| last.addresses.end.next_multiple_of(PAGE) > guest.addresses.start) {
            Some(last) => {
                let (offset, bytes) = ((guest.addresses.start - last.addresses.start) as usize, last.bytes.to_mut());
                ensure!(offset - bytes.len() <= GRANULE as usize, "a large array of zeros shares a page with data");
                bytes.resize(offset, 0);
                bytes.extend(guest.bytes);
                (last.addresses.end, last.rights) = (guest.addresses.end, last.rights | rights);
            }
            None => segments.push(Segment { addresses: guest.addresses.clone(), bytes: guest.bytes.into(), rights }),
        }
    }
    Ok(segments)
}

fn file_header(entry: u32, count: u32) -> Vec<u8> {
    let identity = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
    let (shared_object, x86_64, version) = (3u16, 62u16, 1u32);
    let addresses = [entry, HEADER_SIZE + DESCRIPTOR_SIZE, 0].map(|address| u64::from(address).to_le_bytes());
    let sizes = [HEADER_SIZE, PROGRAM_HEADER_SIZE, count, 0, 0, 0].map(|size| (size as u16).to_le_bytes());
    let kind = [&shared_object.to_le_bytes()[..], &x86_64.to_le_bytes(), &version.to_le_bytes()].concat();
    [&identity[..], &kind, addresses.as_flattened(), &[0; 4], sizes.as_flattened()].concat()
}

fn program_header(kind: u32, rights: u32, in_file: Range<usize>, addresses: &Range<u32>) -> Vec<u8> {
    let (address, alignment) = (addresses.start as usize, if kind == PT_NOTE { 4 } else { 1 });
    let words = [in_file.start, address, address, in_file.len(), addresses.len(), alignment].map(usize::to_le_bytes);
    [[kind, rights].map(u32::to_le_bytes).as_flattened(), words.as_flattened()].concat()
}
