//! Resource limits.

use linux_raw_sys::general as linux;

use super::Process;
use crate::mm;
use crate::prelude::*;
use crate::signal::{Info, Signal};
use crate::time::SECOND;

pub const UNLIMITED: u64 = u64::MAX;
/// Linux's default `fs.nr_open`.
const MAX_DESCRIPTORS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource(u32);

impl Resource {
    pub const CPU: Self = Self(linux::RLIMIT_CPU);
    pub const FSIZE: Self = Self(linux::RLIMIT_FSIZE);
    pub const DATA: Self = Self(linux::RLIMIT_DATA);
    pub const STACK: Self = Self(linux::RLIMIT_STACK);
    pub const NPROC: Self = Self(linux::RLIMIT_NPROC);
    pub const NOFILE: Self = Self(linux::RLIMIT_NOFILE);
    pub const AS: Self = Self(linux::RLIMIT_AS);
    pub const MEMLOCK: Self = Self(linux::RLIMIT_MEMLOCK);
    pub const SIGPENDING: Self = Self(linux::RLIMIT_SIGPENDING);
    pub const MSGQUEUE: Self = Self(linux::RLIMIT_MSGQUEUE);
    pub const NICE: Self = Self(linux::RLIMIT_NICE);
    pub const RTPRIO: Self = Self(linux::RLIMIT_RTPRIO);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

#[derive(Clone)]
pub(super) struct Limits([Limit; linux::RLIM_NLIMITS as usize]);

impl Limits {
    pub fn initial(stack_size: u64) -> Self {
        let mut limits = [Limit { soft: UNLIMITED, hard: UNLIMITED }; linux::RLIM_NLIMITS as usize];
        for (resource, soft, hard) in [
            (linux::RLIMIT_STACK, stack_size, UNLIMITED),
            (linux::RLIMIT_CORE, 0, UNLIMITED),
            (linux::RLIMIT_NOFILE, 1024, MAX_DESCRIPTORS),
            (linux::RLIMIT_MEMLOCK, 8 << 20, 8 << 20),
            (linux::RLIMIT_SIGPENDING, 16384, 16384),
            (linux::RLIMIT_MSGQUEUE, 819_200, 819_200),
            (linux::RLIMIT_NICE, 0, 0),
            (linux::RLIMIT_RTPRIO, 0, 0),
        ] {
            limits[resource as usize] = Limit { soft, hard };
        }
        Self(limits)
    }
}

impl Task {
    pub fn memory_limits(&self) -> mm::Limits<'_> {
        let limits = self.process.limits();
        let [total, data, locked] =
            [Resource::AS, Resource::DATA, Resource::MEMLOCK].map(|it| limits[it.0 as usize].soft);
        let locked = if self.can(Capability::IPC_LOCK) { UNLIMITED } else { locked };
        mm::Limits { total, data, locked, account: &self.process.account }
    }
}

impl Process {
    /// The soft limit.
    pub fn limit(&self, resource: Resource) -> u64 {
        self.attributes.lock().limits.0[resource.0 as usize].soft
    }

    /// All the limits, by their numbers.
    pub fn limits(&self) -> [Limit; linux::RLIM_NLIMITS as usize] {
        self.attributes.lock().limits.0
    }

    fn set_limit(&self, resource: Resource, new: Limit, is_privileged: bool) -> Result<()> {
        let limit = &mut self.attributes.lock().limits.0[resource.0 as usize];
        if new.soft > new.hard {
            return Err(EINVAL.because("the soft limit is above the hard one"));
        }
        if (new.hard > limit.hard && !is_privileged) || (resource == Resource::NOFILE && new.hard > MAX_DESCRIPTORS) {
            return Err(EPERM.because("the hard limit cannot be raised that far"));
        }
        *limit = new;
        Ok(())
    }
}

impl Task {
    /// At the soft limit, warns once a second; at the hard one, kills.
    pub fn check_cpu_limit(&self) {
        if self.process.limit(Resource::CPU) == UNLIMITED {
            return;
        }
        let seconds = self.process.cpu_time() / SECOND;
        let mut attributes = self.process.attributes.lock();
        let limit = &mut attributes.limits.0[Resource::CPU.0 as usize];
        if seconds >= limit.soft {
            let signal = if seconds >= limit.hard { Signal::KILL } else { Signal::XCPU };
            limit.soft = limit.hard.min(limit.soft + 1);
            drop(attributes);
            let _ = self.process.send(Info::from_kernel(signal));
        }
    }
}

pub fn sys_prlimit64(task: &Task, id: Pid, resource: u32, new: UserPtr<Limit>, old: UserPtr<Limit>) -> Result<usize> {
    let new = new.read_optional(task)?;
    let (process, credentials) = (task.process_named(id)?, task.process.credentials());
    let is_own = Arc::ptr_eq(&process, &task.process);
    if !is_own && !credentials.may_limit(&process.credentials()) {
        return Err(EPERM.because("the process is another user's"));
    }
    let current = *process.limits().get(resource as usize).ok_or(EINVAL.because("no such resource"))?;
    if let Some(new) = new {
        process.set_limit(Resource(resource), new, credentials.can(Capability::SYS_RESOURCE))?;
        if let (Resource::STACK, Some(memory)) = (Resource(resource), process.memory()) {
            memory.resize_stack(new.soft, if is_own { task.context.borrow().stack_pointer } else { 0 });
        }
    }
    old.write_optional(task, &current).map(|()| 0)
}

pub fn sys_getrlimit(task: &Task, resource: u32, old: UserPtr<Limit>) -> Result<usize> {
    sys_prlimit64(task, 0, resource, UserPtr::new(0), old.non_null()?)
}

pub fn sys_setrlimit(task: &Task, resource: u32, new: UserPtr<Limit>) -> Result<usize> {
    sys_prlimit64(task, 0, resource, new.non_null()?, UserPtr::new(0))
}
