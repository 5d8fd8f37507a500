//! What a service's threads share: the orders that the enclave has yet to take, and the clients that wait for it.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io, process, thread};

use occlum_abi::service::{FIRST_COMMAND, Notice, Order, ProcessSummary, Step};
use occlum_abi::shared::event;
use occlum_abi::{Config, Launch, Outcome, StartError};

use super::connection::{self, Command};
use super::detach::{self, log};
use super::protocol::{self, Invocation, Phase, RunningCommand, Status, Welcome};
use super::{DEFAULT_GRACE, Service};
use crate::io::errno;
use crate::machine::Machine;
use crate::shared::Span;

/// How long a status waits for the enclave's list of processes.
const LIST_TIME: Duration = Duration::from_secs(5);
/// The pause after a connection could not be accepted, which lets descriptors come free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct State {
    welcome: Welcome,
    /// Encoded.
    orders: VecDeque<Vec<u8>>,
    last_command: u64,
    commands: BTreeMap<u64, Arc<Command>>,
    /// Those who wait for a list of processes, and for the end.
    listers: Vec<mpsc::Sender<Option<Vec<ProcessSummary>>>>,
    stoppers: Vec<UnixStream>,
}

pub struct Server {
    service: Service,
    /// The first program, if there is one.
    main: Option<RunningCommand>,
    started: Instant,
    state: Mutex<State>,
    /// Whether the enclave has said that it is ready.
    is_ready: (Mutex<bool>, Condvar),
}

