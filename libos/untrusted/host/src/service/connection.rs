//! The server's thread for one client, and the command that the client stands for.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use occlum_abi::service::Order;
use occlum_abi::{Outcome, StartError};

use super::detach::log;
use super::protocol::{self, Invocation, Progress, Request, RunningCommand, Update};
use super::{Server, socket};
use crate::confine::courier::{self, Errand};
use crate::io::{Escape, errno};
use crate::machine::Machine;

/// How long a client may take over a message, or to make room for one.
const TIMEOUT: Duration = Duration::from_secs(30);

const CONTINUE: u64 = 1 << libc::SIGCONT;

pub struct Command {
    number: u64,
    pub summary: RunningCommand,
    /// Locked for each message, since any virtual CPU may send one.
    client: Mutex<Arc<UnixStream>>,
    /// The client has been told to stop, and has not gone on yet.
    is_stopping: AtomicBool,
    cannot_stop: AtomicBool,
}

pub fn serve(server: &Server, machine: &Machine, stream: UnixStream) {
    match converse(server, machine, stream) {
        Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData) => {
            log(format_args!("refused a client: {error}"));
        }
        // A client may hang up at any point.
        _ => {}
    }
}

fn converse(server: &Server, machine: &Machine, stream: UnixStream) -> io::Result<()> {
    let peer = socket::peer(&stream)?;
    if peer.uid() != socket::own_user() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("it belongs to user {}", peer.uid())));
    }
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    protocol::greet(&stream)?;
    protocol::send(&stream, &server.welcome())?;
    if !protocol::is_greeted(&stream)? {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it speaks another version"));
    }
    match protocol::receive(&stream)? {
        Request::Status => protocol::send(&stream, &server.status(machine)),
        Request::Stop { grace } => {
            server.stop(machine, grace, Some(stream));
            Ok(())
        }
        Request::Exec(invocation) => exec(server, machine, (Arc::new(stream), peer.pid()), invocation),
    }
}

fn exec(
    server: &Server,
    machine: &Machine,
    (stream, client): (Arc<UnixStream>, i32),
    invocation: Invocation,
) -> io::Result<()> {
    let streams = match socket::receive_streams(&stream) {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            let reason = "the enclave's process has no descriptors left; start it under a higher `ulimit -Hn`";
            return protocol::send(&stream, &Progress::Ended(Outcome::NotStarted(StartError::Refused(reason.into()))));
        }
        streams => streams?,
    };
    let summary = RunningCommand::new(client, &invocation.args);
    let escape = Arc::new(Escape::default());
    let command = server.add_command(machine, invocation, |number| {
        machine.io.add_streams(number, streams, &escape);
        let (is_stopping, cannot_stop) = Default::default();
        Command { number, summary, client: Mutex::new(stream.clone()), is_stopping, cannot_stop }
    });
    let result = command.relay(server, machine, &stream, &escape);
    if server.command(command.number).is_some() {
        server.order(machine, &Order::Abandon { command: command.number });
    }
    result
}

impl Command {
    /// Passes the client's signals on until it hangs up.
    fn relay(&self, server: &Server, machine: &Machine, stream: &UnixStream, escape: &Escape) -> io::Result<()> {
        loop {
            let [has_update] = socket::await_input([stream.as_fd()], escape.time_left())?;
            let arrived = match has_update.then(|| protocol::receive(stream)).transpose()? {
                None => 0,
                Some(Update::Signal(events)) => events,
                Some(Update::NotStopped) => {
                    self.cannot_stop.store(true, SeqCst);
                    CONTINUE
                }
            };
            if arrived & CONTINUE != 0 {
                self.is_stopping.store(false, SeqCst);
            }
            match machine.io.escalate(escape, arrived) {
                Some(0) => {}
                Some(events) => server.order(machine, &Order::Signal { command: self.number, events }),
                None => self.end(machine, Outcome::Killed(libc::SIGINT as u8)),
            }
        }
    }

    fn tell(&self, progress: &Progress) {
        let client = self.client.lock().expect("a panic ends the process");
        if protocol::send(&client, progress).is_err() {
            // Its thread then abandons the command.
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn warn(&self, text: String) {
        self.tell(&Progress::Warning(text));
    }

    pub fn stopped(&self, signal: u8) {
        if !self.is_stopping.swap(true, SeqCst) {
            self.tell(&Progress::Stopped(signal));
        }
    }

    pub fn claim_terminal(&self, signal: u8) -> io::Result<()> {
        if self.has_terminal() {
            return Ok(());
        }
        if self.cannot_stop.load(SeqCst) {
            return Err(errno(libc::EIO));
        }
        if !self.is_stopping.swap(true, SeqCst) {
            self.tell(&Progress::NeedsTerminal(signal));
        }
        Err(errno(libc::EAGAIN))
    }

    fn has_terminal(&self) -> bool {
        // A client in another namespace of process ids cannot be looked up.
        self.summary.client == 0 || courier::send(&Errand::CheckForeground(self.summary.client), None).is_ok()
    }

    pub fn end(&self, machine: &Machine, outcome: Outcome) {
        machine.io.restore_terminals(self.number, || self.has_terminal());
        self.tell(&Progress::Ended(outcome));
    }
}

/// Whether no other job is in the foreground of that process's terminal. `tcgetpgrp` tells only its own session.
pub fn is_in_foreground(process: i32) -> bool {
    let Ok(stat) = fs::read(format!("/proc/{process}/stat")) else { return false };
    // After the name come the state, the parent, the group, the session, the terminal and its foreground group.
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let fields: Vec<_> = after_name.trim_ascii().split(|&byte| byte == b' ').take(6).collect();
    matches!(fields[..], [state, _, group, _, _, foreground] if state != b"Z" && [group, b"-1", b"0"].contains(&foreground))
}
