//! Making threads and processes.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;
use occlum_platform::{Context, ResumePoint};

use super::peers::Confidant;
use super::pidfd::PidFd;
use super::tree::{NewId, TREE};
use super::{Attributes, INIT, Process, Resource, Thread, oom};
use crate::arg::{Hex, flags};
use crate::mm::{AddressSpace, Lender};
use crate::prelude::*;
use crate::signal::{Actions, Signal, TaskSignals, ThreadSignals};
use crate::vfs::{CreateFlags, Directories, FileTable};

flags! {
    pub struct CloneFlags {
        const CLONE_VM = linux::CLONE_VM;
        const CLONE_FS = linux::CLONE_FS;
        const CLONE_FILES = linux::CLONE_FILES;
        const CLONE_SIGHAND = linux::CLONE_SIGHAND;
        const CLONE_PIDFD = linux::CLONE_PIDFD;
        const CLONE_VFORK = linux::CLONE_VFORK;
        const CLONE_PARENT = linux::CLONE_PARENT;
        const CLONE_THREAD = linux::CLONE_THREAD;
        const CLONE_SYSVSEM = linux::CLONE_SYSVSEM;
        const CLONE_SETTLS = linux::CLONE_SETTLS;
        const CLONE_PARENT_SETTID = linux::CLONE_PARENT_SETTID;
        const CLONE_CHILD_CLEARTID = linux::CLONE_CHILD_CLEARTID;
        const CLONE_DETACHED = linux::CLONE_DETACHED;
        const CLONE_UNTRACED = linux::CLONE_UNTRACED;
        const CLONE_CHILD_SETTID = linux::CLONE_CHILD_SETTID;
        const CLONE_IO = linux::CLONE_IO;
        const SIGCHLD = linux::SIGCHLD;
        const _ = linux::CSIGNAL;
    }
}

impl CloneFlags {
    /// What the threads of a process share, and separate processes cannot.
    const SHARED: Self = Self::CLONE_THREAD.union(Self::CLONE_SIGHAND).union(Self::CLONE_FILES).union(Self::CLONE_FS);

    fn check(self) -> Result<()> {
        if !Self::all().contains(self) {
            return Err(EINVAL.because("there are no namespaces or tracing"));
        }
        if self.contains(Self::CLONE_PIDFD) && self.intersects(Self::CLONE_THREAD | Self::CLONE_DETACHED) {
            return Err(EINVAL.because("only a process has a pidfd"));
        }
        if self.intersects(Self::SHARED)
            && (!self.contains(Self::SHARED | Self::CLONE_VM) || self.contains(Self::CLONE_VFORK))
        {
            return Err(
                EINVAL.because("only threads share descriptors, directories or handlers, and they share them all")
            );
        }
        Ok(())
    }
}

type ForkHook = fn(&Task, &Process) -> Result<()>;

static FORK_HOOK: spin::Once<ForkHook> = spin::Once::new();

/// `hook` gets each child that has its own copy of its parent's memory, before that exists for others.
pub fn register_fork_hook(hook: ForkHook) {
    FORK_HOOK.call_once(|| hook);
}

pub fn sys_fork(task: &Task) -> Result<usize> {
    sys_clone(task, CloneFlags::SIGCHLD, Hex(0), UserPtr::new(0), UserPtr::new(0), Hex(0))
}

pub fn sys_vfork(task: &Task) -> Result<usize> {
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK | CloneFlags::SIGCHLD;
    sys_clone(task, flags, Hex(0), UserPtr::new(0), UserPtr::new(0), Hex(0))
}

pub fn sys_clone(
    task: &Task,
    flags: CloneFlags,
    stack: Hex,
    parent_id: UserPtr<u32>,
    child_id: UserPtr<u32>,
    tls: Hex,
) -> Result<usize> {
    if flags.contains(CloneFlags::CLONE_PIDFD | CloneFlags::CLONE_PARENT_SETTID) {
        return Err(EINVAL.because("the pidfd and the id would be stored in the same place"));
    }
    clone(task, Request { flags, stack, parent_id, child_id, tls, pidfd: parent_id.cast(), clears_handlers: false })
}

