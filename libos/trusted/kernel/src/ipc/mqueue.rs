//! POSIX message queues. Their names are in no file system. A message is charged to its sender until it is received.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::cmp::Reverse;

use linux_raw_sys::general::{SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD};
use occlum_fs::{Kind, NAME_MAX};
use spin::Once;

use crate::account::Charge;
use crate::arg::{InBytes, OutBytes, Sink};
use crate::prelude::*;
use crate::process::timers::SignalEvent;
use crate::process::{Clock, Process, Resource};
use crate::signal::{Info, Signal};
use crate::time::Timespec;
use crate::vfs::{Events, Fd, File, Io, Metadata, OpenFile, OpenFlags, Queues, Whence, events_if};

/// How many messages of how many bytes a queue has by default, which is also the most without `CAP_SYS_RESOURCE`.
pub const USUAL_SHAPE: [usize; 2] = [10, 8192];
const LARGEST_SHAPE: [usize; 2] = [65_536, 16 << 20];
const PRIORITIES: u32 = 32_768;
/// What Linux counts against `RLIMIT_MSGQUEUE` for each message beyond its bytes, and about what it takes here.
const COUNTED_OVERHEAD: usize = 96;
const OVERHEAD: usize = 192;
/// About what a queue takes, with its name and a notification.
const QUEUE_SIZE: usize = 2048;

/// Puts a datagram into a netlink socket, where the C library's thread for `SIGEV_THREAD` waits. It does not sleep.
pub type Mailbox = Box<dyn Fn(Vec<u8>) + Send + Sync>;

static MAILBOX_OF: Once<fn(&OpenFile) -> Result<Mailbox>> = Once::new();
static NAMES: Mutex<BTreeMap<Vec<u8>, Arc<Queue>>> = Mutex::new(BTreeMap::new());
/// What each user's queues count against `RLIMIT_MSGQUEUE`.
static RESERVED: SpinLock<BTreeMap<u32, usize>> = SpinLock::new(BTreeMap::new());

pub fn register_mailboxes(mailbox_of: fn(&OpenFile) -> Result<Mailbox>) {
    MAILBOX_OF.call_once(|| mailbox_of);
}

struct Reservation {
    user: u32,
    bytes: usize,
}

impl Reservation {
    fn new(task: &Task, bytes: usize) -> Result<Self> {
        let (user, limit) = (task.process.credentials().user.real, task.process.limit(Resource::MSGQUEUE));
        let mut reserved = RESERVED.lock();
        let total = reserved.get(&user).unwrap_or(&0).checked_add(bytes).filter(|&total| total as u64 <= limit);
        reserved.insert(user, total.ok_or(EMFILE.because("the user's queues would exceed RLIMIT_MSGQUEUE"))?);
        Ok(Self { user, bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut reserved = RESERVED.lock();
        if let Some(total @ 1..) = reserved.remove(&self.user).map(|total| total - self.bytes) {
            reserved.insert(self.user, total);
        }
    }
}

/// What `mq_notify` has asked for.
struct Notification {
    process: Weak<Process>,
    way: Way,
}

enum Way {
    None,
    Signal(Signal, u64),
    /// The last byte of the datagram says whether a message has arrived, or the request was withdrawn.
    Thread(Mailbox, [u8; 32]),
}

impl Notification {
    /// `sender` is that of the message, if there is one.
    fn end(self, sender: Option<&Process>) {
        match (self.way, sender.zip(self.process.upgrade())) {
            (Way::Signal(signal, value), Some((sender, process))) => {
                // A full queue loses the signal, as it would lose any other.
                let _ = process.send(Info::about_message(signal, sender, value));
            }
            (Way::Thread(post, [cookie @ .., _]), _) => {
                post([&cookie[..], &[if sender.is_some() { 1 } else { 2 }]].concat())
            }
            _ => {}
        }
    }
}

struct Message {
    bytes: Vec<u8>,
    _charge: Charge,
}

#[derive(Default)]
struct State {
    /// By priority, and then in the order of their arrival.
    messages: BTreeMap<(Reverse<u32>, u64), Message>,
    arrivals: u64,
    waiting_receivers: usize,
    notification: Option<Notification>,
}

struct Queue {
    name: Vec<u8>,
    capacity: usize,
    max_length: usize,
    metadata: SpinLock<Metadata>,
    state: SpinLock<State>,
    queues: Queues,
    _cost: (Reservation, Charge),
}

/// `struct mq_attr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    flags: u64,
    shape: [usize; 2],
    count: usize,
    unused: [u64; 4],
}

impl Queue {
    fn new(task: &Task, name: &[u8], mode: u32, shape: [usize; 2]) -> Result<Arc<Self>> {
        let limits = if task.can(Capability::SYS_RESOURCE) { LARGEST_SHAPE } else { USUAL_SHAPE };
        if shape.iter().zip(limits).any(|(wanted, limit)| !(1..=limit).contains(wanted)) {
            return Err(EINVAL.because("a queue cannot have that many messages, or messages of that size"));
        }
        let [capacity, max_length] = shape;
        let _cost = (Reservation::new(task, capacity * (max_length + COUNTED_OVERHEAD))?, task.charge(QUEUE_SIZE)?);
        let metadata = SpinLock::new(Metadata::pseudo(task, Kind::Regular, task.process.directories.apply_umask(mode)));
        let (state, queues) = Default::default();
        Ok(Arc::new(Self { name: name.to_vec(), capacity, max_length, metadata, state, queues, _cost }))
    }

