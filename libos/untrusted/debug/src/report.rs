//! `occlum run --crash-report`: prints why each crashing SIP has died, and where.

use std::collections::VecDeque;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};

use occlum_abi::debug::{Held, ProgramId};

use crate::enclave::{Enclave, Memory};
use crate::program::Program;
use crate::reason;
use crate::symbols::{self, Location, Locations, SYMBOLIZER, printable};
use crate::unwind::{Frame, Origin, Unwinder};

/// Of a deep stack, this many entries from either end are shown.
const INNERMOST: usize = 48;
const OUTERMOST: usize = 16;

pub fn report_crashes(enclave: &Enclave) {
    let mut last: Option<(ProgramId, Program)> = None;
    while let Ok(held) = enclave.next_held() {
        let known = last.take().filter(|(id, _)| *id == held.program).map(|(_, program)| program);
        let mut program = known.unwrap_or_else(|| Program::new(|file| file));
        let program = program.follow(enclave, held.thread).and(Ok(program));
        let mut text = heading(&held);
        // Writing to a string cannot fail.
        let _ = match &program {
            Ok(program) => describe(&mut text, &Unwinder::new(program, &held, &Memory::new(enclave, held.thread))),
            Err(error) => writeln!(text, "  there is no backtrace: {error:#}"),
        };
        // In one piece, and before the SIP's parent hears of it. There is nowhere else to report a failure.
        let _ = io::stderr().write_all(text.as_bytes());
        enclave.resume(held.thread, None, true);
        last = program.ok().map(|program| (held.program, program));
    }
}

fn heading(held: &Held) -> String {
    let thread = if held.thread == held.process { String::new() } else { format!(", thread {}", held.thread) };
    let signal = held.signal.map_or("a signal", |signal| reason::signal_name(signal.number));
    format!("occlum: crash: {} (process {}{thread}) died of {signal}\n", printable(&held.path), held.process)
}

/// Frames that follow each other and are at the same place.
struct Entry {
    number: usize,
    count: usize,
    frame: Frame,
}

/// Keeps the entries that are to be shown.
#[derive(Default)]
struct Backtrace(VecDeque<Entry>);

impl Backtrace {
    fn add(&mut self, frame: &Frame) {
        let number = self.0.back().map_or(0, |last| last.number + last.count);
        match self.0.back_mut() {
            Some(last) if (last.frame.place(), last.frame.is_guess) == (frame.place(), frame.is_guess) => {
                last.count += 1
            }
            _ => self.0.push_back(Entry { number, count: 1, frame: frame.clone() }),
        }
        if self.0.len() > INNERMOST + OUTERMOST {
            self.0.remove(INNERMOST);
        }
    }
}

fn describe(text: &mut String, unwinder: &Unwinder) -> fmt::Result {
    if let Some(signal) = &unwinder.held.signal {
        writeln!(text, "  reason: {}", reason::explain(unwinder, signal))?;
    }
    let mut backtrace = Backtrace::default();
    let is_whole = unwinder.walk(|frame| backtrace.add(frame));

    let program = unwinder.program;
    let (mut locations, mut has_debug_data) = (Locations::new(), true);
    for object in &program.objects {
        let places = backtrace.0.iter().map(|entry| entry.frame.place());
        let places: Vec<u64> = places.filter(|place| object.code.contains(place)).collect();
        if !places.is_empty() {
            let from_debug_data = symbols::from_debug_data(object, &places);
            has_debug_data &= from_debug_data.is_some();
            locations.extend(from_debug_data.unwrap_or_else(|| symbols::from_symbol_table(object, &places)));
        }
    }

    let mut expected = 0;
    for entry in &backtrace.0 {
        if entry.number != expected {
            writeln!(text, "  ... {} frames are left out", entry.number - expected)?;
        }
        describe_entry(text, entry, &locations, program)?;
        expected = entry.number + entry.count;
    }
    if !is_whole {
        writeln!(text, "  ... the stack goes on, or loops")?;
    }
    if !has_debug_data {
        writeln!(
            text,
            "  there are no source lines: {SYMBOLIZER} (Debian's llvm-22) is missing, or failed on this program"
        )?;
    }
    Ok(())
}

fn describe_entry(
    text: &mut String,
    Entry { number, count, frame }: &Entry,
    locations: &Locations,
    program: &Program,
) -> fmt::Result {
    if frame.origin == Origin::Signal {
        return writeln!(text, "  #{number:<2} <signal handler called>");
    }
    let unknown = [Location::default()];
    let found = locations.get(&frame.place()).filter(|found| !found.is_empty()).map_or(&unknown[..], Vec::as_slice);
    let shared_object = program.object_at(frame.place()).filter(|object| object.id != program.objects[0].id);
    for (index, Location { function, line }) in found.iter().enumerate() {
        write!(text, "  #{number:<2} {:#x}", frame.pc - shared_object.map_or(0, |object| object.bias))?;
        function.iter().try_for_each(|function| write!(text, " in {function}"))?;
        line.iter().try_for_each(|line| write!(text, " at {line}"))?;
        shared_object.iter().try_for_each(|object| write!(text, " from {}", printable(&object.name)))?;
        let inlined = if index + 1 < found.len() { " (inlined)" } else { "" };
        writeln!(text, "{inlined}{}", if frame.is_guess { " (a guess)" } else { "" })?;
    }
    if *count > 1 {
        writeln!(text, "  ... the same {} more times", count - 1)?;
    }
    Ok(())
}