/// `struct clone_args`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CloneArguments {
    flags: u64,
    pidfd: u64,
    child_id: u64,
    parent_id: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    tls: u64,
    /// An array, and its length.
    chosen_ids: [u64; 2],
    cgroup: u64,
}

pub fn sys_clone3(task: &Task, arguments: UserPtr<CloneArguments>, size: usize) -> Result<usize> {
    const FIRST_SIZE: usize = 64;
    let arguments = arguments.read_extensible(task, size, FIRST_SIZE)?;
    let CloneArguments { exit_signal, stack, stack_size, .. } = arguments;
    let flags = u32::try_from(arguments.flags & !linux::CLONE_CLEAR_SIGHAND).ok().map(CloneFlags::from_bits_retain);
    let flags = flags
        .filter(|flags| flags.bits() & (linux::CSIGNAL | linux::CLONE_DETACHED) == 0 && arguments.chosen_ids == [0; 2]);
    let flags = flags.ok_or(EINVAL.because("unknown flags, or a choice of ids"))?;
    let clears_handlers = arguments.flags & linux::CLONE_CLEAR_SIGHAND != 0;
    if exit_signal > 64
        || exit_signal != 0 && flags.intersects(CloneFlags::CLONE_THREAD | CloneFlags::CLONE_PARENT)
        || clears_handlers && flags.contains(CloneFlags::CLONE_SIGHAND)
    {
        return Err(EINVAL.because("the signal or the flags do not suit this kind of child"));
    }
    let top = stack.checked_add(stack_size).filter(|_| (stack == 0) == (stack_size == 0));
    let request = Request {
        flags: flags | CloneFlags::from_bits_retain(exit_signal as u32),
        stack: Hex(top.ok_or(EINVAL.because("the stack's address and size do not fit together"))?),
        parent_id: UserPtr::new(arguments.parent_id),
        child_id: UserPtr::new(arguments.child_id),
        tls: Hex(arguments.tls),
        pidfd: UserPtr::new(arguments.pidfd),
        clears_handlers,
    };
    clone(task, request)
}

/// Processes share nothing but memory, so the call has only to find that the caller is alone.
pub fn sys_unshare(task: &Task, flags: CloneFlags) -> Result<usize> {
    if !CloneFlags::SHARED.contains(flags) {
        return Err(EINVAL.because("there are no namespaces, and memory and semaphores cannot be unshared"));
    }
    match flags.is_empty() || task.process.state.lock().threads.len() == 1 {
        true => Ok(0),
        false => Err(EINVAL.because("a thread cannot have descriptors, directories or handlers of its own")),
    }
}

struct Request {
    flags: CloneFlags,
    stack: Hex,
    parent_id: UserPtr<u32>,
    child_id: UserPtr<u32>,
    tls: Hex,
    pidfd: UserPtr<i32>,
    clears_handlers: bool,
}

