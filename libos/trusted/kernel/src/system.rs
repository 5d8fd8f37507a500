//! What the instance says about itself, and its random bytes.

use linux_raw_sys::general::{GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM};
use occlum_platform::pages;

use crate::arg::{InBytes, OutBytes};
use crate::prelude::*;
use crate::process::UserBuffer;
use crate::vfs;
use crate::{process, time};

/// The Linux whose behaviour programs can expect.
pub const RELEASE: &str = "6.1.0-occlum";
pub const VERSION: &str = concat!("Occlum ", env!("CARGO_PKG_VERSION"));
const MAX_NAME: usize = 64;

static HOST_NAME: SpinLock<Option<Vec<u8>>> = SpinLock::new(None);
static DOMAIN_NAME: SpinLock<Option<Vec<u8>>> = SpinLock::new(None);

pub fn host_name() -> Vec<u8> {
    HOST_NAME.lock().clone().unwrap_or_else(|| b"occlum".to_vec())
}

pub fn domain_name() -> Vec<u8> {
    DOMAIN_NAME.lock().clone().unwrap_or_else(|| b"(none)".to_vec())
}

pub fn sys_uname(task: &Task, result: UserPtr<[[u8; MAX_NAME + 1]; 6]>) -> Result<usize> {
    const PER_LINUX32: u8 = 8;
    let machine = if task.process.attributes.lock().personality as u8 == PER_LINUX32 { "i686" } else { "x86_64" };
    let names =
        [b"Linux", &host_name()[..], RELEASE.as_bytes(), VERSION.as_bytes(), machine.as_bytes(), &domain_name()];
    let padded = names.map(|name| core::array::from_fn(|index| name.get(index).copied().unwrap_or(0)));
    result.write(task, &padded).map(|()| 0)
}

pub fn sys_sethostname(task: &Task, name: InBytes, length: u32) -> Result<usize> {
    set_name(task, &HOST_NAME, name, length)
}

pub fn sys_setdomainname(task: &Task, name: InBytes, length: u32) -> Result<usize> {
    set_name(task, &DOMAIN_NAME, name, length)
}

fn set_name(task: &Task, place: &SpinLock<Option<Vec<u8>>>, name: InBytes, length: u32) -> Result<usize> {
    if !task.can(Capability::SYS_ADMIN) {
        return Err(EPERM.because("naming the host needs CAP_SYS_ADMIN"));
    }
    if length as usize > MAX_NAME {
        return Err(EINVAL.because("the name has more than 64 bytes"));
    }
    let name = UserPtr::new(name.0).read_vec(task, length as usize)?;
    *place.lock() = Some(name);
    Ok(0)
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SystemInfo {
    uptime: u64,
    loads: [u64; 3],
    total_memory: u64,
    free_memory: u64,
    shared_buffers_and_swap: [u64; 4],
    threads: u64,
    high_memory: [u64; 2],
    memory_unit: u64,
}

pub fn sys_sysinfo(task: &Task, result: UserPtr<SystemInfo>) -> Result<usize> {
    let info = SystemInfo {
        uptime: time::monotonic() / time::SECOND,
        total_memory: pages::limit(),
        free_memory: pages::free(),
        threads: process::thread_count() as u64,
        memory_unit: 1,
        ..SystemInfo::default()
    };
    result.write(task, &info).map(|()| 0)
}

pub fn sys_getrandom(task: &Task, buffer: OutBytes, length: usize, flags: u32) -> Result<usize> {
    let contradictory = GRND_RANDOM | GRND_INSECURE;
    if flags & !(GRND_NONBLOCK | contradictory) != 0 || flags & contradictory == contradictory {
        return Err(EINVAL.because("unknown or contradictory flags"));
    }
    vfs::fill_with_random(&mut UserBuffer::new(task, buffer.0, length))
}
