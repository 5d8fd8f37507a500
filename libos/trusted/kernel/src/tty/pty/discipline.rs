//! The input side of Linux's line discipline: what each typed byte does, and what programs then read.

use alloc::collections::VecDeque;

use linux_raw_sys::general::*;

use super::output::{self, Output};
use crate::arg::Sink;
use crate::prelude::{EAGAIN, Result, Vec};
use crate::signal::{Signal, SignalSet};
use crate::tty::termios::Termios;
use crate::vfs::expect_whole;

/// The most input that is ready or being edited. A longer line loses its end.
const CAPACITY: usize = 4095;
/// How much more can be typed ahead.
const BACKLOG: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Input {
    /// A line that `VEOF` ended has a zero here, which a canonical read leaves out.
    byte: u8,
    ends_line: bool,
}

impl Input {
    fn plain(byte: u8) -> Self {
        Self { byte, ends_line: false }
    }

    fn is_end_of_file(&self) -> bool {
        self.ends_line && self.byte == 0
    }
}

#[derive(Default)]
pub struct Discipline {
    pub settings: Termios,
    pub output: Output,
    /// Typed, and waiting for room.
    pub backlog: VecDeque<u8>,
    /// Being edited, in canonical mode.
    pub(super) line: Vec<u8>,
    ready: VecDeque<Input>,
    /// The last byte was `VLNEXT`.
    is_literal: bool,
    /// `ECHOPRT` has opened a run of erased characters.
    pub(super) is_erasing: bool,
    /// `tcflow` stopped the output, so typing does not start it.
    is_suspended: bool,
    /// For the foreground group, and not yet sent.
    pub signals: SignalSet,
    /// The `TIOCPKT_*` bits that the master has not read yet.
    pub status: u8,
}

impl Discipline {
    /// The bytes in its buffers. Typing cannot be refused half-way, so they have their full size from the start.
    pub const SIZE: usize = output::MOST + BACKLOG + 5 * CAPACITY;

    pub fn allocate(&mut self) {
        self.output.bytes.reserve_exact(output::MOST);
        self.backlog.reserve_exact(BACKLOG);
    }

    pub fn backlog_room(&self) -> usize {
        BACKLOG.saturating_sub(self.backlog.len())
    }

    /// Takes from the backlog for as long as there is room.
    pub fn digest(&mut self) {
        let shown = self.output.bytes.len();
        // A line that fills everything must still be able to end.
        while self.ready.len() + self.line.len() < CAPACITY || self.ready.is_empty() {
            let Some(byte) = self.backlog.pop_front() else { break };
            self.receive(byte, shown);
        }
    }

    /// `shown` is how much output there was before this batch of input.
    fn receive(&mut self, mut byte: u8, shown: usize) {
        let settings = self.settings;
        if settings.input(ISTRIP) {
            byte &= 0x7F;
        }
        if settings.input(IUCLC) && settings.local(IEXTEN) {
            byte.make_ascii_lowercase();
        }
        if core::mem::take(&mut self.is_literal) {
            return self.add(byte, false);
        }
        if settings.input(IXON) && (settings.is(VSTART, byte) || settings.is(VSTOP, byte)) {
            return self.set_stopped(!settings.is(VSTART, byte));
        }
        let keys = [(VINTR, Signal::INT), (VQUIT, Signal::QUIT), (VSUSP, Signal::TSTP)];
        if let Some(&(_, signal)) = keys.iter().find(|(key, _)| settings.local(ISIG) && settings.is(*key, byte)) {
            return self.interrupt(signal, byte, shown);
        }
        if settings.input(IXON | IXANY) {
            self.set_stopped(false);
        }
        match byte {
            b'\r' if settings.input(IGNCR) => {}
            b'\r' if settings.input(ICRNL) => self.interpret(b'\n', true),
            b'\n' if settings.input(INLCR) => self.interpret(b'\r', true),
            _ => self.interpret(byte, false),
        }
    }

    fn interrupt(&mut self, signal: Signal, byte: u8, shown: usize) {
        self.signals = self.signals | signal.into();
        if !self.settings.local(NOFLSH) {
            self.discard_input();
            self.output.truncate(shown);
            self.flush_output();
        }
        if self.settings.input(IXON) {
            self.set_stopped(false);
        }
        self.echo(byte);
    }

    fn interpret(&mut self, byte: u8, was_translated: bool) {
        let settings = self.settings;
        let is = |key| settings.is(key, byte);
        let is_extended = |key| is(key) && settings.local(IEXTEN);
        match byte {
            _ if !settings.local(ICANON) => self.add(byte, was_translated),
            _ if is(VERASE) => self.erase_character(),
            _ if is_extended(VWERASE) => self.erase_word(),
            _ if is(VKILL) => self.erase_line(),
            _ if is_extended(VLNEXT) => {
                self.is_literal = true;
                self.finish_erasing();
                if settings.local(ECHO | ECHOCTL) {
                    self.output.echo(&settings, b"^\x08");
                }
            }
            _ if is_extended(VREPRINT) && settings.local(ECHO) => self.reprint(),
            b'\n' => {
                if settings.local(ECHO) || settings.local(ECHONL) {
                    self.output.echo(&settings, b"\n");
                }
                self.end_line(byte);
            }
            _ if is(VEOF) => self.end_line(0),
            _ if is(VEOL) || is_extended(VEOL2) => {
                self.echo(byte);
                self.end_line(byte);
            }
            _ => self.add(byte, false),
        }
    }

