//! System V's sets of semaphores.
//!
//! As on Linux, whoever changes a set also performs the waiting operations that this makes possible. So a waiter cannot
//! be overtaken as it wakes, and one that waits for zero sees a zero that does not last.

use alloc::collections::{BTreeMap, VecDeque};

use spin::Once;

use super::{
    IPC_INFO, IPC_NOWAIT, IPC_RMID, IPC_SET, IPC_STAT, MAX_OBJECTS, Object, Permissions, READ, REMOVED, Registry,
    WRITE, now,
};
use crate::account::Charge;
use crate::arg::Hex;
use crate::prelude::*;
use crate::sched::{self, MutexGuard, Strand};
use crate::time::Timespec;

/// Linux's `SEMMSL`, `SEMOPM` and `SEMVMX`.
pub const MAX_SEMAPHORES: usize = 32_000;
pub const MAX_OPERATIONS: usize = 500;
const MAX_VALUE: i16 = i16::MAX;

const SEM_UNDO: u16 = 0x1000;

const GETPID: u32 = 11;
const GETVAL: u32 = 12;
const GETALL: u32 = 13;
const GETNCNT: u32 = 14;
const GETZCNT: u32 = 15;
const SETVAL: u32 = 16;
const SETALL: u32 = 17;
const SEM_STAT: u32 = 18;
const SEM_INFO: u32 = 19;
const SEM_STAT_ANY: u32 = 20;

const OUT_OF_RANGE: Error = ERANGE.because("a value or its adjustment would leave its range");

static SETS: Registry<Set> = Registry::new();

/// `struct sembuf`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Operation {
    index: u16,
    /// Zero waits for zero.
    change: i16,
    flags: u16,
}

#[derive(Clone, Copy, Default)]
struct Semaphore {
    value: i16,
    last_user: Pid,
}

/// One `semop`.
struct Request {
    operations: Vec<Operation>,
    pid: Pid,
    strand: Arc<Strand>,
    outcome: Once<Result<()>>,
}

/// What a process's end adds to each semaphore.
struct Adjustments {
    amounts: Vec<i16>,
    _charge: Charge,
}

#[derive(Default)]
struct State {
    /// None once the set is removed.
    semaphores: Vec<Semaphore>,
    adjustments: BTreeMap<Pid, Adjustments>,
    /// Each with the operation that holds it up. Those that change nothing come first.
    waiting: VecDeque<(Arc<Request>, Operation)>,
    operated_at: u64,
    changed_at: u64,
}

struct Set {
    length: usize,
    state: Mutex<State>,
    _charge: Charge,
}

impl State {
    /// Makes one operation take effect or, if `sign` is -1, takes it back. Nothing changes unless the result is true.
    fn apply(&mut self, operation: Operation, pid: Pid, sign: i32) -> Result<bool> {
        let (index, change) = (usize::from(operation.index), sign * i32::from(operation.change));
        let value = i32::from(self.semaphores[index].value) + change;
        if value < 0 || change == 0 && value != 0 {
            return Ok(false);
        }
        let value = i16::try_from(value).map_err(|_| OUT_OF_RANGE)?;
        if let Some(adjustments) = self.adjustments.get_mut(&pid).filter(|_| operation.flags & SEM_UNDO != 0) {
            let amount = &mut adjustments.amounts[index];
            *amount = i16::try_from(i32::from(*amount) - change).map_err(|_| OUT_OF_RANGE)?;
        }
        self.semaphores[index].value = value;
        Ok(true)
    }

    /// Performs all of a request or none of it. Gives the operation for which it must wait, if there is one.
    fn perform(&mut self, request: &Request) -> Result<Option<Operation>> {
        for (done, &operation) in request.operations.iter().enumerate() {
            let applied = self.apply(operation, request.pid, 1);
            if applied != Ok(true) {
                for &earlier in request.operations[..done].iter().rev() {
                    // It leads back to values that were in range.
                    let _ = self.apply(earlier, request.pid, -1);
                }
                applied?;
                let may_wait = u32::from(operation.flags) & IPC_NOWAIT == 0;
                return may_wait.then_some(Some(operation)).ok_or(EAGAIN.because("the operation would have to wait"));
            }
        }
        request.operations.iter().for_each(|it| self.semaphores[usize::from(it.index)].last_user = request.pid);
        self.operated_at = now();
        Ok(None)
    }

    /// Follows each change of a value.
    fn serve_waiting(&mut self) {
        let mut next = 0;
        while let Some((request, _)) = self.waiting.get(next).cloned() {
            match self.perform(&request) {
                Ok(Some(obstacle)) => (self.waiting[next].1, next) = (obstacle, next + 1),
                outcome => {
                    self.waiting.remove(next);
                    request.finish(outcome.map(drop));
                    if outcome.is_ok() && request.alters() {
                        next = 0;
                    }
                }
            }
            // The others must be served even if the caller is being killed.
            let _ = sched::give_way();
        }
    }

