//! Protection keys. The host's memory keeps key 0, which a thread gives up just before it enters the enclave. The enclave
//! and what it shares with the host have a second key, and the inspector's SSA frame a third.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use libc::mcontext_t;
use occlum_abi::layout::ENCLAVE_SIZE;
use occlum_abi::sgx::Rights;
use occlum_abi::{PAGE, inspector};

use super::Layer;
use crate::io::system_call;
use crate::sgx::Problem;

/// PKRU's bit in XFRM, and in the header of an `XSAVE` area.
pub const PKRU_STATE: u64 = 1 << 9;
const XSAVE_HEADER: usize = 512;
/// Linux delivers a signal to a thread without key 0 from 6.12 on, and with the right PKRU on AMD's CPUs from this.
const FIRST_KERNEL: [u32; 3] = [6, 12, 5];

struct Keys {
    enclave: u32,
    inspector: u32,
    /// Where a signal's frame has PKRU.
    offset: usize,
}

static KEYS: OnceLock<Keys> = OnceLock::new();

/// A value of PKRU. It is never zero.
fn allowing(keys: &[u32]) -> u32 {
    keys.iter().fold(0x5555_5555, |denied, key| denied & !(1 << (2 * key)))
}

pub fn are_on() -> bool {
    KEYS.get().is_some()
}

/// PKRU for that virtual CPU or the inspector, while it is inside. Zero without keys.
pub fn inside(cpu: u32) -> u32 {
    KEYS.get()
        .map_or(0, |keys| allowing(&[keys.enclave, if cpu == inspector::CPU { keys.inspector } else { keys.enclave }]))
}

/// The same for the host's own code.
pub fn outside() -> u32 {
    KEYS.get().map_or(0, |keys| allowing(&[0, keys.enclave, keys.inspector]))
}

/// For a signal handler, which starts with key 0 alone. It uses no thread-local storage.
#[inline]
pub fn take_back() {
    if are_on() {
        // SAFETY: the CPU has keys, and this value allows all of the process's memory.
        unsafe { asm!("wrpkru", in("eax") outside(), in("ecx") 0, in("edx") 0, options(nostack, preserves_flags)) };
    }
}

/// Sets PKRU for the thread that goes on from a signal's `context`.
pub fn set_in(context: &mut mcontext_t, value: u32) {
    if let Some(keys) = KEYS.get() {
        // SAFETY: a signal's state is in `XSAVE`'s standard format, with all that this machine has.
        unsafe {
            context.fpregs.byte_add(keys.offset).cast::<u32>().write(value);
            *context.fpregs.byte_add(XSAVE_HEADER).cast::<u64>() |= PKRU_STATE;
        }
    }
}

fn tag(addresses: Range<u64>, rights: Rights, key: u32) -> io::Result<()> {
    let size = addresses.end.saturating_sub(addresses.start);
    // SAFETY: the callers' memory is the enclave's or shared with it, and nothing in this process refers to it.
    system_call(|| unsafe { libc::syscall(libc::SYS_pkey_mprotect, addresses.start, size, rights.bits(), key) })
        .map(drop)
}

/// Lets the enclave reach a new mapping, which has these rights. Returns its address.
pub fn share(address: u64, size: u64, rights: Rights) -> io::Result<u64> {
    KEYS.get().map_or(Ok(()), |keys| tag(address..address + size, rights, keys.enclave)).and(Ok(address))
}

/// Gives a part of the enclave its keys and these rights. Later changes of rights keep the keys.
pub fn tag_enclave(addresses: Range<u64>, rights: Rights) -> io::Result<()> {
    let Some(keys) = KEYS.get() else { return Ok(()) };
    let frame = addresses.start / ENCLAVE_SIZE * ENCLAVE_SIZE + inspector::SSA;
    let [low, high] = [frame, frame + PAGE].map(|edge| edge.clamp(addresses.start, addresses.end));
    let parts =
        [(addresses.start..low, keys.enclave), (low..high, keys.inspector), (high..addresses.end, keys.enclave)];
    parts.into_iter().filter(|(part, _)| !part.is_empty()).try_for_each(|(part, key)| tag(part, rights, key))
}

fn is_recent(release: &str) -> bool {
    let numbers = release.split(|it: char| !it.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
    numbers.take(3).ge(FIRST_KERNEL)
}

/// glibc keeps a thread's `rseq` area under key 0, and the kernel kills a process whose area it cannot write. Threads
/// that start after this have none either.
fn unregister_rseq() -> io::Result<()> {
    const UNREGISTER: u32 = 1;
    const SIGNATURE: u32 = 0x5305_3053;
    const LEAST_SIZE: u32 = 32;
    // SAFETY: from 2.35 on glibc has these two constants, which say where the area lies from the thread's pointer.
    unsafe {
        let find = |name: &CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let (offset, size) =
            (find(c"__rseq_offset").cast::<i64>().as_ref(), find(c"__rseq_size").cast::<u32>().as_ref());
        let (Some(&offset), Some(&size @ 1..)) = (offset, size) else { return Ok(()) };
        let area = libc::pthread_self().wrapping_add_signed(offset);
        system_call(|| libc::syscall(libc::SYS_rseq, area, size.max(LEAST_SIZE), UNREGISTER, SIGNATURE)).map(drop)
    }
}

/// Threads inherit the keys from the calling one.
pub fn enable() -> Layer {
    let lack = Problem::new("this machine has none", "use a CPU with PKU, and a hypervisor that passes it on");
    // SAFETY: the call takes no pointer. Without PKU it fails.
    let allocate = || system_call(|| unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, 0) }).map(|key| key as u32);
    let (Ok(enclave), Ok(inspector)) = (allocate(), allocate()) else { return Err(lack) };
    if !is_recent(&rustix::system::uname().release().to_string_lossy()) {
        return Err(Problem::new("this kernel cannot deliver signals under them", "use Linux 6.12.5 or later"));
    }
    unregister_rseq().map_err(|error| {
        Problem::new(format!("rseq cannot be turned off ({error})"), "set GLIBC_TUNABLES=glibc.pthread.rseq=0")
    })?;
    KEYS.get_or_init(|| Keys { enclave, inspector, offset: __cpuid_count(0xD, PKRU_STATE.ilog2()).ebx as usize });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn older_kernels_get_no_keys() {
        assert!(["6.12.5", "6.12.48+deb13-amd64", "6.13.0-1", "7.0"].into_iter().all(is_recent));
        assert!(!["6.12.4-arch1", "6.12", "6.9.99", "5.15.0-91-generic", ""].into_iter().any(is_recent));
    }
}
