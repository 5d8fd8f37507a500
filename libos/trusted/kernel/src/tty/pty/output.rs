//! What a pseudo-terminal shows: programs' output and the echo, after output processing.

use alloc::collections::VecDeque;

use linux_raw_sys::general::{OCRNL, OLCUC, ONLCR, ONLRET, ONOCR, OPOST, XTABS};

use crate::tty::termios::Termios;

/// Programs wait once this much is unread.
const CAPACITY: usize = 64 << 10;
/// The echo cannot wait, and is lost once this much is unread.
const ECHO_LIMIT: usize = CAPACITY + 4096;
/// The most that is ever unread: processing can make each byte of a write a whole tab.
pub const MOST: usize = CAPACITY + super::CHUNK * TAB_WIDTH;
pub const BACKSPACE: u8 = 8;
pub const TAB_WIDTH: usize = 8;

#[derive(Default)]
pub struct Output {
    pub bytes: VecDeque<u8>,
    /// While output is stopped, how many of `bytes` came before that.
    before_stop: Option<usize>,
    pub column: usize,
    /// The column at which the line that is being typed starts.
    pub line_column: usize,
    /// Those two columns, as they were when output stopped.
    columns_at_stop: (usize, usize),
}

impl Output {
    /// How many bytes the master can read.
    pub fn visible(&self) -> usize {
        self.before_stop.unwrap_or(usize::MAX).min(self.bytes.len())
    }

    pub fn discard(&mut self, count: usize) {
        self.bytes.drain(..count);
        self.before_stop = self.before_stop.map(|before| before.saturating_sub(count));
    }

    /// How many more bytes a program may write now, before processing makes them longer.
    pub fn room(&self) -> usize {
        if self.is_stopped() { 0 } else { CAPACITY.saturating_sub(self.bytes.len()) }
    }

    pub fn is_stopped(&self) -> bool {
        self.before_stop.is_some()
    }

    pub fn set_stopped(&mut self, is_stopped: bool) {
        self.before_stop = is_stopped.then(|| self.visible());
        self.columns_at_stop = (self.column, self.line_column);
    }

    /// Keeps at most `length` bytes, and none of the echo that a stop is holding back.
    pub fn truncate(&mut self, length: usize) {
        self.bytes.truncate(self.visible().min(length));
        if self.is_stopped() {
            self.before_stop = Some(self.bytes.len());
            (self.column, self.line_column) = self.columns_at_stop;
        }
    }

    pub fn echo(&mut self, settings: &Termios, bytes: &[u8]) {
        if self.bytes.len() < ECHO_LIMIT {
            self.write(settings, bytes);
        }
    }

    pub fn write(&mut self, settings: &Termios, bytes: &[u8]) {
        match settings.output(OPOST) {
            true => bytes.iter().for_each(|&byte| self.process(settings, byte)),
            false => self.bytes.extend(bytes),
        }
    }

    fn process(&mut self, settings: &Termios, mut byte: u8) {
        match byte {
            b'\n' => {
                if settings.output(ONLCR) {
                    self.bytes.push_back(b'\r');
                }
                if settings.output(ONLCR) || settings.output(ONLRET) {
                    self.column = 0;
                }
                self.line_column = self.column;
            }
            b'\r' if settings.output(ONOCR) && self.column == 0 => return,
            b'\r' => {
                if settings.output(OCRNL) {
                    byte = b'\n';
                }
                if !settings.output(OCRNL) || settings.output(ONLRET) {
                    (self.column, self.line_column) = (0, 0);
                }
            }
            b'\t' => {
                let width = TAB_WIDTH - self.column % TAB_WIDTH;
                self.column += width;
                if settings.output(XTABS) {
                    return self.bytes.extend(core::iter::repeat_n(b' ', width));
                }
            }
            BACKSPACE => self.column = self.column.saturating_sub(1),
            _ if byte.is_ascii_control() => {}
            _ => {
                if settings.output(OLCUC) {
                    byte.make_ascii_uppercase();
                }
                self.column += usize::from(!settings.continues_character(byte));
            }
        }
        self.bytes.push_back(byte);
    }
}
