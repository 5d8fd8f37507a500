//! What the process has from its caller, and gives up.

use std::ffi::c_char;
use std::os::fd::RawFd;
use std::{fs, io};

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// Otherwise, too, whoever reads a pipe that the caller left open would wait for as long as a service runs.
pub fn close_inherited() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO) {
        // SAFETY: all that this process opens has `FD_CLOEXEC`, so nothing here owns a descriptor without it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
    Ok(())
}

/// Root keeps low ports, and the use of other users' files in the places that Landlock leaves it.
pub fn drop_capabilities() -> io::Result<()> {
    let wanted = CapabilitySet::NET_BIND_SERVICE | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let CapabilitySets { effective, permitted, .. } = capabilities(None)?;
    if !permitted.is_empty() {
        let kept = effective & wanted;
        set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?;
    }
    Ok(())
}

/// No other thread may be running.
pub fn wipe_environment() {
    unsafe extern "C" {
        static environ: *const *mut c_char;
    }
    // SAFETY: the list ends with a null pointer, and its strings are writable. Rust only ever holds copies of them.
    unsafe {
        let variables = (0..).map(|index| *environ.add(index)).take_while(|variable| !variable.is_null());
        variables.for_each(|variable| libc::explicit_bzero(variable.cast(), libc::strlen(variable)));
        libc::clearenv();
    }
}
