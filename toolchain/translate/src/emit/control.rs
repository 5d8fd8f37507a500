//! Branches, calls, returns and system calls.
//!
//! A call pushes its real return address, which trains the CPU's predictor, and the callee replaces that with the
//! guest's. A return or an indirect transfer looks the guest's address up in a cache, and goes to the runtime if that
//! misses.

use iced_x86::Register::{self, EAX, R10, R10D, R11, R11D, RAX, RSP};
use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, OpKind};

use super::operands::{address_of, at, confined, low, runtime_word, thread_word};
use super::{Emitter, body, callee};
use crate::abi::{self, Cache, LABEL, RETURN_LABEL};
use crate::assembler::{Assembler, Label, Target};
use crate::decode::{self, Flow};
use crate::graph::FLAGS;

const CALL: &[u8] = &[0xE8];
const JUMP: &[u8] = &[0xE9];
/// `leal distance(%rip)`, into each of these.
const LEA_R10D: &[u8] = &[0x44, 0x8D, 0x15];
const LEA_R11D: &[u8] = &[0x44, 0x8D, 0x1D];
const LEA_ECX: &[u8] = &[0x8D, 0x0D];

/// The code that all of an object's transfers share.
#[derive(Clone, Copy)]
pub struct Routines {
    /// Calls the guest's address in `%r11d`, with its return address in `%r10`.
    call: Label,
    jump: Label,
    jump_miss: Label,
    return_: Label,
    /// Has the runtime make the system call, and go on at `%ecx`.
    system_call: Label,
    trap: Label,
}

impl Routines {
    pub fn new(asm: &mut Assembler) -> Self {
        let [call, jump, jump_miss, return_, system_call, trap] = std::array::from_fn(|_| asm.label());
        Self { call, jump, jump_miss, return_, system_call, trap }
    }
}

