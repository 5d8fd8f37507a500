//! The requests that the enclave may make of a terminal, and putting its settings back afterwards.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Mutex;

use occlum_abi::descriptor::CONTROL_SIZE;

use super::{errno, system_call, uninterrupted};
use crate::shared::Span;

/// The kernel's `termios`, or anything smaller that a request points at.
type Argument = [u8; CONTROL_SIZE];

struct Change {
    fd: RawFd,
    original: Argument,
    latest: Argument,
}

/// The terminals whose settings the enclave has set, in that order.
static CHANGES: Mutex<Vec<Change>> = Mutex::new(Vec::new());

fn pointer_request(fd: RawFd, request: u64, mut argument: Argument) -> io::Result<Argument> {
    // SAFETY: no request that this module makes or allows touches more bytes than the argument has.
    system_call(|| unsafe { libc::ioctl(fd, request as _, argument.as_mut_ptr()) })?;
    Ok(argument)
}

/// The number of the terminal behind `fd`, even if it was opened as `/dev/tty`.
pub fn device_number(fd: RawFd) -> Option<u64> {
    let reply = pointer_request(fd, libc::TIOCGDEV, [0; CONTROL_SIZE]).ok()?;
    reply.first_chunk().map(|&number| u32::from_ne_bytes(number).into())
}

fn set_attributes(terminal: BorrowedFd, request: u64, latest: Argument) -> io::Result<()> {
    // In the background this stops the process first, so that the settings read next are not the shell's own.
    uninterrupted(|| rustix::termios::tcdrain(terminal))?;
    let fd = terminal.as_raw_fd();
    let original = pointer_request(fd, libc::TCGETS, [0; CONTROL_SIZE])?;
    let mut changes = CHANGES.lock().expect("a panic ends the process");
    match changes.iter_mut().find(|change| change.fd == fd) {
        Some(change) => change.latest = latest,
        None => {
            changes.push(Change { fd, original, latest });
            restore_on_abort();
        }
    }
    pointer_request(fd, request, latest).map(drop)
}

/// Serves a `Control`. Any request that could reach beyond the terminal's settings, such as `TIOCSTI`, is refused.
pub fn control(terminal: BorrowedFd, request: u64, value: u64, buffer: Span) -> io::Result<u64> {
    let argument: Argument = buffer.read(CONTROL_SIZE as u64)?.try_into().expect("the size is right");
    let fd = terminal.as_raw_fd();
    match request {
        libc::TCSETS | libc::TCSETSW | libc::TCSETSF => set_attributes(terminal, request, argument)?,
        libc::TCGETS | libc::TIOCGWINSZ | libc::TIOCSWINSZ | libc::FIONREAD | libc::TIOCOUTQ => {
            buffer.write(&pointer_request(fd, request, argument)?)?;
        }
        libc::TCSBRK | libc::TCXONC | libc::TCFLSH => {
            // SAFETY: these requests take no pointer.
            system_call(|| unsafe { libc::ioctl(fd, request as _, value) })?;
        }
        _ => return Err(errno(libc::ENOTTY)),
    }
    Ok(0)
}

pub fn is_in_background(fd: RawFd) -> bool {
    // SAFETY: the calls take no pointer.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(fd), libc::getpgrp()) };
    foreground > 0 && foreground != own
}

/// Undoes the enclave's changes, unless another job has the terminal by now. This is safe in a signal handler.
pub fn restore() {
    let Ok(changes) = CHANGES.try_lock() else { return };
    undo(&changes, |fd| !is_in_background(fd));
}

/// Undoes the changes to the terminals that `is_wanted` picks.
pub fn restore_some(is_wanted: impl Fn(RawFd) -> bool) {
    undo(&CHANGES.lock().expect("a panic ends the process"), is_wanted);
}

fn undo(changes: &[Change], is_wanted: impl Fn(RawFd) -> bool) {
    for change in changes.iter().rev().filter(|change| change.latest != change.original && is_wanted(change.fd)) {
        // A terminal that refuses has been hung up.
        let _ = pointer_request(change.fd, libc::TCSETS, change.original);
    }
}

/// For a descriptor that is about to be closed, or whose terminal is no longer ours to restore.
pub fn forget(fd: RawFd) {
    CHANGES.lock().expect("a panic ends the process").retain(|change| change.fd != fd);
}

fn restore_on_abort() {
    extern "C" fn on_abort(_signal: i32) {
        restore();
        // SAFETY: the default action needs no handler. It ends the process when this one returns.
        unsafe {
            libc::signal(libc::SIGABRT, libc::SIG_DFL);
            libc::raise(libc::SIGABRT);
        }
    }
    // SAFETY: the handler only makes system calls.
    unsafe { libc::signal(libc::SIGABRT, on_abort as extern "C" fn(i32) as libc::sighandler_t) };
}
