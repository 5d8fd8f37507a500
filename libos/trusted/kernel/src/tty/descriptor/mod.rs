//! A descriptor of the host's: standard input, output or error, or the terminal.
//!
//! All waiting is done in the rings. The host chooses the data, as the other end of any pipe does. Every count is
//! checked against what was asked. A write ends only when the host has its bytes, so that no kill can lose them.

mod channel;
mod watch;

use channel::Channel;
use occlum_abi::call::Call;
use occlum_abi::descriptor::{CONTROL_SIZE, Description, MAX_DESCRIPTION, Transport};
use occlum_platform::host;
use watch::Watch;

use crate::arg::{Sink, Source};
use crate::hostio::{self, Fd};
use crate::prelude::*;
use crate::sched;
use crate::vfs::{Blocking, Events, Io, Queues, events_if, progress_or};

/// The most bytes in one transfer.
const MAX_TRANSFER: usize = 256 << 10;
const PIPE_BUF: usize = 4096;
/// The most that a read of a stream asks for: what a pipe holds.
const MAX_STREAM_READ: usize = 64 << 10;

/// Dropping it closes the descriptor.
pub struct HostDescriptor {
    number: u64,
    channel: Channel,
    watch: Arc<Watch>,
    /// Held by the one reader and the one writer whose transfers wait in the rings, where each takes a shared buffer.
    /// The others wait for the watch.
    waiting_reader: Mutex<()>,
    waiting_writer: Mutex<()>,
    /// Bytes of a stream that were read, but could not be stored.
    unread: Mutex<Vec<u8>>,
}

impl HostDescriptor {
    /// Fails if the host has no such descriptor. There must not be another for the same number.
    pub fn open(number: u64) -> Result<(Self, Description)> {
        let description @ Description { fd, transport, .. } = describe(number)?;
        let (channel, watch) = (Channel { number, transport }, Watch::new(number, Fd(fd)));
        let (waiting_reader, waiting_writer, unread) = Default::default();
        Ok((Self { number, channel, watch, waiting_reader, waiting_writer, unread }, description))
    }

    /// They are notified when it is worth trying again after `EAGAIN`, or after [`Self::poll`].
    pub fn queues(&self) -> &Queues {
        &self.watch.queues
    }

    fn watch_if_blocked<T>(&self, result: Result<T>, events: Events) -> Result<T> {
        if result.as_ref().is_err_and(|error| error.errno == EAGAIN) {
            self.watch.arm(events);
        }
        result
    }

    pub fn describe(&self) -> Result<Description> {
        describe(self.number)
    }

    /// Reads at most one transfer's worth, at `offset` or else at the descriptor's own.
    pub fn fetch(&self, length: usize, offset: Option<u64>) -> Result<Vec<u8>> {
        self.watch_if_blocked(self.channel.read(None, length.min(MAX_TRANSFER), offset), Events::READABLE)
    }

    /// One attempt to read from a stream.
    pub fn try_read(&self, sink: &mut dyn Sink) -> Result<usize> {
        let mut unread = self.unread.lock();
        if unread.is_empty() {
            *unread = self.fetch(sink.remaining().min(MAX_STREAM_READ), None)?;
        }
        let count = sink.put(&unread)?;
        *unread = unread.split_off(count);
        Ok(count)
    }

