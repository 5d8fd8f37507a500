//! Runs unit tests in the kernel, booted on the [fake machine](occlum_platform::fake) with two virtual CPUs.

extern crate std;

use core::time::Duration;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{self, PoisonError, mpsc};

use occlum_platform::fake;

use crate::boot::{self, HostEvents};
use crate::prelude::*;
use crate::sched::{self, Strand};
use crate::{fs, instance, process};

const CPUS: u32 = 2;
const STACK_SIZE: u64 = 1 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(120);

type Job = Box<dyn FnOnce() + Send>;

static NEXT_JOB: SpinLock<Option<Job>> = SpinLock::new(None);

fn serve() {
    instance::make_debuggable();
    process::set_max_threads(1000);
    boot::register();
    fs::mount_in_memory();
    process::start_init(STACK_SIZE);
    loop {
        let job = NEXT_JOB.lock().take();
        match job {
            Some(job) => Strand::spawn(job).unwrap(),
            None => sched::sleep_until(Deadline::after(1_000_000)),
        }
    }
}

/// Has a strand call `start`, and waits for the outcome that it is to send. Tests take turns, as they share the kernel.
fn await_outcome(start: impl FnOnce(mpsc::Sender<std::thread::Result<()>>) + Send + 'static) {
    static TURN: sync::Mutex<()> = sync::Mutex::new(());
    static BOOT: sync::Once = sync::Once::new();

    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    BOOT.call_once(|| fake::boot(CPUS, || sched::run(CPUS, &HostEvents, serve)));
    let (sender, receiver) = mpsc::channel();
    *NEXT_JOB.lock() = Some(Box::new(|| start(sender)));
    receiver.recv_timeout(TIME_LIMIT).expect("the test is stuck").unwrap_or_else(|panic| panic::resume_unwind(panic));
}

/// Runs `test` on a strand.
pub fn on_strand(test: impl FnOnce() + Send + 'static) {
    await_outcome(|outcome| outcome.send(panic::catch_unwind(AssertUnwindSafe(test))).unwrap());
}

/// Runs `test` as the only thread of a new process, which has no program and so no memory.
pub fn in_process(test: impl FnOnce(&Task) + Send + 'static) {
    await_outcome(|outcome| {
        let prepare = move |task: &Task| {
            outcome.send(panic::catch_unwind(AssertUnwindSafe(|| test(task)))).unwrap();
            false
        };
        process::clone::start_first(process::hold_group().unwrap(), STACK_SIZE, Task::exit, prepare).unwrap();
    });
}
