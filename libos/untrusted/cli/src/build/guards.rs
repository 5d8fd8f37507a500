//! The kind of guards that an instance runs, which is that of its programs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use occlum_abi::pool::Pool;
use occlum_abi::{Config, Guards};

use super::sign::Signer;
use crate::files::PathContext;
use crate::manifest::{Tree, shown_path};
use crate::text::{counted, quoted};

/// How far before the end of a signed program its guard kind starts.
const KIND_FROM_END: i64 = 16;

/// What the verifier has signed the program as.
fn is_signed_for_mpx(signed: &Path) -> io::Result<bool> {
    let (mut file, mut kind) = (File::open(signed)?, [0; 4]);
    file.seek(SeekFrom::End(-KIND_FROM_END))?;
    file.read_exact(&mut kind)?;
    Ok(u32::from_le_bytes(kind) == Guards::Mpx as u32)
}

/// Gives `config` the `pool` if the programs, which are signed, have MPX guards. Fails if only some do.
pub fn configure(config: Config, pool: Pool, tree: &Tree, signer: &Signer) -> Result<Config> {
    let (mut window, mut mpx) = (Vec::new(), Vec::new());
    for (path, program) in tree.entries().filter_map(|(path, entry)| Some((path, entry.program()?))) {
        let signed = signer.signed_copy(program);
        if is_signed_for_mpx(&signed).cannot("read", &signed)? { &mut mpx } else { &mut window }.push(path);
    }
    match (&window[..], &mpx[..]) {
        (_, []) => Ok(config),
        ([], _) => {
            eprintln!(
                "MPX guards: a fixed pool of {}, each with {} for data",
                counted(pool.domains as usize, "domain"),
                BinaryBytes(pool.data_size)
            );
            Ok(Config { pool: Some(pool), max_threads: config.max_threads.min(pool.threads), ..config })
        }
        ([with_window, ..], [with_mpx, ..]) => bail!(
            "an instance runs one kind of guards, but image/ has {} with window guards, such as {}, and {} with MPX \
             guards, such as {}; compile them all with the same --guards",
            counted(window.len(), "program"),
            quoted(shown_path(with_window)),
            mpx.len(),
            quoted(shown_path(with_mpx))
        ),
    }
}
