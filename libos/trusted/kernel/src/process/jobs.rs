//! Process groups and sessions, on which job control rests.

use alloc::collections::{BTreeMap, BTreeSet};
use core::any::Any;

use super::tree::{Event, NO_SUCH_PROCESS, NewId, Node, TREE, Tree};
use super::{INIT, Process};
use crate::prelude::*;
use crate::signal::{Info, Signal};

pub trait ControllingTerminal: Any + Send + Sync {
    /// The session's leader has exited, and the session no longer has this terminal. No lock is held.
    fn leader_exited(&self, session: &Session);

    /// Its device number and its foreground group, unless it has hung up.
    fn status(&self) -> Option<(u64, Pid)>;
}

impl Process {
    /// The [status](ControllingTerminal::status) of its controlling terminal.
    pub fn terminal_status(&self) -> Option<(u64, Pid)> {
        let terminal = self.session()?.terminal.lock().clone();
        terminal?.status()
    }
}

pub struct Session {
    pub id: Pid,
    /// The leader's exit takes it out, so that it is never dropped where nothing can sleep.
    pub terminal: SpinLock<Option<Arc<dyn ControllingTerminal>>>,
}

/// A group as it is remembered. Unlike its bare id, this never comes to stand for a later group.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct GroupRef {
    pub id: Pid,
    serial: u64,
}

impl GroupRef {
    /// The group with this id, or else the one that the process with this id would lead.
    pub fn find(id: Pid) -> Result<Self> {
        let tree = TREE.lock();
        let serial = tree.groups.0.get(&id).map(|group| group.serial).or_else(|| Some(tree.node(id).ok()?.serial));
        Ok(Self { id, serial: serial.ok_or(ESRCH.because("no such group"))? })
    }

    /// The group's session, while the group exists.
    pub fn session(self) -> Option<Pid> {
        TREE.lock().groups.get(self).map(|group| group.session.id)
    }

    pub fn if_in_session(self, session: Pid) -> Option<Pid> {
        (self.session() == Some(session)).then_some(self.id)
    }
}

struct Group {
    /// That of the process whose id it has.
    serial: u64,
    session: Arc<Session>,
    members: BTreeSet<Pid>,
    /// It stands for a process of the host's, so it lasts without members, and the host's own shell controls it.
    is_held: bool,
}

impl Group {
    fn new(serial: u64, session: Arc<Session>) -> Self {
        Self { serial, session, members: BTreeSet::new(), is_held: false }
    }

    fn in_new_session(id: Pid, serial: u64) -> Self {
        Self::new(serial, Arc::new(Session { id, terminal: SpinLock::new(None) }))
    }
}

pub(super) struct Groups(BTreeMap<Pid, Group>);

impl Groups {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn uses(&self, id: Pid) -> bool {
        self.0.iter().any(|(&group, Group { session, .. })| group == id || session.id == id)
    }

    fn get(&self, wanted: GroupRef) -> Option<&Group> {
        self.0.get(&wanted.id).filter(|group| group.serial == wanted.serial)
    }

    /// A group that does not exist yet is the process's own, and starts a session. `serial` is the process's.
    pub fn join(&mut self, process: Pid, serial: u64, group: Pid) {
        self.0.entry(group).or_insert_with(|| Group::in_new_session(group, serial)).members.insert(process);
    }

    pub fn leave(&mut self, process: Pid, id: Pid) {
        let group = self.0.get_mut(&id).expect("a group lasts as long as its members");
        group.members.remove(&process);
        if group.members.is_empty() && !group.is_held {
            self.0.remove(&id);
        }
    }
}

impl Tree {
    pub fn session_of(&self, process: Pid) -> Result<&Arc<Session>> {
        Ok(&self.groups.0[&self.node(process)?.group].session)
    }

    /// Signals `process`, and the children that it is making.
    fn signal(&mut self, process: &Process, info: Info) -> Result<()> {
        for child in self.unborn.values_mut().filter(|child| child.creator == process.id) {
            child.signals.retain(|earlier| earlier.signal != info.signal);
            child.signals.push(info);
        }
        if process.post(None, info)? {
            self.report(process.id, Event::Continued);
        }
        Ok(())
    }

    fn move_to_group(&mut self, process: Pid, group: Pid) {
        let old = core::mem::replace(&mut self.own(process).group, group);
        if old != group {
            self.groups.join(process, self.nodes[&process].serial, group);
            self.groups.leave(process, old);
        }
    }

    /// Whether `process` lives, and has a parent that can control its group as a job.
    fn is_controlled(&self, process: Pid) -> bool {
        let Ok(node) = self.node(process) else { return false };
        let parent = self.node(node.process.parent_id());
        let session = |group| self.groups.0[group].session.id;
        !node.has_ended()
            && parent.is_ok_and(|parent| parent.group != node.group && session(&parent.group) == session(&node.group))
    }

    fn is_orphaned(&self, id: Pid) -> bool {
        let has_shell = |group: &Group| group.is_held || group.members.iter().any(|&member| self.is_controlled(member));
        !self.groups.0.get(&id).is_some_and(has_shell)
    }

    /// The groups that may be orphaned when `process` exits.
    pub fn groups_held_by(&self, process: Pid) -> Vec<Pid> {
        let family = self.nodes[&process].children.iter().chain([&process]);
        family.filter(|&&member| self.is_controlled(member)).map(|member| self.nodes[member].group).collect()
    }

