//! Signals between a command and the host's process that stands for it: those that the latter receives go in, and a
//! stop of the command's first process goes out.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general as linux;
use occlum_abi::call::Call;
use occlum_abi::service::{Notice, Step};
use occlum_abi::shared::event;
use occlum_platform::host;

use super::{Command, service};
use crate::prelude::*;
use crate::process::{self, ExitStatus, Process, Recipients};
use crate::sched::{self, Strand};
use crate::signal::{Info, Signal};
use crate::time::SECOND;
use crate::{instance, mm, net, tty};

/// The signals that a user's shell or terminal sends. The host cannot feign a fault or a child's exit.
const FROM_USER: [u32; 10] = {
    use linux::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH]
};

/// Those of the host's timers and limits. A program takes these for its own, so in production they run no handler.
const FROM_SYSTEM: [u32; 6] = {
    use linux::*;
    [SIGALRM, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO, SIGPWR]
};

/// Those by which a user asks for the end of a run.
const ENDING: [u32; 5] = [linux::SIGHUP, linux::SIGINT, linux::SIGQUIT, linux::SIGKILL, linux::SIGTERM];

/// Nanoseconds between looks at a first process that is stopped.
const STOP_CHECK_INTERVAL: u64 = SECOND / 50;

#[derive(Default)]
pub(super) struct Relay {
    /// Until when a stop of the first process is the answer to the host's `SIGTSTP`.
    stop_expected_until: SpinLock<Option<Deadline>>,
    stops: AtomicU64,
    /// How often the host has sent `SIGCONT`.
    continues: AtomicU64,
    continued: WaitQueue,
}

/// Where the signals in the shared word of events go.
enum Recipient {
    /// The events that have come so far.
    NoOneYet(u64),
    Run(Arc<Command>),
}

static RECIPIENT: SpinLock<Recipient> = SpinLock::new(Recipient::NoOneYet(0));

/// Acts on the [events](event) that the host has posted. It does not sleep.
pub fn host_events(events: u64) {
    if events & event::ORDERS != 0 {
        service::look_for_orders();
    }
    let command = match &mut *RECIPIENT.lock() {
        Recipient::NoOneYet(held) => return *held |= events,
        Recipient::Run(command) => command.clone(),
    };
    command.forward(events);
}

/// Passes on the signals that came before the run had a process, and from now on all others.
pub(super) fn start_forwarding(command: &Arc<Command>) {
    let earlier = core::mem::replace(&mut *RECIPIENT.lock(), Recipient::Run(command.clone()));
    if let Recipient::NoOneYet(held @ 1..) = earlier {
        command.forward(held);
    }
}

impl Command {
    /// Sends the signals that `events` ask for. It does not sleep.
    pub(super) fn forward(&self, events: u64) {
        let (for_first, for_foreground) = (events, events >> event::FOREGROUND_SHIFT);
        if self.is_the_run() && ENDING.into_iter().any(|number| (for_first | for_foreground) >> number & 1 != 0) {
            net::hurry();
        }
        let Some(first) = self.first() else { return };
        let allowed = FROM_USER
            .into_iter()
            .chain(FROM_SYSTEM)
            .filter_map(|number| Some((number, Signal::new(number as i32).ok()?)));
        for (number, signal) in allowed {
            if for_first >> number & 1 != 0 {
                match signal {
                    Signal::CONT => self.resume(&first),
                    _ => self.send(&first, signal),
                }
            }
            if for_foreground >> number & 1 != 0 {
                let foreground = tty::foreground_of_session(self.group).unwrap_or_else(|| first.group());
                process::group_members(foreground).iter().for_each(|process| self.send(process, signal));
            }
        }
    }

    fn resume(&self, first: &Process) {
        self.relay.stop_expected_until.lock().take();
        process::signal_group(first.group(), Signal::CONT);
        self.note_continued();
    }

    pub(super) fn note_continued(&self) {
        self.relay.continues.fetch_add(1, SeqCst);
        self.relay.continued.notify();
    }