    /// `SETVAL` and `SETALL`.
    fn assign(&mut self, first: usize, values: &[i16], pid: Pid) {
        let range = first..first + values.len();
        self.semaphores[range.clone()]
            .iter_mut()
            .zip(values)
            .for_each(|(it, &value)| *it = Semaphore { value, last_user: pid });
        self.adjustments.values_mut().for_each(|adjustments| adjustments.amounts[range.clone()].fill(0));
        self.changed_at = now();
        self.serve_waiting();
    }
}

impl Request {
    fn alters(&self) -> bool {
        self.operations.iter().any(|operation| operation.change != 0)
    }

    fn finish(&self, outcome: Result<()>) {
        self.outcome.call_once(|| outcome);
        self.strand.unpark();
    }
}

impl Set {
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        Some(self.state.lock()).filter(|state| !state.semaphores.is_empty()).ok_or(REMOVED)
    }

    fn operate(&self, task: &Task, operations: Vec<Operation>, deadline: Deadline) -> Result<()> {
        let pid = task.process.id;
        let mut state = self.lock()?;
        if operations.iter().any(|operation| operation.flags & SEM_UNDO != 0) && !state.adjustments.contains_key(&pid) {
            const ENTRY_SIZE: usize = 768;
            let _charge = task.charge(ENTRY_SIZE + self.length * size_of::<i16>())?;
            task.process.attachment::<Undoer>().0.call_once(|| pid);
            state.adjustments.insert(pid, Adjustments { amounts: vec![0; self.length], _charge });
        }
        let request = Request { operations, pid, strand: task.strand().clone(), outcome: Once::new() };
        let Some(obstacle) = state.perform(&request)? else {
            if request.alters() {
                state.serve_waiting();
            }
            return Ok(());
        };
        let request = Arc::new(request);
        let place = if request.alters() { state.waiting.len() } else { 0 };
        state.waiting.insert(place, (request.clone(), obstacle));
        drop(state);

        let waited = task.wait_until(deadline, || request.outcome.get().copied());
        let mut state = self.state.lock();
        if waited.is_err() {
            state.waiting.retain(|(other, _)| !Arc::ptr_eq(other, &request));
        }
        // Only waiters are paid for, and not the room that they leave.
        if state.waiting.is_empty() {
            state.waiting = VecDeque::new();
        }
        match waited {
            Ok(outcome) => outcome,
            Err(error) => request.outcome.get().copied().unwrap_or(Err(match error.errno {
                ETIMEDOUT => EAGAIN.because(error.reason),
                _ => error.never_restart(),
            })),
        }
    }
}

/// A process has one from its first `SEM_UNDO` on, and drops it as it ends.
#[derive(Default)]
struct Undoer(Once<Pid>);

impl Drop for Undoer {
    fn drop(&mut self) {
        let Some(&pid) = self.0.get() else { return };
        for set in SETS.all() {
            let mut state = set.body.state.lock();
            if let Some(Adjustments { amounts, .. }) = state.adjustments.remove(&pid) {
                for (semaphore, amount) in state.semaphores.iter_mut().zip(amounts).filter(|&(_, amount)| amount != 0) {
                    *semaphore = Semaphore { value: semaphore.value.saturating_add(amount).max(0), last_user: pid };
                }
                state.operated_at = now();
                state.serve_waiting();
            }
            let _ = sched::give_way();
        }
    }
}

/// `struct semid64_ds`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    pub permissions: Permissions,
    pub operated_at: u64,
    unused: u64,
    pub changed_at: u64,
    also_unused: u64,
    pub length: usize,
    padding: [u64; 2],
}

impl Object<Set> {
    fn status(&self) -> Result<Status> {
        let State { operated_at, changed_at, .. } = *self.body.lock()?;
        Ok(Status {
            permissions: self.permissions(),
            operated_at,
            changed_at,
            length: self.body.length,
            ..Status::zeroed()
        })
    }
}

/// Each set's id and status.
pub fn list() -> impl Iterator<Item = (i32, Status)> {
    SETS.all().filter_map(|set| Some((set.id, set.status().ok()?)))
}

pub fn sys_semget(task: &Task, key: i32, length: u32, flags: u32) -> Result<usize> {
    const BAD_LENGTH: Error = EINVAL.because("the set cannot have that many semaphores");
    let length = Some(length as usize).filter(|&length| length <= MAX_SEMAPHORES).ok_or(BAD_LENGTH)?;
    let create = || {
        if length == 0 {
            return Err(BAD_LENGTH);
        }
        let _charge = task.charge(length * size_of::<Semaphore>())?;
        let state = State { semaphores: vec![Semaphore::default(); length], changed_at: now(), ..State::default() };
        Ok(Set { length, state: Mutex::new(state), _charge })
    };
    SETS.get(task, key, flags, |set| (length <= set.length).then_some(()).ok_or(BAD_LENGTH), create)
}

