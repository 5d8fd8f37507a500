//! A stand-in for /dev/sgx_enclave and the vDSO, against which the real hardware back end runs.
//!
//! It refuses what Linux's driver (arch/x86/kernel/cpu/sgx) or the CPU would, with the same errno, and the simulator
//! runs what it has built. It is as awkward as the driver is allowed to be: requests stop early or find it busy, now
//! and then it fails to supply a page, the page tables outlive a removed page, and the TLB outlives `EMODPE`.

mod build;
mod changes;
mod machine;
mod mappings;
#[cfg(test)]
mod tests;
mod vdso;

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock};

use build::Enclave;
use libc::{EBUSY, EINVAL, ENOTTY, Ioctl, c_int, c_void};
use machine::Machine;
use mappings::Mappings;
use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_host::backend::Backend;
use occlum_host::sgx::uapi::{AddPages, Create, Init, ModifyTypes, RemovePages, Request, RestrictPermissions};
use occlum_host::sgx::{Driver, Hardware};
use occlum_host::sim::Simulator;
use occlum_host::{Finished, Run, SimulatedCpu};

/// How many pages successive requests get through before they stop early.
const ALLOWANCES: [u64; 5] = [u64::MAX, 0, 1, u64::MAX, 7];
/// One request in this many to change pages finds another under way.
const BUSY_PERIOD: usize = 11;
/// Each page that is added takes a slot in a version array. The driver never frees one, nor swaps it out.
const SLOTS_PER_VERSION_ARRAY: u64 = 512;

/// Runs a hardware build as `occlum_host::run` does, on the made-up machine of that name.
pub fn run(mut run: Run, machine: &str) -> io::Result<Finished> {
    let machine = Machine::named(machine).ok_or_else(|| crate::unknown(machine))?;
    if machine.alters_config {
        run.config.env.push("ADDED=by the host".into());
    }
    let stand_in = StandIn::open(machine, run.simulated_cpu);
    let mut finished = occlum_host::run_on(run, |run, blueprint| {
        machine.survey.check(blueprint)?;
        let hardware = Hardware::start(stand_in, blueprint, &run.signature)?;
        // It opens files, which the sandbox is about to forbid.
        stand_in.simulator(&stand_in.state());
        Ok(hardware)
    })?;
    // This is the one list that `--stats` prints.
    let added = stand_in.simulator.get().map_or(0, |simulator| simulator.pages_added());
    finished.exits.push(("VersionArrays".into(), added.div_ceil(SLOTS_PER_VERSION_ARRAY)));
    Ok(finished)
}

fn refuse<T>(errno: c_int) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}

fn require(holds: bool, errno: c_int) -> io::Result<()> {
    if holds { Ok(()) } else { refuse(errno) }
}

#[derive(Default)]
struct State {
    /// From `ECREATE` on.
    enclave: Option<Enclave>,
    mappings: Mappings,
}

pub struct StandIn {
    machine: Machine,
    cpu: SimulatedCpu,
    in_ioctl: AtomicBool,
    requests: AtomicUsize,
    interrupts: AtomicUsize,
    state: Mutex<State>,
    /// Started on first use, since a process can have only one.
    simulator: OnceLock<&'static Simulator>,
    this: OnceLock<&'static Self>,
}