    fn send(&self, process: &Process, signal: Signal) {
        if signal == Signal::TSTP && process.supervisor.is_completed() {
            *self.relay.stop_expected_until.lock() = Some(Deadline::after(SECOND));
        }
        match signal {
            // This is the user's way out after a second Ctrl-C, and shells must see it as one.
            Signal::KILL => process.state.lock().end(ExitStatus::Killed(Signal::INT)),
            _ if FROM_SYSTEM.contains(&(signal.number() as u32)) && !instance::is_debuggable() => {
                process.state.lock().end(ExitStatus::Killed(signal));
            }
            _ => {
                // Only real-time signals can overflow a queue.
                let _ = process.send(Info::from_kernel(signal));
            }
        }
    }

    /// Kills the first process and the rest of its session, unless it has ended.
    pub(super) fn abandon(&self) {
        let Some(first) = self.first() else { return };
        let is_own = |process: &Process, session| match process.id == first.id || session == self.group {
            true => Ok(()),
            false => Err(EPERM.because("the process is another command's")),
        };
        // They may all have ended by now.
        let _ = process::signal_all(Recipients::AllBut(process::INIT), Some(Info::from_kernel(Signal::KILL)), is_own);
    }

    /// Stops the host's process along with the first process, so that the user's shell takes over. It does not sleep.
    pub(super) fn first_process_stopped(self: &Arc<Self>, signal: Signal) {
        let this_stop = self.relay.stops.fetch_add(1, SeqCst) + 1;
        let is_expected = self.relay.stop_expected_until.lock().take().is_some_and(|deadline| !deadline.has_passed());
        let command = self.clone();
        // Without memory for this, the user can still send `SIGCONT` or press Ctrl-C.
        let _ = Strand::spawn(move || {
            let is_current = || command.relay.stops.load(SeqCst) == this_stop;
            let still_stopped = || command.first().filter(|first| is_stopped(first) && is_current());
            // Unless the user asked for the stop, a SIP that still runs may be about to continue the first.
            while !is_expected && still_stopped().is_some() && !command.is_at_rest() {
                sched::sleep_until(Deadline::after(STOP_CHECK_INTERVAL));
            }
            // No timer runs while the host's process is stopped, and it may be killed meanwhile.
            mm::write_back_all();
            if still_stopped().is_none() {
                return;
            }
            if !command.is_the_run() {
                service::notify(&Notice::Stopped { command: command.number, signal: signal.number() as u8 });
            } else if host::call(Call::Suspend, [signal.number() as u64, 0, 0, 0], 0).is_ok() {
                sched::sleep_until(Deadline::after(STOP_CHECK_INTERVAL));
                // If no `SIGCONT` has come by now, the host did not stop, since no shell controls it.
                still_stopped().inspect(|first| command.resume(first));
            }
        });
    }

    fn is_at_rest(&self) -> bool {
        let is_own =
            |process: &&Arc<Process>| self.is_the_run() || process.session().is_some_and(|its| its.id == self.group);
        process::all().iter().filter(is_own).all(|process| is_stopped(process) || process.memory().is_none())
    }
}

impl tty::HostJob for Command {
    /// The host's kernel sees to that for `occlum run`, but a service is outside the terminal's session.
    fn await_terminal(&self, task: &Task, signal: Signal) -> Result<()> {
        if self.is_the_run() {
            return Ok(());
        }
        loop {
            let seen = self.relay.continues.load(SeqCst);
            let claim = [Step::ClaimTerminal as u64, self.number, signal.number() as u64, 0];
            match host::call(Call::Service, claim, 0).map_err(Error::from) {
                Ok(_) => return Ok(()),
                Err(Error { errno: EAGAIN, .. }) => {}
                Err(_) => return Err(EIO.because("the command is in the background, and cannot be stopped")),
            }
            let is_continued = || (self.relay.continues.load(SeqCst) != seen).then_some(());
            self.relay.continued.wait_until(task, Deadline::NEVER, is_continued)?;
        }
    }
}

fn is_stopped(process: &Process) -> bool {
    process.state.lock().stop.is_some()
}