fn clone(task: &Task, request: Request) -> Result<usize> {
    let Request { flags, stack, parent_id, child_id, tls, .. } = request;
    flags.check()?;
    let is_thread = flags.contains(CloneFlags::CLONE_THREAD);
    let id = match task.process.shield {
        None => check_process_limit(task).and_then(|()| NewId::take(task.process.id, is_thread))?,
        Some(_) if is_thread => NewId::take_hidden(Some(&task.process), Some(task.process.id))?,
        Some(_) => return Err(EPERM.because("a shield makes threads, and no process")),
    };
    if task.signal_is_due() {
        return Err(ERESTARTNOINTR.because("a signal that came first must not miss the child"));
    }
    // A fork is refused before it takes a stack, or the refused forks of a bomb would hold the room that is kept free.
    let mut room = None;
    if !flags.contains(CloneFlags::CLONE_VM) {
        AddressSpace::check_can_fork()?;
        room = Some(oom::RoomToFork::claim(&task.memory(), task.process.account.user())?);
    }
    // Whatever can fail comes before anything that would need undoing.
    let fiber = oom::new_fiber(Some(&task.memory()))?;
    let shares_memory = flags.contains(CloneFlags::CLONE_VM);
    let stores_for_parent = flags.intersects(CloneFlags::CLONE_PARENT_SETTID | CloneFlags::CLONE_PIDFD);
    let (process, lender) = match is_thread {
        true => (task.process.clone(), None),
        false => {
            let memory =
                if shares_memory { ChildMemory::Shared } else { ChildMemory::Copy { can_wait: !stores_for_parent } };
            copy_process(task, id.0, memory).map(|(process, lender)| (Arc::new(process), lender))?
        }
    };
    drop(room);
    FORK_HOOK.get().filter(|_| !shares_memory).map_or(Ok(()), |hook| hook(task, &process))?;

    let mut pidfd = None;
    if flags.contains(CloneFlags::CLONE_PIDFD) {
        let (slot, file) = (task.files().reserve(task)?, PidFd::open(task, &process, CreateFlags::empty())?);
        request.pidfd.write(task, &slot.fd().0)?;
        pidfd = Some((slot, file));
    }
    if request.clears_handlers {
        process.state.lock().actions.reset_handlers();
    }
    let mut context = task.context.borrow().clone();
    context.registers.rax = 0;
    if stack.0 != 0 {
        context.stack_pointer = task.memory().domain().pointer(stack.0);
    }
    if flags.contains(CloneFlags::CLONE_SETTLS) {
        context.thread_pointer = tls.0;
    }
    let runs_alongside = flags & (CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK) == CloneFlags::CLONE_VM;
    // If it is killed during a `vfork`, the caller walks its robust list while the child runs.
    if runs_alongside || (flags.contains(CloneFlags::CLONE_VM) && task.robust_list.get() != 0) {
        task.memory().expect_threads();
    }
    let signals = if runs_alongside { TaskSignals::default() } else { task.signals.inherit() };
    let thread = Thread::new(id.0, ThreadSignals::new(task.signal_mask()), *task.thread.name.lock());
    thread.strand.inherit_affinity(&task.thread.strand);
    thread.file_ids.copy_from(&task.thread.file_ids);
    let scheduling = *task.thread.scheduling.lock();
    *thread.scheduling.lock() = scheduling.for_child();
    let child = Task::new(thread.clone(), process.clone(), context, signals, task.main);

    // As on Linux, a bad address here does not fail the call.
    if flags.contains(CloneFlags::CLONE_PARENT_SETTID) {
        let _ = parent_id.write(task, &(id.0 as u32));
    }
    if flags.contains(CloneFlags::CLONE_CHILD_SETTID) {
        let _ = child_id.write(&child, &(id.0 as u32));
    }
    if flags.contains(CloneFlags::CLONE_CHILD_CLEARTID) {
        child.clear_on_exit.set(child_id);
    }

    process.add_thread(&thread, &task.thread);
    if !is_thread {
        let mut tree = TREE.lock();
        let creator = task.process.id;
        // A process may not choose which signal its own parent gets, for it may have no right to send one.
        let (parent, exit_signal) = if flags.contains(CloneFlags::CLONE_PARENT) {
            (task.process.parent_id(), tree.own(creator).exit_signal)
        } else {
            (creator, Signal::new((flags.bits() & linux::CSIGNAL) as i32).ok())
        };
        tree.add(process.clone(), parent, exit_signal);
    }
    if let Some((slot, file)) = pidfd {
        slot.install(file, true);
    }
    let child_id = id.keep();
    thread.strand.start(fiber, move || (child.main)(child));

    if lender.is_some_and(|lender| lender.wait(&task.memory()).is_err()) {
        process.kill();
    }
    if flags.contains(CloneFlags::CLONE_VFORK) {
        let may_go_on = || (process.has_own_memory.load(Relaxed) || task.thread.must_exit()).then_some(());
        process.changed.wait_uninterruptibly(Deadline::NEVER, may_go_on);
        if !process.has_own_memory.load(Relaxed) {
            // Its exit must bring in no page, since it cannot pause the child.
            task.clear_on_exit.set(UserPtr::new(0));
        }
    } else if is_thread {
        // A new thread's creator rarely stops to let it run.
        crate::sched::share_work();
    }
    Ok(child_id as usize)
}

