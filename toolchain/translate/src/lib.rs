//! Translates an ordinary x86-64 Linux program or library into a guarded object, its *translation*.
//!
//! The program sees only its own addresses, the *guest's*: its segments stay as they are, with the old code as data,
//! and each indirect transfer looks its target up. Nothing here is trusted, since the verifier checks the result like
//! any other object. docs/internals/translation.md describes the whole.

#![forbid(unsafe_code)]

mod abi;
mod assembler;
mod decode;
mod emit;
mod entries;
mod graph;
mod input;
mod liveness;
mod output;
mod tables;
mod unwind;

use anyhow::{Result, ensure};

/// `extra_entries` are addresses in `file` at which control may arrive, beside those that the translator finds.
pub fn translate(file: &[u8], extra_entries: &[u64]) -> Result<Vec<u8>> {
    let input = input::Input::parse(file)?;
    let found = entries::find(&input, extra_entries)?;
    let mut graph = graph::Graph::build(&input.text, &found);
    liveness::solve(&mut graph, &found);
    let code = emit::emit(&input, &graph);
    ensure!(
        code.bytes.len() <= abi::MAX_CODE_SIZE,
        "its translation has {} MiB of code, and the limit is {} MiB",
        code.bytes.len() >> 20,
        abi::MAX_CODE_SIZE >> 20
    );
    output::write(&input, &code)
}
