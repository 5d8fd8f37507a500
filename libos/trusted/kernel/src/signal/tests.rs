use super::*;
use crate::prelude::*;
use crate::process::ExitStatus;
use crate::sched::{self, Strand};
use crate::testing::in_process;

const IGNORE: u64 = 1;
const HANDLER: u64 = 0x2_0000;

fn signal(number: i32) -> Signal {
    Signal::new(number).unwrap()
}

fn set_handler(task: &Task, signal: Signal, handler: u64) {
    let mut action = Action::default();
    action.handler = handler;
    task.process.set_action(signal, action);
}

fn send(task: &Task, signal: Signal) {
    task.process.send(Info::from_kernel(signal)).unwrap();
}

#[test]
fn ordinary_signals_merge_and_real_time_ones_queue_in_order() {
    in_process(|task| {
        let all = !SignalSet::default();
        task.set_signal_mask(all);
        for (number, value) in [(41, 1), (40, 2), (15, 3), (40, 4), (15, 5), (2, 6)] {
            let mut info = Info::from_kernel(signal(number));
            info.fields[1] = value;
            task.process.send(info).unwrap();
        }
        let taken = core::iter::from_fn(|| task.take_signal(all)).map(|info| (info.signal.number(), info.fields[1]));
        assert_eq!(taken.collect::<Vec<_>>(), [(2, 6), (15, 3), (40, 2), (40, 4), (41, 1)]);
    });
}

#[test]
fn an_ignored_signal_is_kept_only_while_it_is_blocked() {
    in_process(|task| {
        set_handler(task, Signal::HUP, IGNORE);
        send(task, Signal::HUP);
        assert!(task.pending_signals().is_empty());
        task.set_signal_mask(Signal::HUP.into());
        send(task, Signal::HUP);
        assert!(task.pending_signals().contains(Signal::HUP));
        set_handler(task, Signal::HUP, IGNORE);
        assert!(task.pending_signals().is_empty());
    });
}

#[test]
fn a_stop_and_a_continue_discard_each_other() {
    in_process(|task| {
        task.set_signal_mask(SignalSet::of(&[Signal::TSTP, Signal::CONT]));
        for signal in [Signal::TSTP, Signal::CONT, Signal::TSTP] {
            send(task, signal);
            assert!(task.pending_signals() == signal.into());
        }
    });
}

#[test]
fn a_fatal_signal_waits_while_it_is_blocked() {
    in_process(|task| {
        task.set_signal_mask(Signal::INT.into());
        send(task, Signal::INT);
        assert_eq!(task.check_signals(), Ok(()));
        task.set_signal_mask(SignalSet::default());
        assert!(task.check_signals().is_err() && task.thread.must_exit());
        assert_eq!(task.process.state.lock().ending, Some(ExitStatus::Killed(Signal::INT)));
    });
}

#[test]
fn only_a_signal_with_a_handler_ends_a_wait() {
    in_process(|task| {
        let wait_through = |signal, time| {
            let process = task.process.clone();
            let send_soon = move || {
                sched::sleep_until(Deadline::after(1_000_000));
                process.send(Info::from_kernel(signal)).unwrap();
            };
            Strand::spawn(send_soon).unwrap();
            WaitQueue::new().wait_until(task, time, || None::<()>).unwrap_err().errno
        };
        set_handler(task, Signal::HUP, HANDLER);
        assert_eq!(wait_through(Signal::CHLD, Deadline::after(20_000_000)), ETIMEDOUT);
        assert_eq!(wait_through(Signal::HUP, Deadline::NEVER), ERESTARTSYS);
    });
}
