//! Memory that several windows share (see docs/internals/shared-memory.md).
//!
//! An enclave cannot map one page at two addresses. So shared pages lie in [extents](Extent), outside every window, and
//! a window has a hole in their place. An instruction that faults in a hole is replaced with a jump to a [stub](stub),
//! which runs it at its offset plus a word of the window's [tables](table). Only the LibOS writes those, and that is
//! the whole argument for safety.

mod access;
mod bounce;
mod extent;
mod links;
mod redirect;
pub(crate) mod stub;
pub(crate) mod table;
#[cfg(test)]
mod tests;

pub(crate) use access::Access;
pub use extent::Extent;
pub use links::Links;
pub use redirect::{Redirection, Step, StringInstruction};
