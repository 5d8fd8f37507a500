//! The kind of guards that an instance runs, which is that of its programs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use occlum_abi::pool::Pool;
use occlum_abi::{Config, Guards};

use super::objects::{self, Objects, Role};
use super::sign::Signer;
use crate::files::PathContext;
use crate::text::counted;

/// How far before the end of a signed file its guard kind starts.
const KIND_FROM_END: i64 = 24;

/// What the verifier has signed the file as.
fn is_signed_for_mpx(signed: &Path) -> io::Result<bool> {
    let (mut file, mut kind) = (File::open(signed)?, [0; 4]);
    file.seek(SeekFrom::End(-KIND_FROM_END))?;
    file.read_exact(&mut kind)?;
    Ok(u32::from_le_bytes(kind) == Guards::Mpx as u32)
}

/// Gives `config` the `pool` if the signed objects of `image/` have MPX guards. Fails if only some do.
pub fn configure(config: Config, pool: Pool, objects: &Objects, signer: &Signer) -> Result<Config> {
    let (mut window, mut mpx) = (Vec::new(), Vec::new());
    for (path, object) in objects.iter().filter(|(_, object)| !matches!(object.role, Role::Added | Role::Foreign)) {
        let Some(signed) = signer.signed_copy(object) else { continue };
        if is_signed_for_mpx(&signed).cannot("read", &signed)? { &mut mpx } else { &mut window }.push((path, object));
    }
    match (&window[..], &mpx[..]) {
        (_, []) => Ok(config),
        ([], _) => {
            eprintln!(
                "MPX guards: a fixed pool of {}, each with {} for data",
                counted(pool.domains as usize, "domain"),
                BinaryBytes(pool.data_size)
            );
            if let Some((path, object)) = objects.iter().find(|(_, object)| object.role == Role::Foreign) {
                eprintln!(
                    "occlum: note: ordinary Linux binaries, such as {}, cannot run in an instance with MPX guards; \
                     rebuild them with occlum-gcc --guards=mpx",
                    object.shown(path)
                );
            }
            Ok(Config { pool: Some(pool), max_threads: config.max_threads.min(pool.threads), ..config })
        }
        ([(window_path, with_window), ..], [(mpx_path, with_mpx), ..]) => bail!(
            "an instance runs one kind of guards, but image/ has {} with window guards, such as {}, and {} with MPX \
             guards, such as {}; compile them all with the same --guards",
            objects::count(window.iter().map(|(_, object)| *object)),
            with_window.shown(window_path),
            mpx.len(),
            with_mpx.shown(mpx_path)
        ),
    }
}
