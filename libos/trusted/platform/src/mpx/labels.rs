//! Gives each domain a label of its own.
//!
//! An id has no byte that could start a label, and is never one that the code already spells after a label's first
//! half. So the rewritten code has the new label exactly where the file has the one that the verifier followed.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::guards::LABEL;

const ID: usize = 4;

static NEXT_ID: AtomicU32 = AtomicU32::new(0);

/// What a program's code has after each occurrence of a label's first half.
#[derive(Default)]
pub(crate) struct Labels {
    /// Where the labels are.
    offsets: Vec<u32>,
    /// The ids that other bytes happen to spell, in order.
    taken: Vec<[u8; ID]>,
}

impl Labels {
    pub fn find(code: &[u8]) -> Self {
        let mut labels = Self::default();
        for (offset, bytes) in code.array_windows::<8>().enumerate() {
            if *bytes == LABEL {
                labels.offsets.push(offset as u32);
            } else if bytes[..ID] == LABEL[..ID] {
                labels.taken.push(*bytes.last_chunk().expect("a label ends with its id"));
            }
        }
        labels.taken.sort_unstable();
        labels
    }

    /// Gives the labels of `code`, in which they were found, a new id. Returns the new label.
    pub fn rewrite(&self, code: &mut [u8]) -> [u8; 8] {
        let id = core::iter::repeat_with(|| id_number(NEXT_ID.fetch_add(1, Relaxed)))
            .find(|id| self.taken.binary_search(id).is_err())
            .expect("there are more ids than any code can spell");
        let mut label = LABEL;
        label[ID..].copy_from_slice(&id);
        for &offset in &self.offsets {
            code[offset as usize..][..label.len()].copy_from_slice(&label);
        }
        label
    }
}

/// Seven bits of `number` in each byte, under a set high bit.
fn id_number(number: u32) -> [u8; ID] {
    [0, 7, 14, 21].map(|shift| (number >> shift) as u8 | 0x80)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_new_label_stands_only_where_the_old_one_did() {
        let mut file = Vec::new();
        for number in 0..1000 {
            file.extend(LABEL[..ID].iter().chain(&id_number(number)));
        }
        let expected = [file.len(), file.len() + 8 + ID];
        file.extend([&LABEL, &LABEL[..ID], &LABEL].concat());

        let labels = Labels::find(&file);
        let [first, second] = [(); 2].map(|()| {
            let mut code = file.clone();
            let label = labels.rewrite(&mut code);
            let found = code.windows(8).enumerate().filter(|(_, bytes)| *bytes == label).map(|(offset, _)| offset);
            assert_eq!(found.collect::<Vec<_>>(), expected);
            assert!(!code.windows(8).any(|bytes| bytes == LABEL));
            assert_eq!(code[..expected[0]], file[..expected[0]]);
            label
        });
        assert_ne!(first, second);
    }
}