impl StandIn {
    fn open(machine: Machine, cpu: SimulatedCpu) -> &'static Self {
        let stand_in: &Self = Box::leak(Box::new(Self {
            machine,
            cpu,
            in_ioctl: AtomicBool::new(false),
            requests: AtomicUsize::new(0),
            interrupts: AtomicUsize::new(0),
            state: Mutex::default(),
            simulator: OnceLock::new(),
            this: OnceLock::new(),
        }));
        stand_in.this.get_or_init(|| stand_in)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// The simulator, with the initialised enclave in it as it is mapped now.
    fn simulator(&self, state: &State) -> &'static Simulator {
        self.simulator.get_or_init(|| {
            let enclave = state.enclave.as_ref().expect("the enclave is initialised");
            vdso::note_handler();
            let simulator = enclave.simulate(self.cpu, &self.machine).expect("the simulator starts");
            simulator.set_kernel(*self.this.wait());
            if self.machine.is_awkward {
                simulator.keep_stale_rights();
            }
            state.mappings.apply(enclave.addresses(), enclave, simulator).expect("the mappings are valid");
            simulator
        })
    }

    /// How many bytes of a request's `length` are dealt with before something stops it.
    fn allowance(&self, length: u64) -> u64 {
        if !self.machine.is_awkward {
            return length;
        }
        ALLOWANCES[self.requests.fetch_add(1, Relaxed) % ALLOWANCES.len()].saturating_mul(PAGE).min(length)
    }

    /// # Safety
    ///
    /// As for [`Driver::ioctl`].
    unsafe fn dispatch(&self, number: Ioctl, argument: *mut c_void) -> io::Result<()> {
        let changes_pages = [RestrictPermissions::NUMBER, ModifyTypes::NUMBER, RemovePages::NUMBER].contains(&number);
        if changes_pages {
            require(self.machine.survey.knows_dynamic_pages, ENOTTY)?;
            require(
                !self.machine.is_awkward || !self.requests.fetch_add(1, Relaxed).is_multiple_of(BUSY_PERIOD),
                EBUSY,
            )?;
        }
        let state = &mut *self.state();
        // SAFETY: by this function's contract.
        unsafe {
            match number {
                Create::NUMBER => {
                    require(state.enclave.is_none(), EINVAL)?;
                    state.enclave = Some(Enclave::create(&*argument.cast(), &self.machine)?);
                    Ok(())
                }
                AddPages::NUMBER => {
                    let request: &mut AddPages = &mut *argument.cast();
                    let allowance = self.allowance(request.length);
                    state.unfinished()?.add(request, allowance, &self.machine)
                }
                Init::NUMBER => state.unfinished()?.initialise(&*argument.cast(), &self.machine),
                RestrictPermissions::NUMBER => self.restrict(state, &mut *argument.cast()),
                ModifyTypes::NUMBER => self.modify_types(state, &mut *argument.cast()),
                RemovePages::NUMBER => self.remove(state, &mut *argument.cast()),
                _ => refuse(ENOTTY),
            }
        }
    }

    /// Tells the simulator, if it has started, what the page tables now allow at `addresses`.
    fn update_page_tables(&self, state: &State, addresses: Range<u64>) -> io::Result<()> {
        match (&state.enclave, self.simulator.get()) {
            (Some(enclave), Some(simulator)) => state.mappings.apply(addresses, enclave, simulator),
            _ => Ok(()),
        }
    }
}

impl State {
    /// The enclave, if it is created and not yet initialised.
    fn unfinished(&mut self) -> io::Result<&mut Enclave> {
        self.enclave.as_mut().filter(|enclave| !enclave.is_initialised()).map_or_else(|| refuse(EINVAL), Ok)
    }
}

impl Driver for StandIn {
    unsafe fn ioctl(&self, number: Ioctl, argument: *mut c_void) -> io::Result<()> {
        require(!self.in_ioctl.swap(true, Acquire), EBUSY)?;
        // SAFETY: by this function's contract.
        let result = unsafe { self.dispatch(number, argument) };
        self.in_ioctl.store(false, Release);
        result
    }

    unsafe fn mmap(&self, addresses: Range<u64>, rights: Rights, flags: c_int) -> io::Result<()> {
        require(flags == libc::MAP_SHARED | libc::MAP_FIXED, EINVAL)?;
        require(!(self.machine.is_noexec && rights.contains(Rights::EXECUTE)), libc::EPERM)?;
        let state = &mut *self.state();
        state.mappings.map(&addresses, rights, state.enclave.as_ref())?;
        self.update_page_tables(state, addresses)
    }

    unsafe fn mprotect(&self, addresses: Range<u64>, rights: Rights) -> io::Result<()> {
        let state = &mut *self.state();
        state.mappings.protect(&addresses, rights, state.enclave.as_ref())?;
        self.update_page_tables(state, addresses)
    }

    fn enter_function(&self) -> u64 {
        vdso::address()
    }

    fn epc_size(&self) -> u64 {
        self.machine.survey.cpu.epc_size
    }

    fn attach_thread(&self) -> io::Result<()> {
        self.simulator(&self.state()).attach_thread()
    }
}