    fn metadata(&self) -> Metadata {
        *self.metadata.lock()
    }

    /// What a read of its descriptor gives.
    fn status(&self) -> String {
        let state = self.state.lock();
        let size: usize = state.messages.values().map(|message| message.bytes.len()).sum();
        let (way, signal) = match state.notification.as_ref().map(|notification| &notification.way) {
            None => (0, 0),
            Some(Way::None) => (SIGEV_NONE, 0),
            Some(Way::Signal(signal, _)) => (SIGEV_SIGNAL, signal.number()),
            Some(Way::Thread(..)) => (SIGEV_THREAD, 0),
        };
        let notified = state.notification.as_ref().and_then(|notification| notification.process.upgrade());
        let notified = notified.map_or(0, |process| process.id);
        format!("QSIZE:{size:<10} NOTIFY:{way:<5} SIGNO:{signal:<5} NOTIFY_PID:{notified:<6}\n")
    }

    /// Takes `message` if there is room for it.
    fn try_send(&self, sender: &Process, priority: u32, message: &mut Option<Message>) -> Option<()> {
        let state = &mut *self.state.lock();
        let count = Some(state.messages.len()).filter(|&count| count < self.capacity)?;
        state.arrivals += 1;
        state.messages.insert((Reverse(priority), state.arrivals), message.take()?);
        // A message for which a receiver is waiting is as good as gone.
        if let Some(notification) = state.notification.take_if(|_| count == state.waiting_receivers) {
            notification.end(Some(sender));
        }
        Some(())
    }

    fn receive(&self, task: &Task, deadline: Option<Deadline>) -> Result<(u32, Message)> {
        let mut is_counted = false;
        let received = wait(task, &self.queues.readable, deadline, || {
            let mut state = self.state.lock();
            let first = state.messages.pop_first();
            state.waiting_receivers -= usize::from(is_counted);
            is_counted = first.is_none() && deadline.is_some();
            state.waiting_receivers += usize::from(is_counted);
            first
        });
        self.state.lock().waiting_receivers -= usize::from(is_counted);
        self.queues.writable.notify();
        received.map(|((Reverse(priority), _), message)| (priority, message))
    }

