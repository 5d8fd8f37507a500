//! The tables from which the runtime finds a translated address, or a guest's. runtime/layout.h declares them.
//!
//! They hold only distances, so they are the same wherever the object is loaded, and need no writable page.

use crate::assembler::Place;
use crate::emit::Code;
use crate::graph::REGISTERS;
use crate::input::Input;

pub const DESCRIPTOR_SIZE: u32 = 64;
/// The index has a pair of words for each 2^8 bytes of the text.
const BUCKET_BITS: u32 = 8;
const STEPS_IN_ROW: usize = 28;
const NO_STEP: [u8; 2] = [0xFF; 2];
const MAX_GUEST_STEP: u32 = 31;

// The descriptor's flags.
const IS_GO: u32 = 1;
const WANTS_EXECUTABLE_STACK: u32 = 2;

pub struct Tables {
    pub descriptor: Vec<u8>,
    pub bytes: Vec<u8>,
}

/// The descriptor will be at the address `origin`, and the tables at `start`.
pub fn build(input: &Input, code: &Code, origin: u32, start: u32) -> Tables {
    let text = &input.text;
    let buckets = (text.bytes.len() as u32).div_ceil(1 << BUCKET_BITS);
    let jumps = start + 8 * buckets;
    let returns = jumps + 8 * (code.labels.len() as u32 + 1);
    let rows_start = returns + 8 * (code.return_labels.len() as u32 + 1);
    let lists = [(jumps, &code.labels), (returns, &code.return_labels)];

    let mut words = Vec::new();
    for bucket in 0..buckets {
        let least = text.start + (bucket << BUCKET_BITS);
        let first = |list: &[(u32, u32)]| list.partition_point(|&(guest, _)| guest < least) as u32;
        words.extend(lists.map(|(address, list)| address + 8 * first(list) - origin));
    }
    for (address, list) in lists {
        // The last pair ends every search.
        for (at, &(guest, translated)) in (address..).step_by(8).zip(list.iter().chain([&(text.end(), 0)])) {
            words.extend([guest.wrapping_sub(at), translated.wrapping_sub(at)]);
        }
    }
    let mut bytes: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    let rows = write_rows(&code.places, &mut bytes);

    let flags = (u32::from(input.is_go) * IS_GO) | (u32::from(input.wants_executable_stack) * WANTS_EXECUTABLE_STACK);
    let descriptor: [u32; DESCRIPTOR_SIZE as usize / 4] = [
        text.start.wrapping_sub(origin),
        text.bytes.len() as u32,
        start - origin,
        origin,
        input.segments[0].addresses.start,
        input.end(),
        code.places_end,
        rows_start,
        rows,
        input.entry,
        input.headers.0,
        input.headers.1,
        input.interpreter,
        input.relro.start,
        input.relro.end,
        flags,
    ];
    Tables { descriptor: descriptor.into_iter().flat_map(u32::to_le_bytes).collect(), bytes }
}

/// A row is a place's two addresses, and then the steps to it and to those that follow. Returns how many there are.
fn write_rows(mut places: &[Place], bytes: &mut Vec<u8>) -> u32 {
    let mut rows = 0;
    while let Some(first) = places.first() {
        let step = |(from, to): (&Place, &Place)| {
            let guest = to.guest.checked_sub(from.guest).filter(|&distance| distance <= MAX_GUEST_STEP)?;
            Some([u8::try_from(to.translated - from.translated).ok()?, guest as u8 | (to.dirty & REGISTERS)])
        };
        let pairs = [first].into_iter().chain(places).zip(places);
        let steps: Vec<_> = pairs.take(STEPS_IN_ROW).map_while(step).collect();
        bytes.extend([first.translated, first.guest].into_iter().flat_map(u32::to_le_bytes));
        bytes.extend((0..STEPS_IN_ROW).flat_map(|index| *steps.get(index).unwrap_or(&NO_STEP)));
        places = &places[steps.len()..];
        rows += 1;
    }
    rows
}
