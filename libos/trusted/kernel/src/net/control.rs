//! Control messages: the descriptors, credentials and facts about a packet that travel with data.

use linux_raw_sys::net::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};

use crate::account::Charge;
use crate::prelude::*;
use crate::process::{self};
use crate::vfs::{Fd, OpenFile};

/// Linux's `optmem_max` and `SCM_MAX_FD`.
const MAX_LENGTH: usize = 128 << 10;
const MAX_FILES: usize = 253;

/// A `ucred`.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    pub pid: Pid,
    pub uid: u32,
    pub gid: u32,
}

impl Identity {
    pub fn real(task: &Task) -> Self {
        let credentials = task.process.credentials();
        Self { pid: task.process.id, uid: credentials.user.real, gid: credentials.group.real }
    }

    pub fn effective(task: &Task) -> Self {
        let credentials = task.process.credentials();
        Self { pid: task.process.id, uid: credentials.user.effective, gid: credentials.group.effective }
    }

    /// Claiming to be another takes capabilities.
    fn check_claim(self, task: &Task) -> Result<Self> {
        let credentials = task.process.credentials();
        if self.uid == u32::MAX || self.gid == u32::MAX {
            return Err(EINVAL.because("-1 is no user or group"));
        }
        let is_allowed = (self.pid == task.process.id || credentials.can(Capability::SYS_ADMIN))
            && (credentials.user.includes(self.uid) || credentials.can(Capability::SETUID))
            && (credentials.group.includes(self.gid) || credentials.can(Capability::SETGID));
        if !is_allowed {
            return Err(EPERM.because("those are not the sender's credentials"));
        }
        process::find(self.pid).map(|_| self)
    }
}

/// A `cmsghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    length: usize,
    level: u32,
    kind: u32,
}

const HEADER: usize = size_of::<Header>();

#[derive(Clone)]
pub struct Message {
    pub level: u32,
    pub kind: u32,
    pub body: Vec<u8>,
}

pub fn parse(mut bytes: &[u8]) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    while let Some(header) = bytes.get(..HEADER).map(bytemuck::pod_read_unaligned::<Header>) {
        let body = bytes.get(HEADER..header.length).ok_or(EINVAL.because("a control message has a wrong length"))?;
        messages.push(Message { level: header.level, kind: header.kind, body: body.to_vec() });
        bytes = bytes.get(header.length.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(messages)
}

/// One message, without the padding that must come before another.
pub fn encode(level: u32, kind: u32, body: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(&Header { length: HEADER + body.len(), level, kind }), body].concat()
}

#[derive(Default)]
pub struct Ancillary {
    pub files: Vec<Arc<OpenFile>>,
    pub identity: Option<Identity>,
    /// Those that only a protocol understands.
    pub messages: Vec<Message>,
    /// For a send, which holds all this while it waits.
    pub _charge: Option<Charge>,
}

impl Ancillary {
    pub fn read(task: &Task, control: UserPtr<u8>, length: usize) -> Result<Self> {
        if length >= MAX_LENGTH {
            return Err(ENOBUFS.because("the control messages take 128 KiB or more"));
        }
        // Parsed messages take up to four times the room.
        let charge = (length > 0).then(|| task.charge(4 * length)).transpose();
        let mut ancillary = Self { _charge: charge.map_err(|error| ENOBUFS.because(error.reason))?, ..Self::default() };
        for message in parse(&control.read_vec(task, length)?)? {
            match message.level {
                SOL_SOCKET => ancillary.add(task, message.kind, &message.body)?,
                _ => ancillary.messages.push(message),
            }
        }
        Ok(ancillary)
    }

    fn add(&mut self, task: &Task, kind: u32, body: &[u8]) -> Result<()> {
        match kind {
            SCM_RIGHTS => {
                let numbers = body.as_chunks().0;
                if self.files.len() + numbers.len() > MAX_FILES {
                    return Err(EINVAL.because("a message carries at most 253 descriptors"));
                }
                for &number in numbers {
                    self.files.push(task.files().get_any(Fd(i32::from_ne_bytes(number)))?);
                }
            }
            SCM_CREDENTIALS if body.len() == size_of::<Identity>() => {
                self.identity = Some(bytemuck::pod_read_unaligned::<Identity>(body).check_claim(task)?);
            }
            _ => return Err(EINVAL.because("unknown control message")),
        }
        Ok(())
    }

    /// Stores what fits in `room` bytes, and closes the files that do not. Returns the bytes used, and whether that
    /// was all.
    pub fn deliver(self, task: &Task, control: UserPtr<u8>, room: usize, close_on_exec: bool) -> (usize, bool) {
        let mut output = Output { task, control, room: if control.is_null() { 0 } else { room }, used: 0 };
        let mut is_whole =
            self.identity.is_none_or(|identity| output.put(SOL_SOCKET, SCM_CREDENTIALS, bytemuck::bytes_of(&identity)));
        for message in &self.messages {
            is_whole &= output.put(message.level, message.kind, &message.body);
        }
        if !self.files.is_empty() {
            let fitting = self.files.len().min(output.body_room() / size_of::<i32>());
            let slots: Vec<_> = (0..fitting).map_while(|_| task.files().reserve(task).ok()).collect();
            let numbers: Vec<_> = slots.iter().map(|slot| slot.fd().0).collect();
            let is_stored = !slots.is_empty() && output.put(SOL_SOCKET, SCM_RIGHTS, bytemuck::cast_slice(&numbers));
            is_whole &= is_stored && slots.len() == self.files.len();
            for (slot, file) in slots.into_iter().zip(self.files).filter(|_| is_stored) {
                slot.install(file, close_on_exec);
            }
        }
        (output.used, is_whole)
    }
}

struct Output<'a> {
    task: &'a Task,
    control: UserPtr<u8>,
    room: usize,
    used: usize,
}

impl Output<'_> {
    fn body_room(&self) -> usize {
        (self.room - self.used).saturating_sub(HEADER)
    }

    /// Stores as much of a message as fits, and returns whether that was all.
    fn put(&mut self, level: u32, kind: u32, body: &[u8]) -> bool {
        let stored = &body[..body.len().min(self.body_room())];
        let message = encode(level, kind, stored);
        if self.room - self.used < HEADER || self.control.at(self.used).write_slice(self.task, &message).is_err() {
            return false;
        }
        self.used = self.room.min(self.used + message.len().next_multiple_of(8));
        stored.len() == body.len()
    }
}