    fn withdraw_notification(&self, pid: Pid) {
        let is_own = |it: &mut Notification| it.process.upgrade().is_none_or(|process| process.id == pid);
        let notification = self.state.lock().notification.take_if(is_own);
        notification.into_iter().for_each(|notification| notification.end(None));
    }
}

/// Without a deadline it does not wait at all.
fn wait<T>(
    task: &Task,
    queue: &WaitQueue,
    deadline: Option<Deadline>,
    mut attempt: impl FnMut() -> Option<T>,
) -> Result<T> {
    match deadline {
        Some(deadline) => queue.wait_until(task, deadline, attempt),
        None => attempt().ok_or(EAGAIN.because("the queue is full or empty")),
    }
}

/// A queue, and the offset in its line of status.
struct QueueFile(Arc<Queue>, Mutex<u64>);

impl File for QueueFile {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        let (status, mut offset) = (self.0.status(), self.1.lock());
        let count = sink.put(status.as_bytes().get(io.offset.unwrap_or(*offset) as usize..).unwrap_or_default())?;
        *offset += if io.offset.is_none() { count as u64 } else { 0 };
        Ok(count)
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        whence.move_without_end(&mut self.1.lock(), offset)
    }

    fn poll(&self, _task: &Task) -> Events {
        let count = self.0.state.lock().messages.len();
        events_if(count > 0, Events::READABLE) | events_if(count < self.0.capacity, Events::WRITABLE)
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.0.queues.select(interest)
    }

    fn own_metadata(&self) -> Option<&SpinLock<Metadata>> {
        Some(&self.0.metadata)
    }

    fn descriptor_closed(&self, pid: Pid) {
        self.0.withdraw_notification(pid);
    }

    fn name(&self) -> Vec<u8> {
        [b"/", &self.0.name[..]].concat()
    }
}

fn queue_of(file: &OpenFile) -> Result<&Queue> {
    file.downcast::<QueueFile>().map(|file| &*file.0).ok_or(EBADF.because("the file is not a message queue"))
}

const NO_SUCH_QUEUE: Error = ENOENT.because("no queue has that name");

/// The C library has taken off its first slash.
fn read_name(task: &Task, name: UserStr) -> Result<Vec<u8>> {
    let name = name.read_path(task)?;
    match &name[..] {
        b"" => Err(NO_SUCH_QUEUE),
        _ if name.contains(&b'/') || name == b"." || name == b".." => Err(EACCES.because("the name is a path")),
        _ if name.len() > NAME_MAX => Err(ENAMETOOLONG.because("a name is at most 255 bytes")),
        _ => Ok(name),
    }
}

/// Until when a call on `file` waits, if it does. `timeout` is on the real-time clock.
fn deadline_for(task: &Task, file: &OpenFile, timeout: UserPtr<Timespec>) -> Result<Option<Deadline>> {
    let time = timeout.read_optional(task)?.map(Timespec::to_nanoseconds).transpose()?;
    let waits = !file.flags().contains(OpenFlags::O_NONBLOCK);
    Ok(waits.then(|| time.map_or(Deadline::NEVER, |time| Clock::Realtime.deadline(time))))
}

pub fn sys_mq_open(
    task: &Task,
    name: UserStr,
    flags: OpenFlags,
    mode: u32,
    settings: UserPtr<Settings>,
) -> Result<usize> {
    let shape = settings.read_optional(task)?.map_or(USUAL_SHAPE, |settings| settings.shape);
    let (name, descriptor) = (read_name(task, name)?, task.files().reserve(task)?);
    let access = flags & (OpenFlags::O_WRONLY | OpenFlags::O_RDWR);
    let mut names = NAMES.lock();
    let queue = match names.get(&name) {
        Some(_) if flags.contains(OpenFlags::O_CREAT | OpenFlags::O_EXCL) => {
            return Err(EEXIST.because("a queue has that name"));
        }
        Some(_) if !access.is_readable() && !access.is_writable() => {
            return Err(EINVAL.because("no such kind of access"));
        }
        Some(queue) => queue.metadata().check_openable(task, access).map(|()| queue.clone())?,
        None if !flags.contains(OpenFlags::O_CREAT) => return Err(NO_SUCH_QUEUE),
        None => {
            let queue = Queue::new(task, &name, mode, shape)?;
            names.insert(queue.name.clone(), queue.clone());
            queue
        }
    };
    Ok(descriptor
        .install(OpenFile::new(QueueFile(queue, Mutex::new(0)), access | flags & OpenFlags::O_NONBLOCK), true)
        .into())
}

