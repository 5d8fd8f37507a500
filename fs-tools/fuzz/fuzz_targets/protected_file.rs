//! A protected file with changed bytes, and any recovery file, reads as it was written or not at all.

#![no_main]

use std::fs::{self, File};
use std::io::Read;

use occlum_fs_tools::protected::{self, Layout, ProtectedReader, Protection};

const CONTENTS: [u8; 9000] = [7; 9000];

libfuzzer_sys::fuzz_target!(|input: (Vec<(u16, u8)>, u16, &[u8])| {
    let (edits, cut, recovery) = input;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    let protection = Protection { key: [0; 16].into(), name: None, layout: Layout::Current };
    protected::write(&mut &CONTENTS[..], CONTENTS.len() as u64, &File::create(&path).unwrap(), &protection, &path)
        .unwrap();

    let mut bytes = fs::read(&path).unwrap();
    let len = bytes.len();
    edits.into_iter().for_each(|(offset, mask)| bytes[usize::from(offset) % len] ^= mask);
    fs::write(&path, &bytes[..len.saturating_sub(cut.into())]).unwrap();
    fs::write(directory.path().join("file_recovery"), recovery).unwrap();

    let mut read = Vec::new();
    let is_whole = ProtectedReader::open(&path, &protection).is_ok_and(|mut file| file.read_to_end(&mut read).is_ok());
    assert!(CONTENTS.starts_with(&read) && is_whole == (read.len() == CONTENTS.len()));
});
