//! Process 1. It runs no program, but programs count on being able to name it and to find it in /proc.
//!
//! It leads its own session, sleeps for ever, and takes no signal. The tree reaps its children as soon as they exit.

use occlum_platform::fiber::Fiber;

use super::tree::TREE;
use super::{Attributes, Process, Thread};
use crate::prelude::*;
use crate::sched;
use crate::signal::{Actions, ThreadSignals};
use crate::vfs::{Directories, FileTable};

pub const INIT: Pid = 1;

pub fn start_init(stack_size: u64) -> Result<()> {
    let (fiber, attributes) = (Fiber::new()?, Attributes::initial(stack_size));
    let process = Process::new(INIT, FileTable::new(), Directories::at_root(), Actions::default(), attributes);
    let thread = Thread::new(INIT, ThreadSignals::default(), [0; 16]);
    thread.set_name(b"init");
    process.state.lock().threads.push(thread.clone());
    TREE.lock().add_init(Arc::new(process));

    let strand = thread.strand.clone();
    thread.strand.start(fiber, move || {
        loop {
            sched::park(&strand);
        }
    });
    Ok(())
}
