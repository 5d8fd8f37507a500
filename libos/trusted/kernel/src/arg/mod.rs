//! The types that a handler's parameters can have. Each knows how the trace shows it.

mod buffer;
mod line;
mod pointer;

use core::fmt::{self, Write};

pub use buffer::{IoVec, MAX_TRANSFER, Sink, Source};
pub use line::Line;
pub use pointer::{UserMemory, UserPtr, UserStr};

use crate::base::*;

pub trait Arg: Copy {
    fn from_register(value: u64) -> Self;

    fn trace(self, line: &mut Line) -> fmt::Result;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Arg for $type {
            #[inline]
            fn from_register(value: u64) -> Self {
                value as $type
            }

            fn trace(self, line: &mut Line) -> fmt::Result {
                write!(line, "{self}")
            }
        }
    )*};
}

integers!(i32 u32 i64 u64 usize);

/// Defines a 32-bit `bitflags` type that is an [`Arg`]. Unknown bits are kept, for the handler to refuse or ignore.
macro_rules! flags {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($flags:tt)* }) => {
        bitflags::bitflags! {
            $(#[$attribute])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            $visibility struct $name: u32 { $($flags)* }
        }

        impl $crate::arg::Arg for $name {
            #[inline]
            fn from_register(value: u64) -> Self {
                Self::from_bits_retain(value as u32)
            }

            fn trace(self, line: &mut $crate::arg::Line) -> core::fmt::Result {
                line.flags(self)
            }
        }
    };
}

pub(crate) use flags;

/// An address, or another number that reads best in hexadecimal.
#[derive(Clone, Copy)]
pub struct Hex(pub u64);

/// The address of bytes that the call takes in. Their length is the next argument.
#[derive(Clone, Copy)]
pub struct InBytes(pub u64);

/// The address of bytes that the call gives out. Their length is the result.
#[derive(Clone, Copy)]
pub struct OutBytes(pub u64);

impl Arg for Hex {
    fn from_register(value: u64) -> Self {
        Self(value)
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        if self.0 == 0 { line.write_str("NULL") } else { write!(line, "{:#x}", self.0) }
    }
}

impl Arg for InBytes {
    fn from_register(value: u64) -> Self {
        Self(value)
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        line.bytes_at(self.0, line.next_register as usize)
    }
}

impl Arg for OutBytes {
    fn from_register(value: u64) -> Self {
        Self(value)
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        match line.result {
            Some(length) => line.bytes_at(self.0, length),
            None => Hex(self.0).trace(line),
        }
    }
}

impl<T: Pod> Arg for UserPtr<T> {
    fn from_register(value: u64) -> Self {
        Self::new(value)
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        Hex(self.address).trace(line)
    }
}

impl Arg for UserStr {
    fn from_register(value: u64) -> Self {
        Self(value)
    }

    fn trace(self, line: &mut Line) -> fmt::Result {
        let mut bytes = Vec::new();
        match self.append_to(line.memory, &mut bytes, line::MAX_STRING) {
            Ok(whole) => line.quoted(&bytes, whole),
            Err(_) => Hex(self.0).trace(line),
        }
    }
}
