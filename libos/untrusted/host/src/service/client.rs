//! The other end of a service's socket.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use occlum_abi::Outcome;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::stdio::{dup2_stdin, dup2_stdout};

use super::protocol::{self, Invocation, Progress, Request, Status, Update, Welcome};
use super::{Directory, socket};
use crate::io::{self as host_io, SignalFile, uninterrupted};

/// How long the server may take to answer.
const TIMEOUT: Duration = Duration::from_secs(60);

/// It is good for one request.
pub struct Client {
    stream: UnixStream,
    /// The server's process id.
    pub server: i32,
    pub welcome: Welcome,
}

impl Client {
    /// Fails with `PermissionDenied` if the server is another user's, and with `Unsupported` if it is of another
    /// version.
    pub fn connect(directory: &Directory) -> io::Result<Self> {
        let stream = directory.connect()?;
        let peer = socket::peer(&stream)?;
        let server = peer.pid();
        // It would be given this user's terminal and files.
        if peer.uid() != socket::own_user() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        stream.set_read_timeout(Some(TIMEOUT))?;
        let explain = |error: io::Error| match error.kind() {
            // It has exited since the connection was queued.
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => ErrorKind::ConnectionRefused.into(),
            ErrorKind::WouldBlock => {
                let message = format!("it does not answer; continue it with `kill -CONT {server}`, or kill it");
                io::Error::new(ErrorKind::TimedOut, message)
            }
            _ => error,
        };
        if !protocol::is_greeted(&stream).map_err(explain)? {
            let message =
                format!("another version of occlum started it; use that one, or stop it with `kill {server}`");
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        let welcome = protocol::receive(&stream).map_err(explain)?;
        stream.set_read_timeout(None)?;
        Ok(Self { stream, server, welcome })
    }

    fn request(&self, request: &Request) -> io::Result<()> {
        protocol::greet(&self.stream)?;
        protocol::send(&self.stream, request)
    }

    pub fn status(&self) -> io::Result<Status> {
        self.request(&Request::Status)?;
        protocol::receive(&self.stream)
    }

    /// Returns when the server has exited. `is_slow` is called if that takes more than a second.
    pub fn stop(&self, grace: u32, is_slow: impl FnOnce()) -> io::Result<Outcome> {
        let process = Pid::from_raw(self.server).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        self.request(&Request::Stop { grace })?;
        if socket::await_input([self.stream.as_fd()], Some(Duration::from_secs(1)))? == [false] {
            is_slow();
        }
        let outcome = protocol::receive(&self.stream)?;
        // The socket closes as the server exits, but perhaps a moment before the volume does.
        socket::await_input([process.as_ref().map_or(self.stream.as_fd(), AsFd::as_fd)], None)?;
        Ok(outcome)
    }

    /// Runs a command on this process's standard streams and terminal, and stands in for it until it ends. The caller
    /// must have no other thread.
    pub fn exec(&self, invocation: Invocation) -> io::Result<Outcome> {
        let signals = SignalFile::catch()?;
        let streams = host_io::own_streams();
        let fds = streams.each_ref().map(|stream| stream.as_ref().map(AsFd::as_fd));
        self.request(&Request::Exec(invocation))?;
        socket::send_streams(&self.stream, fds)?;
        // The other ends see a close when the command makes it. Standard error stays, for this process's messages.
        let null = File::options().read(true).write(true).open("/dev/null")?;
        uninterrupted(|| dup2_stdin(&null))?;
        uninterrupted(|| dup2_stdout(&null))?;

        let [.., terminal] = fds.map(|fd| fd.map(|fd| fd.as_raw_fd()));
        // If the server is gone, the next read says so.
        let update = |update| drop(protocol::send(&self.stream, &update));
        loop {
            let [has_signal, _] = socket::await_input([signals.as_fd(), self.stream.as_fd()], None)?;
            if has_signal {
                update(Update::Signal(signals.read()?));
                continue;
            }
            match protocol::receive(&self.stream)? {
                Progress::Ended(outcome) => return Ok(outcome),
                Progress::Warning(text) => eprintln!("{}", text.trim_end()),
                Progress::NeedsTerminal(_) if !terminal.is_some_and(host_io::is_in_background) => {
                    update(Update::Signal(1 << libc::SIGCONT));
                }
                Progress::Stopped(signal) | Progress::NeedsTerminal(signal) => {
                    if !signals.suspend(signal.into())? {
                        update(Update::NotStopped);
                    }
                }
            }
        }
    }
}
