//! One deadline for a whole exchange on a socket.
//!
//! A socket's own timeout starts anew after each signal, and a virtual CPU's thread gets one at every tick.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};

pub struct Timed<S> {
    socket: S,
    deadline: Instant,
}

impl<S: AsFd> Timed<S> {
    pub fn new(socket: S, time: Duration) -> Self {
        Self { socket, deadline: Instant::now() + time }
    }

    /// Makes one call, which waits no longer than the time that is left.
    pub fn call<T>(&mut self, kind: Timeout, call: impl FnOnce(&mut S) -> io::Result<T>) -> io::Result<T> {
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        set_socket_timeout(&self.socket, kind, Some(left.ok_or(ErrorKind::TimedOut)?))?;
        call(&mut self.socket).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}

impl<S: AsFd + Read> Read for Timed<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(Timeout::Recv, |socket| socket.read(buffer))
    }
}

impl<S: AsFd + Write> Write for Timed<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call(Timeout::Send, |socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
