//! A system call's line in the [trace](crate::process::trace).

use alloc::string::String;

use syscalls::Sysno;

use super::table;
use crate::arg::Line;
use crate::prelude::*;
use crate::process::trace::note;

fn describe(task: &Task, number: u64, registers: &[u64; 6], result: Option<usize>) -> String {
    let mut line = Line::new(task, result);
    let name = match table::identify(number) {
        Some(call) => call.name().into(),
        None if number == table::MAP_OBJECT => "map_object".into(),
        None if number == table::MAP_TRANSLATION => "map_translation".into(),
        None if number == table::SHIELD_CALL => "shield_call".into(),
        None if number == table::SHIELD_SERVE => "shield_serve".into(),
        None => alloc::format!("syscall_{number:#x}"),
    };
    // Writing to a string cannot fail.
    let _ = table::trace(&mut line, number, registers);
    alloc::format!("{name}({})", line.text())
}

/// Traces the call that `make` makes.
#[cold]
pub(super) fn call(
    task: &Task,
    number: u64,
    registers: &[u64; 6],
    make: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let call = table::identify(number);
    // These take away the memory that their arguments are in.
    let before = matches!(call, Some(Sysno::execve | Sysno::execveat)).then(|| describe(task, number, registers, None));
    let result = make();
    let text = before.unwrap_or_else(|| describe(task, number, registers, result.ok()));
    match (result, call) {
        (Ok(_), Some(Sysno::exit | Sysno::exit_group)) => note(task, format_args!("{text} = ?")),
        (Ok(value), Some(Sysno::mmap | Sysno::mremap | Sysno::brk)) => note(task, format_args!("{text} = {value:#x}")),
        (Ok(value), _) if number == table::MAP_OBJECT => note(task, format_args!("{text} = {value:#x}")),
        (Ok(value), _) => note(task, format_args!("{text} = {}", value as isize)),
        (Err(Error { errno: errno @ (ERESTARTSYS | ERESTARTNOINTR), reason }), _) => {
            note(task, format_args!("{text} = ? {errno} ({reason})"))
        }
        (Err(Error { errno, reason }), _) => note(task, format_args!("{text} = -1 {errno} ({reason})")),
    }
    result
}
