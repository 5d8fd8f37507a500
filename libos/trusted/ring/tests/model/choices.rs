//! The one source of every choice in the model: an odometer for the exhaustive search, or a fuzzer's bytes.

use std::cell::RefCell;
use std::collections::VecDeque;

enum Source {
    /// Each choice made so far with its number of options, and how many of them this run has replayed.
    Odometer(Vec<(usize, usize)>, usize),
    Bytes(VecDeque<u8>),
}

thread_local! {
    static SOURCE: RefCell<Source> = const { RefCell::new(Source::Odometer(Vec::new(), 0)) };
}

/// A number below `options`.
pub fn choose(options: usize) -> usize {
    SOURCE.with_borrow_mut(|source| match source {
        Source::Odometer(digits, position) => {
            if *position == digits.len() {
                digits.push((0, options));
            }
            *position += 1;
            digits[*position - 1].0
        }
        Source::Bytes(bytes) => usize::from(bytes.pop_front().unwrap_or(0)) % options,
    })
}

pub fn pick<T: Copy>(options: &[T]) -> T {
    options[choose(options.len())]
}

/// In the search, any of the options. From bytes, mostly one of the `plausible`, so that a run lasts, and sometimes
/// any word at all.
pub fn word(plausible: &[u64], absurd: &[u64]) -> u64 {
    if SOURCE.with_borrow(|source| matches!(source, Source::Odometer(..))) {
        let index = choose(plausible.len() + absurd.len());
        return *plausible.iter().chain(absurd).nth(index).expect("the index is in range");
    }
    match choose(128) {
        127 => u64::from_le_bytes(std::array::from_fn(|_| choose(256) as u8)),
        kind if kind > 124 || plausible.is_empty() => pick(absurd),
        _ => pick(plausible),
    }
}

/// Runs `step` once for each sequence of choices that it can make.
pub fn for_all(mut step: impl FnMut()) {
    SOURCE.set(Source::Odometer(Vec::new(), 0));
    loop {
        step();
        let has_more = SOURCE.with_borrow_mut(|source| {
            let Source::Odometer(digits, position) = source else { unreachable!("it was set above") };
            *position = 0;
            while digits.pop_if(|(digit, options)| *digit + 1 == *options).is_some() {}
            digits.last_mut().map(|(digit, _)| *digit += 1).is_some()
        });
        if !has_more {
            return;
        }
    }
}

pub fn use_bytes(bytes: &[u8]) {
    SOURCE.set(Source::Bytes(bytes.iter().copied().collect()));
}

pub fn has_bytes() -> bool {
    SOURCE.with_borrow(|source| matches!(source, Source::Bytes(bytes) if !bytes.is_empty()))
}
