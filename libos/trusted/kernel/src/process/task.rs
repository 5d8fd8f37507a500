//! A thread, as others see it and as it sees itself.

use core::cell::{Cell, Ref, RefCell};
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use occlum_platform::{Context, fiber};

use super::Process;
use super::credentials::FileIds;
use super::scheduling::Scheduling;
use super::usage::Transfers;
use crate::account::Charge;
use crate::mm::AddressSpace;
use crate::prelude::*;
use crate::sched::Strand;
use crate::signal::{TaskSignals, ThreadSignals};
use crate::vfs::FileTable;

/// A thread's kernel stack, and what else it can hold without asking: paths, a few signals, a place in a wait queue.
pub(super) const THREAD_SIZE: usize = fiber::STACK_SIZE as usize + (16 << 10);

pub struct Thread {
    /// A thread that calls `exec` takes over its process's id.
    pub(super) id: AtomicI32,
    pub strand: Arc<Strand>,
    pub signals: ThreadSignals,
    /// Ends with a zero byte.
    pub name: SpinLock<[u8; 16]>,
    pub scheduling: SpinLock<Scheduling>,
    pub(super) file_ids: FileIds,
    pub transfers: Transfers,
}

impl Thread {
    pub(super) fn new(id: Pid, signals: ThreadSignals, name: [u8; 16]) -> Arc<Self> {
        let (id, name) = (AtomicI32::new(id), SpinLock::new(name));
        Arc::new(Self {
            id,
            strand: Strand::new(),
            signals,
            name,
            scheduling: SpinLock::default(),
            file_ids: FileIds::new(),
            transfers: Transfers::default(),
        })
    }

    pub fn id(&self) -> Pid {
        self.id.load(Relaxed)
    }

    #[inline]
    pub fn must_exit(&self) -> bool {
        self.strand.is_doomed()
    }

    /// Makes the thread leave whatever wait it is in, and exit instead of going back to its SIP.
    pub(super) fn doom(&self) {
        self.strand.doom();
    }

    pub fn set_name(&self, name: &[u8]) {
        let mut padded = [0; 16];
        padded.iter_mut().zip(name.iter().take(15)).for_each(|(to, from)| *to = *from);
        *self.name.lock() = padded;
    }
}

pub struct Task {
    pub thread: Arc<Thread>,
    pub process: Arc<Process>,
    /// The one on which it runs: its thread's, unless a shield's caller has [borrowed](Self::move_to) it.
    pub(super) strand: Arc<Strand>,
    pub(super) dies_with_strand: bool,
    /// `None` only before the first process's first `exec`.
    pub(super) memory: RefCell<Option<Arc<AddressSpace>>>,
    pub context: RefCell<Context>,
    /// The context is that of a system call that is to be made again.
    pub repeats_call: Cell<bool>,
    pub signals: TaskSignals,
    pub(super) clear_on_exit: Cell<UserPtr<u32>>,
    pub(super) robust_list: Cell<u64>,
    pub(super) exit_code: Cell<u8>,
    /// The loop that runs it.
    pub(super) main: fn(Task),
    _charge: Charge,
}

impl Task {
    pub(super) fn new(
        thread: Arc<Thread>,
        process: Arc<Process>,
        context: Context,
        signals: TaskSignals,
        main: fn(Task),
    ) -> Self {
        thread.strand.account.call_once(|| process.account.clone());
        Self {
            strand: thread.strand.clone(),
            dies_with_strand: false,
            thread,
            memory: RefCell::new(process.memory()),
            _charge: process.account.record(THREAD_SIZE),
            process,
            context: RefCell::new(context),
            repeats_call: Cell::new(false),
            signals,
            clear_on_exit: Cell::new(UserPtr::new(0)),
            robust_list: Cell::new(0),
            exit_code: Cell::new(0),
            main,
        }
    }

    #[inline]
    pub fn memory(&self) -> Ref<'_, Arc<AddressSpace>> {
        Ref::map(self.memory.borrow(), |memory| memory.as_ref().expect("a thread that makes calls has a program"))
    }

    pub fn files(&self) -> &FileTable {
        &self.process.files
    }

    /// Charges `bytes` to the caller's process.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        self.process.account.charge(bytes)
    }
}

impl Interruptible for Task {
    #[inline]
    fn strand(&self) -> &Arc<Strand> {
        &self.strand
    }

    /// Acts on pending signals, which may stop the process for a while. Fails with `ERESTARTSYS` if the thread must go
    /// back to its SIP for a handler, or exit. The caller must hold no lock.
    #[inline]
    fn check_signals(&self) -> Result<()> {
        if self.signal_is_due() { self.act_on_signals() } else { Ok(()) }
    }
}
