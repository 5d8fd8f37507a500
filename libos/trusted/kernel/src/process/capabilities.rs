//! Capabilities: root's privileges, in parts that a process can give up one by one. No file grants any.

use linux_raw_sys::prctl::*;

use super::credentials::Ids;
use crate::prelude::*;

/// The highest number of a capability.
pub const LAST: u32 = 40;

bitflags::bitflags! {
    /// A set of capabilities. Those that have no name here permit nothing that the LibOS has.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capability: u64 {
        const CHOWN = 1 << 0;
        const DAC_OVERRIDE = 1 << 1;
        const DAC_READ_SEARCH = 1 << 2;
        const FOWNER = 1 << 3;
        const FSETID = 1 << 4;
        const KILL = 1 << 5;
        const SETGID = 1 << 6;
        const SETUID = 1 << 7;
        const SETPCAP = 1 << 8;
        const NET_BIND_SERVICE = 1 << 10;
        const IPC_LOCK = 1 << 14;
        const IPC_OWNER = 1 << 15;
        const SYS_CHROOT = 1 << 18;
        const SYS_PTRACE = 1 << 19;
        const SYS_ADMIN = 1 << 21;
        const SYS_NICE = 1 << 23;
        const SYS_RESOURCE = 1 << 24;
        const MKNOD = 1 << 27;
        const LEASE = 1 << 28;
        const _ = (2 << LAST) - 1;
    }
}

impl Capability {
    /// Those that follow the user id for files: the first five, `LINUX_IMMUTABLE`, `MKNOD` and `MAC_OVERRIDE`.
    const OVER_FILES: Self = Self::from_bits_retain(0x1F | 1 << 9 | 1 << 27 | 1 << 32);

    fn numbered(number: u64) -> Result<Self> {
        if number <= LAST.into() {
            Ok(Self::from_bits_retain(1 << number))
        } else {
            Err(EINVAL.because("no such capability"))
        }
    }
}

// The secure bits. The bit above each one locks it.
const NO_ROOT: u64 = 1;
const NO_SETUID_FIXUP: u64 = 1 << 2;
const KEEP_CAPS: u64 = 1 << 4;
const NO_AMBIENT_RAISE: u64 = 1 << 6;
const LOCKS: u64 = (NO_ROOT | NO_SETUID_FIXUP | KEEP_CAPS | NO_AMBIENT_RAISE) << 1;

const NEEDS_SETPCAP: Error = EPERM.because("that needs CAP_SETPCAP");

/// The sets of capabilities(7). `effective` and `ambient` lie within `permitted`.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub effective: Capability,
    pub permitted: Capability,
    pub inheritable: Capability,
    pub bounding: Capability,
    pub ambient: Capability,
    secure_bits: u64,
}

/// Root's.
impl Default for Capabilities {
    fn default() -> Self {
        let (all, none) = (Capability::all(), Capability::empty());
        Self { effective: all, permitted: all, inheritable: none, bounding: all, ambient: none, secure_bits: 0 }
    }
}

impl Capabilities {
    fn has_bit(&self, bit: u64) -> bool {
        self.secure_bits & bit != 0
    }

    /// They go when a process stops being root, and come back with an effective id of 0.
    pub(super) fn follow_user(&mut self, old: Ids, new: Ids) {
        if self.has_bit(NO_SETUID_FIXUP) {
            return;
        }
        if old.includes(0) && !new.includes(0) {
            self.ambient = Capability::empty();
            if !self.has_bit(KEEP_CAPS) {
                (self.permitted, self.effective) = (Capability::empty(), Capability::empty());
            }
        }
        if (old.effective == 0) != (new.effective == 0) {
            self.effective = if new.effective == 0 { self.permitted } else { Capability::empty() };
        }
    }

    /// The effective set of a thread whose user id is `effective`, and which uses files as `for_files`.
    pub(super) fn with_file_user(&self, effective: u32, for_files: u32) -> Capability {
        match (effective, for_files) {
            _ if self.has_bit(NO_SETUID_FIXUP) => self.effective,
            (0, 1..) => self.effective - Capability::OVER_FILES,
            (1.., 0) => self.effective | self.permitted & Capability::OVER_FILES,
            _ => self.effective,
        }
    }

    /// What `access` goes by.
    pub fn of_real_user(&self, real: u32) -> Capability {
        match real {
            _ if self.has_bit(NO_SETUID_FIXUP) => self.effective,
            0 => self.permitted,
            _ => Capability::empty(),
        }
    }

    /// A new program of root's starts with all that the bounding set allows, and any other with the ambient set.
    pub(super) fn follow_exec(&mut self, user: Ids, may_gain: bool) {
        let is_root = |id| id == 0 && !self.has_bit(NO_ROOT);
        let is_privileged = is_root(user.real) || is_root(user.effective);
        let granted = if is_privileged { self.bounding | self.inheritable } else { Capability::empty() };
        let permitted = self.ambient | if may_gain { granted } else { granted & self.permitted };
        self.effective = if is_root(user.effective) { permitted } else { self.ambient };
        self.permitted = permitted;
        self.secure_bits &= !KEEP_CAPS;
    }

