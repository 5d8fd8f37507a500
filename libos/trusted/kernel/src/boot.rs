//! A run from start to end: mount, run the first program or serve commands, end the other processes, and commit.

use alloc::format;
use core::mem::take;

use occlum_abi::call::Call;
use occlum_abi::service::FIRST_COMMAND;
use occlum_abi::{Config, Launch, Loopback, Outcome, Ports, StartError, shared};
use occlum_platform::{backend, cpu, fiber, host, pages};
use spin::Once;
use zeroize::Zeroizing;

use crate::command::{self, Command, Program};
use crate::prelude::*;
use crate::sched::{self, EventSource};
use crate::{account, debug, fs, hostio, identity, instance, ipc, loader, mm, net, process, shield, syscall, tty, vfs};

/// What every virtual CPU runs.
pub fn main() -> ! {
    static CONFIG: Once<Config> = Once::new();
    let config =
        CONFIG.call_once(|| occlum_abi::decode(occlum_platform::config()).expect("the configuration is malformed"));
    let cpus = host::read_word(shared::CPUS).check(|count| (1..=config.cpus.into()).contains(count));
    sched::run(cpus.expect("the host gave an impossible number of virtual CPUs") as u32, &HostEvents, || {
        instance::finish(run(config).unwrap_or_else(Outcome::NotStarted))
    })
}

pub(crate) struct HostEvents;

impl EventSource for HostEvents {
    fn poll(&self, is_computing: bool) {
        hostio::reap();
        hostio::xdp::take(if is_computing { u32::MAX } else { hostio::xdp::BATCH });
        hostio::keep_moving();
        match host::take_events().hint() {
            0 => {}
            events => command::host_events(events),
        }
    }

    fn tidy(&self) {
        mm::watch_heap();
    }

    fn wants_exit(&self) -> bool {
        hostio::has_news_for_host() || hostio::xdp::is_one_way()
    }

    fn is_worth_staying(&self) -> bool {
        hostio::is_polled()
    }

    fn leave_to_host(&self) {
        hostio::leave_to_host();
    }

    fn idle(&self, deadline: u64) {
        hostio::idle(deadline);
    }
}

/// Gives the lower layers what they need of those above.
pub(crate) fn register() {
    account::register_shrinkers(&[mm::give_back_some, loader::forget_an_object, fiber::free_unused_stacks]);
    mm::register_oom_killer(process::oom::make_room_for);
    process::oom::register_reporter(command::service::warn_client);
    vfs::register_fifos(ipc::pipe::open_fifo);
    ipc::mqueue::register_mailboxes(net::mailbox_of);
    vfs::devices::register_memory_devices();
    tty::register_drivers();
    identity::register_driver();
}

fn read_launch() -> Option<Launch> {
    let length = host::call(Call::Launch, [0; 4], shared::BUFFER_SIZE as u64).ok()?;
    // It may hold the owner's key.
    let mut bytes = Zeroizing::new(vec![0; length as usize]);
    host::get(0, &mut bytes);
    occlum_abi::decode(&bytes)
}

fn run(config: &'static Config) -> core::result::Result<Outcome, StartError> {
    if config.debuggable {
        instance::make_debuggable();
    }
    let mut launch =
        read_launch().ok_or_else(|| StartError::CannotExecute("the host's request is malformed".into()))?;
    pages::set_limit(memory_limit(config));
    process::set_max_threads(config.max_threads);
    cpu::choose_instructions();
    register();
    net::configure(&config.loopback);
    if !identity::matches(config) {
        return Err(StartError::Refused("the enclave's signature does not match its configuration".into()));
    }
    if !backend::guards().are_enforced() {
        return Err(StartError::Refused(
            "this CPU does not trap on a failed bound check, so MPX guards would confine nothing; use a CPU or a QEMU \
             that has MPX, or compile the programs with window guards"
                .into(),
        ));
    }
    if launch.trace && !config.debuggable {
        return Err(StartError::Refused("a production enclave gives no trace; drop --trace".into()));
    }
    debug::attach(config, launch.debugger)?;
    if launch.trace {
        process::trace::turn_on();
    }
    let program = match launch.has_program() {
        true => Some(Program::check(config, take(&mut launch.args), &launch.env, take(&mut launch.overrides))?),
        false => command::service::check_allowed(config).map(|()| None)?,
    };
    net::resolver::configure(&take(&mut launch.resolv_conf));
    shield::register(config, syscall::SHIELD_LOOPS);
    if config.shields.iter().any(|shield| shield.allowed.attestation) {
        identity::keep_for_shields();
    }
    fs::mount_all(config, &launch).and_then(|secrets| shield::make_roots(&secrets)).map_err(StartError::Storage)?;
    launch.owner_key = None;
    process::start_init(config.stack_size);

    let outcome = commit(match program {
        Some(program) if !launch.is_service => {
            let outcome = Command::start(FIRST_COMMAND, config, program)?.wait();
            command::end_all_processes();
            outcome
        }
        program => command::service::serve(config, program)?,
    });
    net::finish_sending();
    if launch.reports_network {
        report_loopback();
        net::report_xdp();
    }
    Ok(outcome)
}

/// The host has seen these ports in use, so even a production enclave may name them.
fn report_loopback() {
    let Loopback { accept_host, reach_host } = net::host_loopback_used();
    if [&accept_host, &reach_host].iter().any(|ports| **ports != Ports::Listed(Vec::new())) {
        let setting =
            format!(r#""network": {{"loopback": {{"accept_host": {accept_host}, "reach_host": {reach_host}}}}}"#);
        host::log(format!("occlum: host loopback used: {setting}\n").as_bytes());
    }
}

/// Saves what the processes, which have all ended, leave behind.
fn commit(outcome: Outcome) -> Outcome {
    // One that is stuck in the host has not written back its own.
    mm::write_back_all();
    match vfs::shutdown() {
        Ok(()) => outcome,
        Err(error) => Outcome::Failed(format!("the volume's last changes could not be saved: {}", error.reason)),
    }
}

fn memory_limit(config: &Config) -> u64 {
    match config.pool {
        // This heap cannot grow, so half is left for fragments and for the allocations that are too small to ask.
        Some(pool) => config.memory_limit.unwrap_or(u64::MAX).min(pool.heap_size / 2),
        // A host that lies about its memory only makes the instance run out sooner or later than it need.
        None => config.memory_limit.unwrap_or(host::read_word(shared::MEMORY).hint() / 4 * 3),
    }
}
