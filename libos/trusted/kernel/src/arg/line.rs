//! How the trace shows a call's arguments.

use alloc::string::String;
use core::fmt::{self, Write};

use super::{Arg, Hex, UserMemory, UserPtr};

/// How much of a string, and of a buffer, a line shows.
pub(super) const MAX_STRING: usize = 256;
const MAX_BYTES: usize = 32;

/// A call's arguments, as they are being written out.
pub struct Line<'a> {
    pub(super) memory: &'a dyn UserMemory,
    /// What the call returned, if it has succeeded.
    pub(super) result: Option<usize>,
    /// The argument after the one that is being written.
    pub next_register: u64,
    text: String,
}

impl Write for Line<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.write_str(text)
    }
}

impl<'a> Line<'a> {
    pub fn new(memory: &'a dyn UserMemory, result: Option<usize>) -> Self {
        Self { memory, result, next_register: 0, text: String::new() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn quoted(&mut self, bytes: &[u8], whole: bool) -> fmt::Result {
        write!(self, "\"{}\"{}", bytes.escape_ascii(), if whole { "" } else { "..." })
    }

    pub fn bytes_at(&mut self, address: u64, length: usize) -> fmt::Result {
        match UserPtr::<u8>::new(address).read_vec(self.memory, length.min(MAX_BYTES)) {
            Ok(bytes) => self.quoted(&bytes, length <= MAX_BYTES),
            Err(_) => Hex(address).trace(self),
        }
    }

    pub fn flags<F: bitflags::Flags<Bits = u32>>(&mut self, flags: F) -> fmt::Result {
        let mut separator = "";
        let mut names = flags.iter_names();
        for (name, _) in names.by_ref() {
            write!(self, "{}{name}", core::mem::replace(&mut separator, "|"))?;
        }
        match names.remaining().bits() {
            0 if separator.is_empty() => self.write_str("0"),
            0 => Ok(()),
            unknown => write!(self, "{separator}{unknown:#x}"),
        }
    }
}
