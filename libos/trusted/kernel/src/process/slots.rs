//! Who may start another thread or process. Their number is limited, and so is that of windows.
//!
//! Whoever has many stops at the usual limit. Beyond it lie some spare slots for those who have few, so that one
//! process or user cannot keep the others from starting any.

use occlum_abi::layout::{WINDOW_SIZE, WINDOWS, WINDOWS_END};
use occlum_platform::backend;

use super::tree::{Node, Tree};
use crate::prelude::*;

const WINDOW_COUNT: usize = ((WINDOWS_END - WINDOWS) / WINDOW_SIZE) as usize;
/// Windows beyond the usual limit, and those that no new process gets since `exec` needs a second one for a moment.
const SPARE_WINDOWS: usize = 192;
const WINDOWS_FOR_EXEC: usize = 64;
const USUAL_WINDOWS: usize = WINDOW_COUNT - WINDOWS_FOR_EXEC - SPARE_WINDOWS;

const NO_THREAD: Error = EAGAIN.because("the instance has as many threads as Occlum.json allows");
const NO_WINDOW: Error = ENOMEM.because("the windows that are left are kept for processes that have few children");

impl Tree {
    /// Shields get no spare slots, for they count as nobody's children.
    pub fn check_usual_slots(&self, is_thread: bool) -> Result<()> {
        if self.thread_count() >= self.max_threads {
            return Err(NO_THREAD);
        }
        if is_thread || self.living + self.unborn.len() < USUAL_WINDOWS { Ok(()) } else { Err(NO_WINDOW) }
    }

    /// Checks that `creator` may have another thread or child. One that is no process stands for a new command.
    pub fn check_slots(&self, creator: Pid, is_thread: bool) -> Result<()> {
        let creator = self.nodes.get(&creator);
        let most = backend::pages().max_threads() as usize;
        let spare = (self.max_threads / 8).min(most.saturating_sub(self.max_threads));
        if !self.admits(creator, self.thread_count(), self.max_threads, spare) {
            return Err(NO_THREAD);
        }
        if !is_thread && !self.admits(creator, self.living + self.unborn.len(), USUAL_WINDOWS, SPARE_WINDOWS) {
            return Err(NO_WINDOW);
        }
        Ok(())
    }

    fn admits(&self, creator: Option<&Node>, used: usize, usual: usize, spare: usize) -> bool {
        match (used.checked_sub(usual), creator) {
            (None, _) => true,
            (Some(taken), _) if taken >= spare => false,
            (Some(_), None) => true,
            (Some(taken), Some(creator)) => {
                threads_of(creator) + creator.children.len() <= spare / 2
                    && (taken < spare / 2 || self.threads_of_peers(creator) <= usual / 4)
            }
        }
    }

    /// Of the processes of `node`'s user. Root's count by session, so that an operator can deal with another's bomb.
    fn threads_of_peers(&self, node: &Node) -> usize {
        let standing = |node: &Node| {
            let user = node.process.account.user();
            (user, self.session_of(node.process.id).ok().filter(|_| user == 0).map(|session| session.id))
        };
        let own = standing(node);
        self.nodes.values().filter(|other| standing(other) == own).map(threads_of).sum()
    }
}

/// A zombie counts as one.
fn threads_of(node: &Node) -> usize {
    node.process.state.lock().threads.len().max(1)
}
