//! A terminal's settings, as Linux's `ioctl`s pass them.

use linux_raw_sys::general as linux;

use crate::prelude::*;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Termios {
    input: u32,
    output: u32,
    control: u32,
    local: u32,
    discipline: u8,
    characters: [u8; 19],
}

/// The older `struct termio`, which has the low half of each set of flags, and the first characters.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Termio {
    flags: [u16; 4],
    discipline: u8,
    characters: [u8; 8],
    padding: u8,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct WindowSize([u16; 4]);

impl Default for Termios {
    fn default() -> Self {
        use linux::*;
        Self {
            input: ICRNL | IXON,
            output: OPOST | ONLCR,
            control: B38400 | CS8 | CREAD,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
            discipline: 0,
            // ^C ^\ DEL ^U ^D, VTIME and VMIN, none, ^Q ^S ^Z, none, ^R ^O ^W ^V.
            characters: *b"\x03\x1C\x7F\x15\x04\0\x01\0\x11\x13\x1A\0\x12\x0F\x17\x16\0\0\0",
        }
    }
}

impl Termios {
    /// Whether all of these input flags are set.
    pub fn input(&self, flags: u32) -> bool {
        self.input & flags == flags
    }

    pub fn output(&self, flags: u32) -> bool {
        self.output & flags == flags
    }

    pub fn local(&self, flags: u32) -> bool {
        self.local & flags == flags
    }

    pub fn character(&self, index: u32) -> u8 {
        self.characters[index as usize]
    }

    /// Whether `byte` is the special character at `index`. Zero turns one off.
    pub fn is(&self, index: u32, byte: u8) -> bool {
        byte != 0 && self.character(index) == byte
    }

    /// Whether `byte` is a later part of a UTF-8 character, and so takes no column of its own.
    pub fn continues_character(&self, byte: u8) -> bool {
        self.input(linux::IUTF8) && byte & 0xC0 == 0x80
    }

    pub fn to_termio(self) -> Termio {
        let flags = [self.input, self.output, self.control, self.local].map(|flags| flags as u16);
        let characters = core::array::from_fn(|index| self.characters[index]);
        Termio { flags, discipline: self.discipline, characters, padding: 0 }
    }

    pub fn with_termio(mut self, new: Termio) -> Self {
        for (flags, low) in
            [&mut self.input, &mut self.output, &mut self.control, &mut self.local].into_iter().zip(new.flags)
        {
            *flags = *flags & !0xFFFF | u32::from(low);
        }
        self.characters[..new.characters.len()].copy_from_slice(&new.characters);
        Self { discipline: new.discipline, ..self }
    }

    /// A pseudo-terminal always carries 8 bits without parity.
    pub fn without_framing(self) -> Self {
        Self { control: self.control & !linux::PARENB | linux::CS8 | linux::CREAD, ..self }
    }
}
