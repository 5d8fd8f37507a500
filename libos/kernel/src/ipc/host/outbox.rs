//! What the end of a command still calls, though no write is held any more.

use crate::prelude::*;

pub static PROGRESS: WaitQueue = WaitQueue::new();

pub fn backlog(_identity: u64) -> impl Fn() -> bool {
    || true
}

pub fn push_output(_own: Option<()>) {}
