//! User and group ids. They belong to the process: libc changes them in every thread anyway. Only the ids
//! with which it uses files can be a thread's own.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::capabilities::Capabilities;
use super::peers::Confidant;
use super::{Process, Thread};
use crate::prelude::*;

/// In an argument, leaves an id as it is.
const KEEP: u32 = u32::MAX;
pub const MAX_GROUPS: usize = 65536;

#[derive(Clone, Copy, Debug, Default)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub supplementary: Arc<[u32]>,
    pub capabilities: Capabilities,
}

impl Credentials {
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.effective.contains(capability)
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        self.can(Capability::KILL)
            || [self.user.real, self.user.effective].iter().any(|id| [target.user.real, target.user.saved].contains(id))
    }

    /// Whether a process may change another's scheduling. One that is permitted more is beyond its reach.
    pub fn may_schedule(&self, target: &Self) -> bool {
        let is_same_owner = [target.user.real, target.user.effective].contains(&self.user.effective);
        self.can(Capability::SYS_NICE)
            || is_same_owner && self.capabilities.permitted.contains(target.capabilities.permitted)
    }

    /// Whether a process may read or change another's resource limits.
    pub fn may_limit(&self, target: &Self) -> bool {
        self.can(Capability::SYS_RESOURCE)
            || target.user.are_all(self.user.real) && target.group.are_all(self.group.real)
    }
}

/// One of the three ways to set ids.
#[derive(Clone, Copy)]
enum Change {
    All(u32),
    RealAndEffective(u32, u32),
    Each(u32, u32, u32),
}

impl Ids {
    pub fn includes(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }

    fn are_all(self, id: u32) -> bool {
        [self.real, self.effective, self.saved] == [id; 3]
    }

    fn changed(self, change: Change, is_privileged: bool) -> Result<Self> {
        let Self { real, effective, saved } = self;
        let pick = |new, old, allowed: &[u32]| match new {
            KEEP => Ok(old),
            _ if is_privileged || allowed.contains(&new) => Ok(new),
            _ => Err(EPERM.because("taking another's id needs CAP_SETUID or CAP_SETGID")),
        };
        let any = [real, effective, saved];
        Ok(match change {
            Change::All(KEEP) => return Err(EINVAL.because("no such id")),
            Change::All(id) if is_privileged => Self { real: id, effective: id, saved: id },
            Change::All(id) => Self { effective: pick(id, effective, &[real, saved])?, ..self },
            Change::RealAndEffective(new_real, new_effective) => {
                let effective = pick(new_effective, effective, &any)?;
                let follows = new_real != KEEP || (new_effective != KEEP && new_effective != real);
                Self {
                    real: pick(new_real, real, &any[..2])?,
                    effective,
                    saved: if follows { effective } else { saved },
                }
            }
            Change::Each(new_real, new_effective, new_saved) => Self {
                real: pick(new_real, real, &any)?,
                effective: pick(new_effective, effective, &any)?,
                saved: pick(new_saved, saved, &any)?,
            },
        })
    }

    fn write(self, task: &Task, places: [UserPtr<u32>; 3]) -> Result<usize> {
        places
            .iter()
            .zip([self.real, self.effective, self.saved])
            .try_for_each(|(place, id)| place.write(task, &id))
            .map(|()| 0)
    }
}

/// The user and the group as which a thread uses files, where `setfsuid` and `setfsgid` have made them differ from the
/// effective ones.
pub(super) struct FileIds([AtomicU32; 2]);

const USER: usize = 0;
const GROUP: usize = 1;

impl FileIds {
    pub fn new() -> Self {
        Self([KEEP; 2].map(AtomicU32::new))
    }

    pub fn copy_from(&self, other: &Self) {
        self.0.iter().zip(&other.0).for_each(|(own, other)| own.store(other.load(Relaxed), Relaxed));
    }
}

