//! The processes of shields. They are not in the tree, so no call and no file of /proc can name them, and they can
//! name nothing but themselves.

use occlum_abi::shield::Allowed;
use occlum_platform::fiber::Fiber;
use occlum_platform::{Context, ResumePoint};

use super::clone::{ChildMemory, copy_process};
use super::tree::{NewId, TREE};
use super::{Attributes, ExitStatus, Process, Thread, oom};
use crate::prelude::*;
use crate::sched::Strand;
use crate::signal::{Actions, Signal, TaskSignals, ThreadSignals};
use crate::vfs::{Directories, FileTable};

/// The user and the group of every shield. It is the highest id, which no distribution hands out.
const ID: u32 = u32::MAX - 1;

/// A thread that is counted in its process already, and so must be started.
#[must_use]
pub struct Unstarted(Box<Task>, Fiber);

impl Unstarted {
    pub fn task(&self) -> &Task {
        &self.0
    }

    /// `body` must end with [`Task::exit`].
    pub fn start(self, body: impl FnOnce(Task) + Send + 'static) {
        let Self(task, fiber) = self;
        task.thread.strand.clone().start(fiber, move || body(*task));
    }

    /// The same for a thread that is kept elsewhere meanwhile.
    pub fn hand_over(self) -> (Task, Fiber) {
        (*self.0, self.1)
    }
}

/// Makes a process that has no program yet. If it is `payer`'s own, its memory counts as that user's. `main` is for the
/// threads that it makes.
pub fn create(
    allowed: Allowed,
    directories: Directories,
    stack_size: u64,
    payer: Option<&Task>,
    main: fn(Task),
) -> Result<Unstarted> {
    let id = NewId::take_hidden(payer.map(|payer| &*payer.process), None)?;
    let fiber = oom::new_fiber(None)?;
    let mut process =
        Process::new(id.0, FileTable::new(), directories, Actions::default(), Attributes::initial(stack_size));
    process.shield = Some(allowed);
    // The modes of its own files, which are the image's, keep nothing from it.
    process.set_credentials(ID, ID, Vec::new());
    process.grant(Capability::DAC_OVERRIDE | Capability::FOWNER);
    payer.inspect(|payer| process.account.set_user(payer.process.account.user()));

    let (process, thread) = (Arc::new(process), Thread::new(id.0, ThreadSignals::default(), [0; 16]));
    process.state.lock().threads.push(thread.clone());
    TREE.lock().add_hidden(process.clone())?;
    id.keep();
    let task = Task::new(thread, process, Context::fresh(ResumePoint::NOWHERE, 0), TaskSignals::default(), main);
    Ok(Unstarted(Box::new(task), fiber))
}

/// Copies the process of `threads` for `payer`'s child, as `fork` would, but with all those threads.
pub fn fork(threads: &[&Task], payer: &Task) -> Result<Vec<Unstarted>> {
    let first = threads[0];
    let _room = oom::RoomToFork::claim(&first.memory(), payer.process.account.user())?;
    let mut ids = vec![NewId::take_hidden(Some(&payer.process), None)?];
    let owner = ids[0].0;
    for _ in 1..threads.len() {
        ids.push(NewId::take_hidden(Some(&payer.process), Some(owner))?);
    }
    let fibers = threads.iter().map(|_| oom::new_fiber(Some(&payer.memory()))).collect::<Result<Vec<_>>>()?;
    let (mut process, _) = copy_process(first, owner, ChildMemory::Copy { can_wait: false })?;
    process.shield = first.process.shield;
    process.account.set_user(payer.process.account.user());
    if threads.len() > 1 {
        process.memory().inspect(|memory| memory.expect_threads());
    }

    let process = Arc::new(process);
    let copy_thread = |(task, id): (&&Task, &NewId)| {
        Thread::new(id.0, ThreadSignals::new(task.signal_mask()), *task.thread.name.lock())
    };
    let copies: Vec<_> = threads.iter().zip(&ids).map(copy_thread).collect();
    process.state.lock().threads.clone_from(&copies);
    TREE.lock().add_hidden(process.clone())?;
    ids.into_iter().for_each(|id| _ = id.keep());
    let copy_task = |((task, thread), fiber): ((&&Task, _), _)| {
        let copy = Task::new(thread, process.clone(), task.context.borrow().clone(), task.signals.inherit(), task.main);
        Unstarted(Box::new(copy), fiber)
    };
    Ok(threads.iter().zip(copies).zip(fibers).map(copy_task).collect())
}

pub(super) fn all() -> Vec<Arc<Process>> {
    TREE.lock().hidden.values().cloned().collect()
}

/// Kills them all, and lets no other start.
pub fn end_all() {
    TREE.lock().admits_hidden = false;
    all().iter().for_each(|process| process.kill());
}

impl Process {
    pub fn kill(&self) {
        self.state.lock().end(ExitStatus::Killed(Signal::KILL));
    }
}

impl Task {
    /// From now on the thread runs on `strand`, a caller's. Whoever interrupts the thread still goes to its own strand,
    /// which must pass that on.
    pub fn move_to(&mut self, strand: Arc<Strand>, dies_with_it: bool) {
        (self.strand, self.dies_with_strand) = (strand, dies_with_it);
    }

    /// Whether its process must end because the caller on whose strand it runs is being killed.
    #[inline]
    pub fn is_abandoned(&self) -> bool {
        self.dies_with_strand && self.strand.is_doomed()
    }
}
