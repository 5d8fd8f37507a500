//! System V's message queues. A message is charged to its sender until it is received.

use alloc::collections::BTreeMap;

use super::{
    IPC_INFO, IPC_NOWAIT, IPC_RMID, IPC_SET, IPC_STAT, MAX_OBJECTS, Object, Permissions, READ, REMOVED, Registry,
    WRITE, now,
};
use crate::account::Charge;
use crate::prelude::*;
use crate::sched::MutexGuard;
use crate::vfs::{Blocking, Queues};

/// Linux's `MSGMAX` and `MSGMNB`.
pub const MAX_MESSAGE: usize = 8192;
pub const USUAL_CAPACITY: usize = 16_384;
/// About what a message takes beyond its bytes.
const OVERHEAD: usize = 192;

const MSG_NOERROR: u32 = 0o10000;
const MSG_EXCEPT: u32 = 0o20000;
const MSG_COPY: u32 = 0o40000;

const MSG_STAT: u32 = 11;
const MSG_INFO: u32 = 12;
const MSG_STAT_ANY: u32 = 13;

static QUEUES: Registry<Queue> = Registry::new();

/// `struct msqid64_ds`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    pub permissions: Permissions,
    pub sent_at: u64,
    pub received_at: u64,
    pub changed_at: u64,
    pub bytes: usize,
    pub count: usize,
    /// The most bytes, and also the most messages.
    capacity: usize,
    pub last_sender: Pid,
    pub last_receiver: Pid,
    unused: [u64; 2],
}

struct Message {
    kind: i64,
    bytes: Vec<u8>,
    _charge: Charge,
}

struct State {
    /// In the order of their arrival.
    messages: BTreeMap<u64, Arc<Message>>,
    /// But for the permissions, which the object has.
    status: Status,
    is_removed: bool,
}

struct Queue {
    state: Mutex<State>,
    queues: Queues,
}

impl State {
    /// The place of the message that `msgrcv` asks for.
    fn choose(&self, kind: i64, flags: u32) -> Option<u64> {
        let mut messages = self.messages.iter().map(|(&place, message)| (message.kind, place));
        let chosen = match kind {
            _ if flags & MSG_COPY != 0 => messages.nth(usize::try_from(kind).ok()?),
            0 => messages.next(),
            1.. => messages.find(|message| (message.0 == kind) == (flags & MSG_EXCEPT == 0)),
            _ => messages.filter(|message| message.0 <= kind.saturating_neg()).min(),
        };
        chosen.map(|(_, place)| place)
    }
}

impl Object<Queue> {
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        Some(self.body.state.lock()).filter(|state| !state.is_removed).ok_or(REMOVED)
    }

    fn status(&self) -> Result<Status> {
        Ok(Status { permissions: self.permissions(), ..self.lock()?.status })
    }

    fn try_send(&self, task: &Task, message: &Arc<Message>) -> Result<()> {
        self.check(task, WRITE)?;
        let State { messages, status, .. } = &mut *self.lock()?;
        let (bytes, count) = (status.bytes + message.bytes.len(), status.count + 1);
        if bytes.max(count) > status.capacity {
            return Err(EAGAIN.because("the queue is full"));
        }
        messages.insert(messages.last_key_value().map_or(0, |(last, _)| last + 1), message.clone());
        *status = Status { bytes, count, sent_at: now(), last_sender: task.process.id, ..*status };
        self.body.queues.readable.notify();
        Ok(())
    }

    fn try_receive(&self, task: &Task, room: usize, kind: i64, flags: u32) -> Result<Arc<Message>> {
        self.check(task, READ)?;
        let state = &mut *self.lock()?;
        let place = state.choose(kind, flags).ok_or(EAGAIN.because("the queue has no such message"))?;
        let message = state.messages[&place].clone();
        if message.bytes.len() > room && flags & MSG_NOERROR == 0 {
            return Err(E2BIG.because("the buffer is too small for the message"));
        }
        if flags & MSG_COPY == 0 {
            state.messages.remove(&place);
            let (bytes, count) = (state.status.bytes - message.bytes.len(), state.status.count - 1);
            state.status = Status { bytes, count, received_at: now(), last_receiver: task.process.id, ..state.status };
            self.body.queues.writable.notify();
        }
        Ok(message)
    }

    fn change(&self, task: &Task, new: &Status) -> Result<()> {
        self.check_owner(task)?;
        if new.capacity > USUAL_CAPACITY && !task.can(Capability::SYS_RESOURCE) {
            return Err(EPERM.because("a queue of more than 16 KiB needs CAP_SYS_RESOURCE"));
        }
        self.set_permissions(&new.permissions)?;
        let status = &mut self.lock()?.status;
        (status.capacity, status.changed_at) = (new.capacity, now());
        Ok(())
    }
}