impl Thread {
    /// The user and the group as which it uses files. `credentials` are its process's.
    pub fn file_ids(&self, credentials: &Credentials) -> [u32; 2] {
        [(USER, credentials.user), (GROUP, credentials.group)].map(|(kind, ids)| {
            match self.file_ids.0[kind].load(Relaxed) {
                KEEP => ids.effective,
                id => id,
            }
        })
    }

    /// Its effective set.
    pub fn capabilities(&self, credentials: &Credentials) -> Capability {
        credentials.capabilities.with_file_user(credentials.user.effective, self.file_ids(credentials)[USER])
    }
}

impl Process {
    /// For the first process of a command, before it runs anything.
    pub fn set_credentials(&self, user: u32, group: u32, supplementary: Vec<u32>) {
        let all = |id| Ids { real: id, effective: id, saved: id };
        let mut capabilities = Capabilities::default();
        capabilities.follow_user(all(0), all(user));
        let credentials =
            Credentials { user: all(user), group: all(group), supplementary: supplementary.into(), capabilities };
        self.attributes.lock().credentials = Arc::new(credentials);
        self.account.set_user(user);
        self.effective_user.store(user, Relaxed);
    }

    /// For a process that has not run yet. It keeps them across `exec`.
    pub(super) fn grant(&self, granted: Capability) {
        let mut attributes = self.attributes.lock();
        let own = &mut Arc::make_mut(&mut attributes.credentials).capabilities;
        [own.effective, own.permitted, own.inheritable, own.ambient] = [granted; 4];
    }

    /// If `change` fails, nothing changes.
    pub(super) fn change_credentials<T>(&self, change: impl FnOnce(&mut Credentials) -> Result<T>) -> Result<T> {
        let mut attributes = self.attributes.lock();
        let mut new = Credentials::clone(&attributes.credentials);
        let Credentials { user: old_user, group: old_group, .. } = new;
        let result = change(&mut new)?;
        new.capabilities.follow_user(old_user, new.user);
        // As on Linux, what the process learnt under its old ids stays hidden from those who share its new ones.
        attributes.dumpable &= (new.user.effective, new.group.effective) == (old_user.effective, old_group.effective);
        self.account.set_user(new.user.real);
        self.effective_user.store(new.user.effective, Relaxed);
        attributes.credentials = Arc::new(new);
        Ok(result)
    }

    /// Whether this process may see where the program and the directories of `target` are.
    pub fn may_inspect(&self, target: &Self) -> bool {
        let own = self.credentials();
        let super::Attributes { credentials, dumpable, .. } = &*target.attributes.lock();
        let is_peer = credentials.user.are_all(own.user.effective)
            && credentials.group.are_all(own.group.effective)
            && own.can(credentials.capabilities.permitted);
        core::ptr::eq(self, target) || own.can(Capability::SYS_PTRACE) || is_peer && *dumpable
    }
}

impl Task {
    pub fn can(&self, capability: Capability) -> bool {
        self.thread.capabilities(&self.process.credentials()).contains(capability)
    }

    /// What `exec` does. No program is set-user-id.
    pub(super) fn reset_privileges(&self) {
        self.thread.file_ids.copy_from(&FileIds::new());
        let mut attributes = self.process.attributes.lock();
        let Credentials { user, group, .. } = *attributes.credentials;
        attributes.dumpable = (user.real, group.real) == (user.effective, group.effective);
        (attributes.confidant, attributes.barriers) = (Confidant::Nobody, 0);
        let may_gain = !attributes.no_new_privileges;
        let credentials = Arc::make_mut(&mut attributes.credentials);
        (credentials.user.saved, credentials.group.saved) = (user.effective, group.effective);
        credentials.capabilities.follow_exec(user, may_gain);
    }
}

fn set_user(task: &Task, change: Change) -> Result<usize> {
    task.process
        .change_credentials(|new| new.user.changed(change, new.can(Capability::SETUID)).map(|ids| new.user = ids))?;
    task.thread.file_ids.0[USER].store(KEEP, Relaxed);
    Ok(0)
}

