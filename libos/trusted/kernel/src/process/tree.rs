//! The family of processes: ids, parents and children, and what children have to report.

use alloc::collections::{BTreeMap, BTreeSet};
use core::sync::atomic::Ordering::Relaxed;

use super::jobs::Groups;
use super::task::THREAD_SIZE;
use super::{ExitStatus, INIT, PROCESS_SIZE, Process, Thread};
use crate::prelude::*;
use crate::sched;
use crate::signal::{Info, Signal};

const FIRST_ID: Pid = INIT + 1;
/// Linux's largest `pid_max`.
pub const IDS_END: Pid = 4 << 20;

/// Something for a parent to `wait` for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ended(ExitStatus),
    Stopped(Signal),
    Continued,
}

pub(super) struct Node {
    pub process: Arc<Process>,
    pub children: BTreeSet<Pid>,
    /// The children that have an event.
    pub reporting: BTreeSet<Pid>,
    pub event: Option<Event>,
    pub group: Pid,
    /// Sets this process apart from each other that has had its id.
    pub serial: u64,
    pub exit_signal: Option<Signal>,
    pub parent_death_signal: Option<Signal>,
    pub is_subreaper: bool,
    pub has_execed: bool,
}

/// A signal to its creator's group reaches a child even in the middle of `fork`, or a fork bomb could outrun `kill`.
pub(super) struct Unborn {
    pub creator: Pid,
    pub signals: Vec<Info>,
}

pub(super) struct Tree {
    /// Every process until it is reaped.
    pub nodes: BTreeMap<Pid, Node>,
    /// The process to which each id in use belongs, but for init's, which counts against no limit.
    ids: BTreeMap<Pid, Pid>,
    pub groups: Groups,
    /// The processes that are being made, by their ids.
    pub unborn: BTreeMap<Pid, Unborn>,
    next_id: Pid,
    has_wrapped: bool,
    last_serial: u64,
    pub max_threads: usize,
    /// The processes that have not ended, without init.
    pub living: usize,
    /// Those of them that are [hidden](super::hidden), and so have no node.
    pub hidden: BTreeMap<Pid, Arc<Process>>,
    pub admits_hidden: bool,
}

pub(super) static TREE: SpinLock<Tree> = SpinLock::new(Tree {
    nodes: BTreeMap::new(),
    ids: BTreeMap::new(),
    groups: Groups::new(),
    unborn: BTreeMap::new(),
    next_id: FIRST_ID,
    has_wrapped: false,
    last_serial: 0,
    max_threads: 1,
    living: 0,
    hidden: BTreeMap::new(),
    admits_hidden: true,
});

pub(super) const NO_SUCH_PROCESS: Error = ESRCH.because("no such process");

pub fn set_max_threads(count: u32) {
    TREE.lock().max_threads = count as usize;
}

pub fn max_threads() -> usize {
    TREE.lock().max_threads
}

/// Threads, and processes that have not been reaped.
pub fn thread_count() -> usize {
    TREE.lock().thread_count()
}

/// Whether some process is on its way out, and so about to free what it holds.
pub fn any_is_exiting() -> bool {
    let tree = TREE.lock();
    let living = tree.nodes.values().filter(|node| !node.has_ended()).map(|node| &node.process);
    living.chain(tree.hidden.values()).any(|process| process.state.lock().ending.is_some())
}

pub fn find(id: Pid) -> Result<Arc<Process>> {
    Ok(TREE.lock().node(id)?.process.clone())
}

pub fn find_thread(id: Pid) -> Result<(Arc<Process>, Arc<Thread>)> {
    let owner = if id == INIT { INIT } else { TREE.lock().ids.get(&id).copied().ok_or(NO_SUCH_PROCESS)? };
    let process = find(owner)?;
    let thread = process.thread(id).ok_or(NO_SUCH_PROCESS)?;
    Ok((process, thread))
}

/// Every process that has not been reaped, in the order of their ids.
pub fn all() -> Vec<Arc<Process>> {
    TREE.lock().nodes.values().map(|node| node.process.clone()).collect()
}

