//! What must hold of the loader for any file, even if the verifier had signed it, and of the two together: they accept
//! the same shapes of file, and agree on every byte that is mapped.

extern crate std;

use alloc::format;
use alloc::string::String;
use core::ops::Range;
use std::io::{BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use occlum_abi::sgx::Rights;
use occlum_abi::{Guards, PAGE};
use occlum_platform::code::{Headers, is_label};
use sha2::{Digest, Sha256};

use super::elf::Reader;
use super::{Layout, Segment};
use crate::base::*;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");
/// What the comparison takes a domain of the pool to add to every address.
const BIAS: u64 = 0x7_0000_0000;
const REFUSED: &str = "refused";

/// Panics if the loader does, or if it lays `file` out in a way that a domain could not hold. Returns the layout, in
/// the words of test/verifier/elf_oracle.py, or why the loader refuses the file.
pub fn load(file: &[u8]) -> Result<String> {
    match [Guards::Window, Guards::Mpx].map(|guards| load_with(file, guards)) {
        [Ok(_), Ok(_)] => panic!("the file passes for both kinds of guards"),
        [window, mpx] => window.or(mpx),
    }
}

fn load_with(file: &[u8], guards: Guards) -> Result<String> {
    let (size, bytes) = (file.len() as u64, |range: Range<u64>| &file[range.start as usize..range.end as usize]);
    let program = super::elf::parse(Reader { size, read: &mut |range| Ok(bytes(range).to_vec()) }, guards)?;
    let mut end = if program.is_movable() { 0 } else { 0x2_0000 };
    for Segment { pages, filled, .. } in &program.segments {
        assert!(end <= pages.start && !pages.is_empty() && pages.start <= filled.start && filled.end <= pages.end);
        assert!((pages.start | pages.end).is_multiple_of(PAGE));
        end = pages.end;
    }
    let headers = Headers::read::<Error>(size, |range| Ok(bytes(range).to_vec()))?;
    let (addresses, offset) = headers.and_then(|it| it.code(size)).expect("the platform finds the code too");
    let code = bytes(offset..offset + (addresses.end - addresses.start));
    assert!(end <= 0x8000_0000 && addresses == program.code_segment().filled);
    assert!(program.entry.is_none_or(|entry| is_label(&code[(entry - addresses.start) as usize..])));
    Ok(describe(&program, file, code, guards))
}

fn describe(program: &Layout, file: &[u8], code: &[u8], guards: Guards) -> String {
    let mut layout = format!("guards {}\nentry {:#x}\n", guards as u32, program.entry.unwrap_or(0));
    if let Some(path) = &program.interpreter {
        layout += &format!("interpreter {}\n", path.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    }
    layout += &format!("code {:#x} {}\n", program.code_segment().pages.start, digest(code));
    if guards == Guards::Mpx {
        layout += &format!("data {:#x}\n", program.data_start());
    }
    for segment in &program.segments {
        let rights = match segment.rights {
            Rights::READ => "R",
            Rights::READ_WRITE => "RW",
            Rights::READ_EXECUTE => "RX",
            _ => panic!("a segment has rights that the ABI does not know"),
        };
        let (Range { start, end }, mut bytes) = (segment.pages.clone(), Vec::new());
        if let Some((address, place)) = segment.in_file(&segment.pages).filter(|_| !segment.is_code()) {
            bytes.resize((address - start) as usize, 0);
            bytes.extend(&file[place.start as usize..place.end as usize]);
            bytes.resize(bytes.len().next_multiple_of(PAGE as usize), 0);
            program.relocate(start, &mut bytes, BIAS);
        }
        layout += &format!("{rights} {start:#x}..{end:#x} {}\n", digest(&bytes));
    }
    layout
}

fn digest(bytes: &[u8]) -> String {
    format!("{:#x}", u64::from_be_bytes(*Sha256::digest(bytes).first_chunk().expect("a digest has 32 bytes")))
}

/// The verifier's stage 0, in a process that ends when this is dropped.
pub struct Verifier {
    _process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    /// Files on both sides of each of the verifier's rules.
    pub examples: Vec<Vec<u8>>,
}

impl Verifier {
    pub fn start() -> Self {
        let mut process = Command::new(format!("{REPOSITORY}/build/venv/bin/python"))
            .args(["-m", "verifier.elf_oracle"])
            .current_dir(format!("{REPOSITORY}/test"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the verifier is installed by `make build/bin/occlum-verify`");
        let requests = process.stdin.take().expect("stdin is piped");
        let mut replies = BufReader::new(process.stdout.take().expect("stdout is piped"));
        let examples = core::iter::repeat_with(|| receive(&mut replies)).take_while(|file| !file.is_empty()).collect();
        Self { _process: process, requests, replies, examples }
    }

    /// Panics unless the loader and the verifier both refuse `file`, or lay it out alike. Returns whether they accept
    /// it.
    pub fn check_agreement(&mut self, file: &[u8]) -> bool {
        let message = [&(file.len() as u32).to_le_bytes(), file].concat();
        self.requests.write_all(&message).expect("the verifier is running");
        let loaded = load(file);
        let verified = String::from_utf8(receive(&mut self.replies)).expect("a layout is text");
        let agree = match &loaded {
            Ok(layout) => *layout == verified,
            Err(_) => verified.starts_with(REFUSED),
        };
        assert!(agree, "the loader: {loaded:?}\nthe verifier: {verified:?}\nthe file: {file:02x?}");
        loaded.is_ok()
    }
}

fn receive(replies: &mut impl Read) -> Vec<u8> {
    let mut length = [0; 4];
    replies.read_exact(&mut length).expect("the verifier replies");
    let mut message = vec![0; u32::from_le_bytes(length) as usize];
    replies.read_exact(&mut message).expect("the reply is whole");
    message
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Changes up to three fields: to a limit, by a little, or to the value of another field.
    fn mutate(example: &[u8], random: &mut Rng) -> Vec<u8> {
        let mut file = example.to_vec();
        for _ in 0..random.usize(1..4) {
            let length = 1 << random.u32(..4);
            let mut field = || random.usize(..(file.len() - 8) / length) * length;
            let (at, other) = (field(), field());
            let word_at = |at: usize| u64::from_le_bytes(*file[at..].first_chunk().expect("a word follows"));
            let words = [
                0,
                1 << random.u32(..8 * length as u32),
                u64::MAX - random.u64(..5000),
                random.u64(..0x30000),
                word_at(at).wrapping_add_signed(random.i64(-8..=8)),
                word_at(at).wrapping_add_signed(random.i64(-1..=1) * PAGE as i64),
                word_at(other),
            ];
            file[at..at + length].copy_from_slice(&words[random.usize(..words.len())].to_le_bytes()[..length]);
        }
        file.truncate(random.usize(..16 * example.len()));
        file
    }

    fn compare_mutants(seed: u64, count: u32) {
        let mut verifier = Verifier::start();
        let mut examples = core::mem::take(&mut verifier.examples);
        examples.retain(|example| verifier.check_agreement(example) || example.len() < PAGE as usize);
        let mut random = Rng::with_seed(seed);
        let mut accepted = 0;
        for _ in 0..count {
            let mutant = mutate(&examples[random.usize(..examples.len())], &mut random);
            accepted += u32::from(verifier.check_agreement(&mutant));
        }
        assert!((count / 20..count / 2).contains(&accepted), "{accepted} were accepted, so the mutations test little");
    }

    #[test]
    fn the_loader_and_the_verifier_agree() {
        compare_mutants(1, 20_000);
    }

    #[test]
    #[ignore = "slow"]
    fn the_loader_and_the_verifier_agree_at_length() {
        compare_mutants(2, 300_000);
    }
}
