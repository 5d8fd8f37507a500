//! Editing the line that is being typed, and showing that on the screen.

use linux_raw_sys::general::{ECHO, ECHOCTL, ECHOE, ECHOK, ECHOKE, ECHOPRT, VERASE, VKILL, VREPRINT};

use super::discipline::Discipline;
use super::output::{BACKSPACE, TAB_WIDTH};

impl Discipline {
    /// Shows a byte, if echo is on.
    pub(super) fn echo(&mut self, byte: u8) {
        match self.settings.local(ECHOCTL) && byte.is_ascii_control() && byte != b'\t' {
            true => self.show(&[b'^', byte ^ 0x40]),
            false => self.show(&[byte]),
        }
    }

    fn show(&mut self, bytes: &[u8]) {
        if self.settings.local(ECHO) {
            self.output.echo(&self.settings, bytes);
        }
    }

    pub(super) fn finish_erasing(&mut self) {
        if core::mem::take(&mut self.is_erasing) {
            self.show(b"/");
        }
    }

    pub(super) fn reprint(&mut self) {
        self.finish_erasing();
        self.echo(self.settings.character(VREPRINT));
        self.show(b"\n");
        self.line.clone().into_iter().for_each(|byte| self.echo(byte));
    }

    pub(super) fn erase_character(&mut self) {
        let mut is_first = true;
        self.erase_while(self.settings.local(ECHOE), |_| core::mem::take(&mut is_first));
    }

    pub(super) fn erase_word(&mut self) {
        let mut is_in_word = false;
        self.erase_while(true, |byte| {
            // Linux classifies bytes as Latin-1, in which the first byte of nearly any UTF-8 character is a letter.
            let is_word =
                byte == b'_' || char::from(byte).is_ascii_alphanumeric() || byte >= 0xC0 && byte & 0xDF != 0xD7;
            is_in_word |= is_word;
            is_word || !is_in_word
        });
    }

    pub(super) fn erase_line(&mut self) {
        if self.line.is_empty() || self.settings.local(ECHO | ECHOK | ECHOKE | ECHOE) {
            return self.erase_while(true, |_| true);
        }
        self.line.clear();
        self.finish_erasing();
        self.echo(self.settings.character(VKILL));
        if self.settings.local(ECHOK) {
            self.show(b"\n");
        }
    }

    /// Takes characters off the line for as long as `wanted` accepts their first bytes.
    fn erase_while(&mut self, rubs_out: bool, mut wanted: impl FnMut(u8) -> bool) {
        let settings = self.settings;
        while let Some(start) = self.line.iter().rposition(|&byte| !settings.continues_character(byte)) {
            let first = self.line[start];
            if !wanted(first) {
                return;
            }
            let erased = self.line.split_off(start);
            if settings.local(ECHO | ECHOPRT) {
                if !core::mem::replace(&mut self.is_erasing, true) {
                    self.show(b"\\");
                }
                erased.into_iter().for_each(|byte| self.echo(byte));
            } else if !rubs_out {
                self.echo(settings.character(VERASE));
            } else if first == b'\t' {
                self.show(&[BACKSPACE; TAB_WIDTH][self.end_column() % TAB_WIDTH..]);
            } else {
                (0..self.width(first)).for_each(|_| self.show(&[BACKSPACE, b' ', BACKSPACE]));
            }
            if self.line.is_empty() {
                self.finish_erasing();
            }
        }
    }

    /// The columns that the echo of a byte other than a tab takes.
    fn width(&self, byte: u8) -> usize {
        match byte.is_ascii_control() {
            true => 2 * usize::from(self.settings.local(ECHOCTL)),
            false => usize::from(!self.settings.continues_character(byte)),
        }
    }

    /// The column at which the line ends, counted from its last tab if it has one.
    fn end_column(&self) -> usize {
        let last_tab = self.line.iter().rposition(|&byte| byte == b'\t');
        let (start, column) = last_tab.map_or((0, self.output.line_column), |tab| (tab + 1, 0));
        column + self.line[start..].iter().map(|&byte| self.width(byte)).sum::<usize>()
    }
}
