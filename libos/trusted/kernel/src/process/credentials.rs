//! User and group ids. They belong to the process: libc changes them in every thread anyway. Root has every privilege.

use super::Process;
use crate::prelude::*;

/// In an argument, leaves an id as it is.
const KEEP: u32 = u32::MAX;
const MAX_GROUPS: usize = 65536;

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
}

impl Credentials {
    pub fn is_root(&self) -> bool {
        self.user.effective == 0
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        self.is_root()
            || [self.user.real, self.user.effective].iter().any(|id| [target.user.real, target.user.saved].contains(id))
    }

    /// Whether a process may change another's scheduling. One that can become root again keeps root's protection.
    pub fn may_schedule(&self, target: &Self) -> bool {
        let is_same_owner = [target.user.real, target.user.effective].contains(&self.user.effective);
        self.is_root() || is_same_owner && (self.user.includes(0) || !target.user.includes(0))
    }

    /// Whether a process may read or change another's resource limits.
    pub fn may_limit(&self, target: &Self) -> bool {
        self.is_root() || target.user.are_all(self.user.real) && target.group.are_all(self.group.real)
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
    fn includes(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }

    fn are_all(self, id: u32) -> bool {
        [self.real, self.effective, self.saved] == [id; 3]
    }

    fn changed(self, change: Change, is_root: bool) -> Result<Self> {
        let Self { real, effective, saved } = self;
        let pick = |new, old, allowed: &[u32]| match new {
            KEEP => Ok(old),
            _ if is_root || allowed.contains(&new) => Ok(new),
            _ => Err(EPERM.because("only root can take another's id")),
        };
        let any = [real, effective, saved];
        Ok(match change {
            Change::All(KEEP) => return Err(EINVAL.because("no such id")),
            Change::All(id) if is_root => Self { real: id, effective: id, saved: id },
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

impl Process {
    /// For the first process of a command, before it runs anything.
    pub fn set_credentials(&self, user: u32, group: u32, supplementary: Vec<u32>) {
        let all = |id| Ids { real: id, effective: id, saved: id };
        self.attributes.lock().credentials =
            Arc::new(Credentials { user: all(user), group: all(group), supplementary: supplementary.into() });
        self.account.set_user(user);
    }

    fn change_credentials(&self, change: impl FnOnce(&mut Credentials, bool) -> Result<()>) -> Result<usize> {
        let mut attributes = self.attributes.lock();
        let credentials = Arc::make_mut(&mut attributes.credentials);
        let Credentials { user: old_user, group: old_group, .. } = *credentials;
        change(credentials, old_user.effective == 0)?;
        let Credentials { user, group, .. } = *credentials;
        // As on Linux, what the process learnt under its old ids stays hidden from those who share its new ones.
        attributes.dumpable &= (user.effective, group.effective) == (old_user.effective, old_group.effective);
        self.account.set_user(user.real);
        Ok(0)
    }

    /// Whether this process may see where the program and the directories of `target` are.
    pub fn may_inspect(&self, target: &Self) -> bool {
        let own = self.credentials();
        let super::Attributes { credentials, dumpable, .. } = &*target.attributes.lock();
        let is_same_owner =
            credentials.user.are_all(own.user.effective) && credentials.group.are_all(own.group.effective);
        core::ptr::eq(self, target) || own.is_root() || is_same_owner && *dumpable
    }

    /// What `exec` does. No program is set-user-id.
    pub(super) fn reset_privileges(&self) {
        let mut attributes = self.attributes.lock();
        let Credentials { user, group, .. } = *attributes.credentials;
        attributes.dumpable = (user.real, group.real) == (user.effective, group.effective);
        if (user.saved, group.saved) != (user.effective, group.effective) {
            let credentials = Arc::make_mut(&mut attributes.credentials);
            (credentials.user.saved, credentials.group.saved) = (user.effective, group.effective);
        }
    }
}

fn set_user(task: &Task, change: Change) -> Result<usize> {
    task.process.change_credentials(|credentials, is_root| {
        credentials.user.changed(change, is_root).map(|ids| credentials.user = ids)
    })
}

fn set_group(task: &Task, change: Change) -> Result<usize> {
    task.process.change_credentials(|credentials, is_root| {
        credentials.group.changed(change, is_root).map(|ids| credentials.group = ids)
    })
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
    if !task.process.credentials().is_root() {
        return Err(EPERM.because("only root can set its groups"));
    }
    if count as usize > MAX_GROUPS {
        return Err(EINVAL.because("more than 65,536 groups"));
    }
    let mut groups = list.read_vec(task, count as usize)?;
    groups.sort_unstable();
    task.process.change_credentials(|credentials, _| {
        credentials.supplementary = groups.into();
        Ok(())
    })
}