fn check_process_limit(task: &Task) -> Result<()> {
    let (limit, user) = (task.process.limit(Resource::NPROC), task.process.credentials().user.real);
    let is_exempt = || user == 0 || task.can(Capability::SYS_RESOURCE) || task.can(Capability::SYS_ADMIN);
    if limit > super::thread_count() as u64 || is_exempt() {
        return Ok(());
    }
    let own = super::all().into_iter().filter(|process| process.credentials().user.real == user);
    match own.map(|process| process.state.lock().threads.len().max(1) as u64).sum::<u64>() < limit {
        true => Ok(()),
        false => Err(EAGAIN.because("that would exceed RLIMIT_NPROC")),
    }
}

pub(super) enum ChildMemory {
    Shared,
    Copy { can_wait: bool },
}

pub(super) fn copy_process(task: &Task, id: Pid, memory: ChildMemory) -> Result<(Process, Option<Lender>)> {
    let parent = &task.process;
    let mut attributes = parent.attributes.lock().clone();
    attributes.confidant = Confidant::Sip(Arc::downgrade(&task.memory()));
    attributes.usual_timer_slack = attributes.timer_slack;
    if task.thread.scheduling.lock().resets_on_fork {
        attributes.niceness = attributes.niceness.max(0);
    }
    let (mut copy, mut lender) = (None, None);
    if let (Some(loaded), ChildMemory::Copy { can_wait }) = (&mut attributes.loaded, memory) {
        let memory = task.memory();
        let fork = || memory.fork(&parent.account, can_wait);
        (loaded.memory, lender) = oom::insist(Some(&memory), || memory.sizes().resident, fork)?;
        copy = Some(loaded.memory.clone());
    }
    let actions = parent.state.lock().actions.clone();
    let child = Process::new(id, parent.files.duplicate(), parent.directories.duplicate(), actions, attributes);
    copy.inspect(|memory| memory.charge_to(&child.account));
    Ok((child, lender))
}

impl Process {
    /// A thread that joins a process as it stops or ends does the same.
    fn add_thread(&self, thread: &Arc<Thread>, creator: &Thread) {
        let mut state = self.state.lock();
        if creator.must_exit() && state.threads.iter().any(|other| core::ptr::eq(&**other, creator)) {
            thread.doom();
        }
        state.threads.push(thread.clone());
    }
}

/// Starts a command's first process in `group`. It has no program, so `prepare` must call `exec`, or else return false.
/// `main` then runs its thread, and every thread that descends from it, to the end.
pub fn start_first(
    group: Pid,
    stack_size: u64,
    main: fn(Task),
    prepare: impl FnOnce(&Task) -> bool + Send + 'static,
) -> Result<Arc<Process>> {
    let attributes = Attributes::initial(stack_size);
    let (fiber, directories) = (oom::new_fiber(None)?, Directories::initial()?);
    let id = NewId::take(group, false)?.keep();
    let process = Arc::new(Process::new(id, FileTable::new(), directories, Actions::default(), attributes));
    let thread = Thread::new(id, ThreadSignals::default(), [0; 16]);
    process.state.lock().threads.push(thread.clone());
    TREE.lock().add(process.clone(), INIT, None);

    let task = Task::new(
        thread.clone(),
        process.clone(),
        Context::fresh(ResumePoint::NOWHERE, 0),
        TaskSignals::default(),
        main,
    );
    thread.strand.start(fiber, move || if prepare(&task) { main(task) } else { task.exit() });
    Ok(process)
}
