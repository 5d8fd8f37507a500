//! One read or write of a host descriptor: through the rings wherever they do as Linux's own calls would, and otherwise
//! by a host call. Each gives `EAGAIN` if it would have to wait for the other end, and cannot or may not.

use occlum_abi::call::Call;
use occlum_abi::descriptor::{CURRENT_OFFSET, Transport};
use occlum_abi::ring::Submission;
use occlum_platform::host;

use crate::hostio::{self, Buffer, Completion, Fd, Op};
use crate::prelude::*;

pub struct Channel {
    pub number: u64,
    pub transport: Transport,
}

/// Who waits for the other end, if anyone does.
type Waiter<'a> = Option<&'a Task>;

impl Channel {
    pub fn read(&self, waiter: Waiter, length: usize, offset: Option<u64>) -> Result<Vec<u8>> {
        let offset = offset.unwrap_or(CURRENT_OFFSET);
        let is_call = matches!(self.transport, Transport::File(_)) && offset == CURRENT_OFFSET;
        let Some(fd) = self.transport.fd().filter(|_| !is_call).map(Fd) else {
            let count = host::call(Call::Read, [self.number, length as u64, offset, 0], length as u64)?;
            let mut bytes = vec![0; count as usize];
            host::get(0, &mut bytes);
            return Ok(bytes);
        };
        if let Transport::Socket(_) = self.transport {
            let done = self.run(waiter, Op::Recv { fd, max: length, flags: self.flags(waiter) });
            return done.map(|(_, bytes)| bytes);
        }
        let data = Buffer::new(length)?;
        let read = Op::Read { fd, data: data.clone(), range: 0..length, offset, flags: self.flags(waiter) };
        let mut bytes = vec![0; self.run(waiter, read)?.0];
        data.get(0, &mut bytes);
        Ok(bytes)
    }

    pub fn write(&self, waiter: Waiter, bytes: &[u8], offset: Option<u64>) -> Result<usize> {
        let (offset, length) = (offset.unwrap_or(CURRENT_OFFSET), bytes.len());
        let is_call = matches!(self.transport, Transport::File(_));
        let Some(fd) = self.transport.fd().filter(|_| !is_call).map(Fd) else {
            host::put(0, bytes);
            return Ok(host::call(Call::Write, [self.number, length as u64, offset, 0], length as u64)? as usize);
        };
        let data = Buffer::from_bytes(bytes)?;
        let write = match self.transport {
            Transport::Socket(_) => Op::Send { fd, data, range: 0..length, flags: self.flags(waiter) },
            _ => Op::Write { fd, data, range: 0..length, offset, flags: self.flags(waiter) },
        };
        self.run(waiter, write).map(|(count, _)| count)
    }

    /// No transfer waits on a terminal, since job control acts only when one is tried.
    fn flags(&self, waiter: Waiter) -> u32 {
        match (self.transport, waiter) {
            (Transport::Pipe(_) | Transport::Socket(_), Some(_)) => 0,
            _ => Submission::ONCE,
        }
    }

    /// Gives the count, and what a socket has received.
    fn run(&self, waiter: Waiter, op: Op) -> Result<(usize, Vec<u8>)> {
        let pending = hostio::start(op);
        let Completion { result, data, .. } = match waiter.filter(|_| self.flags(waiter) == 0) {
            Some(task) => pending.wait_interruptibly(task, Deadline::NEVER)?,
            None => pending.wait(),
        };
        Ok((result?, data))
    }
}