/// An id that is given back unless it is kept.
pub(super) struct NewId(pub Pid);

impl NewId {
    /// An id for a thread of `creator`, or for a process that it is making.
    pub fn take(creator: Pid, is_thread: bool) -> Result<Self> {
        match find(creator) {
            Ok(process) if is_thread => process.account.afford(THREAD_SIZE)?,
            Ok(process) => process.account.afford_child(THREAD_SIZE + PROCESS_SIZE + process.files.size())?,
            Err(_) => {}
        }
        let mut tree = TREE.lock();
        tree.check_slots(creator, is_thread)?;
        let id = tree.new_id(is_thread.then_some(creator));
        if !is_thread {
            tree.unborn.insert(id, Unborn { creator, signals: Vec::new() });
        }
        Ok(Self(id))
    }

    /// An id for a hidden process, or for a thread of the hidden process `owner`.
    pub fn take_hidden(payer: Option<&Process>, owner: Option<Pid>) -> Result<Self> {
        payer.map_or(Ok(()), |payer| payer.account.afford_child(THREAD_SIZE + PROCESS_SIZE))?;
        let mut tree = TREE.lock();
        tree.check_usual_slots(owner.is_some())?;
        Ok(Self(tree.new_id(owner)))
    }

    pub fn keep(self) -> Pid {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for NewId {
    fn drop(&mut self) {
        let mut tree = TREE.lock();
        tree.unborn.remove(&self.0);
        tree.free_id(self.0);
    }
}

impl Tree {
    pub fn thread_count(&self) -> usize {
        self.ids.len()
    }

    pub fn node(&self, id: Pid) -> Result<&Node> {
        self.nodes.get(&id).ok_or(NO_SUCH_PROCESS)
    }

    /// The node of a process that is running the caller, or is otherwise known not to have been reaped.
    pub fn own(&mut self, id: Pid) -> &mut Node {
        self.nodes.get_mut(&id).expect("a process has a node until it is reaped")
    }

    pub fn new_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// For a thread of `owner`, or else for a process.
    fn new_id(&mut self, owner: Option<Pid>) -> Pid {
        loop {
            let id = self.next_id;
            self.next_id = if id + 1 == IDS_END { FIRST_ID } else { id + 1 };
            let in_use = self.has_wrapped && (self.ids.contains_key(&id) || self.groups.uses(id));
            self.has_wrapped |= id + 1 == IDS_END;
            if !in_use {
                self.ids.insert(id, owner.unwrap_or(id));
                return id;
            }
        }
    }

    pub fn free_id(&mut self, id: Pid) {
        self.ids.remove(&id);
    }

    /// Adds a process to its creator's group, as a child of `parent`. A command's first process has a group for
    /// creator.
    pub fn add(&mut self, process: Arc<Process>, parent: Pid, exit_signal: Option<Signal>) {
        let id = process.id;
        let Unborn { creator, signals } = self.unborn.remove(&id).expect("a process is added once");
        for info in signals {
            let _ = process.post(None, info);
        }
        let group = self.nodes.get(&creator).map_or(creator, |node| node.group);
        self.living += 1;
        self.insert(process, parent, group, exit_signal);
    }

    pub fn add_hidden(&mut self, process: Arc<Process>) -> Result<()> {
        if !self.admits_hidden {
            return Err(EAGAIN.because("the instance is ending"));
        }
        self.living += 1;
        self.hidden.insert(process.id, process);
        Ok(())
    }

    pub fn add_init(&mut self, process: Arc<Process>) {
        self.insert(process, 0, INIT, None);
    }

    fn insert(&mut self, process: Arc<Process>, parent: Pid, group: Pid, exit_signal: Option<Signal>) {
        let id = process.id;
        let serial = self.new_serial();
        self.groups.join(id, serial, group);
        let (children, reporting) = Default::default();
        let node = Node {
            process,
            children,
            reporting,
            event: None,
            group,
            serial,
            exit_signal,
            parent_death_signal: None,
            is_subreaper: false,
            has_execed: false,
        };
        self.nodes.insert(id, node);
        self.adopt(id, parent);
    }

    fn adopt(&mut self, child: Pid, parent: Pid) {
        self.own(child).process.parent_id.store(parent, Relaxed);
        if let Some(parent) = self.nodes.get_mut(&parent) {
            parent.children.insert(child);
        }
    }

    /// Tells a process's parent of `event`. The signal is pending before `wait` can see the event.
    pub fn report(&mut self, id: Pid, event: Event) {
        let Some(node) = self.nodes.get_mut(&id).filter(|node| !node.has_ended()) else { return };
        node.event = Some(event);
        let (child, exit_signal) = (node.process.clone(), node.exit_signal);
        let has_ended = node.has_ended();
        let Some(parent) = self.nodes.get_mut(&child.parent_id()).filter(|parent| parent.process.id != INIT) else {
            return if has_ended {
                self.reap(id)
            };
        };
        parent.reporting.insert(id);
        let parent = parent.process.clone();
        let action = parent.state.lock().actions.get(Signal::CHLD);
        let signal = if has_ended { exit_signal } else { action.wants_stops().then_some(Signal::CHLD) };
        if let Some(signal) = signal {
            // If the parent's queue is full, `wait` still finds the event.
            let _ = parent.post(None, Info::about_child(signal, &child, event));
        }
        if has_ended && exit_signal == Some(Signal::CHLD) && action.reaps_children() {
            self.reap(id);
        }
        parent.changed.notify();
    }

    pub fn clear_event(&mut self, id: Pid) {
        let node = self.own(id);
        node.event = None;
        let parent = node.process.parent_id();
        if let Some(parent) = self.nodes.get_mut(&parent) {
            parent.reporting.remove(&id);
        }
    }

    /// Forgets a process that has ended.
    pub fn reap(&mut self, id: Pid) {
        let node = self.nodes.remove(&id).expect("a process is reaped once");
        if let Some(parent) = self.nodes.get_mut(&node.process.parent_id()) {
            parent.children.remove(&id);
            parent.reporting.remove(&id);
        }
        self.groups.leave(id, node.group);
        self.free_id(id);
    }

    /// Gives the children of `id`, which is ending, to the nearest subreaper above it, or else to init. Returns the
    /// signals that they asked for.
    pub fn give_away_children(&mut self, id: Pid) -> Vec<(Arc<Process>, Signal)> {
        let node = self.own(id);
        node.reporting.clear();
        let children = core::mem::take(&mut node.children);
        if children.is_empty() {
            return Vec::new();
        }
        let mut ancestors =
            core::iter::successors(self.nodes.get(&id), |node| self.nodes.get(&node.process.parent_id()));
        let reaper =
            ancestors.find(|node| node.is_subreaper && node.process.id != id).map_or(INIT, |node| node.process.id);

        let mut signals = Vec::new();
        for child in children {
            self.adopt(child, reaper);
            let node = self.own(child);
            node.exit_signal = Some(Signal::CHLD);
            signals.extend(node.parent_death_signal.map(|signal| (node.process.clone(), signal)));
            if let Some(event) = node.event.take() {
                self.report(child, event);
            }
        }
        signals
    }
}

impl Node {
    pub fn has_ended(&self) -> bool {
        matches!(self.event, Some(Event::Ended(_)))
    }
}

impl Process {
    /// Tells the parent that the process has stopped or continued, unless that is no longer so.
    pub fn report(&self, event: Event) {
        sched::with_wakes_deferred(|| {
            let mut tree = TREE.lock();
            let is_stopped = self.state.lock().stop.is_some();
            if is_stopped == matches!(event, Event::Stopped(_)) {
                tree.report(self.id, event);
            }
        });
        if let Event::Stopped(signal) = event
            && let Some(supervisor) = self.supervisor.get()
        {
            supervisor.clone().process_stopped(signal);
        }
    }
}
