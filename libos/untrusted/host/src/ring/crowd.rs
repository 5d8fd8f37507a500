//! Noticing that a crowd of connections is leaving, so that the memory which it took can go back.

/// No more than this many are not a crowd.
const FEW: usize = 1024;
const FACTOR: usize = 8;

/// Follows the number of open descriptors.
#[derive(Default)]
pub struct Crowd {
    /// The next count to report. Zero while there has been no crowd.
    mark: usize,
}

impl Crowd {
    /// Takes the count when one is closed, and says whether it has fallen to an eighth again. That goes on to
    /// the last few, since each of those may keep pages of `malloc`'s from going back.
    pub fn has_thinned(&mut self, count: usize) -> bool {
        let has_thinned = (1..=self.mark).contains(&count);
        if has_thinned || (count > FEW && count / FACTOR > self.mark) {
            self.mark = count / FACTOR;
        }
        has_thinned
    }
}

/// Bounds the pages that stay after [`trim_malloc`]. It must come before the threads start.
pub fn tune_malloc() {
    // SAFETY: these only tune `malloc`.
    unsafe {
        // Unless it has been set, glibc raises this whenever a large table is freed, and the next comes from the arena.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        // Each thread caches up to 448 free blocks, which in time pin most of its arena. So all share one.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives back the free pages between blocks.
pub fn trim_malloc() {
    // SAFETY: this changes no block that is in use.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reports(crowd: &mut Crowd, counts: impl Iterator<Item = usize>) -> Vec<usize> {
        counts.filter(|&count| crowd.has_thinned(count)).collect()
    }

    #[test]
    fn a_crowd_is_reported_a_few_times_as_it_leaves() {
        let mut crowd = Crowd::default();
        for _ in 0..2 {
            assert_eq!(reports(&mut crowd, (10..=10_000).chain((10..10_000).rev())), [1250, 156, 19]);
        }
    }

    #[test]
    fn a_few_that_come_and_go_are_not() {
        assert_eq!(reports(&mut Crowd::default(), (0..=FEW).rev().cycle().take(10 * FEW)), [0; 0]);
    }
}
