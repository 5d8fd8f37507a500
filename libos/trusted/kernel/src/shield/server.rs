//! A running copy of a shield, from its start to its end.

use alloc::collections::VecDeque;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use spin::Once;

use super::seat::{Request, Seats};
use super::{Shield, output};
use crate::account::Charge;
use crate::prelude::*;
use crate::process::stack::Strings;
use crate::process::{ExitStatus, Process, Supervisor, hidden};
use crate::sched::{self, Strand};
use crate::signal::Signal;
use crate::vfs::Directories;

/// The LibOS's request that tells of a connection that has closed.
const CLOSED: u32 = 0xFFFF_FF01;
/// Nanoseconds after which a waiter looks again, though it has not been notified.
const SECOND_LOOK: u64 = 1_000_000;

pub const HAS_ENDED: Error = EOWNERDEAD.because("the shield has ended");

pub struct Server {
    pub shield: &'static Shield,
    process: Once<Weak<Process>>,
    pub seats: Seats,
    /// Set once it holds nothing any more.
    is_gone: AtomicBool,
    /// Notified when a seat is added or left, and when it is gone.
    pub changed: WaitQueue,
    /// The connections that have closed and that it has not been told of, with what they have paid for that.
    closed: SpinLock<VecDeque<(u64, Charge)>>,
    has_closed: WaitQueue,
}

/// How a shield's threads find their server.
#[derive(Default)]
struct Attachment(Once<Arc<Server>>);

impl Server {
    fn new(shield: &'static Shield) -> Arc<Self> {
        let (process, is_gone, changed, closed, has_closed) = Default::default();
        Arc::new(Self { shield, process, seats: Seats::new(), is_gone, changed, closed, has_closed })
    }

    /// One that had ended from the start.
    pub fn dead(shield: &'static Shield) -> Arc<Self> {
        let server = Self::new(shield);
        server.is_gone.store(true, SeqCst);
        server
    }

    /// One for a process that has not started.
    pub fn adopt(shield: &'static Shield, process: &Arc<Process>) -> Arc<Self> {
        let server = Self::new(shield);
        server.process.call_once(|| Arc::downgrade(process));
        process.supervisor.call_once(|| server.clone());
        process.attachment::<Attachment>().0.call_once(|| server.clone());
        server
    }

    pub fn of(task: &Task) -> Arc<Self> {
        task.process.attachment::<Attachment>().0.get().expect("a shield's process has a server").clone()
    }

    /// The copy that `caller` is to connect to. It may not have a seat yet.
    pub fn for_caller(shield: &'static Shield, caller: &Task) -> Result<Arc<Self>> {
        if shield.is_private() {
            return Self::start(shield, Some(caller));
        }
        let mut shared = shield.shared.lock();
        match &*shared {
            Some(server) if !server.is_ending() => return Ok(server.clone()),
            // Two copies never have its files at once.
            Some(server) => server.wait(Some(caller), || server.is_gone().then_some(()))?,
            None => {}
        }
        let server = Self::start(shield, None)?;
        let own = server.clone();
        Strand::spawn(move || own.report_closings()).inspect_err(|_| server.kill())?;
        Ok(shared.insert(server).clone())
    }

    /// Nothing of the caller's goes into it: no descriptor, variable, limit, mask or register.
    fn start(shield: &'static Shield, payer: Option<&Task>) -> Result<Arc<Self>> {
        let files = shield.files.get().expect("they are made before any program runs");
        let (name, main) = (&shield.settings.name, shield.loops.main);
        let directories = Directories::within(files.root.clone());
        let first = hidden::create(shield.settings.allowed, directories, shield.stack_size, payer, main)?;
        let server = Self::adopt(shield, &first.task().process);
        first.start(move |task| {
            let args: Strings = [name.as_bytes()].into_iter().collect();
            let loaded = output::attach(&task)
                .and_then(|()| task.exec(files.program.as_program()?, b"/program", args, &Strings::default()));
            match loaded {
                Ok(()) => main(task),
                Err(error) => {
                    output::report(name, format_args!("cannot start: {}", error.reason));
                    task.process.kill();
                    task.exit();
                }
            }
        });
        Ok(server)
    }

    pub fn kill(&self) {
        self.process.get().and_then(Weak::upgrade).inspect(|process| process.kill());
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.load(SeqCst)
    }

    fn is_ending(&self) -> bool {
        self.process.get().and_then(Weak::upgrade).is_none_or(|process| process.state.lock().ending.is_some())
    }

    /// Waits for a change after which `condition` holds. No signal ends that, but for one that kills `caller`.
    pub fn wait<T>(&self, caller: Option<&Task>, mut condition: impl FnMut() -> Option<T>) -> Result<T> {
        let mut look = || match condition() {
            Some(value) => Some(Ok(value)),
            None if self.is_gone() => Some(condition().ok_or(HAS_ENDED)),
            None => caller?.thread.must_exit().then_some(Err(EINTR.because("the thread is being killed"))),
        };
        look().unwrap_or_else(|| {
            // Whoever was leaving a seat as this subscribed may have missed it. Everyone after that sees it.
            let _throughout = self.changed.subscribe(sched::current());
            let soon = self.changed.wait_uninterruptibly(Deadline::after(SECOND_LOOK), &mut look);
            soon.or_else(|| self.changed.wait_uninterruptibly(Deadline::NEVER, look)).expect("there is no deadline")
        })
    }

    pub fn note_closed(&self, connection: u64, charge: Charge) {
        if !self.is_gone() {
            self.closed.lock().push_back((connection, charge));
            self.has_closed.notify();
        }
    }

    /// This has a strand of its own, so that a shield cannot hold up whoever closes a descriptor.
    fn report_closings(&self) {
        loop {
            let next = || if self.is_gone() { Some(None) } else { self.closed.lock().pop_front().map(Some) };
            let Some((connection, _charge)) = self.has_closed.wait_uninterruptibly(Deadline::NEVER, next).flatten()
            else {
                return drop(core::mem::take(&mut *self.closed.lock()));
            };
            // There is nobody to tell of a failure.
            let _ = self.with_seat(None, |seat| seat.run(Request::of_libos(CLOSED, connection)));
        }
    }
}

impl Supervisor for Server {
    fn ends_instance(&self) -> bool {
        false
    }

    fn process_stopped(self: Arc<Self>, _signal: Signal) {
        unreachable!("a shield ignores the signals that stop a process")
    }

    fn process_ended(&self, status: ExitStatus) {
        let name = &self.shield.settings.name;
        match status {
            ExitStatus::Exited(code) => output::report(name, format_args!("has exited with {code}")),
            ExitStatus::Killed(Signal::KILL) => {}
            ExitStatus::Killed(signal) => output::report(name, format_args!("was killed by {signal}")),
        }
        self.is_gone.store(true, SeqCst);
        self.changed.notify();
        self.has_closed.notify();
    }
}
