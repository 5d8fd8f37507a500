//! Signals between `occlum run` and the SIPs: those that it receives go in, and a stop of the first program goes out.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};

use linux_raw_sys::general as linux;
use occlum_abi::Outcome;
use occlum_abi::call::Call;
use occlum_abi::shared::event;
use occlum_platform::host;

use super::jobs::terminal_of;
use crate::prelude::*;
use crate::process::{self, ExitStatus, FIRST_GROUP, Process};
use crate::sched::{self, Strand};
use crate::signal::{Info, Signal};
use crate::time::SECOND;
use crate::{boot, ipc};

/// The signals that a user's shell or terminal sends. The host may send no others, so it cannot feign a fault or a
/// child's exit.
const ALLOWED: [u32; 10] = {
    use linux::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH]
};

/// Those of them that end a program which does not handle them.
const ENDING: [u32; 5] = [linux::SIGHUP, linux::SIGINT, linux::SIGQUIT, linux::SIGKILL, linux::SIGTERM];

/// Nanoseconds between looks at a first program that is stopped.
const STOP_CHECK_INTERVAL: u64 = SECOND / 50;

/// Until when a stop of the first program is the answer to the host's `SIGTSTP`.
static STOP_EXPECTED_UNTIL: SpinLock<Option<Deadline>> = SpinLock::new(None);
/// The last of the [`ENDING`] signals that the host sent, or zero.
static LAST_ENDING: AtomicU32 = AtomicU32::new(0);
/// The events that have come so far, until there is a first process.
static HELD: SpinLock<Option<u64>> = SpinLock::new(Some(0));

/// Acts on the [events](event) that the host has posted. It does not sleep.
pub fn host_events(events: u64) {
    if let Some(signal) =
        ENDING.into_iter().find(|&number| (events | events >> event::FOREGROUND_SHIFT) >> number & 1 != 0)
    {
        LAST_ENDING.store(signal, SeqCst);
        ipc::host::OUTPUT_PROGRESS.notify();
    }
    if let Some(held) = &mut *HELD.lock() {
        *held |= events;
        return;
    }
    forward_signals(events);
}

/// Waits until the host's pipes have taken what was written to them. On Linux the writer would still be waiting, so a
/// signal from the user ends the run as it would have ended the writer.
pub fn finish_output(outcome: Outcome) -> Outcome {
    ipc::host::push_output(None);
    if LAST_ENDING.swap(0, SeqCst) != 0 && matches!(outcome, Outcome::Killed(_)) {
        return outcome;
    }
    let ended = || match LAST_ENDING.load(SeqCst) {
        _ if ipc::host::is_output_written() => Some(outcome.clone()),
        0 => None,
        signal => Some(Outcome::Killed(signal as u8)),
    };
    ipc::host::OUTPUT_PROGRESS.wait_uninterruptibly(Deadline::NEVER, ended).expect("there is no deadline")
}

/// Passes on the signals that came before there was a first process, and from now on all others.
pub(super) fn start_forwarding() {
    let held = HELD.lock().take();
    forward_signals(held.unwrap_or(0));
}

fn forward_signals(events: u64) {
    let Some(first) = (events != 0).then(boot::first_process).flatten() else { return };
    for (number, signal) in ALLOWED.into_iter().filter_map(|number| Some((number, Signal::new(number as i32).ok()?))) {
        if events >> number & 1 != 0 {
            match signal {
                Signal::CONT => continue_first(&first),
                _ => send(&first, signal),
            }
        }
        if events >> event::FOREGROUND_SHIFT >> number & 1 != 0 {
            process::group_members(foreground_group(&first)).iter().for_each(|process| send(process, signal));
        }
    }
}

fn foreground_group(first: &Process) -> Pid {
    let terminal = process::session_of_group(FIRST_GROUP).and_then(|session| terminal_of(&session));
    terminal.map_or_else(|| first.group(), |terminal| terminal.foreground())
}

fn continue_first(first: &Process) {
    STOP_EXPECTED_UNTIL.lock().take();
    process::signal_group(first.group(), Signal::CONT);
}

fn send(process: &Process, signal: Signal) {
    if signal == Signal::TSTP && boot::is_first(process) {
        *STOP_EXPECTED_UNTIL.lock() = Some(Deadline::after(SECOND));
    }
    match signal {
        // This is the user's way out after a second Ctrl-C, and shells must see it as one.
        Signal::KILL => process.state.lock().end(ExitStatus::Killed(Signal::INT)),
        _ => {
            // Only real-time signals can overflow a queue.
            let _ = process.send(Info::from_kernel(signal));
        }
    }
}

fn is_stopped(process: &Process) -> bool {
    process.state.lock().stop.is_some()
}

/// Stops `occlum run` along with the first program, so that the user's shell takes over. It does not sleep.
pub fn first_process_stopped(signal: Signal) {
    static STOPS: AtomicU64 = AtomicU64::new(0);

    let this_stop = STOPS.fetch_add(1, SeqCst) + 1;
    let still_stopped =
        move || boot::first_process().filter(|first| is_stopped(first) && STOPS.load(SeqCst) == this_stop);
    let is_expected = STOP_EXPECTED_UNTIL.lock().take().is_some_and(|deadline| !deadline.has_passed());
    // Without memory for this, the user can still send `SIGCONT` or press Ctrl-C.
    let _ = Strand::spawn(move || {
        // Unless the user asked for the stop, a SIP that still runs may be about to continue the first.
        let is_at_rest = |process: &Arc<Process>| is_stopped(process) || process.memory().is_none();
        while !is_expected && still_stopped().is_some() && !process::all().iter().all(is_at_rest) {
            sched::sleep_until(Deadline::after(STOP_CHECK_INTERVAL));
        }
        ipc::host::push_output(None);
        if still_stopped().is_some() && host::call(Call::Suspend, [signal.number() as u64, 0, 0, 0], 0).is_ok() {
            sched::sleep_until(Deadline::after(STOP_CHECK_INTERVAL));
            // If no `SIGCONT` has come by now, the host did not stop, since no shell controls it.
            still_stopped().inspect(|first| continue_first(first));
        }
    });
}
