//! Whatever is wrong with a file, the translator gives a result or a reason. fuzz/ has the same, guided by coverage.

use occlum_translate::translate;

const SAMPLE: &str = "/bin/true";

#[test]
fn the_same_file_gives_the_same_translation() {
    let file = std::fs::read(SAMPLE).unwrap();
    assert_eq!(translate(&file, &[]).unwrap(), translate(&file, &[]).unwrap());
}

#[test]
fn an_entry_outside_the_code_is_refused() {
    let error = translate(&std::fs::read(SAMPLE).unwrap(), &[0x10]).unwrap_err();
    assert_eq!(error.to_string(), "the entry 0x10 is not in its code");
}

#[test]
fn damaged_files_cause_no_panic() {
    let (sample, mut rng) = (std::fs::read(SAMPLE).unwrap(), fastrand::Rng::with_seed(1));
    let (mut translated, mut refused) = (0, 0);
    for _ in 0..600 {
        let mut file = sample.clone();
        for _ in 0..rng.usize(1..6) {
            // The program headers are at the start, and the section headers at the end.
            let at = [rng.usize(..800), file.len() - rng.usize(8..2000), rng.usize(..file.len() - 8)][rng.usize(..3)];
            let value = [0, u64::MAX, 1 << rng.u32(..64), rng.u64(..1 << 16)][rng.usize(..4)];
            let size = 1 << rng.usize(..4);
            file[at / size * size..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        if rng.u8(..10) == 0 {
            file.truncate(rng.usize(..file.len()));
        }
        *if translate(&file, &[]).is_ok() { &mut translated } else { &mut refused } += 1;
    }
    assert!(translated > 100 && refused > 50, "{translated} translated, {refused} refused");
}
