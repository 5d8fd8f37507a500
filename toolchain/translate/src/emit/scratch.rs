//! Borrowing registers, and setting the flags aside.

use iced_x86::Register::{self, AH, AL, BH, CH, DH, R10, R11, RAX, RBP, RDI, RSI};

use super::Emitter;
use super::operands::{registers, thread_word};
use crate::abi::{FLAGS_WORD, HOMES, SCRATCH_WORD};
use crate::graph::{self, FLAGS, Set};

const WITH_HOMES: [(Register, u32); 2] = [(R10, HOMES[0]), (R11, HOMES[1])];

impl Emitter<'_> {
    /// Stores those of `%r10` and `%r11` that are in `set` in their homes.
    pub(super) fn save(&mut self, set: Set) {
        for (register, home) in WITH_HOMES.into_iter().filter(|(register, _)| set & graph::set_of(*register) != 0) {
            op!(self, Mov_rm64_r64, thread_word(home), register);
        }
    }

    pub(super) fn reload(&mut self, set: Set) {
        for (register, home) in WITH_HOMES.into_iter().filter(|(register, _)| set & graph::set_of(*register) != 0) {
            op!(self, Mov_r64_rm64, register, thread_word(home));
        }
    }

    /// Puts the flags in their word. `free` is a register that holds nothing.
    pub(super) fn save_flags(&mut self, free: Register) {
        op!(self, Mov_r64_rm64, free, RAX);
        op!(self, Seto_rm8, AL);
        op!(self, Lahf);
        op!(self, Mov_rm64_r64, thread_word(FLAGS_WORD), RAX);
        op!(self, Mov_r64_rm64, RAX, free);
    }

    pub(super) fn restore_flags(&mut self, free: Register) {
        op!(self, Mov_r64_rm64, free, RAX);
        op!(self, Mov_r64_rm64, RAX, thread_word(FLAGS_WORD));
        // The sum overflows just if OF was set.
        op!(self, Add_AL_imm8, AL, 0x7F);
        op!(self, Sahf);
        op!(self, Mov_r64_rm64, RAX, free);
    }

    /// Restores what is `live` after a transfer.
    pub(super) fn arrive(&mut self, live: Set) {
        if live & FLAGS != 0 {
            self.restore_flags(R10);
        }
        self.reload(live);
    }

    pub(super) fn are_flags_live_after(&self) -> bool {
        self.graph.live_after(self.node) & FLAGS != 0
    }

    /// Whether nothing needs the register's value, before the instruction or after it.
    fn is_free(&self, register: Register) -> bool {
        let needed = self.node.live | self.node.writes | self.graph.live_after(self.node);
        graph::set_of(register) & !needed != 0 && !self.borrowed.contains(&register)
    }

    /// Runs `write` with a register that the guest's instruction does not use.
    pub(super) fn with_scratch(&mut self, write: impl FnOnce(&mut Self, Register)) {
        let guest = &self.guest;
        let is_named = |candidate: Register| {
            let mut all = registers(guest).chain([guest.memory_base(), guest.memory_index()]);
            all.any(|register| register.full_register() == candidate) || self.borrowed.contains(&candidate)
        };
        // An instruction that names `%ah` has no REX prefix. None that needs a scratch uses these implicitly.
        let has_high_byte = registers(guest).any(|register| matches!(register, AH | CH | DH | BH));
        let all: &[_] =
            if has_high_byte { &[RSI, RDI, RBP] } else { &[R11, R10, Register::R9, Register::R8, RSI, RDI, RBP] };
        let mut unnamed = all.iter().copied().filter(|&candidate| !is_named(candidate));
        let register = unnamed.clone().find(|&candidate| self.is_free(candidate)).or(unnamed.next());
        let register = register.expect("an instruction names at most four registers");
        self.borrow(register, |out| write(out, register));
    }

    /// Lets `write` change `register`.
    pub(super) fn borrow(&mut self, register: Register, write: impl FnOnce(&mut Self)) {
        let word = (!self.is_free(register)).then(|| thread_word([SCRATCH_WORD, FLAGS_WORD][self.words_in_use]));
        if let Some(word) = word {
            op!(self, Mov_rm64_r64, word, register);
            self.words_in_use += 1;
        }
        self.borrowed.push(register);
        write(self);
        self.borrowed.pop();
        if let Some(word) = word {
            op!(self, Mov_r64_rm64, register, word);
            self.words_in_use -= 1;
        }
    }

    /// Lets `write` change the flags, and use `scratch`. It may not borrow another register.
    pub(super) fn keeping_flags(&mut self, scratch: Register, write: impl FnOnce(&mut Self)) {
        let are_live = self.are_flags_live_after();
        if are_live {
            self.save_flags(scratch);
        }
        write(self);
        if are_live {
            self.restore_flags(scratch);
        }
    }
}
