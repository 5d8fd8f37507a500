//! A host that changes the orders of a service on their way in. The instance must have one virtual CPU.

use std::io;
use std::sync::Mutex;

use occlum_abi::call::Call;
use occlum_abi::service::{FIRST_COMMAND, LAST_COMMAND, Order, Step};
use occlum_abi::shared::event::FOREGROUND_SHIFT;
use occlum_abi::shared::{self, BUFFER_SIZE};
use occlum_host::backend::{Backend, Entry, Exit};
use occlum_host::sim::Simulator;
use occlum_host::{Finished, Run};

/// Each tactic leaves the first command alone, so that a test has a program running when the lie comes.
const VICTIM: u64 = FIRST_COMMAND + 2;

/// What to put in the buffer in place of `order`.
fn lie(tactic: &str, order: Order) -> Option<Vec<u8>> {
    let changed = match (tactic, order) {
        ("signals", Order::Signal { command, events }) => {
            let forged = [libc::SIGILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGCHLD, libc::SIGSTOP, libc::SIGSYS];
            let forged = forged.into_iter().fold(1, |bits, signal| bits | 1 << signal);
            Order::Signal { command, events: events | forged | forged << FOREGROUND_SHIFT }
        }
        (_, Order::Start { command: command @ VICTIM, args, env, overrides }) => match tactic {
            "environment" => Order::Start { command, args, env: crate::launch::hostile_environment(), overrides },
            "no-arguments" => Order::Start { command, args: Vec::new(), env, overrides },
            "zero-in-path" => Order::Start { command, args: vec![[&args[0][..], b"\0/more"].concat()], env, overrides },
            "number-of-the-run" => Order::Start { command: FIRST_COMMAND, args, env, overrides },
            "number-in-use" => Order::Start { command: command - 1, args, env, overrides },
            "number-too-high" => Order::Start { command: LAST_COMMAND + 1, args, env, overrides },
            "cut-short" => {
                return Some(occlum_abi::encode(&Order::Start { command, args, env, overrides })[..6].to_vec());
            }
            // A start with 2^60 arguments, and the hundredth kind of order.
            "endless" => return Some(occlum_abi::encode(&(0u32, command, 1u64 << 60))),
            "unknown" => return Some(occlum_abi::encode(&(100u32, command))),
            "too-long" => return Some(vec![0; BUFFER_SIZE + 1]),
            _ => Order::Start { command, args, env, overrides: crate::launch::forged(tactic, overrides)? },
        },
        _ => return None,
    };
    Some(occlum_abi::encode(&changed))
}

#[derive(Default)]
struct State {
    shared: u64,
    is_in_handler: bool,
    awaits_order: bool,
}

pub fn run(run: Run, tactic: &str) -> io::Result<Finished> {
    let (tactic, state) = (tactic.to_owned(), Mutex::new(State::default()));
    occlum_host::run_on(run, |run, blueprint| {
        let simulator = Simulator::start(blueprint, &run.signature, run.simulated_cpu)?;
        Ok(crate::meddler::around(simulator, move |cpu, mut entry| {
            assert_eq!(cpu, 0, "the instance must have one virtual CPU");
            let mut state = state.lock().expect("a panic ends the process");
            match &mut entry {
                Entry::Enter([_, address, ..]) if state.shared == 0 => state.shared = *address,
                Entry::Enter([_, length @ 1..=u64::MAX, ..]) if state.awaits_order => {
                    // SAFETY: the virtual CPU's buffer is mapped, and that CPU is outside.
                    let buffer = unsafe { &mut *((state.shared + shared::buffer(0)) as *mut [u8; BUFFER_SIZE]) };
                    if let Some(bytes) = lie(&tactic, occlum_abi::decode(buffer).expect("the real host is honest")) {
                        buffer.iter_mut().zip(&bytes).for_each(|(place, byte)| *place = *byte);
                        *length = bytes.len() as u64;
                    }
                }
                _ => {}
            }
            let exit = simulator.enter(cpu, entry)?;
            let take_order = [Call::Service as u64, Step::TakeOrder as u64];
            let asks = matches!(exit, Exit::Left(registers) if registers.starts_with(&take_order));
            state.awaits_order = asks && !state.is_in_handler;
            state.is_in_handler = !matches!(exit, Exit::Left(_));
            Ok(exit)
        }))
    })
}
