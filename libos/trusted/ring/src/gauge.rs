//! Tells whether the rings are worth a look, without access to the [`Ring`](crate::Ring). The answers are only hints.

use occlum_abi::ring::{KernelView, Layout, OVERFLOW, POLLED};

use crate::index::Index;
use crate::{Memory, Violation};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Gauge<M> {
    pub(crate) control: M,
    pub(crate) submission_head: Index,
    pub(crate) submission_tail: Index,
    pub(crate) completion_head: Index,
    pub(crate) completion_tail: Index,
    flags: Index,
}

impl<M: Memory> Gauge<M> {
    pub(crate) fn new(layout: &Layout, control: M) -> Result<Self, Violation> {
        Ok(Self {
            submission_head: Index::new(layout.submission_head, &control)?,
            submission_tail: Index::new(layout.submission_tail, &control)?,
            completion_head: Index::new(layout.completion_head, &control)?,
            completion_tail: Index::new(layout.completion_tail, &control)?,
            flags: Index::new(layout.flags, &control)?,
            control,
        })
    }

    #[inline]
    pub fn has_completions(&self) -> bool {
        self.completion_head.read(&self.control) != self.completion_tail.read(&self.control)
    }

    /// Whether the host has yet to try some of what was published.
    pub fn has_untaken(&self) -> bool {
        self.submission_head.read(&self.control) != self.submission_tail.read(&self.control)
    }

    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.flags.read(&self.control) & OVERFLOW != 0
    }

    #[inline]
    pub fn is_polled(&self) -> bool {
        self.flags.read(&self.control) & POLLED != 0
    }
}

/// The same for the ring of the host's kernel.
pub struct KernelGauge<M> {
    page: M,
    head: Index,
    tail: Index,
    flags: Index,
}

impl<M: Memory> KernelGauge<M> {
    pub fn new(view: &KernelView, page: M) -> Result<Self, Violation> {
        let index = |offset| Index::new(offset, &page);
        let (head, tail, flags) = (index(view.completion_head)?, index(view.completion_tail)?, index(view.flags)?);
        Ok(Self { page, head, tail, flags })
    }

    #[inline]
    pub fn has_completions(&self) -> bool {
        self.head.read(&self.page) != self.tail.read(&self.page)
            || self.flags.read(&self.page) & KernelView::HELD_BACK != 0
    }
}