impl Server {
    pub fn new(service: Service, measurement: [u8; 32], config: Config, launch: &Launch) -> Self {
        let Config { untrusted_env, users, .. } = config;
        let welcome = Welcome { phase: Phase::Starting, measurement, untrusted_env, users };
        let main = launch.has_program().then(|| RunningCommand::new(process::id() as i32, &launch.args));
        let (orders, commands, listers, stoppers) = Default::default();
        let state = State { welcome, orders, last_command: FIRST_COMMAND, commands, listers, stoppers };
        Self { service, main, started: Instant::now(), state: Mutex::new(state), is_ready: Default::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// Standard error is the first program's, if there is one.
    fn log(&self, message: fmt::Arguments) {
        if self.main.is_none() {
            log(message);
        }
    }

    /// Starts the threads that accept clients and that wait for the enclave to be ready.
    pub fn start(&'static self, machine: &'static Machine) -> io::Result<()> {
        crate::socket::raise_descriptor_limit();
        thread::Builder::new().name("clients".into()).spawn(move || self.accept(machine))?;
        thread::Builder::new().name("starting".into()).spawn(move || {
            if let Err(error) = self.open_when_ready() {
                machine.abandon(Outcome::Failed(format!("it could not be left to run in the background: {error}")));
            }
        })?;
        Ok(())
    }

    fn open_when_ready(&self) -> io::Result<()> {
        let log_file = self.service.log.as_ref();
        log_file.map_or(Ok(()), |_| detach::die_with_parent())?;
        let (is_ready, changed) = &self.is_ready;
        drop(changed.wait_while(is_ready.lock().expect("a panic ends the process"), |is_ready| !*is_ready));
        // The caller's next command must find the enclave running.
        let mut state = self.state();
        log_file.map_or(Ok(()), detach::detach)?;
        state.welcome.phase = Phase::Running;
        self.log(format_args!("the enclave is ready, in process {}", process::id()));
        Ok(())
    }

    fn accept(&'static self, machine: &'static Machine) {
        loop {
            let serve = |(stream, _)| {
                thread::Builder::new().name("client".into()).spawn(move || connection::serve(self, machine, stream))
            };
            if self.service.listener.accept().and_then(serve).is_err() {
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    }

    pub(super) fn welcome(&self) -> Welcome {
        self.state().welcome.clone()
    }

    pub(super) fn order(&self, machine: &Machine, order: &Order) {
        self.state().orders.push_back(occlum_abi::encode(order));
        machine.post_event(event::ORDERS);
    }

    /// Numbers the command that `make` makes, and orders it. Orders are thus in the order of their numbers.
    pub(super) fn add_command(
        &self,
        machine: &Machine,
        Invocation { args, env, overrides }: Invocation,
        make: impl FnOnce(u64) -> Command,
    ) -> Arc<Command> {
        let mut state = self.state();
        state.last_command += 1;
        let number = state.last_command;
        let command = Arc::new(make(number));
        state.commands.insert(number, command.clone());
        state.orders.push_back(occlum_abi::encode(&Order::Start { command: number, args, env, overrides }));
        drop(state);
        machine.post_event(event::ORDERS);
        command
    }

    pub(super) fn status(&self, machine: &Machine) -> Status {
        let (sender, list) = mpsc::channel();
        if self.welcome().phase != Phase::Starting {
            self.state().listers.push(sender);
            self.order(machine, &Order::List);
        } else {
            drop(sender);
        }
        let processes = list.recv_timeout(LIST_TIME).ok().flatten();
        let state = self.state();
        let commands = self.main.iter().chain(state.commands.values().map(|it| &it.summary)).cloned().collect();
        Status { seconds_up: self.started.elapsed().as_secs(), commands, processes }
    }

    /// `stopper` is told how the run has ended.
    pub(super) fn stop(&self, machine: &Machine, grace: u32, stopper: Option<UnixStream>) {
        let mut state = self.state();
        state.stoppers.extend(stopper);
        if state.welcome.phase == Phase::Starting {
            // It may be waiting for a key. No program has run, and the volume survives any crash.
            let reason = "the enclave was stopped before it was ready";
            return machine.abandon(Outcome::NotStarted(StartError::Refused(reason.into())));
        }
        state.welcome.phase = Phase::Stopping;
        drop(state);
        self.log(format_args!("stopping; programs have {grace} s to end"));
        self.order(machine, &Order::Stop { grace });
    }

    /// Acts on the signals that this process has received, which are given as event bits.
    pub fn signalled(&self, machine: &Machine, events: u64) {
        use libc::{SIGALRM, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGVTALRM, SIGXCPU};
        let ending = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO, SIGPWR];
        let has = |signal: i32| (events | events >> event::FOREGROUND_SHIFT) >> signal & 1 != 0;
        if has(libc::SIGKILL) {
            self.stop(machine, 0, None);
        } else if ending.into_iter().any(has) {
            self.stop(machine, DEFAULT_GRACE, None);
        }
    }

    /// Serves a [`Step`].
    pub fn serve(&self, machine: &Machine, [step, first, second]: [u64; 3], buffer: Span) -> io::Result<u64> {
        match Step::try_from(step).map_err(|_| errno(libc::EINVAL))? {
            Step::TakeOrder => {
                let order = self.state().orders.pop_front().unwrap_or_default();
                return buffer.write(&order);
            }
            Step::Notify => {
                let notice = occlum_abi::decode(&buffer.read(first)?);
                self.take_notice(machine, notice.ok_or(errno(libc::EINVAL))?);
            }
            Step::ClaimTerminal => self.command(first).ok_or(errno(libc::EIO))?.claim_terminal(second as u8)?,
        }
        Ok(0)
    }

    /// Unless it has ended.
    pub(super) fn command(&self, number: u64) -> Option<Arc<Command>> {
        self.state().commands.get(&number).cloned()
    }

    fn take_notice(&self, machine: &Machine, notice: Notice) {
        match notice {
            Notice::Ready => {
                *self.is_ready.0.lock().expect("a panic ends the process") = true;
                self.is_ready.1.notify_all();
            }
            Notice::Stopped { command, signal } => self.command(command).iter().for_each(|it| it.stopped(signal)),
            Notice::Warning { command, text } => drop(self.command(command).map(|it| it.warn(text))),
            Notice::Ended { command, outcome } => {
                machine.io.close_unopened(command);
                let command = self.state().commands.remove(&command);
                command.inspect(|command| command.end(machine, outcome));
            }
            // One who no longer waits needs no list.
            Notice::Processes(list) => {
                self.state().listers.drain(..).for_each(|lister| drop(lister.send(list.clone())))
            }
        }
    }

    /// Tells the clients that are left how the run has ended.
    pub fn finish(&self, machine: &Machine, outcome: &Outcome) {
        let state = self.state();
        let reason = match outcome {
            Outcome::Failed(reason) => reason,
            _ => "the enclave was told to stop",
        };
        state.commands.values().for_each(|command| command.end(machine, Outcome::Failed(reason.into())));
        state.stoppers.iter().for_each(|stopper| drop(protocol::send(stopper, outcome)));
        if state.welcome.phase != Phase::Starting {
            self.log(format_args!("the enclave has stopped"));
        }
    }
}