    fn set(&mut self, [effective, permitted, inheritable]: [Capability; 3]) -> Result<()> {
        let obtainable = if self.effective.contains(Capability::SETPCAP) { Capability::all() } else { self.permitted };
        if !(self.inheritable | obtainable & self.bounding).contains(inheritable)
            || !self.permitted.contains(permitted)
            || !permitted.contains(effective)
        {
            return Err(EPERM.because("a set would have a capability that the process is not permitted"));
        }
        *self = Self { effective, permitted, inheritable, ambient: self.ambient & permitted & inheritable, ..*self };
        Ok(())
    }

    fn set_secure_bits(&mut self, bits: u64) -> Result<()> {
        let locks = self.secure_bits & LOCKS;
        if (bits ^ self.secure_bits) & (locks | locks >> 1) != 0 || bits & !(LOCKS | LOCKS >> 1) != 0 {
            return Err(EPERM.because("a secure bit is locked or unknown"));
        }
        self.secure_bits = bits;
        Ok(())
    }

    fn control_ambient(&mut self, [operation, number, unused @ ..]: [u64; 4]) -> Result<usize> {
        let capability = Capability::numbered(number)?;
        match u32::try_from(operation).ok().filter(|_| unused == [0; 2]) {
            Some(PR_CAP_AMBIENT_IS_SET) => return Ok(self.ambient.contains(capability).into()),
            Some(PR_CAP_AMBIENT_RAISE) => {
                if !(self.permitted & self.inheritable).contains(capability) || self.has_bit(NO_AMBIENT_RAISE) {
                    return Err(EPERM.because("the capability is not permitted and inheritable, or none may be raised"));
                }
                self.ambient |= capability;
            }
            Some(PR_CAP_AMBIENT_LOWER) => self.ambient -= capability,
            Some(PR_CAP_AMBIENT_CLEAR_ALL) if number == 0 => self.ambient = Capability::empty(),
            _ => return Err(EINVAL.because("an unknown operation, or an argument too many")),
        }
        Ok(0)
    }

    /// The options of `prctl` that are about capabilities.
    pub(super) fn control(&mut self, option: u32, arguments: [u64; 4]) -> Result<usize> {
        let value = arguments[0];
        match option {
            PR_CAPBSET_READ => return Ok(self.bounding.contains(Capability::numbered(value)?).into()),
            PR_GET_SECUREBITS => return Ok(self.secure_bits as usize),
            PR_GET_KEEPCAPS => return Ok(self.has_bit(KEEP_CAPS).into()),
            PR_CAP_AMBIENT => return self.control_ambient(arguments),
            PR_SET_KEEPCAPS if value > 1 => return Err(EINVAL.because("the value is neither 0 nor 1")),
            PR_SET_KEEPCAPS if self.has_bit(KEEP_CAPS << 1) => return Err(EPERM.because("the setting is locked")),
            PR_SET_KEEPCAPS => self.secure_bits = self.secure_bits & !KEEP_CAPS | (value * KEEP_CAPS),
            _ if !self.effective.contains(Capability::SETPCAP) => return Err(NEEDS_SETPCAP),
            PR_CAPBSET_DROP => self.bounding -= Capability::numbered(value)?,
            _ => self.set_secure_bits(value)?,
        }
        Ok(0)
    }
}

const VERSION_1: u32 = 0x1998_0330;
const VERSION_2: u32 = 0x2007_1026;
const VERSION_3: u32 = 0x2008_0522;

/// 32 capabilities of the effective, the permitted and the inheritable set.
type Words = [u32; 3];

/// How many [`Words`] the caller has. An unknown version is answered with the newest.
fn word_count(task: &Task, version: UserPtr<u32>) -> Result<usize> {
    match version.read(task)? {
        VERSION_1 => Ok(1),
        VERSION_2 | VERSION_3 => Ok(2),
        _ => version.write(task, &VERSION_3).and(Err(EINVAL.because("unknown version"))),
    }
}

pub fn sys_capget(task: &Task, header: UserPtr<u32>, data: UserPtr<Words>) -> Result<usize> {
    let count = match word_count(task, header) {
        Ok(_) | Err(Error { errno: EINVAL, .. }) if data.is_null() => return Ok(0),
        count => count?,
    };
    let (process, thread) = match header.at(1).read(task)? as Pid {
        ..0 => return Err(EINVAL.because("the id is negative")),
        id => task.thread_named(id)?,
    };
    let credentials = process.credentials();
    let Capabilities { permitted, inheritable, .. } = credentials.capabilities;
    let sets = [thread.capabilities(&credentials), permitted, inheritable];
    data.write_slice(task, &[0, 32].map(|shift| sets.map(|set| (set.bits() >> shift) as u32))[..count]).map(|()| 0)
}

pub fn sys_capset(task: &Task, header: UserPtr<u32>, data: UserPtr<Words>) -> Result<usize> {
    let count = word_count(task, header)?;
    if ![0, task.thread.id()].contains(&(header.at(1).read(task)? as Pid)) {
        return Err(EPERM.because("only the caller's own capabilities can be set"));
    }
    let mut words = [[0; 3]; 2];
    data.read_slice(task, &mut words[..count])?;
    let sets = [0, 1, 2].map(|set| u64::from(words[0][set]) | u64::from(words[1][set]) << 32);
    task.process.change_credentials(|new| new.capabilities.set(sets.map(Capability::from_bits_truncate))).map(|()| 0)
}