    /// Whether `group` is an orphan with a stopped member, which no one would ever continue.
    pub fn is_stranded(&self, group: Pid) -> bool {
        let is_stopped = |member| self.nodes[member].process.state.lock().stop.is_some();
        self.is_orphaned(group) && self.groups.0.get(&group).is_some_and(|group| group.members.iter().any(is_stopped))
    }
}

/// Makes a group and a session for a command. No process leads them.
pub fn hold_group() -> Result<Pid> {
    let id = NewId::take(0, true)?;
    let mut tree = TREE.lock();
    let group = Group { is_held: true, ..Group::in_new_session(id.0, tree.new_serial()) };
    tree.groups.0.insert(id.0, group);
    drop(tree);
    Ok(id.0)
}

/// Makes a group that was held an ordinary orphan.
pub fn release_group(id: Pid) {
    let mut tree = TREE.lock();
    let group = tree.groups.0.get_mut(&id).expect("a group lasts while it is held");
    group.is_held = false;
    if group.members.is_empty() {
        tree.groups.0.remove(&id);
    } else if tree.is_stranded(id) {
        drop(tree);
        hang_up_group(id);
    }
}

/// For a group that is stranded.
pub(super) fn hang_up_group(group: Pid) {
    [Signal::HUP, Signal::CONT].into_iter().for_each(|signal| signal_group(group, signal));
}

pub fn is_orphaned(group: Pid) -> bool {
    TREE.lock().is_orphaned(group)
}

pub fn session_of_group(group: Pid) -> Option<Arc<Session>> {
    TREE.lock().groups.0.get(&group).map(|group| group.session.clone())
}

pub fn group_members(group: Pid) -> Vec<Arc<Process>> {
    let tree = TREE.lock();
    tree.groups.0.get(&group).iter().flat_map(|group| &group.members).map(|id| tree.nodes[id].process.clone()).collect()
}

/// The processes that one signal is for.
#[derive(Clone, Copy)]
pub enum Recipients {
    Group(Pid),
    Remembered(GroupRef),
    /// Init is left out too.
    AllBut(Pid),
}

/// Sends `info`, if any, all at once to those of `recipients` that `is_allowed` picks by their process and session.
/// Succeeds if it reaches one. It does not sleep.
pub fn signal_all(
    recipients: Recipients,
    info: Option<Info>,
    is_allowed: impl Fn(&Process, Pid) -> Result<()>,
) -> Result<()> {
    let mut tree = TREE.lock();
    let members = |group: Option<&Group>| group.iter().flat_map(|group| &group.members).copied().collect();
    let ids: Vec<Pid> = match recipients {
        Recipients::Group(group) => members(tree.groups.0.get(&group)),
        Recipients::Remembered(group) => members(tree.groups.get(group)),
        Recipients::AllBut(sender) => tree.nodes.keys().copied().filter(|&id| id != sender && id != INIT).collect(),
    };
    let mut result = Err(NO_SUCH_PROCESS);
    for id in ids {
        let Ok((node, session)) = tree.node(id).and_then(|node| Ok((node, tree.session_of(id)?.id))) else { continue };
        let process = node.process.clone();
        let sent = is_allowed(&process, session).and_then(|()| info.map_or(Ok(()), |info| tree.signal(&process, info)));
        result = result.or(sent);
    }
    result
}

/// Sends a signal from the LibOS itself to each member of `group`. It does not sleep.
pub fn signal_group(group: Pid, signal: Signal) {
    // The group may be empty by now.
    let _ = signal_all(Recipients::Group(group), Some(Info::from_kernel(signal)), |_, _| Ok(()));
}

impl Process {
    /// Zero once the process has been reaped.
    pub fn group(&self) -> Pid {
        TREE.lock().node(self.id).map_or(0, |node| node.group)
    }

    /// The same, to be remembered.
    pub fn group_ref(&self) -> GroupRef {
        let tree = TREE.lock();
        let remember = |node: &Node| GroupRef { id: node.group, serial: tree.groups.0[&node.group].serial };
        tree.node(self.id).map(remember).unwrap_or_default()
    }

    /// `None` once the process has been reaped.
    pub fn session(&self) -> Option<Arc<Session>> {
        TREE.lock().session_of(self.id).ok().cloned()
    }

    pub(super) fn start_session(&self) -> Result<()> {
        let mut tree = TREE.lock();
        if tree.groups.0.contains_key(&self.id) || tree.session_of(self.id)?.id == self.id {
            return Err(EPERM.because("the process leads a group"));
        }
        tree.move_to_group(self.id, self.id);
        Ok(())
    }

    /// Moves `target`, which is this process or its child, to `group`.
    pub(super) fn set_group(&self, target: Pid, group: Pid) -> Result<()> {
        let mut tree = TREE.lock();
        let (node, session) = (tree.node(target)?, tree.session_of(target)?.clone());
        if target != self.id && node.process.parent_id() != self.id {
            return Err(NO_SUCH_PROCESS);
        }
        if session.id != tree.session_of(self.id)?.id || session.id == target {
            return Err(EPERM.because("the process leads a session, or is in another"));
        }
        if target != self.id && node.has_execed {
            return Err(EACCES.because("the child has called exec"));
        }
        let serial = node.serial;
        match tree.groups.0.get(&group) {
            Some(existing) if existing.session.id == session.id => {}
            None if group == target => drop(tree.groups.0.insert(group, Group::new(serial, session))),
            _ => return Err(EPERM.because("the session has no such group")),
        }
        tree.move_to_group(target, group);
        Ok(())
    }
}
