//! What the enclave has done that the host does not allow. It ends the run.

use std::{error, fmt, io};

/// Each back end checks the exits in its own way.
pub const WRONG_ADDRESS: &str = "it left for another address than the one that it was given";
pub const FORGED_STACK: &str = "it left with a forged stack";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokenRule(pub &'static str);

impl fmt::Display for BrokenRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the enclave broke the rules of its host: {}", self.0)
    }
}

impl error::Error for BrokenRule {}

impl From<BrokenRule> for io::Error {
    fn from(rule: BrokenRule) -> Self {
        Self::other(rule)
    }
}

/// Tests take this function out of a copy of the program, to see each attack succeed.
#[inline(never)]
pub fn require(holds: bool, otherwise: &'static str) -> Result<(), BrokenRule> {
    if holds { Ok(()) } else { Err(BrokenRule(otherwise)) }
}

pub fn is_broken_rule(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<BrokenRule>())
}