/// Each queue's id and status.
pub fn list() -> impl Iterator<Item = (i32, Status)> {
    QUEUES.all().filter_map(|queue| Some((queue.id, queue.status().ok()?)))
}

pub fn sys_msgget(task: &Task, key: i32, flags: u32) -> Result<usize> {
    let create = || {
        let status = Status { capacity: USUAL_CAPACITY, changed_at: now(), ..Status::zeroed() };
        let state = Mutex::new(State { messages: BTreeMap::new(), status, is_removed: false });
        Ok(Queue { state, queues: Queues::default() })
    };
    QUEUES.get(task, key, flags, |_| Ok(()), create)
}

/// `buffer` has the message's type, and then its bytes.
pub fn sys_msgsnd(task: &Task, id: i32, buffer: UserPtr<i64>, length: usize, flags: u32) -> Result<usize> {
    let kind = buffer.read(task)?;
    if kind < 1 || length > MAX_MESSAGE {
        return Err(EINVAL.because("the type is not positive, or the message has more than 8 KiB"));
    }
    let _charge = task.charge(OVERHEAD + length)?;
    let message = Arc::new(Message { kind, bytes: buffer.at(1).cast().read_vec(task, length)?, _charge });
    let queue = QUEUES.find(id)?;
    let sent = Blocking::unless(flags & IPC_NOWAIT != 0)
        .retry(task, &queue.body.queues.writable, || queue.try_send(task, &message));
    sent.map(|()| 0).map_err(Error::never_restart)
}

pub fn sys_msgrcv(task: &Task, id: i32, buffer: UserPtr<i64>, room: i64, kind: i64, flags: u32) -> Result<usize> {
    let room = usize::try_from(room).map_err(|_| EINVAL.because("the size is negative"))?;
    if flags & MSG_COPY != 0 && flags & (MSG_EXCEPT | IPC_NOWAIT) != IPC_NOWAIT {
        return Err(EINVAL.because("MSG_COPY needs IPC_NOWAIT, and excludes MSG_EXCEPT"));
    }
    let queue = QUEUES.find(id)?;
    let message = Blocking::unless(flags & IPC_NOWAIT != 0)
        .retry(task, &queue.body.queues.readable, || queue.try_receive(task, room, kind, flags))
        .map_err(|error| if error.errno == EAGAIN { ENOMSG.because(error.reason) } else { error.never_restart() })?;
    let bytes = &message.bytes[..message.bytes.len().min(room)];
    buffer.write(task, &message.kind)?;
    buffer.at(1).cast().write_slice(task, bytes).map(|()| bytes.len())
}

/// Stores a `struct msginfo`. With `tells_use`, three of its limits give way to the numbers of queues, messages and
/// bytes.
fn describe_all(task: &Task, place: UserPtr<[u32; 8]>, tells_use: bool) -> Result<usize> {
    let used =
        || list().fold([0; 3], |[queues, count, bytes], (_, it)| [queues + 1, count + it.count, bytes + it.bytes]);
    let [queues, count, bytes] =
        if tells_use { used() } else { [MAX_OBJECTS * USUAL_CAPACITY / 1024, USUAL_CAPACITY, USUAL_CAPACITY] };
    let info = [queues, count, MAX_MESSAGE, USUAL_CAPACITY, MAX_OBJECTS, 16, bytes, 0xFFFF];
    place.write(task, &info.map(|value| value.min(i32::MAX as usize) as u32)).map(|()| QUEUES.highest_index())
}

pub fn sys_msgctl(task: &Task, id: i32, command: u32, status: UserPtr<Status>) -> Result<usize> {
    let queue = match command {
        IPC_INFO | MSG_INFO if id >= 0 => return describe_all(task, status.cast(), command == MSG_INFO),
        MSG_STAT | MSG_STAT_ANY => QUEUES.at_index(id)?,
        _ => QUEUES.find(id)?,
    };
    match command {
        IPC_STAT | MSG_STAT | MSG_STAT_ANY => {
            queue.check(task, if command == MSG_STAT_ANY { 0 } else { READ })?;
            status.write(task, &queue.status()?)?;
            return Ok(if command == IPC_STAT { 0 } else { queue.id as usize });
        }
        IPC_SET => queue.change(task, &status.read(task)?)?,
        IPC_RMID => {
            queue.check_owner(task)?;
            QUEUES.remove(&queue)?;
            let mut state = queue.lock()?;
            (state.is_removed, state.messages) = (true, BTreeMap::new());
        }
        _ => return Err(EINVAL.because("unknown command")),
    }
    queue.body.queues.notify_both();
    Ok(0)
}
