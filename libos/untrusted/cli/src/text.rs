//! Small helpers for text that people write and read.

use std::borrow::Cow;

pub use occlum_output::quoted;

/// Decodes a text file: UTF-8, or UTF-16 if a byte-order mark says so. On failure gives the first bad line's number.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        return Err(text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1);
    }
    Ok(text)
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        let candidate_lower = candidate.to_lowercase();
        let typing = strsim::normalized_damerau_levenshtein(&word, &candidate_lower);
        (typing.max(strsim::sorensen_dice(&word, &candidate_lower)), candidate)
    });
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// "1 file", "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
