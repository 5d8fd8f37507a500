//! A virtual CPU: a host thread that enters the enclave, and deals with each exit.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::{fmt, io, thread};

use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use occlum_abi::call::{Call, handler};

use crate::backend::{Entry, Exit, Fault, Registers};
use crate::confine::rule::is_broken_rule;
use crate::machine::Machine;
use crate::tick::{self, Ticker};
use crate::{calls, idle};

/// How often in a row the LibOS is resumed after the EPCM has refused it an access. The TLB may have held a page's
/// rights from before `EMODPE`, and the fault has then cleared them.
const STALE_FAULTS: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Call(Call),
    Interruption,
    Exception,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(call) => write!(f, "{call:?}"),
            Self::Interruption => f.write_str("Interruption"),
            Self::Exception => f.write_str("Exception"),
        }
    }
}

pub struct VirtualCpu {
    thread: OnceLock<(thread::Thread, Pthread)>,
    pub sleeper: idle::Sleeper,
    exits: Mutex<BTreeMap<Cause, u64>>,
}

impl VirtualCpu {
    pub fn new() -> io::Result<Self> {
        Ok(Self { thread: OnceLock::new(), sleeper: idle::Sleeper::new()?, exits: Mutex::default() })
    }

    pub fn is_idle(&self) -> bool {
        self.sleeper.is_idle.load(SeqCst)
    }

    pub fn wake(&self) {
        if self.sleeper.wake() {
            self.nudge();
        }
    }

    /// Makes an idle virtual CPU look again at how it should sleep.
    pub fn nudge(&self) {
        if let Some((thread, _)) = self.thread.get() {
            thread.unpark();
        }
    }

    pub fn interrupt(&self) {
        if let Some(&(_, thread)) = self.thread.get() {
            // A virtual CPU's thread never ends, so its handle stays valid.
            let _ = pthread_kill(thread, tick::SIGNAL);
        }
    }

    pub fn exits(&self) -> BTreeMap<Cause, u64> {
        self.exits.lock().expect("a panic ends the process").clone()
    }

    fn count(&self, cause: Cause) {
        *self.exits.lock().expect("a panic ends the process").entry(cause).or_default() += 1;
    }
}

/// A virtual CPU as its own thread sees it.
pub struct Running {
    pub machine: &'static Machine,
    pub index: u32,
    ticker: Ticker,
}

/// Runs virtual CPU `index` on this thread until the run ends or fails.
pub fn run(machine: &'static Machine, index: u32) -> io::Result<()> {
    machine.backend.attach_thread()?;
    let running = Running { machine, index, ticker: Ticker::new()? };
    running.cpu().thread.get_or_init(|| (thread::current(), pthread_self()));
    running.ticker.set_running(true);

    let mut entry = Entry::Enter([0, machine.shared.address(), 0, 0, 0]);
    let (mut last_fault, mut repeats) = (None, 0u32);
    loop {
        let exit = machine.backend.enter(index, entry)?;
        let fault = if let Exit::Faulted(fault) = exit { Some(fault) } else { None };
        repeats = if fault.is_some() && fault == last_fault { repeats.saturating_add(1) } else { 0 };
        last_fault = fault;
        entry = match exit {
            Exit::Left([number, arguments @ ..]) => {
                let call =
                    Call::try_from(number).map_err(|_| io::Error::other("the enclave made an unknown host call"))?;
                running.cpu().count(Cause::Call(call));
                let result = calls::serve(&running, call, arguments);
                // The enclave cannot go on without a change of pages, and only the host knows why one has failed.
                let is_vital = matches!(call, Call::RestrictPages | Call::TrimPages | Call::RemovePages);
                if call == Call::Finish || result.as_ref().is_err_and(|error| is_vital || is_broken_rule(error)) {
                    return result.map(drop);
                }
                let result =
                    result.unwrap_or_else(|error| -i64::from(error.raw_os_error().unwrap_or(libc::EIO)) as u64);
                Entry::Enter([0, result, tick::take_missed().into(), 0, 0])
            }
            // Paging can leave a record of an exception that the kernel has already dealt with.
            Exit::Interrupted => running.handle(Cause::Interruption, [0; 5], true)?,
            Exit::Faulted(fault @ Fault { vector, error_code, address }) => {
                machine.pages.judge(fault)?;
                let claim = [u64::from(vector) | u64::from(error_code) << 32, address, 0, 0, 0];
                running.handle(Cause::Exception, claim, fault.is_refused_by_epcm() && repeats < STALE_FAULTS)?
            }
        };
    }
}

impl Running {
    fn cpu(&self) -> &VirtualCpu {
        &self.machine.cpus[self.index as usize]
    }

    /// Runs the enclave's handler after an asynchronous exit. An exception of the LibOS's own ends the run, unless it
    /// `may_have_passed`.
    fn handle(&self, cause: Cause, registers: Registers, may_have_passed: bool) -> io::Result<Entry> {
        let Machine { backend, clock, shared, .. } = self.machine;
        self.cpu().count(cause);
        clock.publish(shared);
        if cause == Cause::Interruption {
            idle::attend(self.machine, self.index);
        }
        let mut entry = Entry::Enter(registers);
        loop {
            match backend.enter(self.index, entry)? {
                Exit::Interrupted => entry = Entry::Resume,
                Exit::Left([status, ..]) if status == handler::HANDLED || may_have_passed => {
                    return Ok(Entry::Resume);
                }
                _ => {
                    return Err(io::Error::other(format!("the LibOS crashed: {}", backend.describe_fault(self.index))));
                }
            }
        }
    }

    pub fn idle(&self, deadline: u64, lets_frames_gather: bool) {
        idle::sleep(self.machine, self.index, &self.ticker, deadline, lets_frames_gather);
    }
}
