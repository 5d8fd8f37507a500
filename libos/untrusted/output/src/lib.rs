//! The standard library's printing macros, without their panic on a full disk or a closed pipe, which would end a
//! command half-way. `#[macro_use] extern crate occlum_output` puts them in place for a whole crate.

#![forbid(unsafe_code)]

use std::fmt::Arguments;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::OnceLock;

static FAILURE: OnceLock<io::Error> = OnceLock::new();

#[macro_export]
macro_rules! print {
    ($($text:tt)+) => { $crate::result(format_args!($($text)+)) };
}

#[macro_export]
macro_rules! println {
    ($($text:tt)+) => { $crate::result(format_args!("{}\n", format_args!($($text)+))) };
}

#[macro_export]
macro_rules! eprintln {
    ($($text:tt)+) => { $crate::message(format_args!("{}\n", format_args!($($text)+))) };
}

/// Writes to standard output. A reader such as `head` may not want it all, which is no failure.
#[doc(hidden)]
pub fn result(text: Arguments) {
    let mut output = io::stdout().lock();
    if let Err(error) = output.write_fmt(text).and_then(|()| output.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        FAILURE.get_or_init(|| error);
    }
}

/// Writes to standard error, in one piece. There is nowhere else to report a failure.
#[doc(hidden)]
pub fn message(text: Arguments) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// Fails if a result was lost on its way to standard output.
pub fn finish() -> io::Result<()> {
    FAILURE.get().map_or(Ok(()), |error| Err(io::Error::other(format!("cannot write to standard output: {error}"))))
}

/// A path for a message: on one line, whatever it holds, and fit to paste into a shell.
///
/// `shlex` would leave control characters as they are, and quote every letter outside ASCII.
pub fn quoted(path: impl AsRef<Path>) -> String {
    let text = path.as_ref().to_string_lossy();
    if text.contains(char::is_control) {
        format!("$'{}'", text.escape_debug())
    } else if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+,:@%".contains(c)) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
