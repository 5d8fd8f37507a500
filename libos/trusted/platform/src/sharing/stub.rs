//! The machine code that stands in for an instruction. For `lock cmpxchg %ecx,%gs:24(%ebx,%eax,8)`:
//!
//! ```text
//! movq   %rsi,%fs:SAVED                  two words of the CPU's block that no SIP can name
//! movq   %r8,%fs:SAVED+8
//! leal   24(%rbx,%rax,8),%r8d
//! rorx   $12,%r8,%rsi                    the page of its first byte
//! leaq   3(%r8),%r8
//! rorx   $12,%r8,%r8                     and of its last
//! leal   (%rsi,%r8),%r8d
//! movq   %fs:TABLES,%rsi
//! movq   WRITES(%rsi,%r8,8),%r8          what the table adds
//! movq   %fs:SAVED,%rsi                  only if the operand uses it
//! leal   24(%rbx,%rax,8),%esi
//! leaq   (%rsi,%r8),%rsi
//! lock cmpxchg %ecx,%gs:(%rsi)
//! movq   %fs:SAVED,%rsi
//! movq   %fs:SAVED+8,%r8
//! jmp    next
//! lock cmpxchg %ecx,%gs:(%rsi)           for the LibOS to run alone
//! jmp    *%gs:0x10010
//! ```
//!
//! It changes no flag and uses no stack. The real instruction runs on the one real page, so atomicity and ordering are
//! the CPU's.

use alloc::vec::Vec;
use core::mem::offset_of;

use super::access::{ADDRESS_SIZE, Access};
use super::table::WRITES;
use crate::cpu::Block;
use crate::x86::{Address, RBP, RDI, REX_B, REX_R, REX_W, REX_X, RSI, RSP};

/// No stub is as long, so traps follow each.
pub const SIZE: usize = 176;
pub const JUMP_SIZE: usize = 5;

const LOAD: u8 = 0x8B;
const STORE: u8 = 0x89;
const LEA: u8 = 0x8D;
const FS: u8 = 0x64;
const JUMP_TO_GATE: [u8; 8] = [0x65, 0xFF, 0x24, 0x25, 0x10, 0, 1, 0];

/// Places are distances from its start.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The register that holds the address, and the other that it uses.
    pub scratch: [u8; 2],
    /// From here on both are saved. Before, neither has changed.
    pub saved: u8,
    pub access: u8,
    pub lone_access: u8,
}

struct Assembler(Vec<u8>);

fn at(base: Option<u8>, index: Option<u8>, shift: u8, displacement: i64) -> Address {
    Address { base, index, shift, displacement }
}

impl Assembler {
    /// One form serves all: REX, SIB and a displacement of 32 bits.
    fn op(&mut self, width: u8, opcode: u8, register: u8, address: Address) {
        let (base, index) = (address.base.unwrap_or(RBP), address.index.unwrap_or(RSP));
        let rex = 0x40 | width | (register / 8 * REX_R) | (index / 8 * REX_X) | (base / 8 * REX_B);
        let mode = if address.base.is_some() { 0x80 } else { 0 };
        self.0.extend([
            rex,
            opcode,
            mode | (register & 7) << 3 | RSP,
            address.shift << 6 | (index & 7) << 3 | base & 7,
        ]);
        self.0.extend((address.displacement as u32).to_le_bytes());
    }

    fn with_block(&mut self, opcode: u8, register: u8, offset: usize) {
        self.0.push(FS);
        self.op(REX_W, opcode, register, at(None, None, 0, offset as i64));
    }

    /// `rorx $12,from,to`
    fn page_number(&mut self, from: u8, to: u8) {
        let extensions = !((to / 8 * REX_R) | (from / 8 * REX_B)) << 5;
        self.0.extend([0xC4, extensions | 3, 0xFB, 0xF0, 0xC0 | (to & 7) << 3 | from & 7, 12]);
    }

