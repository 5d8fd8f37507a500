//! Reads the blocks of a file that are not all zeros. Whether the host stores zeros or a hole makes no difference.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;

use occlum_cryptfs::BLOCK_SIZE;
use rustix::fs::SeekFrom;

pub(crate) const CHUNK: usize = 1 << 20;
const BLOCK: u64 = BLOCK_SIZE as u64;

/// Gives `take` each such block with its offset, and returns the file's size. Holes are not read.
pub fn read_blocks<E: From<io::Error>>(
    mut file: &File,
    progress: &dyn Fn(u64),
    mut take: impl FnMut(u64, &[u8]) -> Result<(), E>,
) -> Result<u64, E> {
    let metadata = file.metadata()?;
    let mut offset = 0;
    while metadata.blocks() * 512 < metadata.len() && offset < metadata.len() {
        let data = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => {
                progress(metadata.len() - offset);
                return Ok(metadata.len());
            }
            found => found.map_err(io::Error::from)?,
        };
        let hole = rustix::fs::seek(file, SeekFrom::Hole(data)).map_err(io::Error::from)?;
        let (start, end) = (data / BLOCK * BLOCK, hole.next_multiple_of(BLOCK));
        progress(start - offset);
        file.seek(io::SeekFrom::Start(start))?;
        offset = read_stream(file.take(end - start), start, progress, &mut take)?;
        if offset < end {
            return Ok(offset);
        }
    }
    file.seek(io::SeekFrom::Start(offset))?;
    read_stream(file, offset, progress, take)
}

/// The same for a stream that starts at `offset`. Returns where it ends.
pub(crate) fn read_stream<E: From<io::Error>>(
    mut source: impl Read,
    mut offset: u64,
    progress: &dyn Fn(u64),
    mut take: impl FnMut(u64, &[u8]) -> Result<(), E>,
) -> Result<u64, E> {
    let mut chunk = Vec::new();
    while source.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
        for block in chunk.chunks(BLOCK_SIZE) {
            if block != &[0; BLOCK_SIZE][..block.len()] {
                take(offset, block)?;
            }
            offset += block.len() as u64;
        }
        progress(chunk.len() as u64);
        chunk.clear();
    }
    Ok(offset)
}
