//! A machine inside an ordinary process, on which the kernel's unit tests run: window guards, [pages](pages) from
//! `mmap`, and threads for virtual CPUs. It runs no SIP's code, and its host can only tell the time and sleep.

extern crate std;

mod pages;

use alloc::boxed::Box;
use core::cell::Cell;
use core::ptr;
use core::time::Duration;
use std::sync::{LazyLock, OnceLock};
use std::thread::{self, Thread};
use std::time::Instant;

use occlum_abi::call::Call;
use occlum_abi::layout::{self, ENCLAVE_SIZE, MAX_CPUS, per_cpu};
use occlum_abi::sgx::Rights;
use occlum_abi::{PAGE, shared};
pub use pages::refuse_page;

use crate::area::Area;
use crate::code::SignedFile;
use crate::cpu::{self, Block};
use crate::domain::WindowGuards;
use crate::{backend, host, lock};

const ENOSYS: u64 = 38;

static CPUS: [OnceLock<Thread>; MAX_CPUS as usize] = [const { OnceLock::new() }; _];

std::thread_local! {
    static BLOCK: Cell<*mut Block> = const { Cell::new(ptr::null_mut()) };
}

/// The calling thread's block. A thread that is no virtual CPU has one too, for the sake of spin locks.
///
/// A fiber can move to another thread between two calls, so the compiler must not reuse the result.
#[inline(never)]
pub(crate) fn block() -> *mut Block {
    if BLOCK.get().is_null() {
        BLOCK.set(Box::into_raw(Box::<Block>::new_zeroed()).cast());
    }
    core::hint::black_box(BLOCK.get())
}

macro_rules! load {
    ($field:ident) => {{
        let block = $crate::fake::block();
        // SAFETY: only this thread touches its block.
        unsafe { (*block).$field }
    }};
}

macro_rules! store {
    ($field:ident, $value:expr) => {{
        let (value, block) = ($value, $crate::fake::block());
        // SAFETY: as in `load`.
        unsafe { (*block).$field = value };
    }};
}

pub(crate) use {load, store};

pub(crate) fn enclave_base() -> u64 {
    static BASE: LazyLock<u64> = LazyLock::new(|| pages::reserve(ENCLAVE_SIZE, Rights::NONE));
    *BASE
}

fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64 + 1
}

pub(crate) fn occlum_host_call(call: u64, argument: u64, _: u64, _: u64, _: u64) -> u64 {
    match call {
        _ if call == Call::Clock as u64 => return now(),
        _ if call == Call::Idle as u64 => thread::park_timeout(Duration::from_nanos(argument.saturating_sub(now()))),
        _ if call == Call::Wake as u64 => CPUS[argument as usize].wait().unpark(),
        _ => return ENOSYS.wrapping_neg(),
    }
    Area::shared(0, PAGE).store(shared::CLOCK_TIME, now());
    0
}

/// Starts `count` virtual CPUs, each of which calls `main`. A process can do this once.
pub fn boot(count: u32, main: fn() -> !) {
    backend::install(&WindowGuards, &pages::FakePages, false);
    assert!(host::init(pages::reserve(shared::SIZE, Rights::READ_WRITE)));
    for index in 0..count {
        assert!(lock::admit_cpu());
        let cpu = thread::spawn(move || {
            let block = enclave_base() + layout::cpu(index) + per_cpu::BLOCK;
            pages::protect(block..block + PAGE, Rights::READ_WRITE);
            BLOCK.set(block as *mut Block);
            store!(index, index.into());
            cpu::init();
            main()
        });
        CPUS[index as usize].set(cpu.thread().clone()).expect("the machine boots once");
    }
}

/// Takes `bytes` for a file that the verifier has signed. Nothing is ever executed on this machine.
pub fn sign(bytes: &[u8]) -> SignedFile {
    SignedFile::of(bytes)
}