/// As in a sticky directory, only its owner may.
pub fn sys_mq_unlink(task: &Task, name: UserStr) -> Result<usize> {
    let name = read_name(task, name)?;
    let mut names = NAMES.lock();
    names.get(&name).ok_or(NO_SUCH_QUEUE)?.metadata().check_owned(task)?;
    names.remove(&name);
    Ok(0)
}

pub fn sys_mq_timedsend(
    task: &Task,
    fd: Fd,
    bytes: InBytes,
    length: usize,
    priority: u32,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    if priority >= PRIORITIES {
        return Err(EINVAL.because("the priority is above 32,767"));
    }
    let file = task.files().get(fd)?;
    let (deadline, queue) = (deadline_for(task, &file, timeout)?, queue_of(&file)?);
    file.check_writable()?;
    if length > queue.max_length {
        return Err(EMSGSIZE.because("the message is longer than the queue allows"));
    }
    let _charge = task.charge(OVERHEAD + length)?;
    let mut message = Some(Message { bytes: UserPtr::new(bytes.0).read_vec(task, length)?, _charge });
    wait(task, &queue.queues.writable, deadline, || queue.try_send(&task.process, priority, &mut message))?;
    queue.queues.readable.notify();
    Ok(0)
}

pub fn sys_mq_timedreceive(
    task: &Task,
    fd: Fd,
    buffer: OutBytes,
    room: usize,
    priority: UserPtr<u32>,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    let file = task.files().get(fd)?;
    let (deadline, queue) = (deadline_for(task, &file, timeout)?, queue_of(&file)?);
    file.check_readable()?;
    if room < queue.max_length {
        return Err(EMSGSIZE.because("the buffer is shorter than the queue's messages can be"));
    }
    let (its_priority, message) = queue.receive(task, deadline)?;
    priority.write_optional(task, &its_priority)?;
    UserPtr::new(buffer.0).write_slice(task, &message.bytes).map(|()| message.bytes.len())
}

pub fn sys_mq_notify(task: &Task, fd: Fd, event: UserPtr<SignalEvent>) -> Result<usize> {
    let way_for = |SignalEvent { kind, signal, value, .. }| match kind {
        SIGEV_NONE => Ok(Way::None),
        SIGEV_SIGNAL => Ok(Signal::or_none(signal)?.map_or(Way::None, |signal| Way::Signal(signal, value))),
        SIGEV_THREAD => {
            let (cookie, socket) = (UserPtr::new(value).read(task)?, task.files().get(Fd(signal))?);
            Ok(Way::Thread(MAILBOX_OF.get().expect("it is registered at boot")(&socket)?, cookie))
        }
        _ => Err(EINVAL.because("an unknown way to notify")),
    };
    let (way, file) = (event.read_optional(task)?.map(way_for).transpose()?, task.files().get(fd)?);
    let queue = queue_of(&file)?;
    let Some(way) = way else {
        queue.withdraw_notification(task.process.id);
        return Ok(0);
    };
    match &mut queue.state.lock().notification {
        Some(other) if other.process.strong_count() > 0 => {
            return Err(EBUSY.because("a process is to be notified already"));
        }
        place => *place = Some(Notification { process: Arc::downgrade(&task.process), way }),
    }
    Ok(0)
}

pub fn sys_mq_getsetattr(task: &Task, fd: Fd, new: UserPtr<Settings>, old: UserPtr<Settings>) -> Result<usize> {
    const NONBLOCK: OpenFlags = OpenFlags::O_NONBLOCK;
    let new = new.read_optional(task)?.map(|new| new.flags);
    if new.is_some_and(|flags| flags & !u64::from(NONBLOCK.bits()) != 0) {
        return Err(EINVAL.because("the only flag is O_NONBLOCK"));
    }
    let file = task.files().get(fd)?;
    let queue = queue_of(&file)?;
    let (flags, count) = ((file.flags() & NONBLOCK).bits().into(), queue.state.lock().messages.len());
    new.inspect(|&flags| file.set_flags(NONBLOCK, OpenFlags::from_bits_retain(flags as u32)));
    old.write_optional(task, &Settings { flags, shape: [queue.capacity, queue.max_length], count, unused: [0; _] })
        .map(|()| 0)
}