impl Emitter<'_> {
    pub(super) fn branch(&mut self, guest: &Instruction) {
        let target = self.node.target().map_or(self.routines.trap, body);
        let opcode = match guest.code() {
            Code::Loopne_rel8_64_RCX => 0xE0,
            Code::Loope_rel8_64_RCX => 0xE1,
            Code::Loop_rel8_64_RCX => 0xE2,
            Code::Jrcxz_rel8_64 => 0xE3,
            _ => return self.asm.jump_if(guest.condition_code(), target),
        };
        // These reach only 127 bytes, so they lead to a jump that is otherwise skipped.
        self.asm.raw(&[opcode, 2, 0xEB, 5]);
        self.asm.relative(JUMP, Target::Label(target));
    }

    pub(super) fn call(&mut self, guest: &Instruction) {
        self.save(self.node.dirty);
        match self.node.target() {
            // It is outside the code, and so faults with that address.
            None => {
                self.asm.relative(LEA_R11D, Target::Guest(guest.near_branch_target() as u32));
                self.write_call(self.routines.call, guest);
            }
            Some(target) => match self.slot_of_stub(target) {
                Some(slot) => {
                    op!(self, Mov_r32_rm32, R11D, confined(slot));
                    self.write_call(self.routines.call, guest);
                }
                None => self.write_call(callee(target), guest),
            },
        }
    }

    /// The word through which the code at `index` jumps, if that is all it does, as an entry of the PLT does.
    fn slot_of_stub(&mut self, index: usize) -> Option<MemoryOperand> {
        let mut node = &self.graph.nodes[index];
        if decode::does_nothing(&self.reader.at(node.address)) {
            node = &self.graph.nodes[node.next()?];
        }
        let jump = self.reader.at(node.address);
        let is_stub = node.flow == Flow::IndirectJump && !node.carries_flags && jump.is_ip_rel_memory_operand();
        (is_stub && self.likely_target(&jump).is_none()).then(|| address_of(&jump))
    }

    /// A library calls the functions that it exports through its PLT too.
    fn likely_target(&self, jump: &Instruction) -> Option<usize> {
        let function = self.own_slots.get(&jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())?)?;
        let index = self.graph.find(u32::try_from(*function).ok()?)?;
        let node = &self.graph.nodes[index];
        (node.is_entry && node.live & FLAGS == 0).then_some(index)
    }

    pub(super) fn call_through(&mut self, guest: &Instruction) {
        self.save(self.node.dirty);
        self.load_target(guest);
        self.write_call(self.routines.call, guest);
    }

    fn write_call(&mut self, target: Label, guest: &Instruction) {
        self.asm.relative(LEA_R10D, Target::Guest(guest.next_ip32()));
        self.asm.relative(CALL, Target::Label(target));
        let label = self.asm.label();
        self.asm.place(guest.next_ip32(), 0);
        self.asm.bind(label);
        self.asm.raw(RETURN_LABEL);
        if self.node.next().is_some() {
            self.return_labels.push((guest.next_ip32(), label));
        }
        self.arrive(self.graph.live_after(self.node));
    }

    pub(super) fn write_callee(&mut self, label: Label) {
        self.asm.bind(label);
        op!(self, Mov_rm64_r64, at(RSP, 0), R10);
    }

    pub(super) fn jump_through(&mut self, guest: &Instruction) {
        self.save(self.node.dirty);
        self.load_target(guest);
        if self.node.carries_flags {
            self.save_flags(R10);
        }
        if let Some(index) = self.likely_target(guest) {
            let target = self.graph.nodes[index];
            self.asm.relative(LEA_R10D, Target::Guest(target.address));
            op!(self, Cmp_r32_rm32, R10D, R11D);
            self.asm.jump_if(ConditionCode::ne, self.routines.jump);
            self.reload(target.live);
            return self.asm.jump(body(index));
        }
        // The predictor does best with a jump for each site, but the PLT's are seldom run.
        if guest.is_ip_rel_memory_operand() { self.asm.jump(self.routines.jump) } else { self.look_up_and_jump() }
    }

    /// Loads the operand of an indirect transfer into `%r11d`.
    fn load_target(&mut self, guest: &Instruction) {
        if guest.op0_kind() == OpKind::Register {
            op!(self, Mov_r32_rm32, R11D, low(guest.op0_register()));
        } else if guest.segment_prefix() == Register::FS {
            let address = MemoryOperand { segment_prefix: Register::None, ..address_of(guest) };
            self.load_address(R11, address);
            op!(self, Mov_r64_rm64, R10, thread_word(abi::THREAD_POINTER));
            op!(self, Mov_r32_rm32, R11D, confined(MemoryOperand::with_base_index(R10, R11)));
        } else {
            op!(self, Mov_r32_rm32, R11D, confined(address_of(guest)));
        }
    }

    pub(super) fn return_(&mut self, guest: &Instruction) {
        self.save(self.node.dirty);
        if self.node.carries_flags {
            self.save_flags(R10);
        }
        if guest.code() == Code::Retnq_imm16 {
            op!(self, Mov_r64_rm64, R10, at(RSP, 0));
            op!(self, Lea_r32_m, Register::ESP, at(RSP, guest.immediate16().into()));
            op!(self, Add_r64_rm64, RSP, runtime_word(abi::WINDOW_BASE));
            op!(self, Mov_rm64_r64, at(RSP, 0), R10);
        }
        self.asm.jump(self.routines.return_);
    }

    pub(super) fn system_call(&mut self) {
        let live = self.graph.live_after(self.node);
        self.save(self.node.dirty);
        if live & FLAGS != 0 {
            self.save_flags(R11);
        }
        let after = self.asm.label();
        self.asm.relative(LEA_ECX, Target::Label(after));
        op!(self, Lea_r32_m, R11D, at(RAX, -i64::from(*abi::RUNTIME_CALLS.start())));
        op!(self, Cmp_rm32_imm8, R11D, abi::RUNTIME_CALLS.end() - abi::RUNTIME_CALLS.start());
        self.asm.jump_if(ConditionCode::be, self.routines.system_call);
        op!(self, Jmp_rm64, runtime_word(abi::GATE));
        self.asm.place(self.guest.next_ip32(), 0);
        self.asm.bind(after);
        self.asm.raw(LABEL);
        self.arrive(live);
    }

    /// Has the LibOS stand in for an instruction. It keeps the flags, `%r10` and `%r11`.
    pub(super) fn call_gate(&mut self, number: u32) {
        let after = self.asm.label();
        op!(self, Mov_r32_imm32, EAX, number);
        self.asm.relative(LEA_ECX, Target::Label(after));
        op!(self, Jmp_rm64, runtime_word(abi::GATE));
        self.asm.bind(after);
        self.asm.raw(LABEL);
    }

    /// Puts the translation of the guest's address in `%r11d` into `%r10d`.
    fn look_up(&mut self, cache: Cache, miss: Label) {
        op!(self, Imul_r32_rm32_imm32, R10D, R11D, abi::HASH_FACTOR);
        op!(self, Shr_rm32_imm8, R10D, 32 - cache.index_bits);
        let word = MemoryOperand::with_index_scale_displ_size(R10, 8, cache.address.into(), 8);
        op!(self, Mov_r64_rm64, R10, confined(word));
        op!(self, Cmp_r32_rm32, R10D, R11D);
        self.asm.jump_if(ConditionCode::ne, miss);
        op!(self, Shr_rm64_imm8, R10, 32);
    }

    fn look_up_and_jump(&mut self) {
        self.look_up(abi::JUMP_CACHE, self.routines.jump_miss);
        op!(self, Mov_r32_rm32, R11D, R10D);
        self.guarded_jump();
    }

    /// Makes the offset in `%r11` absolute, and checks the 8 bytes there against a word of the runtime page.
    fn check_label(&mut self, expected: u32) {
        op!(self, Add_r64_rm64, R11, thread_word(abi::CODE_BASE));
        op!(self, Mov_r64_rm64, R10, at(R11, 0));
        op!(self, Cmp_r64_rm64, R10, runtime_word(expected));
        self.asm.jump_if(ConditionCode::ne, self.routines.trap);
    }

    fn guarded_jump(&mut self) {
        self.check_label(abi::LABEL_VALUE);
        op!(self, Jmp_rm64, R11);
    }

    /// Jumps to the label whose address the runtime keeps at `slot`.
    fn enter_runtime(&mut self, slot: u32) {
        op!(self, Mov_r32_rm32, R11D, confined(MemoryOperand::with_displ(slot.into(), 8)));
        self.guarded_jump();
    }

    pub(super) fn write_routines(&mut self) {
        let (routines, return_miss, top) = (self.routines, self.asm.label(), at(RSP, 0));
        self.asm.align();
        self.asm.bind(routines.return_);
        op!(self, Mov_r64_rm64, R11, top);
        self.look_up(abi::RETURN_CACHE, return_miss);
        op!(self, Mov_rm32_r32, top, R10D);
        op!(self, Mov_r32_rm32, R11D, top);
        self.check_label(abi::RETURN_LABEL_VALUE);
        op!(self, Lea_r64_m, R10, at(RSP, 8));
        op!(self, Mov_r64_rm64, RSP, thread_word(abi::RETURN_SLOT));
        op!(self, Mov_rm64_r64, top, R11);
        op!(self, Retnq);

        self.asm.bind(routines.trap);
        op!(self, Ud1_r32_rm32, R11D, R11D);

        self.asm.align();
        self.write_callee(routines.call);
        self.asm.bind(routines.jump);
        self.look_up_and_jump();

        self.asm.bind(routines.jump_miss);
        op!(self, Mov_rm64_r64, thread_word(abi::SCRATCH_WORD), R11);
        self.enter_runtime(abi::JUMP_MISS);

        self.asm.bind(return_miss);
        self.enter_runtime(abi::RETURN_MISS);

        self.asm.bind(routines.system_call);
        self.enter_runtime(abi::SYSTEM_CALL);
    }
}
