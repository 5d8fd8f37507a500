//! The types that a handler's parameters can have. Each knows how the trace shows it.

use core::fmt::{self, Write};

use super::trace::{self, Line};
use crate::prelude::*;

pub trait Arg: Copy {
    fn from_register(value: u64) -> Self;

    fn trace(self, line: &mut Line) -> fmt::Result;
}

/// A function that can serve a system call. `Args` is the tuple of its parameters' types.
pub(super) trait Handler<Args> {
    fn call(&self, task: &Task, registers: &[u64; 6]) -> Result<usize>;

    fn trace(&self, line: &mut Line, registers: &[u64; 6]) -> fmt::Result;
}

macro_rules! handlers {
    ($(($($arg:ident $index:literal)*))*) => {$(
        #[allow(unused_variables)]
        impl<Function: Fn(&Task, $($arg),*) -> Result<usize>, $($arg: Arg),*> Handler<($($arg,)*)> for Function {
            #[inline]
            fn call(&self, task: &Task, registers: &[u64; 6]) -> Result<usize> {
                self(task, $($arg::from_register(registers[$index])),*)
            }

            fn trace(&self, line: &mut Line, registers: &[u64; 6]) -> fmt::Result {
                $(
                    line.write_str(if $index == 0 { "" } else { ", " })?;
                    line.next_register = registers.get($index + 1).copied().unwrap_or(0);
                    $arg::from_register(registers[$index]).trace(line)?;
                )*
                Ok(())
            }
        }
    )*};
}

handlers! { () (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5) }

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

        impl $crate::syscall::Arg for $name {
            #[inline]
            fn from_register(value: u64) -> Self {
                Self::from_bits_retain(value as u32)
            }

            fn trace(self, line: &mut $crate::syscall::trace::Line) -> core::fmt::Result {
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
        match self.append_to(line.task, &mut bytes, trace::MAX_STRING) {
            Ok(whole) => line.quoted(&bytes, whole),
            Err(_) => Hex(self.0).trace(line),
        }
    }
}
