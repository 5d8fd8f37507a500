//! Makes a system call of any function of a task and of up to six [arguments](Arg).

use core::fmt::{self, Write};

use crate::arg::{Arg, Line};
use crate::prelude::*;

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