    /// Takes in a byte that has no special meaning.
    fn add(&mut self, byte: u8, was_translated: bool) {
        self.finish_erasing();
        if self.line.is_empty() {
            self.output.line_column = self.output.column;
        }
        match byte {
            b'\n' if was_translated && self.settings.local(ECHO) => self.output.echo(&self.settings, b"\n"),
            _ => self.echo(byte),
        }
        if !self.settings.local(ICANON) {
            self.ready.push_back(Input::plain(byte));
        } else if self.line.len() < CAPACITY {
            self.line.push(byte);
        }
    }

    fn end_line(&mut self, byte: u8) {
        self.ready.extend(self.line.drain(..).map(Input::plain));
        self.ready.push_back(Input { byte, ends_line: true });
    }

    fn set_stopped(&mut self, is_stopped: bool) {
        if !self.is_suspended && is_stopped != self.output.is_stopped() {
            self.output.set_stopped(is_stopped);
            self.report(if is_stopped { TIOCPKT_STOP } else { TIOCPKT_START }, TIOCPKT_STOP | TIOCPKT_START);
        }
    }

    /// `tcflow`.
    pub fn set_suspended(&mut self, is_suspended: bool) {
        if core::mem::take(&mut self.is_suspended) != is_suspended {
            self.set_stopped(is_suspended);
        }
        self.is_suspended = is_suspended;
    }

    fn report(&mut self, bit: u32, in_place_of: u32) {
        self.status = self.status & !in_place_of as u8 | bit as u8;
    }

    fn discard_input(&mut self) {
        self.line.clear();
        self.ready.clear();
        (self.is_literal, self.is_erasing) = (false, false);
        self.report(TIOCPKT_FLUSHREAD, 0);
    }

    pub fn flush_input(&mut self) {
        self.backlog.clear();
        self.discard_input();
    }

    /// In Linux the oldest output has already reached the master's own discipline, and stays.
    pub fn flush_output(&mut self) {
        self.output.truncate(CAPACITY);
        self.report(TIOCPKT_FLUSHWRITE, 0);
    }

    pub fn change_settings(&mut self, new: Termios) {
        let old = core::mem::replace(&mut self.settings, new.without_framing());
        if old.local(ICANON) != new.local(ICANON) {
            // Whatever has been typed stays readable: as plain bytes, or as one line.
            self.ready.extend(self.line.drain(..).map(Input::plain));
            self.ready.iter_mut().for_each(|input| input.ends_line = false);
            if let Some(last) = self.ready.back_mut() {
                last.ends_line = new.local(ICANON);
            }
            (self.is_literal, self.is_erasing) = (false, false);
        }
        if old.input(IXON) && !new.input(IXON) {
            self.set_stopped(false);
        }
        let has_usual_flow = |mode: Termios| mode.input(IXON) && mode.is(VSTOP, 0x13) && mode.is(VSTART, 0x11);
        if has_usual_flow(old) != has_usual_flow(new) {
            self.report(
                if has_usual_flow(new) { TIOCPKT_DOSTOP } else { TIOCPKT_NOSTOP },
                TIOCPKT_DOSTOP | TIOCPKT_NOSTOP,
            );
        }
    }

    pub fn ready_length(&self) -> usize {
        self.ready.len()
    }

    /// Whether `poll` reports input.
    pub fn is_readable(&self) -> bool {
        let waits_for_minimum = !self.settings.local(ICANON) && self.settings.character(VTIME) == 0;
        self.ready.len() >= if waits_for_minimum { self.settings.character(VMIN).max(1).into() } else { 1 }
    }

    pub fn readable_bytes(&self) -> usize {
        self.ready.iter().filter(|input| !input.is_end_of_file()).count()
    }

    /// Moves what is ready to `sink`, up to the end of a line.
    pub fn read(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        if self.ready.is_empty() {
            return Err(EAGAIN.because("nothing has been typed"));
        }
        let line_length = self.ready.iter().position(|input| input.ends_line).map_or(self.ready.len(), |end| end + 1);
        let ends_file = self.ready[line_length - 1].is_end_of_file();
        let data_length = line_length - usize::from(ends_file);
        let bytes: Vec<u8> =
            self.ready.iter().take(data_length.min(sink.remaining())).map(|input| input.byte).collect();
        expect_whole(sink.put(&bytes), bytes.len())?;
        self.ready.drain(..if bytes.len() == data_length { line_length } else { bytes.len() });
        Ok(bytes.len())
    }
}
