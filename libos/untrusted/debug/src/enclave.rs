//! The debugger's end of the [channel](occlum_abi::debug). Once the run has ended, every read comes back empty.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use occlum_abi::debug::{Held, MAX_OBJECTS, MAX_READ, Message, Object, ProgramId, Registers, Request};
use occlum_abi::{Outcome, PAGE};
use occlum_host::debug::{read_frame, write_frame};

// Places in `Registers::general`.
pub const R11: usize = 3;
pub const RCX: usize = 14;
pub const RSP: usize = 15;

const READ_AHEAD: u64 = 16 * PAGE;

pub enum Event {
    Held(Box<Held>),
    Finished(Outcome),
}

pub struct Enclave {
    channel: UnixStream,
    events: Receiver<Event>,
    answers: Receiver<Message>,
}

impl Enclave {
    /// A thread drains the channel all the time, so that the LibOS never waits to send.
    pub fn new(channel: UnixStream) -> io::Result<Self> {
        let ((event_sender, events), (answer_sender, answers)) = (mpsc::channel(), mpsc::channel());
        let incoming = channel.try_clone()?;
        thread::spawn(move || {
            while let Some(message) = read_frame(&incoming).ok().and_then(|bytes| occlum_abi::decode(&bytes)) {
                match message {
                    Message::Held(held) => drop(event_sender.send(Event::Held(held))),
                    Message::Finished(outcome) => return drop(event_sender.send(Event::Finished(outcome))),
                    answer => drop(answer_sender.send(answer)),
                }
            }
        });
        Ok(Self { channel, events, answers })
    }

    /// The next event, unless the time runs out.
    pub fn next_event(&self, timeout: Duration) -> Option<Event> {
        match self.events.recv_timeout(timeout) {
            Ok(event) => Some(event),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Event::Finished(Outcome::Failed("the host has gone".into()))),
        }
    }

    /// The next thread that is held, until the run ends.
    pub fn next_held(&self) -> Result<Box<Held>, Outcome> {
        loop {
            match self.next_event(Duration::MAX) {
                Some(Event::Held(held)) => return Ok(held),
                Some(Event::Finished(outcome)) => return Err(outcome),
                None => {}
            }
        }
    }

    /// A failure means that the run has ended, which comes as an event.
    fn tell(&self, request: &Request) {
        let _ = write_frame(&self.channel, &occlum_abi::encode(request));
    }

    fn ask(&self, request: &Request) -> Option<Message> {
        self.tell(request);
        self.answers.recv().ok()
    }

    fn ask_for_bytes(&self, request: &Request) -> Vec<u8> {
        match self.ask(request) {
            Some(Message::Bytes(bytes)) => bytes,
            _ => Vec::new(),
        }
    }

    /// The result is short where the rest cannot be read.
    pub fn read(&self, thread: i32, address: u64, length: usize) -> Vec<u8> {
        self.ask_for_bytes(&Request::ReadMemory { thread, address, length: length as u32 })
    }

    pub fn write(&self, thread: i32, address: u64, bytes: &[u8]) -> bool {
        let request = Request::WriteMemory { thread, address, bytes: bytes.to_vec() };
        matches!(self.ask(&request), Some(Message::Written(true)))
    }

    /// The program, and then its shared objects.
    pub fn objects(&self, thread: i32) -> Vec<Object> {
        let mut all = Vec::new();
        loop {
            match self.ask(&Request::ListObjects { thread, first: all.len() as u32 }) {
                Some(Message::Objects(more)) if more.len() == MAX_OBJECTS => all.extend(more),
                Some(Message::Objects(last)) => return [all, last].concat(),
                _ => return all,
            }
        }
    }

    pub fn read_object(&self, thread: i32, index: u32) -> Vec<u8> {
        let mut file = Vec::new();
        loop {
            let part =
                self.ask_for_bytes(&Request::ReadObject { thread, index, offset: file.len() as u64, length: MAX_READ });
            file.extend_from_slice(&part);
            if part.len() < MAX_READ as usize {
                return file;
            }
        }
    }

    pub fn threads_running(&self, program: ProgramId) -> Vec<i32> {
        match self.ask(&Request::ListThreads(program)) {
            Some(Message::Threads(threads)) => threads,
            _ => Vec::new(),
        }
    }

    pub fn pause(&self, thread: i32) {
        self.tell(&Request::Pause { thread });
    }

    pub fn resume(&self, thread: i32, registers: Option<Registers>, deliver: bool) {
        self.tell(&Request::Resume { thread, registers, deliver });
    }

    /// Leaves the enclave, which for an interactive debugger ends the run.
    pub fn hang_up(&self) {
        let _ = self.channel.shutdown(Shutdown::Write);
    }
}

/// A held thread's memory, of which each page is fetched once.
pub struct Memory<'a> {
    enclave: &'a Enclave,
    thread: i32,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
}

impl<'a> Memory<'a> {
    pub fn new(enclave: &'a Enclave, thread: i32) -> Self {
        Self { enclave, thread, pages: RefCell::default() }
    }

    pub fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let offset = (address % PAGE) as usize;
        if offset + N > PAGE as usize {
            return self.enclave.read(self.thread, address, N).try_into().ok();
        }
        let mut pages = self.pages.borrow_mut();
        let start = address - address % PAGE;
        if !pages.contains_key(&start) {
            // A deep stack is read from the bottom up.
            let length = if pages.contains_key(&start.wrapping_sub(PAGE)) { READ_AHEAD } else { PAGE };
            let bytes = self.enclave.read(self.thread, start, length as usize);
            pages.insert(start, Vec::new());
            pages.extend(
                (0..).zip(bytes.chunks(PAGE as usize)).map(|(index, page)| (start + index * PAGE, page.to_vec())),
            );
        }
        pages[&start].get(offset..)?.first_chunk().copied()
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }
}
