//! Asynchronous I/O on the host's descriptors. Each [`Op`] has exactly one [`Completion`].
//!
//! Operations gather in the rings, and reach the host in one exit: when their virtual CPU runs out of work, or when the
//! oldest has waited long enough. A host without io_uring gets an exit for each instead; callers see no difference.
//! Operations in flight are not ordered, so a descriptor may be closed only once its others have completed.

mod buffer;
mod op;
mod pending;
mod rings;

pub use buffer::Buffer;
pub use op::{Completion, Fd, Op};
pub use pending::{Pending, run, start};
pub use rings::{Ticket, cancel, flush, flush_sends, has_news_for_host, idle, keep_moving, reap, submit};
