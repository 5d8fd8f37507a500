//! Process 1. It runs no program, but programs count on being able to name it and to find it in /proc.
//!
//! It leads its own session, never runs, and takes no signal. The tree reaps its children as soon as they exit.

use super::tree::TREE;
use super::{Attributes, Process, Thread};
use crate::prelude::*;
use crate::signal::{Actions, ThreadSignals};
use crate::vfs::{Directories, FileTable};

pub const INIT: Pid = 1;

pub fn start_init(stack_size: u64) {
    let attributes = Attributes::initial(stack_size);
    let process = Process::new(INIT, FileTable::new(), Directories::at_root(), Actions::default(), attributes);
    let thread = Thread::new(INIT, ThreadSignals::default(), [0; 16]);
    thread.set_name(b"init");
    process.state.lock().threads.push(thread);
    TREE.lock().add_init(Arc::new(process));
}
