//! Processes and threads.
//!
//! A [`Process`] and a [`Thread`] are what others can see of them. A [`Task`] is a thread's own view, which only its
//! strand has. The locks nest in this order: the [tree], a process's `state`, then a queue of signals.

// Not every part of the LibOS charges yet.
mod account;
pub mod clone;
pub mod control;
pub mod credentials;
pub mod exec;
pub mod exit;
pub mod futex;
pub mod ids;
mod init;
mod jobs;
pub mod limits;
pub mod robust;
pub mod scheduling;
mod slots;
mod task;
mod tree;
pub mod usage;
pub mod wait;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32};

pub use account::{Account, Charge, charge_caller};
pub use credentials::Credentials;
pub use exit::ExitStatus;
pub use init::{INIT, start_init};
pub use jobs::{
    ControllingTerminal, GroupRef, Recipients, Session, group_members, hold_group, is_orphaned, release_group,
    session_of_group, signal_all, signal_group,
};
pub use limits::Resource;
pub use task::{Task, Thread};
pub use tree::{Event, IDS_END, all, any_is_exiting, find, find_thread, set_max_threads, thread_count};
use usage::Usage;

use crate::loader::stack::Layout;
use crate::mm::Memory;
use crate::prelude::*;
use crate::signal::{Actions, Signals, Stop};
use crate::time::process_timers::ProcessTimers;
use crate::vfs::{Directories, Executable, FileTable};

pub type Pid = i32;

/// About what a process takes, with its actions and its place in the tree.
const PROCESS_SIZE: usize = 4 << 10;

pub struct Process {
    pub id: Pid,
    /// A copy of what the tree says.
    parent_id: AtomicI32,
    /// On the monotonic clock.
    pub started_at: u64,
    /// The command whose first process it is.
    pub command: spin::Once<Arc<crate::command::Command>>,
    pub account: Arc<Account>,
    pub files: FileTable,
    pub directories: Directories,
    pub signals: Signals,
    pub timers: ProcessTimers,
    pub attestation: crate::identity::Request,
    pub state: SpinLock<State>,
    pub attributes: SpinLock<Attributes>,
    /// Notified when a child has something to report, when a thread exits, and when `has_own_memory` is set.
    changed: WaitQueue,
    /// A `vfork` parent sleeps until this is set.
    has_own_memory: AtomicBool,
    /// For what a zombie keeps too.
    _charge: Charge,
}

/// What sending a signal must see all at once.
pub struct State {
    /// The leader first, while it lives.
    pub threads: Vec<Arc<Thread>>,
    pub actions: Actions,
    pub stop: Option<Stop>,
    /// Set once every thread has been told to exit.
    pub ending: Option<ExitStatus>,
    /// The name of the thread that exited last, which a zombie goes by.
    pub last_name: [u8; 16],
    /// Of the threads that have exited, and of the memory that has been given up.
    past_usage: Usage,
    /// Of the children that have been waited for.
    children_usage: Usage,
}

/// What a child inherits, and `exec` may change.
#[derive(Clone)]
pub struct Attributes {
    pub image: Option<Image>,
    credentials: Arc<Credentials>,
    limits: limits::Limits,
    pub niceness: i32,
    pub dumpable: bool,
    pub no_new_privileges: bool,
    timer_slack: u64,
}

impl Attributes {
    fn initial(stack_size: u64) -> Self {
        Self {
            image: None,
            credentials: Arc::default(),
            limits: limits::Limits::initial(stack_size),
            niceness: 0,
            dumpable: true,
            no_new_privileges: false,
            timer_slack: control::DEFAULT_TIMER_SLACK,
        }
    }
}

/// The program that a process is running.
#[derive(Clone)]
pub struct Image {
    pub memory: Arc<Memory>,
    pub executable: Arc<Executable>,
    pub stack: Layout,
}

impl Process {
    fn new(id: Pid, files: FileTable, directories: Directories, actions: Actions, attributes: Attributes) -> Self {
        let (last_name, past_usage, children_usage) = Default::default();
        let state =
            State { threads: Vec::new(), actions, stop: None, ending: None, last_name, past_usage, children_usage };
        let account = Account::new(attributes.credentials.user.real);
        files.charge_to(&account);
        Self {
            id,
            _charge: account.record(PROCESS_SIZE),
            parent_id: AtomicI32::new(INIT),
            started_at: occlum_platform::clock::rough(),
            command: spin::Once::new(),
            account,
            files,
            directories,
            signals: Signals::default(),
            timers: ProcessTimers::default(),
            attestation: Default::default(),
            state: SpinLock::new(state),
            attributes: SpinLock::new(attributes),
            changed: WaitQueue::new(),
            has_own_memory: AtomicBool::new(false),
        }
    }

    pub fn parent_id(&self) -> Pid {
        self.parent_id.load(Relaxed)
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.attributes.lock().credentials.clone()
    }

    /// `None` once the process has exited.
    pub fn image(&self) -> Option<Image> {
        self.attributes.lock().image.clone()
    }

    pub fn memory(&self) -> Option<Arc<Memory>> {
        self.attributes.lock().image.as_ref().map(|image| image.memory.clone())
    }

    pub fn executable(&self) -> Option<Arc<Executable>> {
        self.attributes.lock().image.as_ref().map(|image| image.executable.clone())
    }

    pub fn threads(&self) -> Vec<Arc<Thread>> {
        self.state.lock().threads.clone()
    }

    pub fn thread(&self, id: Pid) -> Option<Arc<Thread>> {
        self.state.lock().threads.iter().find(|thread| thread.id() == id).cloned()
    }

    /// Lets a `vfork` parent go on.
    fn release_parent(&self) {
        self.has_own_memory.store(true, Relaxed);
        self.changed.notify();
    }
}