    /// The instruction `code`, with `%gs:(base)` for its operand.
    fn access(&mut self, code: &[u8], access: &Access, base: u8) {
        let Access { head, tail, .. } = *access;
        self.0.extend(code[..head.prefixes].iter().filter(|&&prefix| prefix != ADDRESS_SIZE));
        let start = self.0.len();
        self.0.extend(&code[head.prefixes..head.length]);
        match self.0[start] {
            0x40..=0x4F => self.0[start] &= !(REX_X | REX_B),
            0xC4 => self.0[start + 1] |= (REX_X | REX_B) << 5,
            _ => {}
        }
        self.0.extend([0x40 | tail.digit << 3 | base, 0]);
        self.0.extend(&code[tail.immediate..tail.length]);
    }

    fn place(&self) -> u8 {
        self.0.len() as u8
    }
}

/// A jump at `from`.
pub fn jump(from: u64, to: u64) -> [u8; JUMP_SIZE] {
    let [a, b, c, d] = (to.wrapping_sub(from + JUMP_SIZE as u64) as u32).to_le_bytes();
    [0xE9, a, b, c, d]
}

/// The stub at `offset` for the instruction that starts `code`, which lies at `site`.
pub fn for_access(code: &[u8], access: &Access, site: u64, offset: u64) -> (Vec<u8>, Shape) {
    let Access { head, tail, address, size, is_load } = *access;
    // None of these is an implicit operand of any listed instruction. The first kind needs no REX prefix, so an
    // operand such as `%ah` keeps its meaning.
    let operands = [Some(tail.digit + head.rex / REX_R % 2 * 8), head.vex.map(|vex| vex.register)];
    let is_free = |register: &u8| !operands.contains(&Some(*register));
    let in_address = |register: &u8| [address.base, address.index].contains(&Some(*register));
    let first = [RSI, RDI, RBP].into_iter().find(is_free).expect("at most two are taken");
    let second =
        [8, 9, 12, 13, 14].into_iter().find(|it| is_free(it) && !in_address(it)).expect("at most four are taken");
    let saved = [offset_of!(Block, saved_first), offset_of!(Block, saved_second)];

    let mut stub = Assembler(Vec::with_capacity(SIZE));
    stub.with_block(STORE, first, saved[0]);
    stub.with_block(STORE, second, saved[1]);
    let saved_at = stub.place();
    stub.op(0, LEA, second, address);
    stub.page_number(second, first);
    stub.op(REX_W, LEA, second, at(Some(second), None, 0, i64::from(size) - 1));
    stub.page_number(second, second);
    stub.op(0, LEA, second, at(Some(first), Some(second), 0, 0));
    stub.with_block(LOAD, first, offset_of!(Block, tables));
    stub.op(REX_W, LOAD, second, at(Some(first), Some(second), 3, if is_load { 0 } else { WRITES as i64 }));
    if in_address(&first) {
        stub.with_block(LOAD, first, saved[0]);
    }
    stub.op(0, LEA, first, address);
    stub.op(REX_W, LEA, first, at(Some(first), Some(second), 0, 0));
    let access_at = stub.place();
    stub.access(code, access, first);
    stub.with_block(LOAD, first, saved[0]);
    stub.with_block(LOAD, second, saved[1]);
    stub.0.extend(jump(offset + stub.0.len() as u64, site + tail.length as u64));
    let lone_access = stub.place();
    stub.access(code, access, first);
    stub.0.extend(JUMP_TO_GATE);
    (stub.0, Shape { scratch: [first, second], saved: saved_at, access: access_at, lone_access })
}

/// The stub that hands the string instruction whose guard is at `site` to the LibOS. That guard clobbers R11 anyway.
pub fn for_string(site: u64) -> Vec<u8> {
    let entry = offset_of!(Block, string_gate) as u32;
    [&[0x41, 0xBB][..], &(site as u32).to_le_bytes(), &[FS, 0xFF, 0x24, 0x25], &entry.to_le_bytes()].concat()
}
