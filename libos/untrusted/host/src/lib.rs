//! The untrusted runtime: it loads the enclave, runs its virtual CPUs and serves its host calls.

#[macro_use]
extern crate occlum_output;

mod attestation;
pub mod backend;
mod calls;
mod clock;
pub mod confine;
pub mod debug;
mod disk;
mod fatal;
mod hostfs;
mod idle;
mod io;
pub mod load;
mod machine;
mod measure;
pub mod ring;
pub mod service;
pub mod sgx;
mod shared;
pub mod sim;
mod socket;
mod tick;
mod trap;
mod vcpu;
pub mod xdp;

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use backend::Backend;
use confine::grants::Grants;
use confine::network::Gate;
use confine::pages::Warden;
use confine::{Confinement, Layers, Places, courier};
pub use fatal::die_of;
pub use load::{Blueprint, ImageFile};
use machine::Machine;
use memmap2::MmapOptions;
use occlum_abi::{Config, Launch, Outcome, Report};
use sgx_isa::Sigstruct;
pub use sim::{SimulatedCpu, has_mpx};

/// Everything that a run needs.
pub struct Run {
    /// The enclave image: an ELF file.
    pub enclave: PathBuf,
    pub config: Config,
    /// The caller has [checked](Blueprint::check) it against the enclave image and the configuration.
    pub signature: Sigstruct,
    pub launch: Launch,
    /// Where the owner connects, to give the enclave a key that the launch does not have.
    pub key_listener: Option<TcpListener>,
    /// For a launch that asks for a service.
    pub service: Option<service::Service>,
    pub image: File,
    /// Open for reading and writing, and locked by the caller. The enclave formats an empty file.
    pub volume: File,
    /// Where the volume's intent log is, or is to be made.
    pub volume_log: Option<PathBuf>,
    /// Where the relative sources of host mounts start.
    pub instance_dir: PathBuf,
    /// Holds the volume. No host mount may show it.
    pub state_dir: PathBuf,
    /// The key files that the build or this run was given, which no host mount may show.
    pub key_files: Vec<PathBuf>,
    pub simulated_cpu: SimulatedCpu,
    pub xdp: Option<xdp::Wish>,
    pub confinement: Confinement,
}

/// How a run ended.
pub struct Finished {
    pub report: Report,
    /// How often a virtual CPU left the enclave, by cause. Causes that never occurred are left out.
    pub exits: Vec<(String, u64)>,
    pub io_path: ring::IoPath,
    /// The interface, its queues and their mode.
    pub xdp: Option<String>,
    pub layers: Layers,
}

/// Runs the enclave until its first program ends, or its service is stopped. A process with one thread can do this
/// once. It stays [confined](confine), and should then exit.
///
/// The build alone decides between hardware and simulation, whatever this machine has.
pub fn run(run: Run) -> std::io::Result<Finished> {
    run_on(run, |run, blueprint| {
        Ok(match run.config.simulated {
            true => sim::Simulator::start(blueprint, &run.signature, run.simulated_cpu)?,
            false => sgx::start(blueprint, &run.signature)?,
        })
    })
}

/// The same, on the back end that `start` makes. Tests have back ends of their own.
pub fn run_on(
    mut run: Run,
    start: impl FnOnce(&Run, &Blueprint) -> std::io::Result<&'static dyn Backend>,
) -> std::io::Result<Finished> {
    let clock = clock::Clock::start();
    // SAFETY: an installation replaces the file rather than writing to it. Mapping it saves a copy.
    let elf = unsafe { MmapOptions::new().populate().map(&File::open(&run.enclave)?) }?;
    let mounts = hostfs::HostMounts::open(&run.config.mounts, &run.instance_dir, &run.state_dir, &run.key_files)?;
    let confinement = run.confinement.clone();
    let is_trusted = confinement.untrusted.is_none();
    confine::close_inherited()?;
    if confinement.has_sandbox() {
        let writable_mounts =
            mounts.sources().filter(|(_, is_read_only)| !is_read_only).map(|(path, _)| path).collect();
        let needs =
            courier::Needs { writable_mounts, has_clients: run.service.is_some(), has_aesm: !run.config.simulated };
        courier::start(needs, || run.launch.owner_key = None)?;
    }
    let keys = confinement.take_keys(&run.config)?;
    let xdp = run.xdp.as_ref().map(xdp::Xdp::open).transpose()?;
    let blueprint = Blueprint::new(&elf, &run.config)?;
    let backend = start(&run, &blueprint)?;
    let pages = Warden::new(backend, &blueprint, &run.signature)?;
    drop(blueprint);
    if !is_trusted {
        // A service's clients would send it these of their variables.
        run.config.untrusted_env.clear();
    }
    let cpus = usable_cpus().min(run.config.cpus);
    let (finished, report) = mpsc::channel();
    let has_program = run.launch.has_program();
    let (shared, grants) =
        (shared::Shared::new()?, Arc::new(Grants::new(confinement.untrusted.clone().map(Gate::new))));
    let (broker, io_path) = ring::open(shared, grants.clone())?;
    let idling = idle::Idling::new(io_path.has_thread, &run.volume)?;
    let machine: &Machine = Box::leak(Box::new(Machine {
        backend,
        pages,
        shared,
        clock,
        cpus: (0..cpus).map(|_| vcpu::VirtualCpu::new()).collect::<Result<_, _>>()?,
        launch: Mutex::new(occlum_abi::encode(&run.launch).into()),
        image: run.image,
        volume: run.volume,
        volume_log: run.volume_log,
        attestation: attestation::Attestation::new(run.config.simulated, run.key_listener),
        mounts,
        io: io::HostIo::new(has_program, is_trusted),
        server: run.service.map(|it| service::Server::new(it, run.signature.enclavehash, run.config, &run.launch)),
        grants,
        broker,
        xdp,
        idling,
        finished,
    }));
    // This wipes the key, which `run` would otherwise hold for as long as the enclave runs.
    run.launch.owner_key = None;
    machine.shared.word(occlum_abi::shared::CPUS).store(cpus.into(), Relaxed);
    machine.shared.word(occlum_abi::shared::MEMORY).store(host_memory().min(backend.memory()), Relaxed);
    machine.shared.word(occlum_abi::shared::SEALS_CODE).store(keys.is_ok().into(), Relaxed);
    let places = Places { instance: &run.instance_dir, state: &run.state_dir };
    let layers = confinement.enter_sandbox(machine, places, keys)?;
    machine.clock.publish(&machine.shared);

    idle::poller::start(machine)?;
    for index in 0..cpus {
        thread::Builder::new().name(format!("vcpu {index}")).spawn(move || {
            if let Err(error) = vcpu::run(machine, index) {
                machine.abandon(Outcome::Failed(error.to_string()));
            }
            // Other virtual CPUs may still send this thread signals.
            loop {
                thread::park();
            }
        })?;
    }
    let take_signals = move |events| match &machine.server {
        Some(server) if !has_program => server.signalled(machine, events),
        _ => machine.post_event(events),
    };
    thread::Builder::new().name("signals".into()).spawn(move || machine.io.watch(take_signals))?;
    machine.server.iter().try_for_each(|server| server.start(machine))?;
    let report: Report = report.recv().expect("the machine holds the sender");
    machine.server.iter().for_each(|server| server.finish(machine, &report.outcome));
    machine.io.finish();
    courier::dismiss();
    let xdp = machine.xdp.as_ref().map(ToString::to_string);
    Ok(Finished { report, exits: machine.exits(), io_path, xdp, layers })
}

fn usable_cpus() -> u32 {
    thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

fn host_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}