pub fn sys_semop(task: &Task, id: i32, operations: UserPtr<Operation>, count: u32) -> Result<usize> {
    sys_semtimedop(task, id, operations, count, UserPtr::new(0))
}

pub fn sys_semtimedop(
    task: &Task,
    id: i32,
    operations: UserPtr<Operation>,
    count: u32,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    let operations = match count as usize {
        0 => return Err(EINVAL.because("there is no operation")),
        count @ ..=MAX_OPERATIONS => operations.read_vec(task, count)?,
        _ => return Err(E2BIG.because("more than 500 operations")),
    };
    let (deadline, set) = (timeout.read_timeout(task)?, SETS.find(id)?);
    if operations.iter().any(|operation| usize::from(operation.index) >= set.body.length) {
        return Err(EFBIG.because("the set has no such semaphore"));
    }
    set.check(task, if operations.iter().any(|operation| operation.change != 0) { WRITE } else { READ })?;
    set.body.operate(task, operations, deadline).map(|()| 0)
}

/// Stores a `struct seminfo`. With `tells_use`, two of its limits give way to the numbers of sets and of semaphores.
fn describe_all(task: &Task, place: UserPtr<[u32; 10]>, tells_use: bool) -> Result<usize> {
    let (total, most) = (MAX_OBJECTS * MAX_SEMAPHORES, MAX_VALUE as usize);
    let used = || SETS.all().fold((0, 0), |(sets, semaphores), set| (sets + 1, semaphores + set.body.length));
    let (sets, semaphores) = if tells_use { used() } else { (20, most) };
    let info =
        [total, MAX_OBJECTS, total, total, MAX_SEMAPHORES, MAX_OPERATIONS, MAX_OPERATIONS, sets, most, semaphores];
    place.write(task, &info.map(|value| value as u32)).map(|()| SETS.highest_index())
}

pub fn sys_semctl(task: &Task, id: i32, index: u32, command: u32, Hex(argument): Hex) -> Result<usize> {
    let set = match command {
        IPC_INFO | SEM_INFO if id >= 0 => return describe_all(task, UserPtr::new(argument), command == SEM_INFO),
        SEM_STAT | SEM_STAT_ANY => SETS.at_index(id)?,
        _ => SETS.find(id)?,
    };
    match command {
        IPC_RMID | IPC_SET => set.check_owner(task)?,
        SETVAL | SETALL => set.check(task, WRITE)?,
        IPC_STAT | SEM_STAT | GETPID..=GETZCNT => set.check(task, READ)?,
        _ => {}
    }
    let (status, values) = (UserPtr::<Status>::new(argument), UserPtr::<i16>::new(argument));
    let index = Some(index as usize)
        .filter(|&index| index < set.body.length)
        .ok_or(EINVAL.because("the set has no such semaphore"));
    let _copy =
        [GETALL, SETALL].contains(&command).then(|| task.charge(set.body.length * size_of::<i16>())).transpose()?;
    match command {
        IPC_RMID => {
            SETS.remove(&set)?;
            let state = core::mem::take(&mut *set.body.state.lock());
            state.waiting.iter().for_each(|(request, _)| request.finish(Err(REMOVED)));
        }
        IPC_SET => {
            set.set_permissions(&status.read(task)?.permissions)?;
            set.body.lock()?.changed_at = now();
        }
        IPC_STAT => status.write(task, &set.status()?)?,
        SEM_STAT | SEM_STAT_ANY => return status.write(task, &set.status()?).map(|()| set.id as usize),
        GETPID => return Ok(set.body.lock()?.semaphores[index?].last_user as usize),
        GETVAL => return Ok(set.body.lock()?.semaphores[index?].value as usize),
        GETNCNT | GETZCNT => {
            let wanted = (index? as u16, command == GETZCNT);
            return Ok(set.body.lock()?.waiting.iter().filter(|(_, it)| (it.index, it.change == 0) == wanted).count());
        }
        GETALL => {
            let all: Vec<_> = set.body.lock()?.semaphores.iter().map(|semaphore| semaphore.value).collect();
            values.write_slice(task, &all)?;
        }
        SETVAL => {
            let value = i16::try_from(argument as u32).map_err(|_| OUT_OF_RANGE)?;
            set.body.lock()?.assign(index?, &[value], task.process.id);
        }
        SETALL => {
            let all = Some(values.read_vec(task, set.body.length)?).filter(|all| all.iter().all(|&value| value >= 0));
            set.body.lock()?.assign(0, &all.ok_or(OUT_OF_RANGE)?, task.process.id);
        }
        _ => return Err(EINVAL.because("unknown command")),
    }
    Ok(0)
}