    /// Reads from a stream that is not a terminal.
    pub fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        // Even in the rings, a host without io_uring answers `EAGAIN` for a pipe, and leaves the waiting to the caller.
        if !io.is_nonblocking()
            && matches!(self.channel.transport, Transport::Pipe(_) | Transport::Socket(_))
            && let Some(_turn) = self.waiting_reader.try_lock()
            && self.unread.lock().is_empty()
        {
            match self.channel.read(Some(io.task), sink.remaining().min(MAX_STREAM_READ), None) {
                Err(Error { errno: EAGAIN, .. }) => {}
                Ok(bytes) if bytes.is_empty() => return Ok(0),
                bytes => self.unread.lock().extend(bytes?),
            }
        }
        Blocking::of(io)
            .retry(io.task, &self.queues().readable, || self.try_read(sink))
            .inspect(|_| self.keep_watching())
    }

    fn write_some(&self, io: &Io, bytes: &[u8], offset: Option<u64>) -> Result<usize> {
        // Whoever reads this may conclude that the program's earlier sends have left.
        hostio::flush_sends();
        // A send that waited in the rings would take a thread of the host's if the peer had shut its side down.
        let may_wait = !io.is_nonblocking() && matches!(self.channel.transport, Transport::Pipe(_));
        let turn = self.waiting_writer.try_lock().filter(|_| may_wait);
        let attempt = || self.watch_if_blocked(self.channel.write(None, bytes, offset), Events::WRITABLE);
        let count = match turn.map(|_turn| self.channel.write(Some(io.task), bytes, offset)) {
            None | Some(Err(Error { errno: EAGAIN, .. })) => {
                Blocking::of(io).retry(io.task, &self.queues().writable, attempt)?
            }
            Some(result) => result?,
        };
        if count == 0 { Err(EIO.because("the host wrote nothing")) } else { Ok(count) }
    }

    /// Writes all of `source` unless something goes wrong, and adds the bytes written to `done`.
    pub fn write(&self, io: &Io, source: &mut dyn Source, done: &mut usize) -> Result<()> {
        // The chunk is held while the write waits. A writer that cannot afford a large one only makes more exits.
        let wanted = source.remaining().min(MAX_TRANSFER);
        let charge = (wanted > PIPE_BUF).then(|| io.task.charge(wanted).ok()).flatten();
        let mut chunk = vec![0; if charge.is_some() { wanted } else { wanted.min(PIPE_BUF) }];
        while source.remaining() > 0 {
            sched::give_way()?;
            let length = source.take(&mut chunk)?;
            let mut rest = &chunk[..length];
            while !rest.is_empty() {
                let count = self.write_some(io, rest, io.offset.map(|start| start.saturating_add(*done as u64)))?;
                rest = &rest[count..];
                *done += count;
            }
        }
        self.keep_watching();
        Ok(())
    }

    /// Like [`Self::write`], for a caller that needs only the usual result.
    pub fn write_all(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        let mut done = 0;
        let result = self.write(io, source, &mut done);
        progress_or(done, result)
    }

    /// Has the host watch again after a transfer that did not end in `EAGAIN`, for an edge-triggered `epoll`.
    pub fn keep_watching(&self) {
        if self.queues().readable.has_observers() || self.queues().writable.has_observers() {
            self.poll();
        }
    }

    pub fn seek(&self, offset: i64, whence: u32) -> Result<u64> {
        Ok(host::call(Call::Seek, [self.number, offset as u64, whence.into(), 0], i64::MAX as u64)?)
    }

    pub fn poll(&self) -> Events {
        let wanted = Events::READABLE | Events::WRITABLE | Events::RDHUP;
        let found = host::call(Call::Poll, [self.number, wanted.bits().into(), 0, 0], u16::MAX.into());
        let found = found.map_or(Events::ERR, |bits| Events::from_bits_truncate(bits as u32));
        // After these there is nothing more to wait for, or a poll would end at once.
        let is_final = found.intersects(Events::ERR | Events::HUP) || found.contains(wanted);
        if !is_final {
            self.watch.arm(wanted - found);
        }
        found & (wanted | Events::ERR | Events::HUP) | events_if(!self.unread.lock().is_empty(), Events::READABLE)
    }

    /// An `ioctl`. One that takes a pointer is given `argument`, and what it leaves there is returned.
    pub fn control<T: Pod>(&self, request: u32, value: u64, mut argument: T) -> Result<T> {
        host::put(0, &[0; CONTROL_SIZE]);
        host::put(0, bytemuck::bytes_of(&argument));
        host::call(Call::Control, [self.number, request.into(), value, 0], 0)?;
        host::get(0, bytemuck::bytes_of_mut(&mut argument));
        Ok(argument)
    }

    /// For `FIONREAD`.
    pub fn readable_bytes(&self) -> Result<usize> {
        let count = self.control(linux_raw_sys::ioctl::FIONREAD, 0, 0i32)?;
        Ok(count.max(0) as usize + self.unread.lock().len())
    }
}

impl Drop for HostDescriptor {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

fn describe(number: u64) -> Result<Description> {
    let mut bytes = [0; MAX_DESCRIPTION];
    let length = host::call(Call::Describe, [number, 0, 0, 0], MAX_DESCRIPTION as u64)? as usize;
    host::get(0, &mut bytes[..length]);
    let description = occlum_abi::decode::<Description>(&bytes[..length]);
    description
        .filter(|description| description.size <= i64::MAX as u64)
        .ok_or(EIO.because("the host's reply is malformed"))
}
