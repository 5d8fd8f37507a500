//! Wraps the C and C++ that the build script compiles.

use std::ffi::{CStr, c_char};

pub type Step = extern "C-unwind" fn(i64, i64) -> i64;

unsafe extern "C-unwind" {
    #[link_name = "fold"]
    fn c_fold(values: *const i64, count: usize, step: Step) -> i64;
    #[link_name = "parse_or"]
    fn c_parse_or(text: *const c_char, fallback: i64) -> i64;
    pub safe fn count_folds() -> i64;
}

pub fn fold(values: &[i64], step: Step) -> i64 {
    // SAFETY: C reads `count` values.
    unsafe { c_fold(values.as_ptr(), values.len(), step) }
}

/// ```
/// assert_eq!(native::parse_or(c"12", 0), 12);
/// ```
pub fn parse_or(text: &CStr, fallback: i64) -> i64 {
    // SAFETY: the text ends with a NUL.
    unsafe { c_parse_or(text.as_ptr(), fallback) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_exception_gives_the_fallback() {
        assert_eq!(super::parse_or(c"twelve", -1), -1);
    }

    #[test]
    #[should_panic(expected = "in a callback")]
    fn a_panic_crosses_c() {
        extern "C-unwind" fn step(_: i64, _: i64) -> i64 {
            panic!("in a callback")
        }
        super::fold(&[1], step);
    }
}