fn set_group(task: &Task, change: Change) -> Result<usize> {
    task.process
        .change_credentials(|new| new.group.changed(change, new.can(Capability::SETGID)).map(|ids| new.group = ids))?;
    task.thread.file_ids.0[GROUP].store(KEEP, Relaxed);
    Ok(0)
}

/// Returns the old id, whether or not the new one is refused.
fn set_file_id(task: &Task, kind: usize, id: u32) -> Result<usize> {
    let credentials = task.process.credentials();
    let (ids, needed) = [(credentials.user, Capability::SETUID), (credentials.group, Capability::SETGID)][kind];
    let old = task.thread.file_ids(&credentials)[kind];
    if ![KEEP, old].contains(&id) && (ids.includes(id) || credentials.can(needed)) {
        task.thread.file_ids.0[kind].store(if id == ids.effective { KEEP } else { id }, Relaxed);
        task.process.attributes.lock().dumpable = false;
    }
    Ok(old as usize)
}

pub fn sys_setfsuid(task: &Task, id: u32) -> Result<usize> {
    set_file_id(task, USER, id)
}

pub fn sys_setfsgid(task: &Task, id: u32) -> Result<usize> {
    set_file_id(task, GROUP, id)
}

pub fn sys_getuid(task: &Task) -> Result<usize> {
    Ok(task.process.credentials().user.real as usize)
}

pub fn sys_geteuid(task: &Task) -> Result<usize> {
    Ok(task.process.credentials().user.effective as usize)
}

pub fn sys_getgid(task: &Task) -> Result<usize> {
    Ok(task.process.credentials().group.real as usize)
}

pub fn sys_getegid(task: &Task) -> Result<usize> {
    Ok(task.process.credentials().group.effective as usize)
}

pub fn sys_getresuid(task: &Task, real: UserPtr<u32>, effective: UserPtr<u32>, saved: UserPtr<u32>) -> Result<usize> {
    task.process.credentials().user.write(task, [real, effective, saved])
}

pub fn sys_getresgid(task: &Task, real: UserPtr<u32>, effective: UserPtr<u32>, saved: UserPtr<u32>) -> Result<usize> {
    task.process.credentials().group.write(task, [real, effective, saved])
}

pub fn sys_setuid(task: &Task, id: u32) -> Result<usize> {
    set_user(task, Change::All(id))
}

pub fn sys_setgid(task: &Task, id: u32) -> Result<usize> {
    set_group(task, Change::All(id))
}

pub fn sys_setreuid(task: &Task, real: u32, effective: u32) -> Result<usize> {
    set_user(task, Change::RealAndEffective(real, effective))
}

pub fn sys_setregid(task: &Task, real: u32, effective: u32) -> Result<usize> {
    set_group(task, Change::RealAndEffective(real, effective))
}

pub fn sys_setresuid(task: &Task, real: u32, effective: u32, saved: u32) -> Result<usize> {
    set_user(task, Change::Each(real, effective, saved))
}

pub fn sys_setresgid(task: &Task, real: u32, effective: u32, saved: u32) -> Result<usize> {
    set_group(task, Change::Each(real, effective, saved))
}

pub fn sys_getgroups(task: &Task, room: i32, list: UserPtr<u32>) -> Result<usize> {
    let groups = &task.process.credentials().supplementary;
    match usize::try_from(room) {
        Ok(0) => {}
        Ok(room) if room >= groups.len() => list.write_slice(task, groups)?,
        _ => return Err(EINVAL.because("there is no room for the groups")),
    }
    Ok(groups.len())
}

pub fn sys_setgroups(task: &Task, count: u32, list: UserPtr<u32>) -> Result<usize> {
    if !task.can(Capability::SETGID) {
        return Err(EPERM.because("setting the groups needs CAP_SETGID"));
    }
    if count as usize > MAX_GROUPS {
        return Err(EINVAL.because("more than 65,536 groups"));
    }
    let mut groups = list.read_vec(task, count as usize)?;
    groups.sort_unstable();
    task.process.change_credentials(|credentials| {
        credentials.supplementary = groups.into();
        Ok(0)
    })
}
