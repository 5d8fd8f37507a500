//! Asynchronous I/O on the host's descriptors. Each [`Op`] has exactly one [`Completion`].
//!
//! Operations gather in the rings, and reach the host in one exit: when their virtual CPU runs out of work, or when the
//! oldest has waited long enough. If a thread of the host's is watching the rings, it gets each at once instead.
//! Operations in flight are not ordered, so a descriptor may be closed only once its others have completed.

mod buffer;
mod memory;
mod op;
mod pending;
mod rings;
pub mod xdp;

pub use buffer::Buffer;
pub use op::{Completion, Fd, Op};
pub use pending::{Pending, run, start};
pub use rings::{
    Ticket, cancel, flush, flush_sends, has_news_for_host, idle, is_polled, keep_moving, leave_to_host, reap, submit,
};
