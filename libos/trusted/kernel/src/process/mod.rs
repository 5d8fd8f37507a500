//! Processes and threads.
//!
//! A [`Process`] and a [`Thread`] are what others can see of them. A [`Task`] is a thread's own view, which only its
//! strand has. The locks nest in this order: the [tree], a process's `state`, then a queue of signals.

pub mod barrier;
mod buffer;
pub mod capabilities;
pub mod clone;
pub mod control;
pub mod credentials;
pub mod exec;
pub mod exit;
pub mod futex;
pub mod hidden;
pub mod ids;
mod inheriting;
mod init;
mod jobs;
pub mod limits;
pub mod oom;
pub mod peers;
pub mod pidfd;
pub mod robust;
pub mod scheduling;
mod slots;
pub mod stack;
mod task;
pub mod timers;
pub mod trace;
mod tree;
pub mod usage;
pub mod wait;

use core::any::Any;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

pub use buffer::UserBuffer;
pub use capabilities::Capability;
pub use credentials::Credentials;
pub use exit::{ExitStatus, PROCESS_ENDED};
pub use init::{INIT, start_init};
pub use jobs::{
    ControllingTerminal, GroupRef, Recipients, Session, group_members, hold_group, is_orphaned, release_group,
    session_of_group, signal_all, signal_group,
};
pub use limits::Resource;
use occlum_abi::shield::Allowed;
use stack::Layout;
pub use task::{Task, Thread};
use timers::ProcessTimers;
pub use timers::{Clock, IntervalTimer};
pub use tree::{Event, IDS_END, all, any_is_exiting, find, find_thread, max_threads, set_max_threads, thread_count};
use usage::Usage;

use crate::account::{Account, Charge};
use crate::mm::AddressSpace;
use crate::prelude::*;
use crate::signal::{Actions, Signal, Signals, Stop};
use crate::vfs::{Directories, Executable, FileTable};

pub type Pid = i32;

/// About what a process takes, with its actions and its place in the tree.
const PROCESS_SIZE: usize = 4 << 10;

/// Stands in for the parent of a process that the host has asked for, or of a shield. It is called with no lock held,
/// and must not sleep.
pub trait Supervisor: Send + Sync {
    /// Whether the instance ends when the process does.
    fn ends_instance(&self) -> bool;

    fn process_stopped(self: Arc<Self>, signal: Signal);

    fn process_ended(&self, status: ExitStatus);
}

pub struct Process {
    pub id: Pid,
    /// A copy of what the tree says.
    parent_id: AtomicI32,
    /// On the monotonic clock.
    pub started_at: u64,
    /// What it may use, if it is a [shield's](hidden).
    pub shield: Option<Allowed>,
    /// A copy of what its credentials say.
    effective_user: AtomicU32,
    /// Only the first process of a command has one, and a shield's.
    pub supervisor: spin::Once<Arc<dyn Supervisor>>,
    pub account: Arc<Account>,
    pub files: FileTable,
    pub directories: Directories,
    pub signals: Signals,
    pub timers: ProcessTimers,
    attachments: SpinLock<Vec<Arc<dyn Any + Send + Sync>>>,
    pub state: SpinLock<State>,
    pub attributes: SpinLock<Attributes>,
    /// Notified when a child has something to report, when a thread exits, and when `has_own_memory` is set.
    changed: WaitQueue,
    /// A `vfork` parent sleeps until this is set.
    has_own_memory: AtomicBool,
    /// Notified when it has ended. It is made for its first pidfd.
    ended: spin::Once<Arc<WaitQueue>>,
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
    pub loaded: Option<Loaded>,
    credentials: Arc<Credentials>,
    limits: limits::Limits,
    pub niceness: i32,
    pub dumpable: bool,
    pub no_new_privileges: bool,
    pub timer_slack: u64,
    /// What a slack of zero stands for: the parent's at the time of the fork.
    usual_timer_slack: u64,
    pub oom_adjustment: oom::Adjustment,
    pub personality: u32,
    confidant: peers::Confidant,
    /// The commands of `membarrier` with which it has registered.
    barriers: u32,
}

impl Attributes {
    fn initial(stack_size: u64) -> Self {
        Self {
            loaded: None,
            credentials: Arc::default(),
            limits: limits::Limits::initial(stack_size),
            niceness: 0,
            dumpable: true,
            no_new_privileges: false,
            timer_slack: control::DEFAULT_TIMER_SLACK,
            usual_timer_slack: control::DEFAULT_TIMER_SLACK,
            oom_adjustment: oom::Adjustment::default(),
            personality: 0,
            confidant: peers::Confidant::Nobody,
            barriers: 0,
        }
    }
}

/// The program that a process is running.
#[derive(Clone)]
pub struct Loaded {
    pub memory: Arc<AddressSpace>,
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
            shield: None,
            effective_user: AtomicU32::new(attributes.credentials.user.effective),
            supervisor: spin::Once::new(),
            account,
            files,
            directories,
            signals: Signals::default(),
            timers: ProcessTimers::default(),
            attachments: SpinLock::default(),
            state: SpinLock::new(state),
            attributes: SpinLock::new(attributes),
            changed: WaitQueue::new(),
            has_own_memory: AtomicBool::new(false),
            ended: spin::Once::new(),
        }
    }

    pub fn parent_id(&self) -> Pid {
        self.parent_id.load(Relaxed)
    }

    #[inline]
    pub fn effective_user(&self) -> u32 {
        self.effective_user.load(Relaxed)
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.attributes.lock().credentials.clone()
    }

    /// `None` once the process has exited.
    pub fn loaded(&self) -> Option<Loaded> {
        self.attributes.lock().loaded.clone()
    }

    pub fn memory(&self) -> Option<Arc<AddressSpace>> {
        self.attributes.lock().loaded.as_ref().map(|loaded| loaded.memory.clone())
    }

    pub fn executable(&self) -> Option<Arc<Executable>> {
        self.attributes.lock().loaded.as_ref().map(|loaded| loaded.executable.clone())
    }

    pub fn threads(&self) -> Vec<Arc<Thread>> {
        self.state.lock().threads.clone()
    }

    pub fn thread(&self, id: Pid) -> Option<Arc<Thread>> {
        self.state.lock().threads.iter().find(|thread| thread.id() == id).cloned()
    }

    /// What a layer above keeps for each process. A child starts with the default, and `exec` keeps it. It is
    /// dropped as the process ends, and may sleep then.
    pub fn attachment<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut attachments = self.attachments.lock();
        attachments.iter().find_map(|attachment| attachment.clone().downcast().ok()).unwrap_or_else(|| {
            let new = Arc::new(T::default());
            attachments.push(new.clone());
            new
        })
    }

    /// Lets a `vfork` parent go on.
    fn release_parent(&self) {
        self.has_own_memory.store(true, Relaxed);
        self.changed.notify();
    }
}
