//! Carries a starting enclave's quote to whoever connects, and the replies back. It can read none of them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use occlum_handover::{GREETING, MAX_REPLY};

use super::deadline::Timed;

/// Callers are served in turn, so one that stalls is dropped.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct KeyRelay {
    listener: Option<TcpListener>,
    /// The one whose reply the enclave is looking at.
    caller: Option<TcpStream>,
    has_announced: bool,
}

impl KeyRelay {
    pub fn new(listener: Option<TcpListener>) -> Self {
        Self { listener, caller: None, has_announced: false }
    }

    pub fn await_reply(&mut self, quote: &[u8]) -> io::Result<Vec<u8>> {
        let listener = self.listener.as_ref().ok_or_else(|| io::Error::other("nothing listens for the owner's key"))?;
        crate::io::pass_signals_on(false);
        if !std::mem::replace(&mut self.has_announced, true) {
            let address = listener.local_addr()?;
            eprintln!("occlum: waiting for the owner's key; send it with `occlum provision {address}`");
        }
        loop {
            let mut caller = match listener.accept() {
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                accepted => accepted?.0,
            };
            if let Ok(reply) = exchange(&mut caller, quote) {
                self.caller = Some(caller);
                return Ok(reply);
            }
        }
    }

    pub fn send_receipt(&mut self, receipt: &[u8]) {
        if let Some(mut caller) = self.caller.take() {
            // An owner who has hung up needs none.
            let _ = caller.write_all(receipt);
        }
    }

    pub fn stop(&mut self) {
        self.listener = None;
        crate::io::pass_signals_on(true);
    }
}

fn exchange(caller: &mut TcpStream, quote: &[u8]) -> io::Result<Vec<u8>> {
    let mut caller = Timed::new(caller, TIMEOUT);
    caller.write_all(&[GREETING, &(quote.len() as u32).to_le_bytes(), quote].concat())?;
    let mut length = [0; 4];
    caller.read_exact(&mut length)?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|&length| length <= MAX_REPLY);
    let mut reply = vec![0; length.ok_or(ErrorKind::InvalidData)?];
    caller.read_exact(&mut reply).map(|()| reply)
}
