//! The channel between a debug enclave and its [debugger](occlum_abi::debug), which is a child process.
//!
//! It is a socket pair, so nobody else can connect. Each message follows its length, in 4 bytes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use occlum_abi::Outcome;
use occlum_abi::debug::{Debugger, Message};
use rustix::event::{PollFd, PollFlags, poll};

use crate::clock::timespec;

/// Tell the debugger which descriptors it has inherited.
const CHANNEL_VARIABLE: &str = "OCCLUM_DEBUG_CHANNEL";
const MEMORY_VARIABLE: &str = "OCCLUM_DEBUG_MEMORY";
/// How long a virtual CPU waits for a request that is expected.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(1);

static CHANNEL: OnceLock<UnixStream> = OnceLock::new();

pub fn write_frame(mut channel: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock();
    channel.write_all(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

pub fn read_frame(mut channel: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    channel.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    channel.read_exact(&mut bytes).map(|()| bytes)
}

fn channel() -> io::Result<&'static UnixStream> {
    CHANNEL.get().ok_or(io::ErrorKind::NotConnected.into())
}

pub(crate) fn send(message: &[u8]) -> io::Result<()> {
    write_frame(channel()?, message)
}

/// The next request, or no bytes.
pub(crate) fn receive(is_expected: bool) -> io::Result<Vec<u8>> {
    let timeout = timespec(if is_expected { REQUEST_TIMEOUT } else { Duration::ZERO });
    if poll(&mut [PollFd::new(channel()?, PollFlags::IN)], Some(&timeout)) != Ok(1) {
        return Ok(Vec::new());
    }
    read_frame(channel()?)
}

fn ignore(signal: libc::c_int) {
    // SAFETY: installs no handler.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// The debugger's process.
pub struct Attached(Child);

impl Attached {
    /// Starts `command` as the debugger of the enclave that this process is about to run.
    pub fn start(debugger: Debugger, mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut inherited = vec![(CHANNEL_VARIABLE, OwnedFd::from(theirs))];
        if debugger == Debugger::Interactive {
            // Breakpoints are written through this. On hardware the driver turns that into EDBGWR.
            inherited.push((MEMORY_VARIABLE, File::options().write(true).open("/proc/self/mem")?.into()));
            // Ctrl-C belongs to gdb.
            ignore(libc::SIGINT);
        }
        command.envs(inherited.iter().map(|(name, fd)| (name, fd.as_raw_fd().to_string())));
        let prepare = move || {
            // The terminal sends these to the whole job, and the debugger must outlast the program.
            [libc::SIGINT, libc::SIGQUIT].into_iter().for_each(ignore);
            inherited.iter().try_for_each(|(_, fd)| set_descriptor_flags(fd.as_raw_fd(), 0))
        };
        // SAFETY: the closure only makes system calls.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        CHANNEL.set(ours).map_err(|_| io::Error::other("this process already has a debugger"))?;
        Ok(Self(child))
    }

    /// Tells the debugger how the run has ended, and waits for it.
    pub fn finish(mut self, outcome: &Outcome) -> io::Result<ExitStatus> {
        // It may have gone already.
        let _ = write_frame(channel()?, &occlum_abi::encode(&Message::Finished(outcome.clone())));
        let _ = channel()?.shutdown(Shutdown::Write);
        self.0.wait()
    }
}

fn set_descriptor_flags(fd: RawFd, flags: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::fcntl(fd, libc::F_SETFD, flags) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// For the debugger, before it opens anything: its end of the channel and, if it is interactive, the host's memory.
pub fn inherited() -> Option<(UnixStream, Option<File>)> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let take = |variable: &str| {
        let fd = std::env::var(variable).ok()?.parse().ok().filter(|&fd| fd > libc::STDERR_FILENO)?;
        set_descriptor_flags(fd, libc::FD_CLOEXEC).ok()?;
        // SAFETY: the descriptor is open, the parent has left it for this purpose alone, and it is taken once.
        Some(unsafe { OwnedFd::from_raw_fd(fd) })
    };
    if TAKEN.swap(true, Relaxed) {
        return None;
    }
    Some((take(CHANNEL_VARIABLE)?.into(), take(MEMORY_VARIABLE).map(File::from)))
}
